use std::time::{Duration, SystemTime};

use reqwest::Response;

use crate::headers::time::wall_clock;

/// The API has no room for the request before the [deadline](crate::Pacer::deadline).
///
/// It arrives inside [`reqwest_middleware::Error::Middleware`]. Borrow it with [`WaitTooLong::of`], or
/// `downcast` that variant to own the response.
#[derive(Debug, thiserror::Error)]
#[error(
    "rate limited past the request's deadline: try again in {} s, at {}",
    .wait.as_secs_f64().ceil(),
    httpdate::fmt_http_date(*.resets_at)
)]
#[non_exhaustive]
pub struct WaitTooLong {
    /// The time until there is room. Zero if the request was queued behind running ones.
    pub wait: Duration,
    /// The end of that wait, by this machine's clock.
    pub resets_at: SystemTime,
    /// The response that named the wait. `None` if the request was held back on earlier news.
    pub response: Option<Response>,
}

impl WaitTooLong {
    /// Finds this error in the result of `send`.
    pub fn of(error: &reqwest_middleware::Error) -> Option<&Self> {
        match error {
            reqwest_middleware::Error::Middleware(error) => error.downcast_ref(),
            reqwest_middleware::Error::Reqwest(_) => None,
        }
    }

    pub(crate) fn error(wait: Duration, response: Option<Response>) -> reqwest_middleware::Error {
        reqwest_middleware::Error::middleware(Self { wait, resets_at: wall_clock() + wait, response })
    }
}
