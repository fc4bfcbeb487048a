//! Looks for an attribute wherever a backend may: in the query, and in each format that the body could be.

use std::borrow::Cow;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use percent_encoding::percent_decode;

use super::reading::{Place, Reading};
use super::{json, multipart};
use crate::{Reason, Refusal};

/// Those in which ASCII means the same as in UTF-8.
const CHARSETS: [&str; 5] = ["utf-8", "utf8", "us-ascii", "iso-8859-1", "windows-1252"];

pub(super) fn read(
    reading: &mut Reading<'_>,
    headers: &HeaderMap,
    query: &str,
    body: &[u8],
) -> Result<(), Refusal> {
    read_pairs(reading, query.as_bytes(), Place::Query)?;
    if body.trim_ascii().is_empty() {
        return Ok(());
    }
    let mut lines = headers.get_all(CONTENT_TYPE).iter().map(|line| line.to_str());
    let content_type = match (lines.next().unwrap_or(Ok("")), lines.next()) {
        (Ok(line), None) if !line.contains(',') => line,
        _ => return Err(reading.unreadable("it must have one Content-Type")),
    };
    let (essence, parameters) = split_parameters(content_type);
    check_charsets(reading, parameters.clone())?;
    let text = body.trim_prefix(b"\xef\xbb\xbf").trim_ascii();
    match essence.to_ascii_lowercase().as_str() {
        essence if essence.ends_with("/json") || essence.ends_with("+json") => json::read(reading, text),
        "multipart/form-data" => multipart::read(reading, parameters, body),
        // Many backends parse JSON whatever the type says, and `curl -d` calls JSON a form.
        "application/x-www-form-urlencoded" | "text/plain" | "" => {
            if text.starts_with(b"{") {
                json::read(reading, text)?;
            } else if !is_plain_form(text) {
                return Err(reading.unreadable("the body is neither JSON nor a form"));
            }
            read_pairs(reading, text, Place::Body)
        }
        _ => Err(unsupported(reading, "the body must be JSON or a form")),
    }
}

fn unsupported(reading: &Reading<'_>, why: &str) -> Refusal {
    Refusal { reason: Reason::UnsupportedMedia, ..reading.unreadable(why) }
}

/// A header's first value, and its parameters without their quotes.
pub(super) fn split_parameters(value: &str) -> (&str, impl Iterator<Item = (&str, &str)> + Clone) {
    let mut parts = value.split(';').map(str::trim);
    let first = parts.next().unwrap_or_default();
    let parameters = parts.filter(|part| !part.is_empty()).map(|part| {
        let (name, value) = part.split_once('=').unwrap_or((part, ""));
        (name.trim(), value.strip_circumfix('"', '"').unwrap_or(value))
    });
    (first, parameters)
}

pub(super) fn check_charsets<'p>(
    reading: &Reading<'_>,
    parameters: impl Iterator<Item = (&'p str, &'p str)>,
) -> Result<(), Refusal> {
    parameters
        .filter(|(name, _)| name.to_ascii_lowercase().contains("charset"))
        .try_for_each(|(_, charset)| check_charset(reading, charset.as_bytes()))
}

fn check_charset(reading: &Reading<'_>, charset: &[u8]) -> Result<(), Refusal> {
    if CHARSETS.iter().any(|known| charset.eq_ignore_ascii_case(known.as_bytes())) {
        return Ok(());
    }
    Err(unsupported(reading, "the body must be in UTF-8"))
}

/// No lenient reader of JSON, XML or YAML would take it for its own.
fn is_plain_form(text: &[u8]) -> bool {
    !text.iter().any(u8::is_ascii_control) && pairs(text, b'&').all(|(name, _)| is_plain_name(name))
}

pub(super) fn is_plain_name(name: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.[]%+$:*~@".contains(byte);
    name.iter().all(is_plain)
}

fn pairs(text: &[u8], separator: u8) -> impl Iterator<Item = (&[u8], &[u8])> {
    text.split(move |&byte| byte == separator).filter(|pair| !pair.is_empty()).map(|pair| {
        memchr::memchr(b'=', pair).map_or((pair, &[][..]), |equals| (&pair[..equals], &pair[equals + 1..]))
    })
}

fn read_pairs(reading: &mut Reading<'_>, text: &[u8], place: fn(usize) -> Place) -> Result<(), Refusal> {
    // Older frameworks also split at `;`.
    let with_semicolons = text.split(|&byte| byte == b'&').filter(|pair| pair.contains(&b';'));
    for (name, value) in pairs(text, b'&').chain(with_semicolons.flat_map(|pair| pairs(pair, b';'))) {
        // IIS reads `%u0065` as `e`.
        let is_wide_escape = |bytes: &[u8]| {
            bytes[..2].eq_ignore_ascii_case(b"%u") && bytes[2..].iter().all(u8::is_ascii_hexdigit)
        };
        if name.windows(6).any(is_wide_escape) {
            return Err(reading.unreadable("a field's name has a broken percent escape"));
        }
        let Some(field) = wanted_field(reading, &decoded(name), value)? else { continue };
        let is_escape = |rest: &[u8]| rest.get(..2).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit));
        if !value.split(|&byte| byte == b'%').skip(1).all(is_escape) {
            return Err(reading.unreadable("it has a broken percent escape"));
        }
        reading.found(place(field), &decoded(value))?;
    }
    Ok(())
}

/// The position of the wanted field that a form's field stands for.
pub(super) fn wanted_field(
    reading: &Reading<'_>,
    name: &[u8],
    value: &[u8],
) -> Result<Option<usize>, Refusal> {
    // By this field a form names its own charset (RFC 7578 §4.6).
    if name == b"_charset_" && !value.is_empty() {
        check_charset(reading, value)?;
    }
    reading.field_named(&String::from_utf8_lossy(name))
}

fn decoded(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let spaced: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    percent_decode(&spaced).collect()
}
