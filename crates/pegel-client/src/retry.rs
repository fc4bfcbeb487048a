//! Which outcomes are worth another attempt, and how long to back off.

use std::time::Duration;

use http::StatusCode;
use reqwest_middleware::Error;

use crate::headers::Answer;

pub(crate) fn is_retryable(answer: &Answer, has_idempotency_key: bool) -> bool {
    match answer.status.as_u16() {
        ..400 | 400 | 401 | 403 | 422 => false,
        _ => answer.should_retry.unwrap_or_else(|| {
            // The first request with this key is still running.
            let is_pending =
                answer.status == StatusCode::CONFLICT && has_idempotency_key && answer.retry_after.is_some();
            answer.is_overloaded() || is_pending
        }),
    }
}

/// Failures to connect, to send or to get an answer in time. The request may have run all the same:
/// even a failure to connect can come from a redirect that followed it.
pub(crate) fn is_network_error(error: &Error) -> bool {
    error.is_request() || error.is_timeout()
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The pause after `retries` earlier retries, with up to half taken off at random.
    pub fn pause(self, retries: u32) -> Duration {
        let full = self.first.saturating_mul(2u32.saturating_pow(retries)).min(self.longest);
        full.mul_f64(1.0 - fastrand::f64() / 2.0)
    }
}
