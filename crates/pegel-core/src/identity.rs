//! Who a caller is, and the attributes by which limits select and count requests.

use std::fmt;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

/// How a caller proved who they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Auth {
    /// A valid API key.
    ApiKey,
    /// A valid session.
    Session,
    /// No valid credential.
    #[default]
    Anonymous,
}

impl Auth {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::ApiKey, Self::Session, Self::Anonymous];

    /// The value of the `auth` attribute.
    pub fn name(self) -> &'static str {
        match self {
            Self::ApiKey => "api_key",
            Self::Session => "session",
            Self::Anonymous => "anonymous",
        }
    }
}

/// Something known about a request, by which limits select it or count it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
// A tag of its own is quicker to compare than one that hides in the custom name.
#[repr(u8)]
pub enum Attribute {
    /// The API key's id.
    Key,
    /// The user.
    User,
    /// A group of users.
    Household,
    /// The plan, which sets amounts.
    Plan,
    /// The day of the month on which the caller's month starts.
    BillingDay,
    /// The model that the request's body asks for.
    Model,
    /// The client's address.
    Ip,
    /// See [`Auth`].
    Auth,
    /// The key, else the user, else the address.
    Caller,
    /// One that the policy defines.
    Custom(CompactString),
}

impl Attribute {
    /// The built-in attributes that a credential can carry.
    pub const VERIFIED: [Self; 5] = [Self::Key, Self::User, Self::Household, Self::Plan, Self::BillingDay];
    /// The built-in attributes that Pegel works out by itself.
    pub const DERIVED: [Self; 4] = [Self::Model, Self::Ip, Self::Auth, Self::Caller];

    /// The built-in attribute of that name, or else a custom one.
    #[inline]
    pub fn named(name: &str) -> Self {
        match name {
            "key" => Self::Key,
            "user" => Self::User,
            "household" => Self::Household,
            "plan" => Self::Plan,
            "billing_day" => Self::BillingDay,
            "model" => Self::Model,
            "ip" => Self::Ip,
            "auth" => Self::Auth,
            "caller" => Self::Caller,
            _ => Self::Custom(name.into()),
        }
    }

    /// Its name in a policy.
    #[inline]
    pub fn name(&self) -> &str {
        match self {
            Self::Key => "key",
            Self::User => "user",
            Self::Household => "household",
            Self::Plan => "plan",
            Self::BillingDay => "billing_day",
            Self::Model => "model",
            Self::Ip => "ip",
            Self::Auth => "auth",
            Self::Caller => "caller",
            Self::Custom(name) => name,
        }
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// A caller's verified attributes, from a key, a session or the application itself.
///
/// ```
/// use pegel_core::{Auth, Identity};
///
/// let identity = Identity::default().with("key", "k1").with("plan", "starter");
/// assert_eq!(identity.auth(), Auth::ApiKey);
/// assert_eq!(identity.get("plan"), Some("starter"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    values: Vec<(Attribute, CompactString)>,
}

impl Identity {
    /// The identity of a caller without a valid credential.
    pub const ANONYMOUS: Self = Self { values: Vec::new() };

    /// Sets an attribute. An empty value removes it.
    #[must_use]
    pub fn with(mut self, name: &str, value: &str) -> Self {
        let attribute = Attribute::named(name);
        self.values.retain(|(own, _)| *own != attribute);
        if !value.is_empty() {
            self.values.reserve_exact(1);
            self.values.push((attribute, value.into()));
        }
        self
    }

    /// The value of an attribute.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(attribute, _)| attribute.name() == name).map(|(_, value)| value)
    }

    /// The value of an attribute that is already parsed.
    #[inline]
    pub fn value(&self, attribute: &Attribute) -> Option<&str> {
        self.values.iter().find(|(own, _)| own == attribute).map(|(_, value)| value.as_str())
    }

    /// `ApiKey` with a `key`, `Session` with any other attribute, else `Anonymous`.
    pub fn auth(&self) -> Auth {
        if self.values.iter().any(|(attribute, _)| *attribute == Attribute::Key) {
            Auth::ApiKey
        } else if self.values.is_empty() {
            Auth::Anonymous
        } else {
            Auth::Session
        }
    }

    /// Every attribute with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&Attribute, &str)> {
        self.values.iter().map(|(attribute, value)| (attribute, value.as_str()))
    }
}

impl<N: AsRef<str>, V: AsRef<str>> FromIterator<(N, V)> for Identity {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        pairs
            .into_iter()
            .fold(Self::default(), |identity, (name, value)| identity.with(name.as_ref(), value.as_ref()))
    }
}

/// A map from names to values.
impl Serialize for Identity {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.values.iter().map(|(attribute, value)| (attribute.name(), value)))
    }
}

impl<'de> Deserialize<'de> for Identity {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        indexmap::IndexMap::<String, String>::deserialize(deserializer).map(Self::from_iter)
    }
}
