//! Durations, money and sizes.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use pegel_core::{ByteSize, Money, Span};

use crate::mutation;

/// The value, which must read back from how it is printed.
pub fn parsed<T: FromStr<Err: Debug> + Display + PartialEq + Debug>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse::<T>().unwrap(), value);
    Some(value)
}

#[test]
fn a_duration_is_the_sum_of_its_parts() {
    mutation::text(&["250ms", "1h30m", "7d", " 5 Minutes ", "1 day 2 hours 3s"], |text, _| {
        let Some(span) = parsed::<Span>(text) else { return false };
        assert!(span <= Span::LONGEST);
        if let Ok(longer) = format!("{text} 1s").parse::<Span>() {
            assert_eq!(longer.micros(), span.micros() + 1_000_000);
        }
        true
    });
}

#[test]
fn money_is_what_its_digits_say_rounded_up() {
    mutation::text(&["50", "0.25", "0.0000000001", "18446744073.709551615", " 1.50 "], |text, _| {
        let Some(money) = parsed::<Money>(text) else { return false };
        let digits = text.trim().trim_start_matches(['+', '-']).replace('_', "");
        let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
        let (nanos, beyond) = fraction.split_at(fraction.len().min(9));
        let exact: u64 = format!("{whole}{nanos:0<9}").parse().unwrap();
        assert_eq!(money.0, exact + u64::from(beyond.contains(|digit| digit != '0')));
        assert!(money.0 == 0 || !text.contains('-'));
        true
    });
}

#[test]
fn a_size_reads_back() {
    mutation::text(&["512 B", "64 KiB", "10MB", "2 gib"], |text, _| parsed::<ByteSize>(text).is_some());
}
