//! The layers contract's slots, budget and context size, on its own policy file.

use super::*;
use crate::harness::Latch;

const WITHOUT_AGENTS: &str = "example-key-2";
const SUBSCRIPTION: &str = "example-key-3";

async fn layers() -> Gateway {
    let gateway = Setup::contract("layers").start().await;
    gateway.upstream.on("/v1/agents", Reply::ok().header("pegel-cost", "0.01"));
    gateway
}

fn run(gateway: &Gateway, agent: &str) -> Call {
    gateway.post("/v1/agents/run").key(KEY).header("x-agent-id", agent)
}

#[tokio::test]
async fn a_key_has_two_agent_slots_that_outlast_their_requests() {
    let gateway = layers().await;
    for agent in ["a", "b", "a"] {
        run(&gateway, agent).await.expect(200);
    }
    let refusal = run(&gateway, "c").await;
    refusal.expect(429).expect_header("x-ratelimit-limit", 5).expect_header("x-ratelimit-remaining", 0);
    assert!(refusal.number("retry-after") <= 300 && refusal.json()["error"]["type"].is_string());
    gateway.advance("4m");
    run(&gateway, "a").await.expect(200);
    run(&gateway, "c").await.expect(429);
    gateway.advance("1m");
    run(&gateway, "c").await.expect(200);
    run(&gateway, "b").await.expect(429);
}

#[tokio::test]
async fn a_key_with_no_slots_is_forbidden() {
    let gateway = layers().await;
    let refusal = gateway.post("/v1/agents/run").key(WITHOUT_AGENTS).header("x-agent-id", "a").await;
    refusal.expect(403).expect_no_header("retry-after").expect_header("x-ratelimit-limit", 5);
    assert_eq!(gateway.upstream.count(), 0);
}

#[tokio::test]
async fn a_request_that_names_no_agent_holds_a_slot_while_it_runs() {
    let (gateway, latch) = (layers().await, Latch::closed());
    gateway.upstream.on("/v1/agents/slow", Reply::ok().chunk("start").wait(&latch));
    let nameless = || gateway.post("/v1/agents/slow").key(KEY).open();
    let running = [nameless().await, nameless().await];
    run(&gateway, "a").await.expect(429);
    latch.open();
    for answer in running {
        answer.finish().await.expect(200);
    }
    eventually("a free slot", async || run(&gateway, "a").await.status == 200).await;
}

#[tokio::test]
async fn the_budget_lasts_a_calendar_month_in_berlin() {
    let gateway = layers().await;
    gateway.upstream.on("/v1/agents", Reply::ok().header("pegel-cost", "49.99"));
    gateway.get("/v1/models").key(KEY).await.expect_header("x-budget-remaining", 50);
    run(&gateway, "a").await.expect(200);
    expect_remaining(&gateway, "0.01").await;
    let refusal = chat(&gateway, &json!({"model": "small"})).await;
    refusal.expect(429).expect_header("x-budget-remaining", 0).expect_header("x-ratelimit-remaining", 0);
    // Until 2027-03-31 22:00 UTC.
    refusal.expect_header("retry-after", 2_548_200).expect_header("x-should-retry", false);
    refusal.expect_text("0.01 EUR").expect_text("output cap of 6639 tokens");
    gateway.advance("2548199s");
    run(&gateway, "a").await.expect(429).expect_text("0.01 EUR");
    gateway.advance("1s");
    expect_remaining(&gateway, "50").await;
}

#[tokio::test]
async fn only_a_subscription_is_spared_the_budget() {
    let keys = format!("id,key,kind\nk1,{KEY},\nk3,{SUBSCRIPTION},subscription\n");
    let gateway = Setup::contract("layers").file("layers-keys.csv", keys).start().await;
    let unpriced = |key| gateway.post(CHAT).key(key).json(&json!({"model": "mystery", "stream": true}));
    unpriced(KEY).await.expect(403).expect_text("mystery").expect_header("x-ratelimit-limit", 5);
    unpriced(SUBSCRIPTION).await.expect(200).expect_no_header("x-budget-remaining");
    assert_eq!(gateway.upstream.last().json(), json!({"model": "mystery", "stream": true}));
}

#[tokio::test]
async fn the_context_is_800_000_characters_however_they_are_written() {
    let gateway = layers().await;
    let prompt = |letter: &str, times| {
        format!(r#"{{"model":"small","messages":[{{"role":"user","content":"{}"}}]}}"#, letter.repeat(times))
    };
    let post = || gateway.post(CHAT).key(KEY);
    for (times, status) in [(800_000, 200), (800_001, 413)] {
        post().body(prompt("ä", times)).await.expect(status).expect_header("x-ratelimit-limit", 5);
        post().body(prompt("\\u00e4", times)).header("transfer-encoding", "chunked").await.expect(status);
        post().body(gzip(prompt("ä", times))).header("content-encoding", "gzip").await.expect(status);
        run(&gateway, "a").json(&json!({"task": "ä".repeat(times)})).await.expect(status);
    }
    assert_eq!(gateway.upstream.count(), 4);
    let image = json!({"type": "image_url", "image_url": {"url": "A".repeat(900_000)}});
    chat(&gateway, &json!({"model": "small", "messages": [{"role": "user", "content": [image]}]}))
        .await
        .expect(200);
}
