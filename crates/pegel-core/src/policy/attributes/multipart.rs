//! Reads `multipart/form-data` as browsers and HTTP libraries write it.
//!
//! Parsers disagree about every liberty that the format allows, so none is accepted here.

use memchr::memmem;
use percent_encoding::percent_decode;

use super::body::{check_charsets, is_plain_name, split_parameters, wanted_field};
use super::reading::{Place, Reading};
use crate::Refusal;

const MALFORMED: &str = "the body is not a well-formed multipart form";

pub(super) fn read<'p>(
    reading: &mut Reading<'_>,
    parameters: impl Iterator<Item = (&'p str, &'p str)>,
    body: &[u8],
) -> Result<(), Refusal> {
    let delimiter = delimiter(parameters).ok_or_else(|| reading.unreadable(MALFORMED))?;
    let mut rest = body.strip_prefix(delimiter.as_bytes()).ok_or_else(|| reading.unreadable(MALFORMED))?;
    let finder = memmem::Finder::new(&delimiter);
    while rest.trim_ascii_end() != b"--" {
        let end = finder.find(rest).ok_or_else(|| reading.unreadable(MALFORMED))?;
        let part = Part::parse(&rest[..end]).ok_or_else(|| reading.unreadable(MALFORMED))?;
        rest = &rest[end + delimiter.len()..];
        let name: Vec<u8> = percent_decode(part.name.as_bytes()).collect();
        let Some(field) = wanted_field(reading, &name, part.content)? else { continue };
        if part.is_encoded {
            return Err(reading.not_text(field));
        }
        check_charsets(reading, split_parameters(part.content_type).1)?;
        reading.found(Place::Body(field), part.content)?;
    }
    Ok(())
}

fn delimiter<'p>(parameters: impl Iterator<Item = (&'p str, &'p str)>) -> Option<String> {
    let mut others = parameters.filter(|(name, _)| !name.eq_ignore_ascii_case("charset"));
    let (name, boundary) = others.next()?;
    let is_plain = (1..=70).contains(&boundary.len())
        && boundary.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"'()+_-./:=?*".contains(&byte));
    let is_alone = name.eq_ignore_ascii_case("boundary") && others.next().is_none();
    (is_plain && is_alone).then(|| format!("--{boundary}"))
}

struct Part<'b> {
    name: &'b str,
    content_type: &'b str,
    is_encoded: bool,
    content: &'b [u8],
}

impl<'b> Part<'b> {
    /// `bytes` is all that stands between two delimiters.
    fn parse(bytes: &'b [u8]) -> Option<Self> {
        let bytes = bytes.strip_circumfix(b"\r\n", b"\r\n")?;
        let head_end = memmem::find(bytes, b"\r\n\r\n")?;
        let (mut name, mut content_type, mut is_encoded) = (None, None, false);
        for line in str::from_utf8(&bytes[..head_end]).ok()?.split("\r\n") {
            let (header, value) = line.split_once(':').filter(|_| !line.contains(char::is_control))?;
            let value = value.trim();
            match header.to_ascii_lowercase().as_str() {
                "content-disposition" if name.is_none() => name = Some(field_name(value)?),
                "content-type" if content_type.is_none() => content_type = Some(value),
                "content-transfer-encoding" => {
                    is_encoded |= !["7bit", "8bit", "binary"].contains(&value.to_ascii_lowercase().as_str());
                }
                "content-length" => {
                    value.parse().ok().filter(|length: &usize| *length == bytes.len() - head_end - 4)?;
                }
                _ => return None,
            }
        }
        let content_type = content_type.unwrap_or_default();
        let is_nested = content_type.to_ascii_lowercase().contains("multipart/");
        (!is_nested).then_some(Self {
            name: name?,
            content_type,
            is_encoded,
            content: &bytes[head_end + 4..],
        })
    }
}

/// The name comes first, and nothing after it can pass for another.
fn field_name(disposition: &str) -> Option<&str> {
    let (kind, mut parameters) = split_parameters(disposition);
    let (first, name) = parameters.next()?;
    let is_file_name = |(parameter, value): (&str, &str)| {
        matches!(parameter, "filename" | "filename*") && !value.to_ascii_lowercase().contains("name=")
    };
    let is_clear = kind.eq_ignore_ascii_case("form-data")
        && first.eq_ignore_ascii_case("name")
        && is_plain_name(name.as_bytes())
        && parameters.all(is_file_name);
    is_clear.then_some(name)
}
