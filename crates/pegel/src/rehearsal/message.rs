//! A response as people read it.

use bytes::Bytes;
use http::{HeaderName, Response};
use pegel_core::style::Ulid;
use pegel_core::{Policy, Timestamp};

/// Its random part is fixed, so that the same input gives the same output.
pub(crate) fn example_trace_id(now: Timestamp) -> Ulid {
    Ulid::from_parts(now.micros() / 1_000, 0x5f3a_9c1e_72b4_d086_e9a7)
}

/// The status line, the headers in the spelling of the policy's style, and the body.
pub(crate) fn http_text(response: &Response<Bytes>, policy: &Policy) -> String {
    let headers = response.headers().iter().map(|(name, value)| {
        format!("{}: {}\n", spelled(name, policy), String::from_utf8_lossy(value.as_bytes()))
    });
    let body = String::from_utf8_lossy(response.body());
    format!("HTTP/1.1 {}\n{}\n{body}", response.status(), headers.collect::<String>()).trim_end().into()
}

fn spelled(name: &HeaderName, policy: &Policy) -> String {
    let of_style = policy.response.headers().iter().flat_map(|header| {
        let limits = policy.limits.iter().take(if header.name.contains("{name}") { usize::MAX } else { 1 });
        limits.map(|limit| header.name.replace("{name}", &limit.name))
    });
    let mut known =
        ["Content-Type", "Retry-After", "WWW-Authenticate"].map(String::from).into_iter().chain(of_style);
    known.find(|own| own.eq_ignore_ascii_case(name.as_str())).unwrap_or_else(|| name.to_string())
}
