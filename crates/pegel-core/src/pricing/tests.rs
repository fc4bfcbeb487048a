use std::io;
use std::path::Path;

use super::*;
use crate::Usage;
use crate::policy::{Context, Surroundings};

const TABLE: &str = r#"{
    "notes": "not a model",
    "sample": {"mode": "one of: chat", "input_cost_per_token": 0.0, "max_tokens": "a number"},
    "large": {"mode": "chat", "max_input_tokens": 1000000, "max_tokens": 1000, "supports_reasoning": true,
        "input_cost_per_token": 2e-06, "output_cost_per_token": 1e-05, "cache_read_input_token_cost": 2e-07,
        "input_cost_per_token_above_200k_tokens": 4e-06, "output_cost_per_token_above_200k_tokens": 1.5e-05,
        "input_cost_per_token_flex": 1e-06, "output_cost_per_token_flex": 5e-06,
        "input_cost_per_token_priority": 3e-06, "output_cost_per_token_priority": 0.00002,
        "input_cost_per_token_batches": 1e-09, "cache_creation_input_token_cost": 2.5e-06,
        "cache_creation_input_token_cost_above_1hr": 3e-06,
        "search_context_cost_per_query": {"search_context_size_low": 0.01},
        "provider_specific_entry": {"fast": 2, "us": 1.1}},
    "cloud/ranged": {"mode": "chat", "tiered_pricing": [
        {"input_cost_per_token": 1e-06, "output_cost_per_token": 2e-06, "range": [0, 1000.0]},
        {"input_cost_per_token": 3e-06, "output_cost_per_token": 4e-06, "range": [1000.0, 9000.0]}]},
    "gemini/flash": {"mode": "chat", "input_cost_per_token": 1e-07, "output_cost_per_token": 4e-07},
    "ft:large": {"input_cost_per_token": "9e-06", "output_cost_per_token": 9e-06},
    "by-the-second": {"mode": "chat", "input_cost_per_token": 0, "output_cost_per_token": 0, "cost_per_second": 1},
    "half-priced": {"mode": "chat", "input_cost_per_token": 1e-06},
    "negative": {"mode": "chat", "input_cost_per_token": -1, "output_cost_per_token": 1}
}"#;

struct TableFile(Vec<u8>);

impl Surroundings for TableFile {
    fn variable(&self, _: &str) -> Option<String> {
        None
    }

    fn read(&self, _: &Path) -> io::Result<Vec<u8>> {
        Ok(self.0.clone())
    }
}

fn compile(section: &str, table: impl Into<Vec<u8>>) -> Result<Pricing, String> {
    let file = TableFile(table.into());
    let mut context = Context::new(Path::new(""), &file);
    let section: PricingSection = toml::from_str(section).map_err(|error| error.message().to_owned())?;
    let pricing = section.compile(&mut context);
    context.problems.first().map_or(Ok(pricing), |problem| Err(problem.message.clone()))
}

fn listed(more: &str) -> Pricing {
    compile(&format!("currency = 'usd'\ntable = 't.json'\n{more}"), TABLE).unwrap()
}

fn plain(input: u64, output: u64) -> Usage {
    Usage { input, output, ..Usage::default() }
}

fn cost(pricing: &Pricing, model: &str, usage: Usage, tier: &str) -> String {
    let service = Service { tier: Tier::named(tier), ..Service::default() };
    pricing.model(model).unwrap().cost(&usage, service).to_string()
}

#[test]
fn inline_prices_outrank_the_table_and_round_up_once() {
    let pricing = listed("[models.large]\ninput = '0.0004'\ncached_input = '0.0001'\noutput = '1.50'");
    assert_eq!(cost(&pricing, "large", Usage { cached_input: 1, ..plain(1, 0) }, "auto"), "0.000000001");
    assert_eq!(cost(&pricing, "large", Usage { reasoning: 1_000_000, ..plain(0, 0) }, "flex"), "1.5");
    assert_eq!(pricing.model("large").unwrap().max_output_tokens, Some(1_000));
}

#[test]
fn the_table_has_tiers_and_thresholds() {
    let pricing = listed("providers = ['cloud']");
    for (model, usage, tier, expected) in [
        ("large", plain(200_000, 1_000), "default", "0.41"),
        ("large", plain(200_001, 1_000), "default", "0.815004"),
        ("large", Usage { cached_input: 200_000, ..plain(1, 0) }, "default", "0.040004"),
        ("large", plain(1_000, 1_000), "flex", "0.006"),
        ("large", plain(1_000, 1_000), "priority", "0.023"),
        ("large", plain(1_000, 1_000), "brand-new", "0.023"),
        ("large", plain(300_000, 1_000), "priority", "1.22"),
        (
            "large",
            Usage { cache_write: 100, cache_write_1h: 100, searches: 2, ..plain(0, 0) },
            "auto",
            "0.02055",
        ),
        ("ranged", plain(1_000, 1_000), "auto", "0.003"),
        ("ranged", plain(2_000, 1_000), "auto", "0.01"),
        ("flash", plain(1_000_000, 0), "priority", "0.1"),
        ("ft:large:acme::7", plain(1_000, 0), "auto", "0.009"),
    ] {
        assert_eq!(cost(&pricing, model, usage, tier), expected, "{model} {usage:?} {tier}");
    }
    let service = Service { is_fast: true, is_us_only: true, ..Service::default() };
    assert_eq!(pricing.model("large").unwrap().cost(&plain(1_000, 0), service).to_string(), "0.0044");
    for name in ["notes", "sample", "by-the-second", "half-priced", "negative", "LARGE"] {
        assert!(pricing.model(name).is_none(), "{name}");
    }
}

#[test]
fn the_table_is_converted_however_it_was_saved() {
    let utf16: Vec<u8> = format!("\u{feff}{TABLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for table in [TABLE.into(), format!("\u{feff}{}", TABLE.replace('\n', "\r\n")).into(), utf16] {
        let pricing = compile("currency = 'EUR'\ntable = 't'\nexchange = { USD = '0.92' }", table).unwrap();
        assert_eq!(cost(&pricing, "large", plain(1_000, 0), "auto"), "0.00184");
    }
}

#[test]
fn no_call_within_its_bounds_costs_more_than_its_hold() {
    let pricing = listed("");
    let model = pricing.model("large").unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..2_000 {
        let [input, cached_input, cache_write_1h, output, reasoning] =
            [(); 5].map(|()| random.u64(..150_000));
        let usage = Usage { cached_input, cache_write_1h, reasoning, ..plain(input, output) };
        let tier = random.choice([Tier::Standard, Tier::Flex, Tier::Priority, Tier::Unknown]).unwrap();
        let asked = Service { tier, is_fast: random.bool(), is_us_only: random.bool() };
        let hold = model.hold(&plain(usage.input_tokens() + random.u64(..9), usage.output_tokens()), asked);
        assert!(model.cost(&usage, asked).max(model.cost(&usage, Service::default())) <= hold);
    }
    assert_eq!(model.hold(&plain(u64::MAX, u64::MAX), Service::default()), Money(u64::MAX));
}

#[test]
fn the_model_bounds_what_the_request_does_not() {
    let pricing = listed("");
    let (large, flash) = (pricing.model("large").unwrap(), pricing.model("flash").unwrap());
    let open = Bounds { input: 10, choices: 3, ..Bounds::default() };
    let hiding = Bounds { hides_input: true, output: Some(5), ..open };
    assert_eq!(large.worst_usage(&open), Ok(plain(10, 3_000)));
    assert_eq!(large.worst_usage(&hiding), Ok(plain(1_000_000, 15)));
    assert_eq!(flash.worst_usage(&open), Err(Unbounded::Output));
    assert_eq!(flash.worst_usage(&hiding), Err(Unbounded::Input));
    assert_eq!(large.affordable_output(&open, "0.00303".parse().unwrap()), Some(100));
    assert_eq!(large.affordable_output(&open, "0.00005".parse().unwrap()), None);
}

#[test]
fn routes_cost_their_dearest_reading() {
    let routes = "'POST /a/*' = '0.04'\n'POST /a/free' = '0'\n'/live' = { hold = '1' }\n'/v1/messages' = '2'";
    let pricing = listed(&format!("[routes]\n{routes}"));
    let hold = |method, path, is_upgrade| {
        pricing.route(&Target::new(method, path), is_upgrade).map(|price| price.hold().to_string())
    };
    for (method, path, is_upgrade, expected) in [
        ("POST", "/a/free", false, Some("0")),
        ("POST", "/a/FREE", false, Some("0.04")),
        ("POST", "/b/../a/free", false, None),
        ("DELETE", "/a", false, None),
        ("GET", "/a", false, Some("0")),
        ("GET", "/a", true, None),
        ("GET", "/live", true, Some("1")),
    ] {
        assert_eq!(hold(method, path, is_upgrade).as_deref(), expected, "{method} {path}");
    }
    assert!(pricing.endpoint_route(&Target::new("POST", "/v1/messages")).is_some());
    assert!(pricing.endpoint_route(&Target::new("POST", "/a/messages")).is_none());
}

#[test]
fn mistakes_are_named() {
    for (section, table, expected) in [
        ("table = 't'", TABLE, "need a `currency`"),
        ("currency = '€'", "", "code of letters"),
        ("currency = 'EUR'\ntable = 't'", TABLE, "no exchange rate"),
        ("currency = 'EUR'\ntable = 't'\nexchange = { USD = '0' }", TABLE, "rate of 0"),
        ("currency = 'EUR'\nexchange = { GBP = '1.1' }", "", "converted from GBP"),
        ("currency = 'USD'\ntable = 't'", "<html>", "line 1 column 1"),
        ("currency = 'USD'\ntable = 't'", "{}", "no model"),
        ("currency = 'USD'\ntable = 't'\nproviders = ['clod']", TABLE, "`clod/`"),
        ("currency = 'USD'\nmodels.a.input = '0,5'", "", "with a point"),
        ("currency = 'USD'\nroutes.'/a' = 0.5", "", "price in quotes"),
        ("currency = 'USD'\nroutes.'/a'.hold = '0'", "", "reserves nothing"),
    ] {
        let message = compile(section, table).unwrap_err();
        assert!(message.contains(expected), "{section}: {message}");
    }
}

#[test]
fn reasoning_at_the_output_price_follows_the_tier() {
    for (reasoning, expected) in [("2e-06", ["2", "1", "4"]), ("3e-06", ["3", "3", "3"])] {
        let table = format!(
            r#"{{"m": {{"input_cost_per_token": 0, "output_cost_per_token": 2e-06,
            "output_cost_per_token_flex": 1e-06, "output_cost_per_token_priority": 4e-06,
            "output_cost_per_reasoning_token": {reasoning}}}}}"#
        );
        let pricing = compile("currency = 'USD'\ntable = 't'", table).unwrap();
        let usage = Usage { reasoning: 1_000_000, ..plain(0, 0) };
        assert_eq!(["auto", "flex", "priority"].map(|tier| cost(&pricing, "m", usage, tier)), expected);
    }
}

#[test]
fn older_gemini_models_bill_one_search_for_a_prompt() {
    for (fields, expected) in [
        (r#""litellm_provider": "gemini""#, "0.035"),
        (r#""litellm_provider": "gemini", "web_search_billing_unit": "per_query""#, "0.105"),
        (r#""litellm_provider": "anthropic""#, "0.105"),
    ] {
        let table = format!(
            r#"{{"m": {{"input_cost_per_token": 1e-06, "output_cost_per_token": 1e-06, {fields},
            "search_context_cost_per_query": {{"search_context_size_low": 0.035}}}}}}"#
        );
        let pricing = compile("currency = 'USD'\ntable = 't'", table).unwrap();
        assert_eq!(cost(&pricing, "m", Usage { searches: 3, ..plain(0, 0) }, "auto"), expected);
    }
}
