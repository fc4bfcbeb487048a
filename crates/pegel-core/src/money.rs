//! Exact amounts of money.

use std::fmt;
use std::str::FromStr;

use rust_decimal::{Decimal, RoundingStrategy};

const DIGITS: u32 = 9;

/// An amount in units of 10⁻⁹ of a currency. It reads and prints as a plain decimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Money(pub u64);

impl Money {
    /// The smallest amount that covers `exact`; `None` if that is negative or too large to hold.
    pub fn rounded_up(exact: Decimal) -> Option<Self> {
        let mut rounded = exact.round_dp_with_strategy(DIGITS, RoundingStrategy::ToPositiveInfinity);
        rounded.rescale(DIGITS);
        u64::try_from(rounded.mantissa()).ok().filter(|_| rounded.scale() == DIGITS).map(Self)
    }
}

impl From<Money> for Decimal {
    fn from(money: Money) -> Self {
        Self::from_i128_with_scale(money.0.into(), DIGITS).normalize()
    }
}

impl FromStr for Money {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Decimal::from_str_exact(text.trim())
            .ok()
            .filter(Decimal::is_sign_positive)
            .and_then(Self::rounded_up)
            .ok_or_else(|| {
                format!(
                    "{text:?} is not an amount such as \"50\" or \"0.25\", with a point and no separators"
                )
            })
    }
}

impl fmt::Display for Money {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Decimal::from(*self).fmt(formatter)
    }
}

crate::written_as_text!(Money, "A plain decimal such as \"0.25\".");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_exact_and_round_up() {
        assert_eq!("0.19".parse(), Ok(Money(190_000_000)));
        assert_eq!("0.0000000001".parse(), Ok(Money(1)));
        assert_eq!(Money(50_000_000_000).to_string(), "50");
        assert_eq!(Money(1).to_string(), "0.000000001");
        for text in ["", "-1", "1,50", "1e3", "99999999999999999999999999"] {
            assert!(text.parse::<Money>().is_err(), "{text}");
        }
    }
}
