//! Why a request gets Pegel's own answer instead of the upstream's.

use std::borrow::Cow;

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Span;

/// The kinds of answer that a response style can word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// 429 from a `requests` limit.
    Rate,
    /// 429 from a `tokens` limit.
    Tokens,
    /// 429 from a `spend` limit.
    Budget,
    /// 429 from a `concurrent` limit.
    Concurrency,
    /// 429 from a `slots` limit.
    Slots,
    /// 429 from an `attempts` limit.
    Lockout,
    /// 400: the request cannot be read, or could be read in two ways.
    BadRequest,
    /// 401: a valid credential is needed.
    Unauthorized,
    /// 403: waiting cannot help.
    Forbidden,
    /// 404: no upstream serves the route.
    NotFound,
    /// 408: the request did not arrive in time.
    RequestTimeout,
    /// 409: an idempotency key's first request has no answer to replay.
    Conflict,
    /// 413: the request is too large.
    TooLarge,
    /// 415: the body is in an encoding that Pegel cannot read.
    UnsupportedMedia,
    /// 422: an idempotency key was used for another request.
    Unprocessable,
    /// 502: the upstream cannot be reached or sent no valid answer.
    BadGateway,
    /// 503: Pegel or something that it needs is unavailable for now.
    Unavailable,
    /// 504: the upstream did not answer in time.
    GatewayTimeout,
}

impl Reason {
    /// Every kind, in the order of declaration.
    pub const ALL: [Self; 18] = [
        Self::Rate,
        Self::Tokens,
        Self::Budget,
        Self::Concurrency,
        Self::Slots,
        Self::Lockout,
        Self::BadRequest,
        Self::Unauthorized,
        Self::Forbidden,
        Self::NotFound,
        Self::RequestTimeout,
        Self::Conflict,
        Self::TooLarge,
        Self::UnsupportedMedia,
        Self::Unprocessable,
        Self::BadGateway,
        Self::Unavailable,
        Self::GatewayTimeout,
    ];

    /// The HTTP status that goes with it.
    pub fn status(self) -> StatusCode {
        match self {
            Self::Rate | Self::Tokens | Self::Budget | Self::Concurrency | Self::Slots | Self::Lockout => {
                StatusCode::TOO_MANY_REQUESTS
            }
            Self::BadRequest => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::Conflict => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::UnsupportedMedia => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::Unprocessable => StatusCode::UNPROCESSABLE_ENTITY,
            Self::BadGateway => StatusCode::BAD_GATEWAY,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::GatewayTimeout => StatusCode::GATEWAY_TIMEOUT,
        }
    }
}

/// An answer of Pegel's own. The response style words whatever it leaves open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The kind of answer, which sets the status.
    pub reason: Reason,
    /// A more exact code than the style has for the reason.
    pub code: Option<&'static str>,
    /// A more exact message than the style has for the reason.
    pub message: Option<Cow<'static, str>>,
    /// When to try again. A 429 or 503 without it says one second.
    pub wait: Option<Span>,
    /// Trying again cannot help, though the status suggests it: sends `x-should-retry: false`.
    pub is_final: bool,
}

impl Refusal {
    /// A refusal that says `message`.
    pub fn new(reason: Reason, message: impl Into<Cow<'static, str>>) -> Self {
        Self { message: Some(message.into()), ..reason.into() }
    }

    /// Gives it a code of its own.
    #[must_use]
    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self { reason, code: None, message: None, wait: None, is_final: false }
    }
}
