//! Limits and plans as the file writes them.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::limit::{Outage, StatusPattern};
use crate::policy::OneOrMany;
use crate::style::Template;
use crate::{Route, Span, Window};

/// A limit. It has exactly one amount: `requests`, `tokens`, `spend`, `concurrent`, `slots`, `attempts`,
/// `characters` or `bytes`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LimitSection {
    /// Requests in each `window`.
    pub(super) requests: Option<Amount>,
    /// Model tokens in each `window`, reserved and then settled.
    pub(super) tokens: Option<Amount>,
    /// Money in each `window`, such as "50 EUR", reserved and then settled.
    pub(super) spend: Option<Amount>,
    /// Requests in flight, until the last byte of the response.
    pub(super) concurrent: Option<Amount>,
    /// Distinct agents, named by `holder`.
    pub(super) slots: Option<Amount>,
    /// Attempts in a sliding `window` before a `lockout`.
    pub(super) attempts: Option<Amount>,
    /// The length of one request's text.
    pub(super) characters: Option<Amount>,
    /// The size of one request's body, such as "10 MiB".
    pub(super) bytes: Option<Amount>,
    /// The time over which usage is counted.
    pub(super) window: Option<Window>,
    /// Count requests in every span of the window's length, not in periods aligned to the clock.
    pub(super) sliding: Option<bool>,
    /// Count requests with a token bucket of this size.
    pub(super) burst: Option<Amount>,
    /// The attribute that names a slot's holder.
    pub(super) holder: Option<String>,
    /// How long a holder keeps its slot after its last request. Default: not at all.
    pub(super) idle: Option<Span>,
    /// The locks that too many attempts start.
    pub(super) lockout: Option<LockoutSection>,
    /// What gives an attempt back and makes its source known. Default: nothing does.
    pub(super) success: Option<SuccessSection>,
    /// Where it applies. Default: everywhere.
    pub(super) routes: Option<OneOrMany<Route>>,
    /// Attribute values that a request must have. "*" is any value.
    pub(super) when: Option<IndexMap<String, OneOrMany<String>>>,
    /// Attribute values that spare a request which has them all.
    pub(super) unless: Option<IndexMap<String, OneOrMany<String>>>,
    /// One counter per this attribute, per combination in a list, or "global". Default: "caller".
    pub(super) per: Option<OneOrMany<String>>,
    /// Weights by route: a number, or `{ items = "FIELD" }` for the length of an array. Default: 1.
    pub(super) cost: Option<IndexMap<Route, PlainOr<Amount, ItemsSection>>>,
    /// Statuses that give the charge back, such as ["304", "5xx"].
    pub(super) refund: Option<OneOrMany<StatusPattern>>,
    /// Requests that another limit refuses count here too.
    pub(super) count_refused: Option<bool>,
    /// Count and report, but never refuse.
    pub(super) shadow: Option<bool>,
    /// What it does while Redis cannot be reached. Default: "refuse" for `spend`, else "local".
    pub(super) outage: Option<Outage>,
    /// Queue a request up to this long instead of refusing it.
    pub(super) wait: Option<Span>,
    /// A floor for Retry-After.
    pub(super) retry_after: Option<Span>,
    /// The code in its refusal.
    pub(super) code: Option<String>,
    /// The message in its refusal. It may have placeholders.
    pub(super) message: Option<Template>,
    /// The limit's earlier name, whose usage it takes over.
    pub(super) renamed_from: Option<String>,
}

/// The locks that too many attempts start.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct LockoutSection {
    /// The first lock. Each further one is twice as long.
    pub(super) first: Span,
    /// The longest lock.
    pub(super) max: Span,
}

impl Default for LockoutSection {
    fn default() -> Self {
        Self { first: Span::from_seconds(60), max: Span::from_seconds(3_600) }
    }
}

/// What counts as a successful attempt.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SuccessSection {
    /// The routes on which an attempt can succeed.
    pub(super) routes: OneOrMany<Route>,
    /// The statuses that mean success. Default: "2xx".
    pub(super) status: Option<OneOrMany<StatusPattern>>,
}

/// A weight that the request's body sets.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ItemsSection {
    /// The field of the JSON body whose array's length is the weight.
    pub(super) items: String,
}

/// A plan's amounts, by the limit's name: one amount, or a table such as `{ requests = 50, burst = 100 }`.
pub(crate) type PlanSection = IndexMap<String, PlainOr<Amount, IndexMap<String, Amount>>>;

impl LimitSection {
    /// The fields that can hold the amount.
    pub(super) fn amounts(&self) -> [(&'static str, Option<&Amount>); 8] {
        [
            ("requests", self.requests.as_ref()),
            ("tokens", self.tokens.as_ref()),
            ("spend", self.spend.as_ref()),
            ("concurrent", self.concurrent.as_ref()),
            ("slots", self.slots.as_ref()),
            ("attempts", self.attempts.as_ref()),
            ("characters", self.characters.as_ref()),
            ("bytes", self.bytes.as_ref()),
        ]
    }

    /// The fields that are set and go with some amounts only, each with those amounts.
    pub(super) fn particular_fields(&self) -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
        const COUNTED: &[&str] = &["requests", "tokens", "spend", "concurrent", "slots", "attempts"];
        let fields: [(bool, &str, &[&str]); 14] = [
            (self.window.is_some(), "window", &["requests", "tokens", "spend", "attempts"]),
            (self.sliding == Some(true), "sliding", &["requests"]),
            (self.burst.is_some(), "burst", &["requests"]),
            (self.cost.is_some(), "cost", &["requests"]),
            (self.count_refused == Some(true), "count_refused", &["requests"]),
            (self.refund.is_some(), "refund", &["requests", "tokens", "spend"]),
            (self.holder.is_some(), "holder", &["slots"]),
            (self.idle.is_some(), "idle", &["slots"]),
            (self.lockout.is_some(), "lockout", &["attempts"]),
            (self.success.is_some(), "success", &["attempts"]),
            (self.wait.is_some(), "wait", &["requests", "tokens", "spend", "concurrent", "slots"]),
            (self.outage.is_some(), "outage", COUNTED),
            (self.retry_after.is_some(), "retry_after", COUNTED),
            (self.renamed_from.is_some(), "renamed_from", COUNTED),
        ];
        fields.into_iter().filter(|(is_set, ..)| *is_set).map(|(_, field, amounts)| (field, amounts))
    }
}

/// An amount as it is written. Its limit's unit reads it.
pub(crate) struct Amount(pub(super) String);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AsText;

        impl Visitor<'_> for AsText {
            type Value = Amount;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a whole number, or text such as \"50 EUR\" or \"unlimited\"")
            }

            fn visit_i64<E: Error>(self, number: i64) -> Result<Amount, E> {
                Ok(Amount(number.to_string()))
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Amount, E> {
                Ok(Amount(text.into()))
            }
        }

        deserializer.deserialize_any(AsText)
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["integer", "string"], "minimum": 0, "examples": [60, "50 EUR", "unlimited"] })
    }
}

/// A plain value or a table.
#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum PlainOr<P, T> {
    Plain(P),
    Table(T),
}

// Written by hand because an untagged enum would replace the value's own error with a vague one.
impl<'de, P: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for PlainOr<P, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<P, T>(PhantomData<(P, T)>);

        impl<'de, P: Deserialize<'de>, T: Deserialize<'de>> Visitor<'de> for Either<P, T> {
            type Value = PlainOr<P, T>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a whole number, text in quotes or a table")
            }

            fn visit_i64<E: Error>(self, number: i64) -> Result<Self::Value, E> {
                P::deserialize(number.into_deserializer()).map(PlainOr::Plain)
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
                P::deserialize(text.into_deserializer()).map(PlainOr::Plain)
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(table)).map(PlainOr::Table)
            }
        }

        deserializer.deserialize_any(Either(PhantomData))
    }
}
