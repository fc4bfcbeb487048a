//! What callers of the decision API send. The comments go into the OpenAPI document.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use http::{HeaderMap, HeaderName, HeaderValue};
use pegel_core::{Money, Usage};
use schemars::JsonSchema;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

const MOST_HEADERS: usize = 256;

/// A request to decide.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a check, which is an object")]
pub(super) struct Check<'a> {
    /// Its method. Default: GET, where there is a path.
    #[serde(borrow)]
    #[schemars(with = "Option<String>")]
    pub(super) method: Option<Text<'a>>,
    /// Its path, as it was sent. A query is ignored.
    #[serde(borrow)]
    #[schemars(with = "Option<String>")]
    pub(super) path: Option<Text<'a>>,
    /// The address that it came from. If that is in `trusted_proxies`, `headers` name the client.
    pub(super) ip: Option<IpAddr>,
    /// Its headers, each as text or a list of lines. Credentials and `[attributes]` are read from them.
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    pub(super) headers: Option<Box<Headers>>,
    /// Attributes such as `key`, `user`, `plan` and `model`. They count as verified and outrank `headers`.
    #[serde(borrow)]
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    pub(super) attributes: Option<Pairs<'a>>,
    /// Its weight on `requests` limits, in place of the route's.
    pub(super) cost: Option<u64>,
    /// Charge nothing. The headers then show what is left before this request.
    pub(super) dry_run: Option<bool>,
    /// The size of its body.
    pub(super) bytes: Option<u64>,
    /// The length of its body's text.
    pub(super) characters: Option<u64>,
    /// The lengths of the arrays that a limit's `cost` names, by field.
    pub(super) items: Option<BTreeMap<String, u64>>,
    /// The most tokens that it may use. They are held, and priced by the attribute `model`.
    pub(super) usage: Option<Box<Usage>>,
    /// The most that it may cost. This is held in place of the model's or the route's price.
    pub(super) spend: Option<Money>,
    /// How long its lease lasts. Default: `decide.lease`.
    pub(super) lease_seconds: Option<u64>,
}

/// How a request ended. What it leaves open is charged as it was held.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct Outcome {
    /// The status of its answer, for `refund` and `success`.
    pub(super) status: Option<u16>,
    /// The tokens that it used. They are priced by the check's `model`.
    pub(super) usage: Option<Usage>,
    /// What it cost, in place of the model's price.
    pub(super) spend: Option<Money>,
}

/// More time for a lease.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct Renewal {
    /// How long it lasts from now. Default: as long as it was taken for.
    pub(super) lease_seconds: Option<u64>,
}

/// Text, borrowed where it has no escapes. A whole number or a boolean counts as its text, and null as none.
pub(super) struct Text<'a>(pub(super) Cow<'a, str>);

/// The members of an object.
pub(super) struct Pairs<'a>(pub(super) Vec<(Text<'a>, Text<'a>)>);

pub(super) struct Headers(pub(super) HeaderMap);

/// The value of a header.
struct Lines(Vec<String>);

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor).map(Self)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Cow<'de, str>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("text")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(text.to_owned().into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(number.to_string().into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(number.to_string().into())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(flag.to_string().into())
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok("".into())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Pairs<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(PairsVisitor)
    }
}

struct PairsVisitor;

impl<'de> Visitor<'de> for PairsVisitor {
    type Value = Pairs<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object of attributes")
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut pairs = Vec::new();
        while let Some(pair) = members.next_entry()? {
            pairs.push(pair);
        }
        Ok(Pairs(pairs))
    }
}

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(HeadersVisitor)
    }
}

struct HeadersVisitor;

impl<'de> Visitor<'de> for HeadersVisitor {
    type Value = Headers;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object of headers")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Headers, A::Error> {
        let mut headers = HeaderMap::new();
        while let Some((Text(name), Lines(lines))) = members.next_entry()? {
            // Some servers list HTTP/2's pseudo-headers with the others.
            for line in lines.into_iter().filter(|_| !name.starts_with(':')) {
                let header = HeaderName::try_from(&*name).ok().zip(HeaderValue::try_from(line).ok());
                let (name, value) =
                    header.ok_or_else(|| Error::custom(format!("{name:?} is no valid header")))?;
                if headers.len() == MOST_HEADERS {
                    return Err(Error::custom(format!("a check has at most {MOST_HEADERS} headers")));
                }
                headers.append(name, value);
            }
        }
        Ok(Headers(headers))
    }
}

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LinesVisitor).map(Self)
    }
}

struct LinesVisitor;

impl<'de> Visitor<'de> for LinesVisitor {
    type Value = Vec<String>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a header's text, or a list of its lines")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(vec![text.into()])
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut lines: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| lines.next_element().transpose()).collect()
    }
}
