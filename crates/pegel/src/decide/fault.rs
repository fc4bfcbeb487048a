//! A call that gets no decision. A refusal of the request that it describes is no fault.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Response, StatusCode};
use serde_json::json;

#[derive(Debug)]
pub(super) struct Fault {
    pub(super) status: StatusCode,
    pub(super) message: Cow<'static, str>,
    allowed: Option<&'static Method>,
}

impl Fault {
    pub(super) fn new(status: StatusCode, message: impl Into<Cow<'static, str>>) -> Self {
        Self { status, message: message.into(), allowed: None }
    }

    pub(super) fn bad_request(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn wrong_method(allowed: &'static Method) -> Self {
        let fault = Self::new(StatusCode::METHOD_NOT_ALLOWED, format!("This path takes {allowed}."));
        Self { allowed: Some(allowed), ..fault }
    }

    /// As in RFC 9457.
    pub(super) fn into_problem(self) -> Response<Bytes> {
        let Self { status, message, allowed } = self;
        let problem =
            json!({ "title": status.canonical_reason(), "status": status.as_u16(), "detail": message });
        let mut response = Response::new(problem.to_string().into());
        *response.status_mut() = status;
        let header = match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            _ => allowed.map(|method| (ALLOW, method.as_str())),
        };
        for (name, value) in [(CONTENT_TYPE, "application/problem+json")].into_iter().chain(header) {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

impl From<pegel_limiter::Error> for Fault {
    fn from(error: pegel_limiter::Error) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}
