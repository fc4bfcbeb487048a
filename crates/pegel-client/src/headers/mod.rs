//! What a response says about limits, in whichever dialect. Malformed values are ignored.

mod ietf;
mod prefixed;
#[cfg(test)]
mod tests;
pub(crate) mod time;

use std::time::{Duration, SystemTime};

use http::header::{AGE, AsHeaderName, DATE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};

use self::time::ServerTime;

/// The most quotas that are read from one response, per family of headers.
const MAX_READINGS: usize = 8;

/// Headers round their times up to this.
pub(crate) const ROUNDING: Duration = Duration::from_secs(1);

/// What a quota counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Requests,
    /// Tokens or bytes, of which one request takes an unknown number.
    Volume,
    /// Requests that run at the same time.
    Places,
    /// Bare `X-RateLimit-*` headers: requests for most APIs, places for some.
    Unstated,
}

/// The state of one quota, as one response reports it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reading {
    pub name: String,
    pub unit: Unit,
    pub limit: Option<u64>,
    pub remaining: u64,
    pub reset: Option<Duration>,
    /// The dialect describes a bucket that fills evenly until `reset`.
    pub refills_evenly: bool,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub should_retry: Option<bool>,
    pub readings: Vec<Reading>,
}

impl Answer {
    pub fn read(status: StatusCode, headers: &HeaderMap, local_time: SystemTime) -> Self {
        let now = ServerTime::new(text(headers, DATE), local_time);
        let is_cached = text(headers, AGE).and_then(count).is_some_and(|age| age > 0);
        Self {
            status,
            retry_after: retry_after(headers, now),
            should_retry: text(headers, "x-should-retry")
                .and_then(|text| text.to_ascii_lowercase().parse().ok()),
            readings: if is_cached { Vec::new() } else { readings(headers, now) },
        }
    }

    pub fn is_refusal(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS
    }

    /// The request did not run for lack of capacity. 529 is Anthropic's 503.
    pub fn is_overloaded(&self) -> bool {
        matches!(self.status.as_u16(), 429 | 503 | 529)
    }
}

fn retry_after(headers: &HeaderMap, now: ServerTime) -> Option<Duration> {
    const MILLISECONDS: &str = "retry-after-ms";
    // @nestjs/throttler appends the throttler's name.
    let is_named = |name: &str| name.starts_with("retry-after-") && name != MILLISECONDS;
    text(headers, MILLISECONDS).and_then(time::milliseconds).or_else(|| {
        headers
            .iter()
            .filter(|(name, _)| **name == RETRY_AFTER || is_named(name.as_str()))
            .filter_map(|(_, value)| now.retry_after(value.to_str().ok()?.trim()))
            .max()
    })
}

fn readings(headers: &HeaderMap, now: ServerTime) -> Vec<Reading> {
    let mut readings = ietf::readings(headers);
    for reading in prefixed::readings(headers, now) {
        // A quota stated in two dialects counts once. Both resets are rounded up: the earlier is closer.
        match readings.iter_mut().find(|other| is_restated(other, &reading)) {
            Some(other) => other.reset = other.reset.into_iter().chain(reading.reset).min(),
            None => readings.push(reading),
        }
    }
    readings
}

fn is_restated(named: &Reading, bare: &Reading) -> bool {
    let resets_differ = named.reset.zip(bare.reset).is_some_and(|(a, b)| a.abs_diff(b) > 2 * ROUNDING);
    bare.name.is_empty()
        && named.remaining == bare.remaining
        && (named.unit == Unit::Places || !resets_differ)
}

fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// A whole number, rounded down. Early IETF drafts append policies to it: `100, 100;w=60`.
fn count(text: &str) -> Option<u64> {
    Some(time::decimal(text.split([',', ';']).next()?.trim())? as u64)
}
