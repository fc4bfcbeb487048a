//! The endings that depend on time, on a paused clock.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use pegel_core::{Request, Timestamp};
use pegel_limiter::{Clock, Limiter};

use crate::Gate;

/// Each token costs 10⁻⁹, and nobody says whether the model reasons.
const POLICY: &str = "limits.budget = { per = 'global', spend = '1 EUR', window = 'month' }
    pricing = { currency = 'EUR', models.m = { input = '0', output = '0.001' } }";
const USAGE: &str = r#"{"choices":[],"usage":{"prompt_tokens":1,"completion_tokens":777}}"#;
const TEN_BYTES: &str = r#"{"choices":[{"delta":{"content":"0123456789"}}]}"#;

/// The charge for a client that leaves after the first of `events`. Each comes after a pause in milliseconds.
async fn charge_for_leaving(prompt: &str, events: &[(u64, &'static str)]) -> u64 {
    charge_under(POLICY, prompt, events).await
}

async fn charge_under(policy: &str, prompt: &str, events: &[(u64, &'static str)]) -> u64 {
    let clock = Clock::from_fn(|| Timestamp::from_seconds(1_800_000_000));
    let gate = Gate::new(Limiter::ephemeral(policy.parse().unwrap(), clock).unwrap(), None).unwrap();
    let body =
        format!(r#"{{"model":"m","stream":true,"max_tokens":5000,"messages":[{{"content":"{prompt}"}}]}}"#);
    let request = http::Request::post("/v1/chat/completions").body(Full::new(Bytes::from(body))).unwrap();
    let frames = stream::iter(events.to_vec()).then(async |(pause_ms, data)| {
        tokio::time::sleep(Duration::from_millis(pause_ms)).await;
        Ok::<_, !>(Frame::data(Bytes::from(format!("data: {data}\n\n"))))
    });
    let answer = http::Response::builder().header("content-type", "text/event-stream");
    let answer = answer.body(StreamBody::new(frames.boxed())).unwrap();
    let mut answer = gate.handle(request, [127, 0, 0, 1].into(), |_, _| async { Ok(answer) }).await;
    answer.body_mut().frame().await.unwrap().unwrap();
    drop(answer);
    gate.idle().await;
    let standing = gate.limiter().dry_run(&Request::default()).await.checks[0].standing;
    assert_eq!(standing.held, 0);
    standing.used
}

#[tokio::test(start_paused = true)]
async fn output_that_was_on_its_way_is_charged_and_later_output_is_stopped() {
    let events = [(0, TEN_BYTES), (100, TEN_BYTES), (100, TEN_BYTES), (100, TEN_BYTES), (0, USAGE)];
    assert_eq!(charge_for_leaving("", &events).await, 30 + 32);
}

#[tokio::test(start_paused = true)]
async fn leaving_just_before_the_usage_event_costs_the_usage() {
    assert_eq!(charge_for_leaving("", &[(0, TEN_BYTES), (100, USAGE)]).await, 777);
}

#[tokio::test(start_paused = true)]
async fn silence_before_the_first_output_counts_as_reasoning() {
    assert_eq!(charge_for_leaving("", &[(400, TEN_BYTES), (9_000, USAGE)]).await, 10 + 32 + 400);
    assert_eq!(charge_for_leaving("", &[(1_000, TEN_BYTES), (9_000, USAGE)]).await, 777);
    assert_eq!(
        charge_for_leaving("", &[(0, r#"{"choices":[]}"#), (9_000, TEN_BYTES), (9_000, USAGE)]).await,
        777
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_prompt_is_measured_instead_of_bounded() {
    assert_eq!(charge_for_leaving(&"a".repeat(20_000), &[(0, TEN_BYTES), (9_000, USAGE)]).await, 777);
}

#[tokio::test(start_paused = true)]
async fn an_error_after_visible_output_costs_its_bound() {
    assert_eq!(charge_for_leaving("", &[(0, TEN_BYTES), (0, r#"{"error":{}}"#)]).await, 10 + 32);
}

#[tokio::test(start_paused = true)]
async fn only_waiting_for_usage_counts_against_the_cap_on_reading_on() {
    let no_room = POLICY.replace("currency =", "read_on.per_caller = 0, currency =");
    let visible = [(0, TEN_BYTES), (100, TEN_BYTES), (9_000, USAGE)];
    assert_eq!(charge_under(&no_room, "", &visible).await, 20 + 32);
    let turns_unseen = [(0, TEN_BYTES), (100, r#"{"content_block":{"type":"thinking"}}"#), (9_000, USAGE)];
    assert_eq!(charge_under(&no_room, "", &turns_unseen).await, 5_000);
    assert_eq!(charge_under(POLICY, "", &turns_unseen).await, 777);
}
