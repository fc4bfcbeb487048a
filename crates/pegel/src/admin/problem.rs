//! Why an operation was not carried out.

use http::header::{ALLOW, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Response, response};

/// Problem details, as in RFC 9457.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Problem {
    status: u16,
    title: String,
    /// The cause, and what to do about it.
    pub(crate) detail: String,
    #[serde(skip)]
    header: Option<Box<(HeaderName, HeaderValue)>>,
}

impl Problem {
    pub(super) const MEDIA_TYPE: &str = "application/problem+json";

    pub(super) fn new(status: StatusCode, detail: impl ToString) -> Self {
        let title = status.canonical_reason().unwrap_or_default().into();
        Self { status: status.as_u16(), title, detail: detail.to_string(), header: None }
    }

    pub(super) fn invalid(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(super) fn missing(detail: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub(super) fn conflict(detail: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    pub(super) fn unavailable(detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    /// The policy has no `what` by this name.
    pub(super) fn unknown<'k>(what: &str, name: &str, known: impl IntoIterator<Item = &'k str>) -> Self {
        let help = pegel_core::policy::suggestion(name, known).map(|help| format!("; {help}"));
        Self::invalid(format!("the policy has no {what} {name:?}{}", help.unwrap_or_default()))
    }

    pub(super) fn unauthorized() -> Self {
        let header = Some(Box::new((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))));
        Self { header, ..Self::new(StatusCode::UNAUTHORIZED, "the admin token is missing or wrong") }
    }

    pub(super) fn wrong_method(allowed: &str) -> Self {
        let header = allowed.try_into().ok().map(|value| Box::new((ALLOW, value)));
        Self { header, ..Self::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {allowed}")) }
    }

    pub(super) fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or_default();
        let mut response = response(status, Self::MEDIA_TYPE, serde_json::to_vec(&self).unwrap_or_default());
        response.headers_mut().extend(self.header.map(|header| *header));
        response
    }
}

impl From<pegel_limiter::Error> for Problem {
    fn from(error: pegel_limiter::Error) -> Self {
        Self::unavailable(error)
    }
}
