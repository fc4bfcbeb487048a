//! Pegel's own answers in gRPC's terms.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode, Version};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Whether a request is a gRPC call. gRPC-Web is ordinary HTTP.
#[inline]
pub fn is_call(version: Version, headers: &HeaderMap) -> bool {
    let subtype = || headers.get(CONTENT_TYPE)?.as_bytes().strip_prefix(b"application/grpc");
    version == Version::HTTP_2 && matches!(subtype(), Some([] | [b'+' | b';', ..]))
}

/// Turns a refusal into a "Trailers-Only" answer. A gRPC client would read a plain 429 as `UNAVAILABLE`.
pub fn translate(refusal: &mut Response<Bytes>, message: &str) {
    let code = status_code(std::mem::replace(refusal.status_mut(), StatusCode::OK));
    refusal.body_mut().clear();
    let headers = refusal.headers_mut();
    headers.remove(CONTENT_LENGTH);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert("grpc-status", code.into());
    if let Ok(message) = utf8_percent_encode(message.trim(), ESCAPED).to_string().try_into() {
        headers.insert("grpc-message", message);
    }
    if let Some(seconds) = headers.get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse::<u64>().ok()) {
        // Clients sleep as long as they are told, and take a negative wait as "do not retry".
        let is_final = headers.get("x-should-retry").is_some_and(|value| value == "false");
        let wait = if is_final { (-1).into() } else { seconds.saturating_mul(1_000).into() };
        headers.insert("grpc-retry-pushback-ms", wait);
    }
}

fn status_code(status: StatusCode) -> u16 {
    const INVALID_ARGUMENT: u16 = 3;
    const DEADLINE_EXCEEDED: u16 = 4;
    const NOT_FOUND: u16 = 5;
    const PERMISSION_DENIED: u16 = 7;
    const RESOURCE_EXHAUSTED: u16 = 8;
    const ABORTED: u16 = 10;
    const UNIMPLEMENTED: u16 = 12;
    const UNAVAILABLE: u16 = 14;
    const UNAUTHENTICATED: u16 = 16;
    match status.as_u16() {
        401 => UNAUTHENTICATED,
        403 => PERMISSION_DENIED,
        404 | 501 => UNIMPLEMENTED,
        410 => NOT_FOUND,
        408 | 504 => DEADLINE_EXCEEDED,
        409 => ABORTED,
        413 | 429 => RESOURCE_EXHAUSTED,
        500.. => UNAVAILABLE,
        _ => INVALID_ARGUMENT,
    }
}
