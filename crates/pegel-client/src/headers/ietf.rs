//! The `RateLimit` and `RateLimit-Policy` fields of draft-ietf-httpapi-ratelimit-headers, from -07 on.

use http::HeaderMap;

use super::time::seconds;
use super::{MAX_READINGS, Reading, Unit, count};

pub(super) fn readings(headers: &HeaderMap) -> Vec<Reading> {
    let listed = members(headers, "ratelimit").filter_map(|member| named_reading(headers, member));
    dictionary_reading(headers).into_iter().chain(listed).take(MAX_READINGS).collect()
}

/// `"minute";r=12;t=40`, or `"minute";a=12;w=40` in -12.
fn named_reading(headers: &HeaderMap, member: &str) -> Option<Reading> {
    let remaining = count(parameter(member, "r").or(parameter(member, "a"))?)?;
    let name = name_of(member);
    let policy = members(headers, "ratelimit-policy")
        .find(|policy| name_of(policy).eq_ignore_ascii_case(name))
        .unwrap_or_default();
    Some(Reading {
        name: name.to_ascii_lowercase(),
        unit: match parameter(policy, "qu") {
            None | Some("requests") => Unit::Requests,
            Some("concurrent-requests") => Unit::Places,
            Some(_) => Unit::Volume,
        },
        limit: parameter(policy, "q").and_then(count),
        remaining,
        reset: parameter(member, "t").or(parameter(member, "w")).or(parameter(policy, "w")).and_then(seconds),
        refills_evenly: false,
    })
}

/// `limit=60, remaining=12, reset=40` in -07.
fn dictionary_reading(headers: &HeaderMap) -> Option<Reading> {
    let entry = |key| value_of(members(headers, "ratelimit"), key);
    Some(Reading {
        name: String::new(),
        unit: Unit::Requests,
        limit: entry("limit").and_then(count),
        remaining: count(entry("remaining")?)?,
        reset: entry("reset").and_then(seconds),
        refills_evenly: false,
    })
}

fn members<'a>(headers: &'a HeaderMap, name: &'static str) -> impl Iterator<Item = &'a str> {
    headers.get_all(name).iter().filter_map(|line| line.to_str().ok()).flat_map(|line| split(line, ','))
}

fn name_of(member: &str) -> &str {
    split(member, ';').next().unwrap_or_default().trim_matches('"')
}

fn parameter<'a>(member: &'a str, key: &str) -> Option<&'a str> {
    value_of(split(member, ';').skip(1), key)
}

fn value_of<'a>(mut pairs: impl Iterator<Item = &'a str>, key: &str) -> Option<&'a str> {
    pairs.find_map(|pair| Some(pair.strip_prefix(key)?.strip_prefix('=')?.trim_matches('"')))
}

/// Splits at each `separator` outside of quoted strings.
fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    text.split(move |character| {
        is_quoted ^= character == '"' && !is_escaped;
        is_escaped = is_quoted && character == '\\' && !is_escaped;
        character == separator && !is_quoted
    })
    .map(str::trim)
}
