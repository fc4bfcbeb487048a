//! Dialects with one header each for the limit, the remainder and the reset.

use http::HeaderMap;

use super::time::{ServerTime, seconds};
use super::{MAX_READINGS, Reading, Unit, count, text};

pub(super) fn readings(headers: &HeaderMap, now: ServerTime) -> Vec<Reading> {
    headers.keys().filter_map(|name| reading(headers, name.as_str(), now)).take(MAX_READINGS).collect()
}

fn reading(headers: &HeaderMap, header: &str, now: ServerTime) -> Option<Reading> {
    let (before, after) = header.split_once("-remaining")?;
    let name = match (before, after) {
        ("x-ratelimit" | "x-rate-limit" | "ratelimit", "") => "",
        ("x-ratelimit" | "x-rate-limit", _) => after.strip_prefix('-')?,
        (_, "") => before.strip_prefix("anthropic-ratelimit-")?,
        _ => return None,
    };
    let field = |field: &str| text(headers, format!("{before}-{field}{after}"));
    let window = field("window-seconds").and_then(seconds);
    let unit = match name {
        "" if window.is_none() => Unit::Unstated,
        _ if name.ends_with("tokens") => Unit::Volume,
        _ => Unit::Requests,
    };
    Some(Reading {
        name: name.to_owned(),
        unit,
        limit: field("limit").and_then(count),
        remaining: count(text(headers, header)?)?,
        reset: field("reset").and_then(|text| now.reset(text)).or(window),
        // OpenAI's and Anthropic's names.
        refills_evenly: name == "requests" || unit == Unit::Volume,
    })
}
