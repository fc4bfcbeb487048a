//! Whose usage a counter holds.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher13;
use smallvec::SmallVec;

use crate::{Attribute, Request, Value};

/// A keyed hash of attribute names and values. Stores hold it in place of the values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Subject(pub [u64; 2]);

/// 32 hexadecimal digits.
impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}{:016x}", self.0[0], self.0[1])
    }
}

impl FromStr for Subject {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(|bits| Self([(bits >> 64) as u64, bits as u64]))
    }
}

/// The key of a store's hashes. Without it nobody can aim at another's counter, or at one bucket of a table.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub [u64; 2]);

impl Secret {
    /// Hashes `bytes` under a key that is used for `purpose` alone.
    #[inline]
    pub fn hash(&self, purpose: &str, bytes: &[u8]) -> Subject {
        // FNV-1a. Purposes are the operator's names, so it only has to tell them apart.
        let tweak = purpose
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        let (high, low) = SipHasher13::new_with_keys(self.0[0], self.0[1] ^ tweak).hash(bytes).as_u64();
        Subject([high, low])
    }

    /// Hashes an attribute's name and value. An IPv6 address counts by its /64.
    #[inline]
    pub fn subject(&self, attribute: &Attribute, value: Value<'_>) -> Subject {
        let octets;
        let bytes = match value {
            Value::Text(text) => text.as_bytes(),
            Value::Address(IpAddr::V4(ip)) => {
                octets = ip.to_ipv6_mapped().octets();
                &octets[12..]
            }
            Value::Address(IpAddr::V6(ip)) => {
                octets = ip.octets();
                &octets[..8]
            }
        };
        self.hash(attribute.name(), bytes)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret")
    }
}

/// The attributes by which a limit counts, in the order of their names. With none it has one counter for all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Per(Box<[Attribute]>);

impl Per {
    /// The order of `attributes` makes no difference.
    pub fn new(attributes: impl IntoIterator<Item = Attribute>) -> Self {
        let mut attributes: Vec<_> = attributes.into_iter().collect();
        attributes.sort_by(|one, other| one.name().cmp(other.name()));
        attributes.dedup();
        Self(attributes.into())
    }

    /// The attributes.
    pub fn attributes(&self) -> &[Attribute] {
        &self.0
    }

    /// The names and values that make up a request's subject. Missing ones drop out, and if none is left it
    /// is the caller.
    pub fn parts<'r>(&'r self, request: &'r Request<'_>) -> SmallVec<(&'r Attribute, Value<'r>), 2> {
        let mut parts: SmallVec<_, _> =
            self.0.iter().filter_map(|attribute| part(attribute, request)).collect();
        if parts.is_empty() && !self.0.is_empty() {
            parts.push(caller(request));
        }
        parts
    }

    /// A request's subject, and whether an outsider is unable to make up more like it.
    #[inline]
    pub fn subject(&self, request: &Request<'_>, secret: &Secret) -> (Subject, bool) {
        match &*self.0 {
            [attribute] => {
                let attribute = if *attribute == Attribute::Caller { request.caller() } else { attribute };
                if let Some(text) = request.identity.value(attribute) {
                    return (secret.subject(attribute, Value::Text(text)), true);
                }
                hashed(part(attribute, request).unwrap_or_else(|| caller(request)), request, secret)
            }
            _ => self.combined(request, secret),
        }
    }

    fn combined(&self, request: &Request<'_>, secret: &Secret) -> (Subject, bool) {
        let parts = self.parts(request);
        if let [part] = parts[..] {
            return hashed(part, request, secret);
        }
        let mut bytes = SmallVec::<u8, 64>::new();
        let mut is_verified = true;
        for part in parts {
            let (subject, is_part_verified) = hashed(part, request, secret);
            bytes.extend(subject.0.into_iter().flat_map(u64::to_le_bytes));
            is_verified &= is_part_verified;
        }
        (secret.hash("", &bytes), is_verified)
    }
}

fn part<'r>(attribute: &'r Attribute, request: &'r Request<'_>) -> Option<(&'r Attribute, Value<'r>)> {
    let attribute = if *attribute == Attribute::Caller { request.caller() } else { attribute };
    request.value(attribute).map(|value| (attribute, value))
}

fn caller<'r>(request: &'r Request<'_>) -> (&'r Attribute, Value<'r>) {
    part(&Attribute::Caller, request).unwrap_or((&Attribute::Ip, Value::Text("")))
}

fn hashed(
    (attribute, value): (&Attribute, Value<'_>),
    request: &Request<'_>,
    secret: &Secret,
) -> (Subject, bool) {
    let is_verified = *attribute == Attribute::Auth || request.identity.value(attribute).is_some();
    (secret.subject(attribute, value), is_verified)
}

/// `global`, or the names joined by `+`.
impl fmt::Display for Per {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.0.iter().map(Attribute::name).collect();
        formatter.write_str(&if names.is_empty() { "global".into() } else { names.join("+") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Identity;

    fn subject(per: &[&str], identity: &[(&str, &str)], ip: &str) -> (Subject, bool) {
        let identity: Identity = identity.iter().copied().collect();
        let request = Request::default().by(&identity).from_address(ip.parse().unwrap());
        Per::new(per.iter().map(|name| Attribute::named(name))).subject(&request, &Secret([1, 2]))
    }

    #[test]
    fn missing_attributes_drop_out_down_to_the_caller() {
        let user = [("user", "u1")];
        assert_eq!(subject(&["user", "household"], &user, "::1"), subject(&["user"], &user, "::1"));
        assert_eq!(subject(&["household"], &user, "::1"), subject(&["caller"], &user, "::1"));
        assert_eq!(subject(&["key", "user"], &[], "::1"), subject(&["ip"], &user, "::1"));
        assert_ne!(subject(&["caller"], &user, "::1"), subject(&["caller"], &[("key", "u1")], "::1"));
        assert!(subject(&["user"], &user, "::1").1 && !subject(&["user", "ip"], &user, "::1").1);
    }

    #[test]
    fn addresses_count_canonically_and_by_network() {
        let of = |ip| subject(&["ip"], &[], ip);
        assert_eq!(of("::ffff:203.0.113.7"), of("203.0.113.7"));
        assert_eq!(of("2001:db8::1"), of("2001:db8::ffff:2"));
        assert_ne!(of("2001:db8::1"), of("2001:db8:0:1::1"));
    }

    /// Stored counters are found by these hashes.
    #[test]
    fn the_hash_is_stable() {
        let (subject, _) = subject(&["user", "ip"], &[("user", "u1")], "203.0.113.7");
        assert_eq!(subject.to_string(), "bd8a40ddbe25d19cb5edbb0bbc84530c");
        assert_eq!(subject.to_string().parse(), Ok(subject));
    }
}
