//! The conditions of `when` and `unless`.

use std::fmt;

use ipnet::IpNet;

use crate::{Attribute, Request, Value};

/// An attribute and the values that it may have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// The attribute.
    pub attribute: Attribute,
    /// One of these must match.
    pub values: Vec<Pattern>,
}

/// A value in a condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// `*`: the request has the attribute.
    Any,
    /// Exactly this text.
    Text(String),
    /// An address in this network.
    Network(IpNet),
}

impl Condition {
    /// Whether the request has the attribute, with one of the values.
    pub fn is_met(&self, request: &Request<'_>) -> bool {
        request.value(&self.attribute).is_some_and(|value| {
            self.values.iter().any(|pattern| match (pattern, value) {
                (Pattern::Any, _) => true,
                (Pattern::Text(own), Value::Text(text)) => own == text,
                (Pattern::Network(network), Value::Address(ip)) => network.contains(&ip),
                _ => false,
            })
        })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => formatter.write_str("*"),
            Self::Text(text) => formatter.write_str(text),
            Self::Network(network) => network.fmt(formatter),
        }
    }
}

/// As in `plan = free or starter`.
impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values: Vec<String> = self.values.iter().map(Pattern::to_string).collect();
        write!(formatter, "{} = {}", self.attribute, values.join(" or "))
    }
}
