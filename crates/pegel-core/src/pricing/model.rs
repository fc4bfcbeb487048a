//! The price of one model, and the arithmetic on it.

use rust_decimal::Decimal;

use crate::{Money, Usage};

/// The token classes of [`Usage`], as positions in a list of rates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Input,
    CachedInput,
    CacheWrite,
    CacheWrite1h,
    AudioInput,
    Output,
    Reasoning,
    AudioOutput,
    ImageOutput,
}

const CLASSES: usize = Class::ImageOutput as usize + 1;

/// Prices per token as they are written: a class may have none of its own.
pub(super) type StatedRates = [Option<Decimal>; CLASSES];

/// How fast a provider serves a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// The ordinary price.
    #[default]
    Standard,
    /// `flex`
    Flex,
    /// `balanced`
    Balanced,
    /// `priority`
    Priority,
    /// `ultrafast`
    Ultrafast,
    /// A name that Pegel does not know. It costs as much as the model's dearest tier.
    Unknown,
}

impl Tier {
    /// The tier that a request, an answer or a price table calls `name`.
    pub fn named(name: &str) -> Self {
        let names = [
            ("default", Self::Standard),
            ("auto", Self::Standard),
            ("unspecified", Self::Standard),
            ("standard", Self::Standard),
            ("standard_only", Self::Standard),
            ("scale", Self::Standard),
            ("on_demand", Self::Standard),
            ("flex", Self::Flex),
            ("balanced", Self::Balanced),
            ("priority", Self::Priority),
            ("ultrafast", Self::Ultrafast),
        ];
        names
            .iter()
            .find(|(known, _)| name.eq_ignore_ascii_case(known))
            .map_or(Self::Unknown, |entry| entry.1)
    }
}

/// What changes a call's price besides its tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Service {
    /// `service_tier`
    pub tier: Tier,
    /// Anthropic's `speed: "fast"`.
    pub is_fast: bool,
    /// Anthropic's `inference_geo: "us"`.
    pub is_us_only: bool,
}

/// The most that a request lets a call consume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// Input tokens that the request shows.
    pub input: u64,
    /// Whether there is more input, such as a file, an image or an earlier response.
    pub hides_input: bool,
    /// Output tokens per choice; `None` leaves that to the model.
    pub output: Option<u64>,
    /// How many answers are generated. 0 counts as 1.
    pub choices: u64,
    /// Web searches.
    pub searches: u64,
    /// The service asked for.
    pub service: Service,
}

/// What neither the request nor the model's price puts a bound on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unbounded {
    /// The request hides input, and the model has no `max_input_tokens`.
    Input,
    /// The request has no output cap, and the model has no `max_output_tokens`.
    Output,
}

/// The prices per token of one tier, for calls with more than `above` input tokens.
#[derive(Clone, Debug)]
pub(super) struct Card {
    tier: Tier,
    above: u64,
    rates: [Decimal; CLASSES],
}

impl Card {
    /// A class without a price of its own costs as much as the class that it is a kind of.
    pub(super) fn new(tier: Tier, above: u64, stated: StatedRates) -> Self {
        use Class::{CacheWrite, Input, Output};
        let kinds = [Input, Input, Input, CacheWrite, Input, Output, Output, Output, Output];
        let mut rates = [Decimal::ZERO; CLASSES];
        for (class, kind) in kinds.into_iter().enumerate() {
            rates[class] = stated[class].unwrap_or(rates[kind as usize]);
        }
        Self { tier, above, rates }
    }
}

/// What a model costs, and how much it can read and write.
#[derive(Clone, Debug)]
pub struct ModelPrice {
    /// Ordered by `above` within each tier, and each tier has a card from 0.
    pub(super) cards: Box<[Card]>,
    pub(super) per_call: Decimal,
    pub(super) per_search: Decimal,
    /// Whether a call pays for one search, however many it makes.
    pub(super) bills_one_search: bool,
    pub(super) fast_factor: Decimal,
    pub(super) us_only_factor: Decimal,
    /// From the currency of the prices above to the policy's.
    pub(super) exchange: Decimal,
    /// Whether it has a price for output. One without serves embeddings only.
    pub prices_output: bool,
    /// The most tokens that it reads.
    pub max_input_tokens: Option<u64>,
    /// The most tokens that it writes per choice.
    pub max_output_tokens: Option<u64>,
    /// Whether it may bill reasoning that its answer does not show; `None` where nobody says.
    pub hides_reasoning: Option<bool>,
}

impl ModelPrice {
    /// The exact cost of a call, rounded up once.
    pub fn cost(&self, usage: &Usage, service: Service) -> Money {
        let counts = [
            usage.input,
            usage.cached_input,
            usage.cache_write,
            usage.cache_write_1h,
            usage.audio_input,
            usage.output,
            usage.reasoning,
            usage.audio_output,
            usage.image_output,
        ];
        let is_offered = self.cards.iter().any(|card| card.tier == service.tier);
        let tier = if is_offered { service.tier } else { Tier::Standard };
        let input = usage.input_tokens();
        let reached = |tier| self.cards.iter().rfind(|card| card.tier == tier && card.above < input.max(1));
        let cost = |card: &Card| self.total(counts.into_iter().zip(card.rates), usage.searches, service);
        match service.tier {
            Tier::Unknown => self.cards.iter().filter_map(|card| reached(card.tier)).map(cost).max(),
            _ => reached(tier).map(cost),
        }
        .unwrap_or_default()
    }

    /// The most that a call within `bounds` can consume, as plain input and output.
    ///
    /// # Errors
    /// Nothing bounds the input, or the output.
    pub fn worst_usage(&self, bounds: &Bounds) -> Result<Usage, Unbounded> {
        let hidden = if bounds.hides_input { self.max_input_tokens.ok_or(Unbounded::Input)? } else { 0 };
        // A stated cap counts even above the model's maximum, which a provider may have raised since.
        let per_choice = bounds.output.or(self.max_output_tokens).ok_or(Unbounded::Output)?;
        Ok(Usage {
            input: bounds.input.max(hidden),
            output: per_choice.saturating_mul(bounds.choices.max(1)),
            searches: bounds.searches,
            ..Usage::default()
        })
    }

    /// The most that a call can cost with no more input, output and searches than `worst`, whichever classes
    /// its tokens fall in. A provider may serve any call at the standard tier.
    pub fn hold(&self, worst: &Usage, service: Service) -> Money {
        let (input, output) = (worst.input_tokens(), worst.output_tokens());
        let is_possible = |card: &&Card| {
            card.above < input.max(1)
                && (card.tier == Tier::Standard || card.tier == service.tier || service.tier == Tier::Unknown)
        };
        let cost = |card: &Card| {
            let (inputs, outputs) = card.rates.split_at(Class::Output as usize);
            let dearest = |rates: &[Decimal]| rates.iter().copied().max().unwrap_or_default();
            self.total([(input, dearest(inputs)), (output, dearest(outputs))], worst.searches, service)
        };
        self.cards.iter().filter(is_possible).map(cost).max().unwrap_or_default()
    }

    /// Whether a call can have a hold of nothing. Every call has input.
    pub(super) fn is_free(&self) -> bool {
        let usage = Usage { input: 1, output: self.prices_output.into(), ..Usage::default() };
        self.hold(&usage, Service::default()) == Money(0)
    }

    /// The highest output cap, below that of `bounds`, whose hold is at most `budget`.
    pub fn affordable_output(&self, bounds: &Bounds, budget: Money) -> Option<u64> {
        let fits = |cap| {
            let worst = self.worst_usage(&Bounds { output: Some(cap), ..*bounds });
            worst.is_ok_and(|worst| self.hold(&worst, bounds.service) <= budget)
        };
        let (mut fitting, mut too_high) = (0, bounds.output.or(self.max_output_tokens)?);
        while too_high - fitting > 1 {
            let middle = fitting.midpoint(too_high);
            *(if fits(middle) { &mut fitting } else { &mut too_high }) = middle;
        }
        (fitting > 0).then_some(fitting)
    }

    /// A cost too large to count is the largest amount, which no budget covers.
    fn total(
        &self,
        items: impl IntoIterator<Item = (u64, Decimal)>,
        searches: u64,
        service: Service,
    ) -> Money {
        let searches = if self.bills_one_search { searches.min(1) } else { searches };
        let exact = || {
            let mut items = items.into_iter().filter(|(count, _)| *count > 0);
            let add = |sum: Decimal, (count, rate): (u64, Decimal)| {
                sum.checked_add(rate.checked_mul(count.into())?)
            };
            let mut sum = items.try_fold(self.per_call, add)?;
            for (applies, factor) in
                [(service.is_fast, self.fast_factor), (service.is_us_only, self.us_only_factor)]
            {
                if applies {
                    sum = sum.checked_mul(factor)?;
                }
            }
            add(sum, (searches, self.per_search))?.checked_mul(self.exchange)
        };
        exact().and_then(Money::rounded_up).unwrap_or(Money(u64::MAX))
    }
}
