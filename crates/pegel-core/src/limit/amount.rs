//! Amounts, and the units in which they are written.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::{ByteSize, Money};

/// The amount that no usage reaches.
pub const UNLIMITED: u64 = u64::MAX;

/// The largest integer in an HTTP structured field.
const LARGEST_COUNT: u64 = 999_999_999_999_999;

/// How much a limit admits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    /// The amount, in the limit's unit. Money is in units of 10⁻⁹.
    pub amount: u64,
    /// The size of a token bucket.
    pub burst: Option<u64>,
}

impl Allowance {
    /// The most that can be in use at once.
    #[inline]
    pub fn capacity(self) -> u64 {
        match self.burst {
            Some(burst) if self.amount != 0 && self.amount != UNLIMITED => burst,
            _ => self.amount,
        }
    }
}

/// What a limit counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Requests, by their weight.
    Requests,
    /// Model tokens.
    Tokens,
    /// Money in this currency.
    Spend(CompactString),
    /// Requests in flight.
    Concurrent,
    /// Distinct holders.
    Slots,
    /// Attempts to sign in.
    Attempts,
    /// The text of one request.
    Characters,
    /// The body of one request.
    Bytes,
}

impl Unit {
    /// Every unit but money.
    pub const COUNTS: [Self; 7] = [
        Self::Requests,
        Self::Tokens,
        Self::Concurrent,
        Self::Slots,
        Self::Attempts,
        Self::Characters,
        Self::Bytes,
    ];

    /// The field of a limit that gives an amount in this unit.
    pub fn field(&self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Tokens => "tokens",
            Self::Spend(_) => "spend",
            Self::Concurrent => "concurrent",
            Self::Slots => "slots",
            Self::Attempts => "attempts",
            Self::Characters => "characters",
            Self::Bytes => "bytes",
        }
    }

    /// Reads an amount such as `60`, `50 EUR`, `10 MiB` or `unlimited`.
    ///
    /// # Errors
    /// Says why `text` is no amount in this unit.
    pub fn parse(&self, text: &str) -> Result<u64, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("unlimited") {
            return Ok(UNLIMITED);
        }
        match (self, text.parse::<u64>()) {
            (_, Ok(0)) => Ok(0),
            (Self::Spend(currency), _) => parse_money(text, currency),
            (_, Ok(count)) if count <= LARGEST_COUNT => Ok(count),
            (_, Ok(_)) => Err(format!("{text} has more than 15 digits; write \"unlimited\" for no limit")),
            (Self::Bytes, _) => text.parse().map(|ByteSize(bytes)| bytes),
            _ => Err(format!(
                "{text:?} is not an amount of {}: write a whole number or \"unlimited\"",
                self.field()
            )),
        }
    }

    /// Writes an amount so that [`parse`](Self::parse) reads it back.
    pub fn format(&self, amount: u64) -> String {
        match self {
            _ if amount == UNLIMITED => "unlimited".into(),
            Self::Spend(currency) => format!("{} {currency}", Money(amount)),
            Self::Bytes => ByteSize(amount).to_string(),
            _ => amount.to_string(),
        }
    }
}

fn parse_money(text: &str, currency: &str) -> Result<u64, String> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    match &text[number.len()..] {
        "" => Err(format!("money is written with its currency, as in \"50 {currency}\"")),
        named if named.eq_ignore_ascii_case(currency) => number.parse().map(|Money(nanos)| nanos),
        _ => Err(format!("{text:?} is not in {currency}, the `currency` of [pricing]")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_back_as_they_print() {
        let euros = Unit::Spend("EUR".into());
        for (unit, text) in [
            (&euros, "0.5 EUR"),
            (&Unit::Bytes, "10 MiB"),
            (&Unit::Requests, "60"),
            (&Unit::Slots, "unlimited"),
        ] {
            assert_eq!(unit.format(unit.parse(text).unwrap()), text);
        }
        assert_eq!(euros.parse("50eur"), Ok(50_000_000_000));
        for (unit, text) in
            [(&euros, "50"), (&euros, "50 USD"), (&euros, "1,5 EUR"), (&Unit::Tokens, "1.000")]
        {
            assert!(unit.parse(text).is_err(), "{text}");
        }
    }
}
