//! The ways in which headers state a time, each turned into a wait from now.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::{SignedDuration, Timestamp};

/// Longer waits are cut to ten years, so that adding one to a clock cannot overflow.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(10 * 365 * 86_400);

/// A reset of this many seconds (31 years) can only be a Unix time.
const FIRST_UNIX_TIME: f64 = 1e9;

#[expect(clippy::disallowed_methods, reason = "this crate's only read of calendar time")]
pub(crate) fn wall_clock() -> SystemTime {
    SystemTime::now()
}

/// The present by the server's clock, as the time since the Unix epoch.
#[derive(Clone, Copy)]
pub(super) struct ServerTime(Duration);

impl ServerTime {
    /// `Date` is rounded down to a second, so the local clock is better as long as the two agree.
    pub fn new(date: Option<&str>, local: SystemTime) -> Self {
        let agrees = |date| local.duration_since(date).is_ok_and(|lead| lead < Duration::from_secs(2));
        let date = date.and_then(|text| httpdate::parse_http_date(text).ok());
        let now = date.filter(|&date| !agrees(date)).unwrap_or(local);
        Self(now.duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    /// Seconds or an HTTP date.
    pub fn retry_after(self, text: &str) -> Option<Duration> {
        seconds(text).or_else(|| {
            let date = httpdate::parse_http_date(text).ok()?;
            Some(self.until(date.duration_since(UNIX_EPOCH).ok()?))
        })
    }

    /// Seconds, Unix time in seconds or milliseconds, an HTTP or RFC 3339 date, or a span like `6m0s`.
    pub fn reset(self, text: &str) -> Option<Duration> {
        if let Some(number) = decimal(text).filter(|&number| number >= FIRST_UNIX_TIME) {
            let unix = if number >= FIRST_UNIX_TIME * 1000.0 { number / 1000.0 } else { number };
            return Some(self.until(saturating_duration(unix)));
        }
        self.retry_after(text)
            .or_else(|| Some(self.until(text.parse::<Timestamp>().ok()?.as_duration().try_into().ok()?)))
            .or_else(|| Some(LONGEST_WAIT.min(text.parse::<SignedDuration>().ok()?.try_into().ok()?)))
    }

    fn until(self, since_epoch: Duration) -> Duration {
        since_epoch.saturating_sub(self.0).min(LONGEST_WAIT)
    }
}

pub(super) fn seconds(text: &str) -> Option<Duration> {
    Some(saturating_duration(decimal(text)?).min(LONGEST_WAIT))
}

pub(super) fn milliseconds(text: &str) -> Option<Duration> {
    Some(saturating_duration(decimal(text)? / 1000.0).min(LONGEST_WAIT))
}

/// Digits with an optional point: no sign, exponent, `inf` or `NaN`.
pub(super) fn decimal(text: &str) -> Option<f64> {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| text.parse().ok())?
}

pub(crate) fn saturating_duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}
