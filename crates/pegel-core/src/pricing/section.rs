//! The `[pricing]` section.

use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use indexmap::IndexMap;
use rust_decimal::Decimal;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, Error, MapAccess, Visitor};

use super::model::{Card, ModelPrice, Tier};
use super::{Models, Pricing, RoutePrice, table};
use crate::policy::{Context, Surroundings};
use crate::{Money, Route, Span};

const TABLE_CURRENCY: &str = "USD";

/// What calls cost, for `spend` limits.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PricingSection {
    /// The currency of budgets and of the prices written here, such as "EUR".
    currency: Option<String>,
    /// A file of model prices in LiteLLM's format, in USD.
    table: Option<PathBuf>,
    /// The providers whose entries in the table count without their prefix: with "groq", `groq/NAME` prices
    /// the model `NAME`. The first outranks the others. "gemini" is always among them.
    providers: Vec<String>,
    /// What one unit of the table's currency costs in `currency`: `{ USD = "0.92" }`.
    exchange: IndexMap<String, Rate>,
    /// Prices per million tokens, by model name. They outrank the table.
    models: IndexMap<String, ModelSection>,
    /// Prices per call, by route.
    routes: IndexMap<Route, RoutePrice>,
    /// Lower a call's output cap to what the budget affords, instead of refusing the call.
    lower_output_cap: bool,
    /// Bounds on reading an answer on to its usage report after its client has left.
    read_on: ReadOn,
}

/// Bounds on reading an answer on after its client has left. Past them, the call costs its hold.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReadOn {
    /// For how long. Default: "5m".
    pub timeout: Span,
    /// How many answers at once for one caller, on each node. Default: 8.
    pub per_caller: u32,
}

impl Default for ReadOn {
    fn default() -> Self {
        Self { timeout: Span::from_seconds(300), per_caller: 8 }
    }
}

/// A model's prices per million tokens.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ModelSection {
    /// Input.
    input: Rate,
    /// Input read from the cache. Default: `input`.
    cached_input: Option<Rate>,
    /// Input written to the cache. Default: `input`.
    cache_write: Option<Rate>,
    /// Input written to the cache for an hour. Default: `cache_write`.
    cache_write_1h: Option<Rate>,
    /// Audio input. Default: `input`.
    audio_input: Option<Rate>,
    /// Output. Only a model for embeddings goes without.
    output: Option<Rate>,
    /// Reasoning. Default: `output`.
    reasoning: Option<Rate>,
    /// Audio output. Default: `output`.
    audio_output: Option<Rate>,
    /// Image output. Default: `output`.
    image_output: Option<Rate>,
    /// The price of one web search. Default: "0".
    search: Option<Rate>,
    /// Held where a request does not show its input. Default: the table's.
    max_input_tokens: Option<u64>,
    /// Held where a request has no output cap. Default: the table's.
    max_output_tokens: Option<u64>,
    /// Whether the model may bill reasoning that its answer does not show. Default: the table's.
    hidden_reasoning: Option<bool>,
}

impl PricingSection {
    pub(crate) fn compile(self, context: &mut Context<'_>) -> Pricing {
        let currency = self.checked_currency(context);
        let exchange = self.checked_exchange(currency.as_deref(), context);
        let mut models = Models::new();
        match &self.table {
            Some(file) => models = self.with_providers(read_table(file, exchange, context), context),
            None if self.providers.is_empty() => {}
            None => _ = context.problem(&["pricing", "providers"], "`providers` needs a `table`"),
        }
        for (name, section) in &self.models {
            let price = section.compile(name, models.get(name.as_str()).map(Arc::as_ref), context);
            models.insert(name.as_str().into(), Arc::new(price));
        }
        let is_exact = |(route, _): &(Route, RoutePrice)| !route.path().ends_with("/*");
        for (route, _) in self.routes.iter().filter(|(_, price)| **price == RoutePrice::Reported(Money(0))) {
            context
                .problem(&["pricing", "routes", &route.to_string()], "a hold of 0 reserves nothing")
                .help("hold the most that one call can cost");
        }
        Pricing {
            currency,
            has_free_model: models.values().any(|price| price.is_free()),
            models,
            exact_routes: self.routes.clone().into_iter().filter(is_exact).collect(),
            routes: self.routes.into_iter().collect(),
            lowers_output_cap: self.lower_output_cap,
            read_on: self.read_on,
        }
    }

    fn checked_currency(&self, context: &mut Context<'_>) -> Option<String> {
        let Some(currency) = &self.currency else {
            if self.table.is_some() || !self.models.is_empty() || !self.routes.is_empty() {
                context.problem(&["pricing"], "prices need a `currency`").help("add `currency = \"USD\"`");
            }
            return None;
        };
        if currency.is_empty() || !currency.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            context.problem(&["pricing", "currency"], "a currency is a code of letters, such as \"EUR\"");
        }
        Some(currency.to_ascii_uppercase())
    }

    fn checked_exchange(&self, currency: Option<&str>, context: &mut Context<'_>) -> Decimal {
        let is_needed = self.table.is_some() && currency.is_some_and(|currency| currency != TABLE_CURRENCY);
        let mut found = None;
        for (name, rate) in &self.exchange {
            let path = ["pricing", "exchange", name];
            if !is_needed || !name.eq_ignore_ascii_case(TABLE_CURRENCY) {
                context
                    .problem(&path, format!("no price is converted from {name}"))
                    .blame_key()
                    .help("only a `table` is converted, from USD to another `currency`");
            } else if found.insert(rate.0).is_zero() {
                context.problem(&path, "an exchange rate of 0 would make every model free");
            }
        }
        if is_needed && found.is_none() {
            context
                .problem(
                    &["pricing", "table"],
                    "the table's prices are in USD, and there is no exchange rate",
                )
                .help("add what one dollar costs: `exchange = { USD = \"0.92\" }`");
        }
        found.unwrap_or(Decimal::ONE)
    }

    fn with_providers(&self, mut models: Models, context: &mut Context<'_>) -> Models {
        let mut aliases = Vec::new();
        // The table's bare Gemini names are Vertex AI's, whose paths are not the ones that Pegel meters.
        let named =
            self.providers.iter().map(String::as_str).enumerate().map(|(index, name)| (Some(index), name));
        for (index, provider) in named.chain([(None, "gemini")]).rev() {
            let before = aliases.len();
            aliases.extend(models.iter().filter_map(|(name, price)| {
                Some((Box::from(name.strip_prefix(provider)?.strip_prefix('/')?), Arc::clone(price)))
            }));
            if let Some(index) = index.filter(|_| aliases.len() == before && !models.is_empty()) {
                let message = format!("no model in the table starts with `{provider}/`");
                context.problem(&["pricing", "providers", &index.to_string()], message);
            }
        }
        models.extend(aliases);
        models
    }
}

fn read_table(file: &Path, exchange: Decimal, context: &mut Context<'_>) -> Models {
    let path = ["pricing", "table"];
    let Some(reader) = context.read_with(&path, file, Surroundings::open) else { return Models::new() };
    let problem = match table::read(reader, exchange) {
        Ok(entries) if !entries.is_empty() => return entries,
        Ok(_) => "it has no model with prices per token".to_owned(),
        Err(error) => error.to_string(),
    };
    context.problem(&path, format!("{} is not a price table in LiteLLM's format: {problem}", file.display()));
    Models::new()
}

impl ModelSection {
    fn compile(&self, name: &str, listed: Option<&ModelPrice>, context: &mut Context<'_>) -> ModelPrice {
        let maxima =
            [("max_input_tokens", self.max_input_tokens), ("max_output_tokens", self.max_output_tokens)];
        for (field, _) in maxima.into_iter().filter(|(_, maximum)| *maximum == Some(0)) {
            context.problem(&["pricing", "models", name, field], "a maximum of 0 would hold nothing");
        }
        let rates = [
            Some(self.input),
            self.cached_input,
            self.cache_write,
            self.cache_write_1h,
            self.audio_input,
            self.output,
            self.reasoning,
            self.audio_output,
            self.image_output,
        ];
        let per_token = rates.map(|rate| rate.map(|rate| rate.0 * Decimal::new(1, 6)));
        ModelPrice {
            cards: [Card::new(Tier::Standard, 0, per_token)].into(),
            per_call: Decimal::ZERO,
            per_search: self.search.map_or(Decimal::ZERO, |rate| rate.0),
            bills_one_search: listed.is_some_and(|listed| listed.bills_one_search),
            fast_factor: listed.map_or(Decimal::ONE, |listed| listed.fast_factor),
            us_only_factor: listed.map_or(Decimal::ONE, |listed| listed.us_only_factor),
            exchange: Decimal::ONE,
            prices_output: self.output.is_some(),
            max_input_tokens: self.max_input_tokens.or(listed.and_then(|listed| listed.max_input_tokens)),
            max_output_tokens: self.max_output_tokens.or(listed.and_then(|listed| listed.max_output_tokens)),
            hides_reasoning: (self.hidden_reasoning)
                .or(self.reasoning.map(|_| true))
                .or(listed.and_then(|listed| listed.hides_reasoning)),
        }
    }
}

/// A price or a factor, with all the digits that it was written with.
#[derive(Clone, Copy, Debug)]
struct Rate(Decimal);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<Money>()?;
        Decimal::from_str_exact(text.trim()).map(Self).map_err(|error| error.to_string())
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

crate::written_as_text!(Rate, "A plain decimal such as \"0.25\".");

/// The upstream reports each call's cost in a `Pegel-Cost` header or trailer.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Reported {
    /// The most that one call can cost. It is charged where no cost is reported.
    hold: Money,
}

// Written by hand because an untagged enum would replace the value's own error with a vague one.
impl<'de> Deserialize<'de> for RoutePrice {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RoutePriceVisitor)
    }
}

struct RoutePriceVisitor;

impl<'de> Visitor<'de> for RoutePriceVisitor {
    type Value = RoutePrice;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a price in quotes such as \"0.04\", or `{ hold = \"0.50\" }`")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<RoutePrice, E> {
        text.parse().map(RoutePrice::Flat).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<RoutePrice, A::Error> {
        Reported::deserialize(MapAccessDeserializer::new(fields))
            .map(|price| RoutePrice::Reported(price.hold))
    }
}

impl JsonSchema for RoutePrice {
    fn schema_name() -> Cow<'static, str> {
        "RoutePrice".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<Money>(), generator.subschema_for::<Reported>()] })
    }
}
