//! The decision API: checks and leases as JSON.

mod answer;
mod check;
mod form;
mod hold;
mod lease;
mod openapi;

use bytes::Bytes;
pub(super) use check::check;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response};
pub(super) use lease::Action;
pub(super) use openapi::openapi;
use serde::Deserialize;

use super::Fault;

/// An empty body stands for an empty object, since every field is optional.
#[inline]
fn text_of(body: &[u8]) -> Result<&str, Fault> {
    let text = str::from_utf8(body).map_err(|_| Fault::bad_request("The body is not UTF-8."))?;
    let text = text.trim_start_matches('\u{feff}').trim_ascii_start();
    Ok(if text.is_empty() { "{}" } else { text })
}

#[inline]
fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Fault> {
    serde_json::from_str(text)
        .map_err(|error| Fault::bad_request(format!("The body cannot be read: {error}.")))
}

#[inline]
fn json(body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
