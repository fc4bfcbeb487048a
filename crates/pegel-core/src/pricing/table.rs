//! LiteLLM's price table, read one entry at a time.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufReader, Read};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytes;
use rust_decimal::Decimal;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Models;
use super::model::{Card, Class, ModelPrice, StatedRates, Tier};

/// Longest first, where one begins with another.
const CLASS_FIELDS: [(&str, Class); 10] = [
    ("input_cost_per_token_cache_hit", Class::CachedInput),
    ("input_cost_per_token", Class::Input),
    ("cache_read_input_token_cost", Class::CachedInput),
    ("cache_creation_input_token_cost_above_1hr", Class::CacheWrite1h),
    ("cache_creation_input_token_cost", Class::CacheWrite),
    ("input_cost_per_audio_token", Class::AudioInput),
    ("output_cost_per_token", Class::Output),
    ("output_cost_per_reasoning_token", Class::Reasoning),
    ("output_cost_per_audio_token", Class::AudioOutput),
    ("output_cost_per_image_token", Class::ImageOutput),
];

type Fields<'a> = BTreeMap<&'a str, &'a RawValue>;
type Stated = BTreeMap<(Tier, u64), StatedRates>;

/// The models that the table prices by the token. Entries of any other kind or shape stay unpriced.
pub(super) fn read(file: impl Read, exchange: Decimal) -> serde_json::Result<Models> {
    let mut deserializer =
        serde_json::Deserializer::from_reader(BufReader::new(DecodeReaderBytes::new(file)));
    let models = deserializer.deserialize_map(Entries { exchange })?;
    deserializer.end().map(|()| models)
}

struct Entries {
    exchange: Decimal,
}

impl<'de> Visitor<'de> for Entries {
    type Value = Models;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object with one entry per model")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut models = Models::new();
        while let Some((name, entry)) = entries.next_entry::<Box<str>, Box<RawValue>>()? {
            let price = parse(&entry).and_then(|fields| model(&fields, self.exchange));
            models.extend(price.map(|price| (name, Arc::new(price))));
        }
        Ok(models)
    }
}

fn model(fields: &Fields<'_>, exchange: Decimal) -> Option<ModelPrice> {
    let mut stated = Stated::new();
    collect_rates(fields, 0, &mut stated)?;
    for range in field::<Vec<Fields<'_>>>(fields, "tiered_pricing").unwrap_or_default() {
        let (above, _) = field::<(&RawValue, &RawValue)>(&range, "range")?;
        collect_rates(&range, count(above)?, &mut stated)?;
    }
    let base = stated.get_mut(&(Tier::Standard, 0))?;
    // The table repeats the output price for reasoning, but not for each tier and threshold.
    let output = base[Class::Output as usize];
    base[Class::Reasoning as usize].take_if(|rate| Some(*rate) == output);
    let base = *base;
    let has = |class: Class| base[class as usize].is_some();
    let is_by_token = match field(fields, "mode").unwrap_or("chat") {
        "chat" | "responses" | "completion" => has(Class::Output),
        "image_generation" => has(Class::Output) && has(Class::ImageOutput),
        mode => mode == "embedding",
    };
    let is_paid = |(name, value): (&&str, &&RawValue)| {
        name.contains("cost") && decimal(value).is_some_and(|price| !price.is_zero())
    };
    let per_call = fields.get("input_cost_per_request").copied().and_then(decimal).unwrap_or_default();
    let looks_free = per_call.is_zero() && base.iter().flatten().all(Decimal::is_zero);
    if !has(Class::Input) || !is_by_token || (looks_free && fields.iter().any(is_paid)) {
        return None;
    }
    let searches: Fields<'_> = field(fields, "search_context_cost_per_query").unwrap_or_default();
    let factors: Fields<'_> = field(fields, "provider_specific_entry").unwrap_or_default();
    let factor = |name| factors.get(name).copied().and_then(decimal).unwrap_or(Decimal::ONE);
    let maximum =
        |name| fields.get(name).or(fields.get("max_tokens")).copied().and_then(count).filter(|&max| max > 0);
    Some(ModelPrice {
        cards: cards(&stated),
        per_call,
        per_search: searches.into_values().filter_map(decimal).max().unwrap_or_default(),
        // Google bills grounding by the prompt up to Gemini 2.5, and by the query since.
        bills_one_search: matches!(
            field(fields, "litellm_provider"),
            Some("gemini" | "vertex_ai-language-models")
        ) && field(fields, "web_search_billing_unit") != Some("per_query"),
        fast_factor: factor("fast"),
        us_only_factor: factor("us"),
        exchange,
        prices_output: has(Class::Output),
        max_input_tokens: maximum("max_input_tokens"),
        max_output_tokens: maximum("max_output_tokens"),
        hides_reasoning: field(fields, "supports_reasoning"),
    })
}

/// `None` if a price is there and unreadable: another one must not stand in for it.
fn collect_rates(fields: &Fields<'_>, from: u64, stated: &mut Stated) -> Option<()> {
    for (name, value) in fields {
        if let Some((class, tier, above)) = rate_name(name).filter(|_| value.get() != "null") {
            let rate = &mut stated.entry((tier, above.max(from))).or_default()[class as usize];
            *rate = Some(decimal(value)?);
        }
    }
    Some(())
}

/// Reads `CLASS[_above_200k_tokens][_TIER]`.
fn rate_name(name: &str) -> Option<(Class, Tier, u64)> {
    let (rest, class) =
        CLASS_FIELDS.iter().find_map(|(start, class)| Some((name.strip_prefix(start)?, *class)))?;
    let (above, rest) = match rest.strip_prefix("_above_") {
        Some(rest) => {
            let (thousands, rest) = rest.split_once("k_tokens")?;
            (u64::from(thousands.parse::<u32>().ok()?) * 1_000, rest)
        }
        None => (0, rest),
    };
    let tier = if rest.is_empty() { Tier::Standard } else { Tier::named(rest.strip_prefix('_')?) };
    (tier != Tier::Unknown).then_some((class, tier, above))
}

/// A card for each tier and threshold. A price that the table leaves out is the dearer of two neighbours:
/// the same tier's below the threshold, and the standard tier's above it.
fn cards(stated: &Stated) -> Box<[Card]> {
    let mut filled = Stated::new();
    for &(tier, _) in stated.keys() {
        filled.extend(stated.keys().map(|&(_, above)| ((tier, above), StatedRates::default())));
    }
    let mut below = StatedRates::default();
    for (tier, above) in filled.keys().copied().collect::<Vec<_>>() {
        let own = stated.get(&(tier, above)).copied().unwrap_or_default();
        let standard = filled.get(&(Tier::Standard, above)).copied().unwrap_or_default();
        below = std::array::from_fn(|class| {
            own[class].or(below[class].filter(|_| above > 0).max(standard[class]))
        });
        filled.insert((tier, above), below);
    }
    filled.into_iter().map(|((tier, above), rates)| Card::new(tier, above, rates)).collect()
}

fn parse<'a, T: serde::Deserialize<'a>>(value: &'a RawValue) -> Option<T> {
    serde_json::from_str(value.get()).ok()
}

fn field<'a, T: serde::Deserialize<'a>>(fields: &Fields<'a>, name: &str) -> Option<T> {
    parse(fields.get(name)?)
}

/// The number exactly as it is written, which a float would not keep.
fn decimal(value: &RawValue) -> Option<Decimal> {
    let text = value.get().trim_matches('"');
    let number = if text.contains(['e', 'E']) { Decimal::from_scientific(text) } else { text.parse() };
    number.ok().filter(Decimal::is_sign_positive)
}

fn count(value: &RawValue) -> Option<u64> {
    decimal(value)?.try_into().ok()
}
