//! Points in time and spans of it, in whole microseconds: the finest unit that Redis scripts hold exactly.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const MICROS_PER_SECOND: u64 = 1_000_000;

/// A point in calendar time: microseconds since the Unix epoch. Its arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(u64);

impl Timestamp {
    /// The Unix epoch.
    pub const EPOCH: Self = Self(0);
    /// Later than every real time.
    pub const NEVER: Self = Self(u64::MAX);

    /// The time that many microseconds after the epoch.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// The time that many seconds after the epoch.
    pub const fn from_seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(MICROS_PER_SECOND))
    }

    /// Microseconds since the epoch.
    pub const fn micros(self) -> u64 {
        self.0
    }

    /// Unix time, rounded down.
    pub const fn seconds(self) -> u64 {
        self.0 / MICROS_PER_SECOND
    }

    /// Unix time, rounded up.
    pub const fn seconds_up(self) -> u64 {
        self.0.div_ceil(MICROS_PER_SECOND)
    }
}

impl From<Timestamp> for jiff::Timestamp {
    fn from(time: Timestamp) -> Self {
        i64::try_from(time.0).ok().and_then(|micros| Self::from_microsecond(micros).ok()).unwrap_or(Self::MAX)
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        Self(u64::try_from(time.as_microsecond()).unwrap_or(0))
    }
}

/// RFC 3339, in UTC.
impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::from(*self).fmt(formatter)
    }
}

/// RFC 3339, with any offset.
impl FromStr for Timestamp {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<jiff::Timestamp>().map(Self::from)
    }
}

impl Add<Span> for Timestamp {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Timestamp {
    type Output = Self;

    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Sub for Timestamp {
    type Output = Span;

    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

/// A length of time. A policy writes it as `"250ms"`, `"30s"`, `"5m"`, `"1h30m"` or `"7d"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(u64);

/// Largest first. The first spelling of each is the one that is printed.
const UNITS: [(u64, &[&str]); 5] = [
    (86_400 * MICROS_PER_SECOND, &["d", "day", "days"]),
    (3_600 * MICROS_PER_SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * MICROS_PER_SECOND, &["m", "min", "mins", "minute", "minutes"]),
    (MICROS_PER_SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (1_000, &["ms"]),
];

impl Span {
    /// No time.
    pub const ZERO: Self = Self(0);
    /// The longest span that a policy may name: ten years.
    pub const LONGEST: Self = Self::from_seconds(3_660 * 86_400);

    /// That many microseconds.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// That many milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000))
    }

    /// That many seconds.
    pub const fn from_seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(MICROS_PER_SECOND))
    }

    /// The length in microseconds.
    pub const fn micros(self) -> u64 {
        self.0
    }

    /// The length in seconds, rounded up.
    pub const fn seconds_up(self) -> u64 {
        self.0.div_ceil(MICROS_PER_SECOND)
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_micros(span.0)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid =
            || format!("{text:?} is not a duration such as \"250ms\", \"30s\", \"5m\", \"1h30m\" or \"7d\"");
        let mut rest = text.trim();
        let mut total = 0_u64;
        loop {
            let (digits, tail) = split_while(rest, |c| c.is_ascii_digit());
            let (unit, tail) = split_while(tail, |c| c.is_ascii_alphabetic());
            if unit == "M" {
                return Err(format!("{text:?} could mean minutes or months: write \"m\" or \"month\""));
            }
            let count: u64 = digits.parse().map_err(|_| invalid())?;
            let (micros, _) = UNITS
                .iter()
                .find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(unit)))
                .ok_or_else(invalid)?;
            total = total.saturating_add(count.saturating_mul(*micros));
            rest = tail;
            if rest.is_empty() {
                break;
            }
        }
        if total > Self::LONGEST.0 {
            return Err(format!("{text:?} is longer than ten years"));
        }
        Ok(Self(total))
    }
}

/// The leading characters that `keep` accepts, and what follows them and any spaces.
pub(crate) fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    let (head, tail) = text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()));
    (head, tail.trim_start())
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 < 1_000 {
            return formatter.write_str("0s");
        }
        let mut left = self.0;
        for (micros, names) in UNITS {
            if left >= micros {
                write!(formatter, "{}{}", left / micros, names[0])?;
                left %= micros;
            }
        }
        Ok(())
    }
}

crate::written_as_text!(Span, "A duration such as \"250ms\", \"30s\", \"5m\", \"1h30m\" or \"7d\".");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_read_as_people_write_them() {
        for (text, printed) in
            [("90s", "1m30s"), ("1h 30m", "1h30m"), (" 5 Minutes ", "5m"), ("250ms", "250ms"), ("24H", "1d")]
        {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn unclear_spans_are_errors() {
        for text in
            ["", "60", "1.5h", "-1s", "1M", "m", "1 fortnight", "99999999999999999999d", "4000d", "1ä"]
        {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
