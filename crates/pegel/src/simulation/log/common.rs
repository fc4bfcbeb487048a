//! The common and combined log formats of nginx and Apache.

use memchr::memchr;

use super::field::Slot;
use super::{Fault, Naming, Row, excerpt, utf8};

/// The parts of a line under nginx's names. Its default configuration adds the last one to the combined format.
const PARTS: [&str; 9] = [
    "remote_addr",
    "remote_user",
    "time_local",
    "request",
    "status",
    "body_bytes_sent",
    "http_referer",
    "http_user_agent",
    "http_x_forwarded_for",
];
/// The parts of the common format.
const COMMON: usize = 6;

type Parts<'l> = [&'l [u8]; PARTS.len()];

/// What each part stands for.
pub(super) struct Layout([Vec<Slot>; PARTS.len()]);

impl Layout {
    pub(super) fn new(naming: &Naming) -> Self {
        Self(PARTS.map(|name| naming.slots(name)))
    }

    #[inline]
    pub(super) fn read<'l>(&self, line: &'l [u8], row: &mut Row<'l>) -> Result<(), Fault> {
        let parts = split(line).ok_or_else(|| {
            format!("{} is not in the common or combined format", excerpt(&String::from_utf8_lossy(line)))
        })?;
        if matches!(parts[3], b"" | b"-") {
            return Err("the connection sent no request".into());
        }
        for (part, slots) in parts.into_iter().zip(&self.0) {
            if !slots.is_empty() && !matches!(part, b"" | b"-" | b"\"\"") {
                row.put(slots, utf8(part)?.into());
            }
        }
        Ok(())
    }
}

pub(super) fn is_line(line: &[u8]) -> bool {
    split(line.trim_ascii()).is_some()
}

#[inline]
fn split(line: &[u8]) -> Option<Parts<'_>> {
    let mut parts: Parts<'_> = Default::default();
    let (mut host, mut rest) = word(line);
    // Apache's `vhost_combined` starts with the server's name and port.
    if !matches!(rest, [b'-', b' ', ..]) && matches!(word(rest).1, [b'-', b' ', ..]) {
        (host, rest) = word(rest);
    }
    rest = word(rest).1;
    let open = memchr(b'[', rest)?;
    let (user, rest) = (rest[..open].trim_ascii_end(), &rest[open + 1..]);
    let close = memchr(b']', rest)?;
    let (request, after) = quoted(rest[close + 1..].strip_prefix(b" ")?)?;
    let (status, after) = word(after);
    let (size, mut after) = word(after);
    parts[..COMMON].copy_from_slice(&[host, user, &rest[..close], request, status, size]);
    for part in &mut parts[COMMON..] {
        let Some((text, next)) = quoted(after) else { break };
        (*part, after) = (text, next);
    }
    (status.len() == 3).then_some(parts)
}

/// The text up to the first space, and what follows that.
#[inline]
fn word(text: &[u8]) -> (&[u8], &[u8]) {
    text.iter()
        .position(|&byte| byte == b' ')
        .map_or((text, &[]), |space| (&text[..space], &text[space + 1..]))
}

/// The text in the quotes at the start, and what follows them and a space. Apache escapes with a backslash.
#[inline]
fn quoted(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (text, mut from) = (text.strip_prefix(b"\"")?, 0);
    loop {
        let found = from + memchr::memchr2(b'"', b'\\', text.get(from..)?)?;
        if text[found] == b'"' {
            return Some((&text[..found], text.get(found + 2..).unwrap_or_default()));
        }
        from = found + 2;
    }
}
