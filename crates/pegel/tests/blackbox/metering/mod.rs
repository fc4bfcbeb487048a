//! Budgets, token limits, leases and the size of requests.

mod budgets;
mod endings;
mod layers;
mod leases;
mod routes;
mod usage;

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use pegel_core::Money;

use crate::harness::{Call, Gateway, Reply, Setup, Value, eventually, json};

const KEY: &str = "example-key-1";
const CHAT: &str = "/v1/chat/completions";
const DONE: &str = "data: [DONE]\n\n";

/// A budget of 1 EUR. An output token costs 0.001, so a cap of 400 holds 0.40. Only `cached` charges for input.
const POLICY: &str = r#"
[identity.keys]
file = "keys.csv"

[response]
style = "layers"

[limits.budget]
spend = "1 EUR"
window = "month"

[pricing]
currency = "EUR"

[pricing.models]
plain = { input = "0", output = "1000", max_output_tokens = 900, hidden_reasoning = false }
thinker = { input = "0", output = "1000", hidden_reasoning = true }
cached = { input = "1.00", cached_input = "0.10", output = "0", max_input_tokens = 2_000_000 }
"#;

fn setup(policy: &str) -> Setup {
    Setup::policy(policy).file("keys.csv", format!("id,key\nk1,{KEY}\n"))
}

/// [`POLICY`] with more sections.
async fn start(more: &str) -> Gateway {
    setup(&format!("{POLICY}\n{more}")).start().await
}

/// [`POLICY`] with more fields in `[pricing]`.
async fn start_with_pricing(fields: &str) -> Gateway {
    setup(&POLICY.replace("[pricing]", &format!("[pricing]\n{fields}"))).start().await
}

fn chat(gateway: &Gateway, body: &Value) -> Call {
    gateway.post(CHAT).key(KEY).json(body)
}

/// A call that may cost 0.40.
fn call(gateway: &Gateway, model: &str) -> Call {
    chat(gateway, &json!({"model": model, "max_tokens": 400}))
}

/// The same, streamed.
fn stream(gateway: &Gateway, model: &str) -> Call {
    chat(gateway, &json!({"model": model, "max_tokens": 400, "stream": true}))
}

fn usage(output: u64) -> Value {
    json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": output}})
}

fn event(data: &Value) -> String {
    format!("data: {data}\n\n")
}

fn delta(text: &str) -> String {
    event(&json!({"choices": [{"delta": {"content": text}}]}))
}

fn events() -> Reply {
    Reply::ok().header("content-type", "text/event-stream; charset=utf-8")
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// What is neither spent nor held.
async fn remaining(gateway: &Gateway) -> Money {
    let answer = gateway.get("/v1/models").key(KEY).await;
    answer.expect(200).header("x-budget-remaining").unwrap().parse().unwrap()
}

/// Waits, since a settlement may follow its answer.
async fn expect_remaining(gateway: &Gateway, amount: &str) {
    let (expected, mut last) = (amount.parse::<Money>().unwrap(), None);
    eventually(&format!("{amount} to remain"), async || {
        let now = remaining(gateway).await;
        if last.replace(now) != Some(now) {
            eprintln!("{now} remains");
        }
        now == expected
    })
    .await;
}
