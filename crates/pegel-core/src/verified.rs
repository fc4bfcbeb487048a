//! A verified identity, and how the upstream is told of it.

use std::sync::OnceLock;

use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::{Attribute, Identity};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// An identity with its `Pegel-*` headers, which are built once and only if a request needs them.
#[derive(Clone, Debug, Default)]
pub struct Verified {
    identity: Identity,
    headers: OnceLock<Box<[(HeaderName, HeaderValue)]>>,
}

impl Verified {
    /// A caller without a valid credential.
    pub const fn anonymous() -> Self {
        Self { identity: Identity::ANONYMOUS, headers: OnceLock::new() }
    }

    /// The caller's attributes.
    #[inline]
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// One header for each attribute, such as `Pegel-User`. Values are percent-encoded beyond ASCII.
    #[inline]
    pub fn headers(&self) -> &[(HeaderName, HeaderValue)] {
        self.headers.get_or_init(|| self.identity.iter().filter_map(header).collect())
    }
}

impl From<Identity> for Verified {
    fn from(identity: Identity) -> Self {
        Self { identity, headers: OnceLock::new() }
    }
}

fn header((attribute, value): (&Attribute, &str)) -> Option<(HeaderName, HeaderValue)> {
    // A static name is cloned without touching a reference count.
    let name = match attribute {
        Attribute::Key => HeaderName::from_static("pegel-key"),
        Attribute::User => HeaderName::from_static("pegel-user"),
        Attribute::Household => HeaderName::from_static("pegel-household"),
        Attribute::Plan => HeaderName::from_static("pegel-plan"),
        other => format!("pegel-{}", other.name().replace('_', "-")).try_into().ok()?,
    };
    Some((name, utf8_percent_encode(value, ESCAPED).to_string().try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_text_in_headers() {
        let verified = Verified::from(Identity::from_iter([("user", "Zoë\r\n5%"), ("billing_day", "7")]));
        let headers: Vec<_> =
            verified.headers().iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
        assert_eq!(headers, [("pegel-user", "Zo%C3%AB%0D%0A5%25"), ("pegel-billing-day", "7")]);
    }
}
