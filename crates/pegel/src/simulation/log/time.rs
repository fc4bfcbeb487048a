//! Times as logs write them.

use std::cell::Cell;

use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use pegel_core::Timestamp;

use super::{Fault, excerpt};

/// Besides ISO 8601 and RFC 2822. None of them leaves open which number is the day.
const FORMATS: [&str; 9] = [
    "%d/%b/%Y:%H:%M:%S %z",
    "%d/%b/%Y:%H:%M:%S%.f %z",
    "%Y-%m-%d %H:%M:%S%.f %z",
    "%Y-%m-%d %H:%M:%S%.f %Q",
    "%Y/%m/%d %H:%M:%S%.f",
    "%d.%m.%Y %H:%M:%S%.f",
    "%d.%m.%Y, %H:%M:%S%.f",
    "%d %b %Y %H:%M:%S%.f",
    "%d-%b-%Y %H:%M:%S%.f",
];

/// Unix times of these years tell their unit by their size.
const UNIX_SECONDS: std::ops::Range<u128> = 315_532_800..4_102_444_800;

pub(crate) struct Times {
    /// `--time-format`.
    format: Option<String>,
    /// The zone of times that name none.
    pub(crate) zone: TimeZone,
    pub(crate) has_assumed_zone: Cell<bool>,
    /// Neighbouring lines mostly have the same text.
    latest: (String, Timestamp),
}

impl Times {
    pub(crate) fn new(format: Option<String>, zone: TimeZone) -> Self {
        Self { format, zone, has_assumed_zone: Cell::new(false), latest: Default::default() }
    }

    /// `date` counts only where `time` is a time of day.
    #[inline]
    pub(super) fn read(&mut self, date: Option<&str>, time: &str) -> Result<Timestamp, Fault> {
        if let Some(date) = date.filter(|_| time.find(':').is_some_and(|colon| colon <= 2)) {
            return self.parse(&format!("{date} {time}"));
        }
        if self.latest.0 != time {
            self.latest.1 = self.parse(time)?;
            time.clone_into(&mut self.latest.0);
        }
        Ok(self.latest.1)
    }

    fn parse(&self, text: &str) -> Result<Timestamp, Fault> {
        let time = match &self.format {
            Some(format) => self.by_format(format, text),
            None if !text.contains(':') => unix_time(text),
            None => self.by_any_format(text),
        };
        time.filter(|time| *time > Timestamp::EPOCH).ok_or_else(|| match &self.format {
            Some(format) => format!("the time {} is not of the form {format:?}", excerpt(text)),
            None => format!(
                "the time {} is in no unambiguous form; give its form, as in --time-format '%m/%d/%Y %H:%M:%S'",
                excerpt(text)
            ),
        })
    }

    fn by_any_format(&self, text: &str) -> Option<Timestamp> {
        if text.as_bytes().get(4) == Some(&b'-') {
            let exact = text.parse().ok();
            if let Some(time) = exact.or_else(|| self.in_zone(text.parse().ok()?)) {
                return Some(time);
            }
        }
        (FORMATS.iter().find_map(|format| self.by_format(format, text)))
            .or_else(|| jiff::fmt::rfc2822::parse(text).ok().map(|time| time.timestamp().into()))
    }

    fn by_format(&self, format: &str, text: &str) -> Option<Timestamp> {
        let parts = strtime::parse(format, text).ok()?;
        let exact = parts.to_timestamp().or_else(|_| parts.to_zoned_datetime().map(|time| time.timestamp()));
        exact.ok().map(Timestamp::from).or_else(|| self.in_zone(parts.to_datetime().ok()?))
    }

    fn in_zone(&self, time: jiff::civil::DateTime) -> Option<Timestamp> {
        self.has_assumed_zone.set(true);
        self.zone.to_timestamp(time).ok().map(Timestamp::from)
    }
}

/// In seconds, milliseconds, microseconds or nanoseconds.
fn unix_time(text: &str) -> Option<Timestamp> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    let whole = u128::from(whole.parse::<u64>().ok()?);
    let millionths: u128 = format!("{fraction:0<6.6}").parse().ok()?;
    let per_second = [1, 1_000, 1_000_000, 1_000_000_000]
        .into_iter()
        .find(|unit| UNIX_SECONDS.contains(&(whole / unit)))?;
    u64::try_from((whole * 1_000_000 + millionths) / per_second).ok().map(Timestamp::from_micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(format: Option<&str>, text: &str) -> Result<String, Fault> {
        let mut times = Times::new(format.map(Into::into), TimeZone::get("Europe/Berlin").unwrap());
        times.read(Some("2027-03-02"), text).map(|time| time.to_string())
    }

    #[test]
    fn unambiguous_forms_need_no_option() {
        for text in [
            "2027-03-02T10:10:00Z",
            "2027-03-02 11:10:00.0000000",
            "2027-03-02 10:10:00 UTC",
            "02/Mar/2027:05:10:00 -0500",
            "2.3.2027 11:10:00",
            "Tue, 02 Mar 2027 10:10:00 GMT",
            "11:10:00",
            "1803982200.0000001",
            "1803982200000",
            "1803982200000000000",
        ] {
            assert_eq!(read(None, text).as_deref(), Ok("2027-03-02T10:10:00Z"), "{text}");
        }
    }

    #[test]
    fn other_forms_need_one() {
        for text in ["03/02/2027 11:10:00", "13/02/2027 11:10:00", "46448.5", "2027-03-02", "20270302111000"]
        {
            assert!(read(None, text).unwrap_err().contains("--time-format"), "{text}");
        }
        assert_eq!(read(Some("%m/%d/%Y %T"), "03/02/2027 11:10:00").unwrap(), "2027-03-02T10:10:00Z");
    }
}
