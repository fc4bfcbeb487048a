//! What the limits know of a request.

use std::net::{IpAddr, Ipv6Addr};

use compact_str::CompactString;

use crate::{Attribute, Identity, Money, Target};

static ANONYMOUS: Identity = Identity::ANONYMOUS;

/// A piece of work that asks to be admitted.
///
/// ```
/// use pegel_core::{Identity, Request};
///
/// let caller = Identity::default().with("user", "u1").with("plan", "starter");
/// let request = Request::new("POST", "/exports").by(&caller);
/// assert_eq!(request.identity.get("user"), Some("u1"));
/// ```
#[derive(Clone, Debug)]
pub struct Request<'a> {
    /// The method and path.
    pub target: Target<'a>,
    /// The client's address.
    pub ip: Option<IpAddr>,
    /// The verified attributes.
    pub identity: &'a Identity,
    /// The attributes that the client chose: `model` and those of `[attributes]`.
    pub attributes: Vec<(Attribute, CompactString)>,
    /// The weight on `requests` limits, in place of the one that the policy gives the route.
    pub cost: Option<u64>,
    /// The model tokens to hold.
    pub tokens: u64,
    /// The money to hold.
    pub spend: Money,
    /// The size of the body.
    pub bytes: u64,
    /// The length of the body's text.
    pub characters: u64,
    /// The lengths of the body's arrays that a `cost` names, by field.
    pub items: Vec<(CompactString, u64)>,
    /// The body is still unread, so limits that select or count by its attributes are left out.
    pub is_body_pending: bool,
    /// It was taken for a CORS preflight.
    pub is_preflight: bool,
}

/// The value of an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// Any attribute but the address.
    Text(&'a str),
    /// The client's address.
    Address(IpAddr),
}

impl<'a> Request<'a> {
    /// An anonymous request.
    #[inline]
    pub fn new(method: &'a str, path: &'a str) -> Self {
        Self {
            target: Target::new(method, path),
            ip: None,
            identity: &ANONYMOUS,
            attributes: Vec::new(),
            cost: None,
            tokens: 0,
            spend: Money(0),
            bytes: 0,
            characters: 0,
            items: Vec::new(),
            is_body_pending: false,
            is_preflight: false,
        }
    }

    /// Sets the caller.
    #[inline]
    #[must_use]
    pub fn by(mut self, identity: &'a Identity) -> Self {
        self.identity = identity;
        self
    }

    /// Sets the client's address.
    #[inline]
    #[must_use]
    pub fn from_address(mut self, ip: IpAddr) -> Self {
        self.ip = Some(ip);
        self
    }

    /// Sets the weight on `requests` limits.
    #[inline]
    #[must_use]
    pub fn costing(mut self, cost: u64) -> Self {
        self.cost = Some(cost);
        self
    }

    /// The value of an attribute. A verified one outranks the client's.
    #[inline]
    pub fn value(&self, attribute: &Attribute) -> Option<Value<'_>> {
        match attribute {
            Attribute::Ip => self.ip.map(|ip| Value::Address(ip.to_canonical())),
            Attribute::Auth => Some(Value::Text(self.identity.auth().name())),
            Attribute::Caller => self.value(self.caller()),
            _ => self.identity.value(attribute).or_else(|| self.chosen(attribute)).map(Value::Text),
        }
    }

    /// The attribute that `caller` stands for.
    #[inline]
    pub fn caller(&self) -> &'static Attribute {
        if self.identity.value(&Attribute::Key).is_some() {
            &Attribute::Key
        } else if self.identity.value(&Attribute::User).is_some() {
            &Attribute::User
        } else {
            &Attribute::Ip
        }
    }

    /// The caller as `key:k1`, `user:u1` or `ip:203.0.113.7`.
    pub fn caller_name(&self) -> String {
        let caller = self.caller();
        self.value(caller).map_or_else(|| "anonymous".into(), |value| format!("{caller}:{value}"))
    }

    fn chosen(&self, attribute: &Attribute) -> Option<&str> {
        self.attributes.iter().find(|(own, _)| own == attribute).map(|(_, value)| value.as_str())
    }
}

impl Default for Request<'_> {
    /// Work that has no route.
    fn default() -> Self {
        Self::new("", "/")
    }
}

/// An IPv6 address prints as the /64 network that it is counted by.
impl std::fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => formatter.write_str(text),
            Self::Address(IpAddr::V4(ip)) => ip.fmt(formatter),
            Self::Address(IpAddr::V6(ip)) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).fmt(formatter),
        }
    }
}
