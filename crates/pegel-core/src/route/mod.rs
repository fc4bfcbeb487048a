//! Routes, and the two ways in which a request matches one.
//!
//! Whatever restricts a caller matches every reading of the path that a backend may take. Whatever favours
//! a caller matches only the plain spelling.

mod sieve;
mod target;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
pub(crate) use sieve::Sieve;
pub use target::Target;

const METHODS: [&str; 16] = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "TRACE",
    "CONNECT",
    "QUERY",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "REPORT",
];

/// `[METHOD ]/path`. `{name}` is one segment, and a final `/*` covers the path itself and all below it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    method: Option<&'static str>,
    path: Box<str>,
    segments: Box<[Segment]>,
    covers_below: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Segment {
    Literal { decoded: Box<str>, folded: Box<str> },
    Any,
}

impl Route {
    /// The method, where the route names one.
    pub fn method(&self) -> Option<&'static str> {
        self.method
    }

    /// The path pattern as it was written.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Whether any reading of the request falls under this route. For limits and guards.
    pub fn may_match(&self, target: &Target<'_>) -> bool {
        self.has_method(target.method())
            && target.may_be_routed_as(|reading| self.covers(reading, |part, _, folded| part == folded))
    }

    /// Whether every reading of the request falls under this route. For choosing an upstream.
    pub fn surely_matches(&self, target: &Target<'_>) -> bool {
        self.has_method(target.method())
            && !target.may_be(|reading| !self.covers(reading, |part, _, folded| part == folded))
    }

    /// Whether the request is spelled plainly and falls under this route. For exemptions and lower prices.
    pub fn plainly_matches(&self, target: &Target<'_>) -> bool {
        let Some(path) = target.plain_path() else { return false };
        let wants_slash = self.path.len() > 1 && self.path.ends_with('/');
        let stripped = path.strip_suffix('/').filter(|rest| !rest.is_empty());
        self.has_method(target.method())
            && (self.covers_below || stripped.is_some() == wants_slash)
            && self.covers(stripped.unwrap_or(path), |part, decoded, _| {
                // No client escapes these, and a backend that routes before it decodes sees another path.
                let is_word =
                    || decoded.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
                percent_decode_str(part).eq(decoded.bytes()) && (part.len() == decoded.len() || !is_word())
            })
    }

    fn has_method(&self, method: &str) -> bool {
        self.method.is_none_or(|own| {
            own.eq_ignore_ascii_case(method) || (own == "GET" && method.eq_ignore_ascii_case("HEAD"))
        })
    }

    /// `path` has no empty segments.
    fn covers(&self, path: &str, is_same: impl Fn(&str, &str, &str) -> bool) -> bool {
        let mut rest = path.trim_prefix('/');
        for segment in &self.segments {
            let end = rest.bytes().position(|byte| byte == b'/').unwrap_or(rest.len());
            let part = &rest[..end];
            let fits = match segment {
                Segment::Literal { decoded, folded } => is_same(part, decoded, folded),
                Segment::Any => !part.is_empty(),
            };
            if !fits {
                return false;
            }
            rest = rest.get(end + 1..).unwrap_or("");
        }
        self.covers_below || rest.is_empty()
    }

    fn specificity(&self) -> impl Ord + use<> {
        let literals: Vec<bool> = self.segments.iter().map(|segment| *segment != Segment::Any).collect();
        (literals, !self.covers_below, self.method.is_some(), self.method == Some("HEAD"))
    }
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = |why: &str| format!("{text:?} is not a route: {why}");
        let (method, path) = match text.trim().split_once(char::is_whitespace) {
            Some((name, path)) if !name.starts_with('/') => {
                let known = METHODS.into_iter().find(|method| method.eq_ignore_ascii_case(name));
                (Some(known.ok_or_else(|| invalid("it names one HTTP method, or none"))?), path.trim_start())
            }
            _ => (None, text.trim()),
        };
        if !path.starts_with('/') {
            return Err(invalid("the path starts with a slash, as in \"POST /orders/{id}\" or \"/docs/*\""));
        }
        let stem = path.strip_suffix("/*");
        let segments = stem.unwrap_or(path).split('/').filter(|part| !part.is_empty()).map(parse_segment);
        Ok(Self {
            method,
            path: path.into(),
            segments: segments.collect::<Result<_, _>>().map_err(invalid)?,
            covers_below: stem.is_some(),
        })
    }
}

fn parse_segment(part: &str) -> Result<Segment, &'static str> {
    let name = part.strip_circumfix('{', '}');
    if name.is_some_and(|name| !name.contains(['{', '}', '*'])) {
        return Ok(Segment::Any);
    }
    let decoded = percent_decode_str(part).decode_utf8_lossy();
    if part.contains(['*', '{', '}']) || part.starts_with(':') {
        Err("write `{name}` for one whole segment, and a final `/*` for all below a path")
    } else if part.contains(['?', '#']) {
        Err("routes match the path alone, without a query")
    } else if decoded.contains(['/', '\\', ';'])
        || part.contains(char::is_whitespace)
        || matches!(&*decoded, "." | "..")
    {
        Err("write the path plainly, without spaces, dot segments, `;` or `\\`")
    } else {
        Ok(Segment::Literal { folded: decoded.to_lowercase().into(), decoded: decoded.into() })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.method {
            Some(method) => write!(formatter, "{method} {}", self.path),
            None => formatter.write_str(&self.path),
        }
    }
}

crate::written_as_text!(Route, "A route such as \"POST /orders/{id}\" or \"/docs/*\".");

/// Values by route, such as weights or prices. The most specific route decides.
#[derive(Clone, Debug)]
pub struct RouteTable<T>(Vec<(Route, T)>);

impl<T> RouteTable<T> {
    /// The entries, most specific first.
    pub fn entries(&self) -> &[(Route, T)] {
        &self.0
    }

    /// Every value that may hold for a request; `None` stands for "no route".
    ///
    /// A plainly spelled request has exactly one candidate. Any other may have several, of which the caller
    /// takes the dearest.
    pub fn candidates<'t>(&'t self, target: &Target<'_>) -> impl Iterator<Item = Option<&'t T>> {
        let mut matches = self.0.iter().filter(|(route, _)| route.may_match(target));
        let mut is_settled = false;
        std::iter::from_fn(move || {
            if is_settled {
                return None;
            }
            let entry = matches.next();
            is_settled = entry.is_none_or(|(route, _)| route.plainly_matches(target));
            Some(entry.map(|(_, value)| value))
        })
    }
}

impl<T> Default for RouteTable<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> FromIterator<(Route, T)> for RouteTable<T> {
    fn from_iter<I: IntoIterator<Item = (Route, T)>>(entries: I) -> Self {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by_cached_key(|(route, _)| Reverse(route.specificity()));
        Self(entries)
    }
}
