//! Values that a policy writes as text.

use std::fmt;
use std::str::FromStr;

use crate::time::split_while;

/// Gives a type with `FromStr` and `Display` its serde forms and its JSON Schema, all as a string.
macro_rules! written_as_text {
    ($type:ident, $description:literal) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::text_value::TextVisitor::new($description))
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "description": $description })
            }
        }
    };
}
pub(crate) use written_as_text;

/// Parses inside the visitor, where the deserializer still knows the value's place in the file.
pub(crate) struct TextVisitor<T> {
    description: &'static str,
    value: std::marker::PhantomData<T>,
}

impl<T> TextVisitor<T> {
    pub(crate) fn new(description: &'static str) -> Self {
        Self { description, value: std::marker::PhantomData }
    }
}

impl<T: FromStr<Err: fmt::Display>> serde::de::Visitor<'_> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "text in quotes. {}", self.description)
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// A number of bytes. A policy writes it as `"512 B"`, `"64 KiB"` or `"10 MB"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

const SIZE_UNITS: [(&str, u64); 7] = [
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1_000),
    ("B", 1),
];

impl FromStr for ByteSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (digits, unit) = split_while(text.trim(), |c| c.is_ascii_digit());
        let unit = SIZE_UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
        unit.zip(digits.parse::<u64>().ok())
            .and_then(|((_, bytes), count)| count.checked_mul(*bytes))
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a size such as \"512 B\", \"64 KiB\" or \"10 MB\""))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = SIZE_UNITS.iter().find(|(_, bytes)| self.0 >= *bytes && self.0.is_multiple_of(*bytes));
        let (name, bytes) = whole.unwrap_or(&("B", 1));
        write!(formatter, "{} {name}", self.0 / bytes)
    }
}

written_as_text!(ByteSize, "A size such as \"512 B\", \"64 KiB\" or \"10 MB\".");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_and_print() {
        assert_eq!("10 MiB".parse(), Ok(ByteSize(10 << 20)));
        assert_eq!("2kb".parse(), Ok(ByteSize(2_000)));
        assert_eq!(ByteSize(10 << 20).to_string(), "10 MiB");
        assert_eq!(ByteSize(0).to_string(), "0 B");
        for text in ["", "10", "1,5 MB", "MB", "99999999999999 GiB"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }
}
