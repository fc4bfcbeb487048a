//! Numbers as programs and spreadsheets write them.

use super::{Fault, excerpt};

/// What can only group digits.
const SPACERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// A whole number. Its digits may be grouped, and it may have a fraction of zeros.
#[inline]
pub(super) fn count(text: &str) -> Result<u64, Fault> {
    text.parse().or_else(|_| spelled_count(text))
}

#[cold]
fn spelled_count(text: &str) -> Result<u64, Fault> {
    let plain = text.replace(SPACERS, "");
    let groups: Vec<&str> = plain.split(['.', ',']).collect();
    let digits = match groups[..] {
        [whole, "000"] if whole.len() > 3 || whole == "0" => &groups[..1],
        [.., last] if groups.len() > 1 && last.len() != 3 && last.bytes().all(|digit| digit == b'0') => {
            &groups[..groups.len() - 1]
        }
        _ => &groups,
    };
    let is_grouped = digits[0].len() <= 3
        && !digits[0].starts_with('0')
        && digits[1..].iter().all(|group| group.len() == 3);
    let count = (digits.len() == 1 || is_grouped).then(|| digits.concat().parse().ok()).flatten();
    count.ok_or_else(|| format!("{} is not a whole number", excerpt(text)))
}

/// A number that is not negative, with a decimal point or comma.
pub(super) fn decimal(text: &str) -> Result<f64, Fault> {
    let number = text.parse().or_else(|_| {
        let plain = text.replace(SPACERS, "");
        let (whole, fraction) = plain.rsplit_once(['.', ',']).unwrap_or((&plain, ""));
        if fraction.len() == 3 && whole.len() <= 3 && !whole.starts_with('0') {
            return Err(ambiguous(text));
        }
        let mark = plain[whole.len()..].chars().next();
        let grouper = if mark == Some(',') { '.' } else { ',' };
        Ok(format!("{}.{fraction}", whole.replace(grouper, "")).parse().unwrap_or(f64::NAN))
    })?;
    Some(number)
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or_else(|| format!("{} is not a number of 0 or more", excerpt(text)))
}

fn ambiguous(text: &str) -> Fault {
    format!(
        "{} may have a fraction or a thousands separator; write numbers with a point and no separators",
        excerpt(text)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_may_be_grouped() {
        for text in ["4808", "4,808", "4.808", "4 808", "4808.0", "4.808,00", "4’808"] {
            assert_eq!(count(text), Ok(4_808), "{text}");
        }
        assert_eq!(["2,000", "2.000", "2000.000"].map(count), [Ok(2_000), Ok(2_000), Ok(2_000)]);
        for text in ["1,5", "-1", "4808.123", "0.123", "many"] {
            assert!(count(text).is_err(), "{text}");
        }
    }

    #[test]
    fn decimals_may_have_a_comma() {
        for text in ["1234.5", "1234,5", "1,234.5", "1.234,5", "1 234,50", "1.2345e3"] {
            assert_eq!(decimal(text), Ok(1_234.5), "{text}");
        }
        for text in ["1,234", "-1", "inf", "1,2,3", "soon"] {
            assert!(decimal(text).is_err(), "{text}");
        }
    }
}
