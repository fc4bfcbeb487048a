//! The readings that backends may take of a request's path.

use std::sync::OnceLock;

use percent_encoding::percent_decode_str;

/// The forms of a path may take this many times its length, and [`SPARE_BYTES`]. Beyond that, working them
/// out would let one request keep a worker from all others.
const MOST_COPIES: usize = 8;
const SPARE_BYTES: usize = 4 << 10;

/// A request's method and path. Its spelling is analysed once, and only if a route asks.
#[derive(Clone, Debug)]
pub struct Target<'a> {
    method: &'a str,
    path: &'a str,
    /// `None` where the path is its own only reading.
    unusual: OnceLock<Option<Box<Spelling>>>,
}

#[derive(Clone, Debug)]
struct Spelling {
    /// `None` where there are too many to work out.
    readings: Option<Vec<String>>,
    is_plain: bool,
}

impl<'a> Target<'a> {
    /// `path` is as it was sent. A query after it is ignored.
    #[inline]
    pub fn new(method: &'a str, path: &'a str) -> Self {
        Self { method, path, unusual: OnceLock::new() }
    }

    /// The method as it was sent.
    pub fn method(&self) -> &'a str {
        self.method
    }

    /// The path as it was sent, without a query.
    pub fn path(&self) -> &'a str {
        self.path.find(['?', '#']).map_or(self.path, |end| &self.path[..end])
    }

    /// The path, if all backends split it into the same segments.
    pub fn plain_path(&self) -> Option<&'a str> {
        match self.spelling() {
            None => Some(self.path),
            Some(spelling) => spelling.is_plain.then(|| self.path()),
        }
    }

    /// Whether a backend may read the path as one that `is_it` accepts. A path with too many readings may be any.
    ///
    /// A reading is decoded, in lower case, and without empty segments.
    pub fn may_be(&self, mut is_it: impl FnMut(&str) -> bool) -> bool {
        match self.spelling() {
            None => is_it(self.path),
            Some(spelling) => spelling.readings.as_ref().is_none_or(|all| all.iter().any(|one| is_it(one))),
        }
    }

    /// The same, where a path may also end in a format: Rails runs `POST /login` for `POST /login.json`. A read
    /// of such a path is more likely a file's.
    pub(super) fn may_be_routed_as(&self, mut is_it: impl FnMut(&str) -> bool) -> bool {
        let may_name_format = !matches!(self.method, "GET" | "HEAD");
        self.may_be(|reading| {
            let stem = || reading.rsplit_once('.').filter(|(_, format)| !format.contains('/'));
            is_it(reading) || (may_name_format && stem().is_some_and(|(stem, _)| is_it(stem)))
        })
    }

    fn spelling(&self) -> Option<&Spelling> {
        let analyse = |path| Box::new(Spelling { readings: readings(path), is_plain: is_plain(path) });
        self.unusual.get_or_init(|| (!is_canonical(self.path)).then(|| analyse(self.path()))).as_deref()
    }
}

fn is_canonical(path: &str) -> bool {
    let mut previous = 0;
    let has_plain_bytes = path.bytes().all(|byte| {
        let follows_slash = std::mem::replace(&mut previous, byte) == b'/';
        match byte {
            b'/' | b'.' => !follows_slash,
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b':' | b'~' | b'@' | b',' | b'=' => true,
            _ => false,
        }
    });
    has_plain_bytes && path.starts_with('/') && (previous != b'/' || path.len() == 1)
}

fn readings(path: &str) -> Option<Vec<String>> {
    // Each step may or may not happen, in this order. Proxies in a chain decode twice.
    let steps: [fn(&str) -> String; 8] = [
        without_parameters,
        with_dots_resolved,
        decoded,
        decoded,
        |path| path.replace('\\', "/"),
        without_parameters,
        |path| join(path.split('/').map(trimmed)),
        with_dots_resolved,
    ];
    let mut forms = vec![path.to_owned()];
    let mut room = MOST_COPIES * path.len() + SPARE_BYTES;
    for step in steps {
        for index in 0..forms.len() {
            let form = step(&forms[index]);
            if !forms.contains(&form) {
                room = room.checked_sub(form.len())?;
                forms.push(form);
            }
        }
    }
    let mut readings: Vec<String> = forms.iter().map(|form| join(form.split('/')).to_lowercase()).collect();
    readings.sort_unstable();
    readings.dedup();
    Some(readings)
}

fn is_plain(path: &str) -> bool {
    let Some(rest) = path.strip_prefix('/') else { return false };
    rest.is_empty()
        || rest.trim_suffix('/').split('/').all(|segment| {
            let text = decoded(&decoded(segment));
            !text.contains(['/', '\\', ';', '\0']) && !matches!(trimmed(&text), "" | "." | "..")
        })
}

fn decoded(path: &str) -> String {
    percent_decode_str(path).decode_utf8_lossy().into_owned()
}

fn trimmed(segment: &str) -> &str {
    segment.trim_matches(|c: char| c.is_whitespace() || c.is_control())
}

fn without_parameters(path: &str) -> String {
    let segments: Vec<&str> = path.split('/').filter_map(|segment| segment.split(';').next()).collect();
    segments.join("/")
}

/// As in RFC 3986 §5.2.4, where `..` also removes an empty segment.
fn with_dots_resolved(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.trim_prefix('/').split('/') {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    format!("/{}", kept.join("/"))
}

fn join<'s>(segments: impl Iterator<Item = &'s str>) -> String {
    let kept: Vec<&str> = segments.filter(|segment| !segment.is_empty()).collect();
    format!("/{}", kept.join("/"))
}
