//! Statuses, singly or by class.

use std::fmt;
use std::str::FromStr;

/// A status such as `304`, or a class such as `5xx`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusPattern {
    /// One status.
    Exactly(u16),
    /// All statuses with this first digit.
    Class(u16),
}

impl StatusPattern {
    /// Whether one of `patterns` covers `status`.
    pub fn any_covers(patterns: &[Self], status: u16) -> bool {
        patterns.contains(&Self::Exactly(status)) || patterns.contains(&Self::Class(status / 100))
    }
}

impl FromStr for StatusPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match *text.trim().as_bytes() {
            [class @ b'1'..=b'5', b'x' | b'X', b'x' | b'X'] => Some(Self::Class((class - b'0').into())),
            [b'1'..=b'5', _, _] => text.trim().parse().ok().map(Self::Exactly),
            _ => None,
        }
        .ok_or_else(|| format!("{text:?} is not a status such as \"304\" or \"5xx\""))
    }
}

impl fmt::Display for StatusPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(status) => status.fmt(formatter),
            Self::Class(class) => write!(formatter, "{class}xx"),
        }
    }
}

crate::written_as_text!(StatusPattern, "A status such as \"304\", or a class such as \"5xx\".");
