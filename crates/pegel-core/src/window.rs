//! Windows, and the periods into which they divide time.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::{Span, Timestamp};

const DAY: u64 = 86_400;

/// The time over which a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// A duration. Its periods are aligned to the Unix epoch.
    Every(Span),
    /// A calendar day.
    Day,
    /// A calendar week, from Monday.
    Week,
    /// A calendar month, from the caller's billing day.
    Month,
}

impl Window {
    /// The usual length. A month has none.
    pub fn length(self) -> Option<Span> {
        match self {
            Self::Every(span) => Some(span),
            Self::Day => Some(Span::from_seconds(DAY)),
            Self::Week => Some(Span::from_seconds(7 * DAY)),
            Self::Month => None,
        }
    }
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = match text.trim().to_ascii_lowercase().as_str() {
            "day" => return Ok(Self::Day),
            "week" => return Ok(Self::Week),
            "month" => return Ok(Self::Month),
            "second" => Span::from_seconds(1),
            "minute" => Span::from_seconds(60),
            "hour" => Span::from_seconds(3_600),
            _ => text
                .parse()
                .map_err(|why| format!("{why}; a window may also be \"day\", \"week\" or \"month\""))?,
        };
        if span == Span::ZERO {
            return Err("a window cannot be empty".into());
        }
        Ok(Self::Every(span))
    }
}

impl fmt::Display for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Every(span) => span.fmt(formatter),
            Self::Day => formatter.write_str("day"),
            Self::Week => formatter.write_str("week"),
            Self::Month => formatter.write_str("month"),
        }
    }
}

crate::written_as_text!(
    Window,
    "A duration such as \"1s\", \"5m\" or \"1h\", or \"day\", \"week\" or \"month\"."
);

/// One turn of a window. Both bounds are whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    /// Its first instant.
    pub start: Timestamp,
    /// The first instant of the next period.
    pub end: Timestamp,
}

/// A window in a time zone.
#[derive(Debug)]
pub struct Schedule {
    window: Window,
    zone: TimeZone,
    /// The latest calendar period for each billing day, as two 32-bit Unix times. Working one out is slow.
    latest: Box<[AtomicU64]>,
}

impl Schedule {
    /// A duration is rounded up to whole seconds.
    pub fn new(window: Window, zone: TimeZone) -> Self {
        let variants = if window == Window::Month { 32 } else { 1 };
        Self { window, zone, latest: (0..variants).map(|_| AtomicU64::new(0)).collect() }
    }

    /// The window.
    pub fn window(&self) -> Window {
        self.window
    }

    /// The period that holds `now`. A month starts on `billing_day`, or on its last day if it is shorter.
    #[inline]
    pub fn period(&self, now: Timestamp, billing_day: u8) -> Period {
        let second = now.seconds();
        let (start, end) = if let Window::Every(span) = self.window {
            let length = span.seconds_up().max(1);
            let start = second - second % length;
            (start, start + length)
        } else {
            let latest = self.latest.get(usize::from(billing_day)).unwrap_or(&self.latest[0]);
            let packed = latest.load(Ordering::Relaxed);
            let (start, end) = (packed >> 32, packed & u64::from(u32::MAX));
            if (start..end).contains(&second) { (start, end) } else { self.look_up(now, billing_day, latest) }
        };
        Period { start: Timestamp::from_seconds(start), end: Timestamp::from_seconds(end) }
    }

    #[cold]
    fn look_up(&self, now: Timestamp, billing_day: u8, latest: &AtomicU64) -> (u64, u64) {
        // The calendar only fails near the year 9999.
        let (start, end) = self.by_calendar(now, billing_day).unwrap_or((now.seconds(), now.seconds() + DAY));
        if end <= u64::from(u32::MAX) {
            latest.store(start << 32 | end, Ordering::Relaxed);
        }
        (start, end)
    }

    fn by_calendar(&self, now: Timestamp, billing_day: u8) -> Result<(u64, u64), jiff::Error> {
        let today = self.zone.to_datetime(now.into()).date();
        let first_day = |turn: i32| -> Result<Date, jiff::Error> {
            match self.window {
                Window::Month => {
                    let month = today.first_of_month().checked_add(turn.months())?;
                    let day = i8::try_from(billing_day).unwrap_or(1).clamp(1, month.days_in_month());
                    month.with().day(day).build()
                }
                Window::Week => {
                    today.checked_add((7 * turn - i32::from(today.weekday().to_monday_zero_offset())).days())
                }
                _ => today.checked_add(turn.days()),
            }
        };
        let start = |turn| -> Result<u64, jiff::Error> {
            Ok(Timestamp::from(self.zone.to_timestamp(first_day(turn)?.into())?).seconds())
        };
        // The billing day may still be ahead; and where clocks go back across midnight, tomorrow has begun.
        let turn = i32::from(start(1)? <= now.seconds()) - i32::from(start(0)? > now.seconds());
        Ok((start(turn)?, start(turn + 1)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(window: &str, zone: &str) -> Schedule {
        Schedule::new(window.parse().unwrap(), TimeZone::get(zone).unwrap())
    }

    #[test]
    fn periods_follow_the_calendar_through_daylight_saving_and_leap_years() {
        for (window, zone, day, now, start, end) in [
            ("1h", "UTC", 1, "2027-01-04T10:10", "2027-01-04T10:00", "2027-01-04T11:00"),
            ("month", "Europe/Berlin", 1, "2027-03-02T12:00", "2027-02-28T23:00", "2027-03-31T22:00"),
            ("day", "Europe/Berlin", 1, "2027-03-28T12:00", "2027-03-27T23:00", "2027-03-28T22:00"),
            ("day", "Europe/Berlin", 1, "2027-10-31T12:00", "2027-10-30T22:00", "2027-10-31T23:00"),
            ("day", "America/Santiago", 1, "2027-09-05T12:00", "2027-09-05T04:00", "2027-09-06T03:00"),
            ("week", "Europe/Berlin", 1, "2027-03-28T12:00", "2027-03-21T23:00", "2027-03-28T22:00"),
            ("month", "UTC", 1, "2028-02-29T12:00", "2028-02-01T00:00", "2028-03-01T00:00"),
            ("month", "UTC", 31, "2028-02-28T12:00", "2028-01-31T00:00", "2028-02-29T00:00"),
            ("month", "UTC", 31, "2027-02-28T12:00", "2027-02-28T00:00", "2027-03-31T00:00"),
            ("month", "UTC", 15, "2027-01-04T12:00", "2026-12-15T00:00", "2027-01-15T00:00"),
        ] {
            let time = |text: &str| format!("{text}Z").parse::<Timestamp>().unwrap();
            let expected = Period { start: time(start), end: time(end) };
            assert_eq!(schedule(window, zone).period(time(now), day), expected, "{window} {zone} {now}");
        }
    }

    #[test]
    fn periods_tile_time() {
        let mut random = fastrand::Rng::with_seed(1);
        for zone in ["Europe/Berlin", "America/Havana", "Australia/Lord_Howe", "America/St_Johns"] {
            for window in ["day", "week", "month"] {
                let schedule = schedule(window, zone);
                for _ in 0..300 {
                    let now = Timestamp::from_seconds(random.u64(1_000_000_000..2_500_000_000));
                    let day = random.u8(1..=31);
                    let period = schedule.period(now, day);
                    assert!(period.start <= now && now < period.end, "{window} {zone} {now}");
                    assert_eq!(schedule.period(period.end, day).start, period.end);
                    assert_eq!(schedule.period(period.end - Span::from_micros(1), day), period);
                }
            }
        }
    }
}
