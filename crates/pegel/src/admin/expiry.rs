//! The end of a key or an override, as people say it.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use pegel_core::{Span, Timestamp};

use super::{Call, Problem};

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// `None` is "never". A day lasts to its end, in the policy's time zone.
pub(super) fn parse(call: &Call, text: &str) -> Result<Option<Timestamp>, Problem> {
    let (text, now) = (text.trim(), call.limiter.now());
    if text.eq_ignore_ascii_case("never") {
        return Ok(None);
    }
    let end = read(text, now, &call.policy().time_zone).ok_or_else(|| {
        Problem::invalid(format!(
            "{text:?} is no end: write a duration (\"3d\"), a day (\"friday\", \"2027-03-05\"), an RFC 3339 time or \"never\""
        ))
    })?;
    if end <= now {
        return Err(Problem::invalid(format!("{text:?} is not in the future")));
    } else if end > now + Span::LONGEST {
        return Err(Problem::invalid(format!("{text:?} is more than ten years away; write \"never\"")));
    }
    Ok(Some(end))
}

fn read(text: &str, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    if let Ok(span) = text.parse::<Span>() {
        return Some(now + span);
    } else if let Ok(time) = text.parse() {
        return Some(time);
    } else if text.contains(':') {
        return Some(zone.to_timestamp(text.parse::<DateTime>().ok()?).ok()?.into());
    }
    let (today, word) = (day_of(now, zone), text.to_lowercase());
    let day = match WEEKDAYS.iter().position(|name| word.len() >= 3 && name.starts_with(&word)) {
        Some(weekday) => {
            let ahead = (weekday as i64 - i64::from(today.weekday().to_monday_zero_offset())).rem_euclid(7);
            today.checked_add(jiff::Span::new().days(ahead)).ok()?
        }
        None if word == "today" => today,
        None if word == "tomorrow" => today.tomorrow().ok()?,
        None => text.parse().ok()?,
    };
    start_of(day.tomorrow().ok()?, zone)
}

pub(super) fn day_of(time: Timestamp, zone: &TimeZone) -> Date {
    zone.to_datetime(time.into()).date()
}

pub(super) fn start_of(day: Date, zone: &TimeZone) -> Option<Timestamp> {
    Some(zone.to_timestamp(day.into()).ok()?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_lasts_to_its_end_in_the_zone() {
        let (tuesday, zone) =
            ("2027-03-02T10:10:00Z".parse().unwrap(), TimeZone::get("Europe/Berlin").unwrap());
        for (text, end) in [
            ("Friday", "2027-03-05T23:00:00Z"),
            ("tue", "2027-03-02T23:00:00Z"),
            ("monday", "2027-03-08T23:00:00Z"),
            ("tomorrow", "2027-03-03T23:00:00Z"),
            ("2027-03-31", "2027-03-31T22:00:00Z"),
            ("2027-03-05 18:00", "2027-03-05T17:00:00Z"),
            ("2027-03-05T18:00:00-05:00", "2027-03-05T23:00:00Z"),
            ("36h", "2027-03-03T22:10:00Z"),
        ] {
            assert_eq!(
                read(text, tuesday, &zone).map(|time| time.to_string()).as_deref(),
                Some(end),
                "{text}"
            );
        }
        for text in ["", "t", "5", "05.03.2027", "9999-12-31", "soon:"] {
            assert_eq!(read(text, tuesday, &zone), None, "{text}");
        }
    }
}
