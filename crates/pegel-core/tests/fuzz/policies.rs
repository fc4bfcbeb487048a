//! Policies and templates. One that is accepted must also decide and answer.

use std::io;
use std::path::Path;

use http::{HeaderMap, StatusCode};
use pegel_core::counter::{Counter, Lease};
use pegel_core::policy::Surroundings;
use pegel_core::style::{Template, Ulid};
use pegel_core::{Decision, Identity, Money, Policy, Request, Secret, Timestamp};

use crate::mutation::{self, pick};
use crate::values::parsed;

const POLICIES: [&str; 5] = [
    r#"time_zone = "Europe/Berlin"
exempt = ["/health"]
[limits]
minute = { requests = 2, window = "1m", per = ["user", "ip"], refund = ["5xx"], retry_after = "2s" }
flood = { requests = 20, window = "1s", burst = 4, count_refused = true, unless = { ip = "10.0.0.0/8" } }
hour = { requests = 5, window = "1h", sliding = true, cost = { "POST /*" = 2 }, message = "wait {retry_after}" }
[plans.pro]
minute = 3
flood = { requests = 50, burst = 100 }
"#,
    r#"response.style = "openai"
[limits]
budget = { spend = "0.50 EUR", window = "month" }
tpm = { tokens = 250, window = "1m" }
context = { characters = 800 }
upload = { bytes = "10 MiB", shadow = true }
[pricing]
currency = "EUR"
routes = { "POST /images/*" = "0.04", "POST /agents/*" = { hold = "0.50" } }
models.small = { input = "0.50", cached_input = "0.05", output = "1.50", max_output_tokens = 8192 }
"#,
    r#"response.style = "layers"
attributes = { account = { body = ["email"], fold = true }, agent = { header = "X-Agent-Id" } }
[limits]
running = { concurrent = 3, wait = "5s", when = { plan = "pro" } }
agents = { slots = 2, holder = "agent", idle = "5m" }
login = { attempts = 2, window = "15m", lockout = { first = "1m", max = "1h" }, success = { routes = ["POST /v1/*"], status = ["2xx"] }, per = "account" }
week = { requests = 1, window = "week", per = "global" }
[plans.pro]
"#,
    r#"trusted_proxies = ["10.0.0.0/8", "::1"]
server = { listen = ":8080", workers = 2, max_body = "1 MiB", max_headers = "64 KiB", idle_timeout = "75s" }
store = { url = "memory", max_subjects = 1000, keep_ledger = "30d" }
upstreams.app = { url = ["http://127.0.0.1:3000/base"], routes = ["/v1/*"], headers = { X-Key = "${KEY}" } }
identity.sessions = { secret = "${SECRET}", cookie = "session", claims = { user = "sub" } }
identity.lookup = { url = "http://127.0.0.1:3000/whoami", cache = "60s" }
idempotency = { routes = ["POST /*"], keep = "24h", max_answer = "1 MiB", max_total = "1 GiB" }
cors = { origins = ["https://app.example.org"], preflights = 1200 }
"#,
    r#"limits.day = { requests = 1, window = "day", code = "daily" }
[response.style]
extends = "buckets"
body = '{"error":"{code}","in":{retry_after},"left":{spend.remaining},"at":"{reset_time}"}'
codes = { rate = "slow_down" }
headers = { RateLimit = '"{name}";a={remaining};w={reset_duration}', "X-{name}" = "{window}" }
"#,
];

/// Every file has this content, and every variable is set.
pub struct EveryFile<'a>(pub &'a [u8]);

impl Surroundings for EveryFile<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        Some(format!("{name:-<40}"))
    }

    fn read(&self, _: &Path) -> io::Result<Vec<u8>> {
        Ok(self.0.to_vec())
    }
}

fn load(text: &str) -> Option<Policy> {
    let loaded = Policy::parse(text, Path::new("policy"), &EveryFile(b""));
    loaded.inspect_err(|error| assert!(error.to_string().contains("policy"), "{error}")).ok()
}

/// Sends one request until it is refused, and checks the answers.
fn exercise(policy: &Policy, now: Timestamp) {
    let identity = Identity::default().with("user", "\"a\\<").with("plan", "pro").with("billing_day", "31");
    let request = Request::new("POST", "/v1/chat/completions").by(&identity);
    let request = Request { tokens: 100, spend: Money(200_000_000), bytes: 9, characters: 9, ..request };
    let mut counters = vec![Counter::default(); policy.limits.len()];
    for id in 1..=6 {
        let mut checks = policy.checks(policy.limits_for(&request), &request, &Secret([1, 2]), |_, _| None);
        for check in checks.iter_mut().filter(|check| check.has_counter()) {
            let (counter, rule) = (&mut counters[check.limit.index], &check.limit.rule);
            check.standing = counter.look(rule, &check.terms, now);
            check.is_over = check.standing.ready_at != Timestamp::EPOCH;
            if check.is_charged_on_admission() {
                let lease = Lease { id, expires_at: Timestamp::NEVER };
                counter.charge(rule, &check.terms, lease, now, &mut check.standing);
            }
        }
        let mut decision = Decision { now, checks, ..Decision::default() };
        decision.conclude();
        if decision.is_admitted() {
            policy.response.add_headers(&decision, StatusCode::OK, &mut HeaderMap::new());
            continue;
        }
        let answer = policy.response.refuse(&decision, Ulid::nil());
        assert_eq!(
            answer.status() == 429,
            answer.headers().get("retry-after").is_some_and(|wait| wait != "0")
        );
        if answer.headers()["content-type"].as_bytes().ends_with(b"json") && !answer.body().is_empty() {
            let body = serde_json::from_slice::<serde::de::IgnoredAny>(answer.body());
            assert!(body.is_ok(), "{:?}", answer.body());
        }
    }
}

#[test]
fn a_policy_is_refused_with_a_report_or_answers_well() {
    for sample in POLICIES {
        Policy::parse(sample, Path::new("policy"), &EveryFile(b"")).unwrap_or_else(|error| panic!("{error}"));
    }
    mutation::text(&POLICIES, |text, random| {
        let now = Timestamp::from_micros(random.u64(1_700_000_000_000_000..2_000_000_000_000_000));
        load(text).inspect(|policy| exercise(policy, now)).is_some()
    });
}

#[test]
fn a_template_that_is_accepted_for_json_always_gives_json() {
    let samples = [
        r#"{"error":"{message}","in":{retry_after},"of":[{limit},{tokens.limit},"{name}\\n"]}"#,
        r#"{"a":{"b":{spend.remaining}},"id":"{trace_id} 1","ietf":"{ietf.limit}","s":{status}}"#,
    ];
    mutation::text(&samples, |template, random| {
        parsed::<Template>(template);
        let quoted = serde_json::to_string(template).unwrap();
        let limit = pick(&["requests = 1, window = '1m'", "concurrent = 1", "characters = 1"], random);
        let message = r#"message = "a \"b\" \\ {name}""#;
        let text = format!("limits.one = {{ {limit}, {message} }}\nresponse.style.body = {quoted}");
        load(&text).inspect(|policy| exercise(policy, Timestamp::from_seconds(1_900_000_000))).is_some()
    });
}
