//! Prices and weights by route.

use super::*;
use crate::harness::{Latch, assert_contains};

const ROUTES: &str = r#"
[pricing.routes]
"POST /images/*" = "0.04"
"POST /agents/*" = { hold = "0.50" }
"POST /v1/*" = "0"
"GET /live" = "0.25"
"#;

#[tokio::test]
async fn a_flat_price_is_charged_unless_the_call_fails() {
    let gateway = start(ROUTES).await;
    gateway.upstream.on("/images/broken", Reply::status(500));
    gateway.upstream.on("/images/new", Reply::ok().header("pegel-cost", "0"));
    gateway.post("/images/new").key(KEY).await.expect(200).expect_header("x-budget-remaining", "0.96");
    gateway.post("/images/broken").key(KEY).await.expect(500);
    expect_remaining(&gateway, "0.96").await;
}

#[tokio::test]
async fn a_route_without_a_price_is_refused_by_name() {
    let gateway = start(ROUTES).await;
    gateway.call("PUT", "/files/1").key(KEY).await.expect(403).expect_text("PUT /files/1");
    gateway.post("/v1/../files").key(KEY).await.expect(403).expect_text("unpriced_route");
    call(&gateway, "mystery").await.expect(403).expect_text("unpriced_model");
    assert_eq!(gateway.upstream.count(), 0);
}

#[tokio::test]
async fn free_calls_outlast_the_budget() {
    let gateway = start(ROUTES).await;
    assert_eq!(gateway.post("/agents/run").key(KEY).times(3).await, [200, 200, 429]);
    gateway
        .post("/v1/messages/count_tokens")
        .key(KEY)
        .await
        .expect(200)
        .expect_header("x-budget-remaining", 0);
}

#[tokio::test]
async fn the_upstream_reports_a_cost_in_a_header_or_trailer() {
    let gateway = start(ROUTES).await;
    for (reply, left) in [
        (Reply::ok().header("pegel-cost", "0.1"), "0.9"),
        (Reply::ok().chunk("working").trailer("pegel-cost", "0.2"), "0.7"),
        (Reply::status(500).header("pegel-cost", "0.05"), "0.65"),
        (Reply::status(500), "0.65"),
        (Reply::ok().header("pegel-cost", "-1"), "0.15"),
    ] {
        gateway.upstream.on("/agents", reply);
        let answer = gateway.post("/agents/run").key(KEY).await;
        assert!(!answer.headers.contains_key("pegel-cost") && answer.trailers.is_empty());
        expect_remaining(&gateway, left).await;
    }
}

#[tokio::test]
async fn a_cost_in_a_trailer_is_awaited_after_the_client_has_left() {
    let (gateway, latch) = (start(&format!("{ROUTES}[limits.one]\nconcurrent = 1")).await, Latch::closed());
    gateway.upstream.on("/agents", Reply::ok().chunk("working").wait(&latch).trailer("pegel-cost", "0.7"));
    drop(gateway.post("/agents/run").key(KEY).open().await);
    eventually("a free place", async || gateway.get("/").key(KEY).await.status == 200).await;
    latch.open();
    expect_remaining(&gateway, "0.3").await;
}

#[tokio::test]
async fn a_websocket_under_a_budget_needs_a_route_price() {
    let gateway = start(ROUTES).await;
    let connect =
        |path| gateway.get(path).key(KEY).header("connection", "Upgrade").header("upgrade", "websocket");
    assert_contains(&connect("/v1/realtime").await.expect(403).text(), "GET /v1/realtime");
    gateway
        .upstream
        .on("/live", Reply::status(101).header("connection", "upgrade").header("upgrade", "websocket"));
    connect("/live").open().await.head.expect(101);
    expect_remaining(&gateway, "0.75").await;
}

#[tokio::test]
async fn a_batch_costs_its_items() {
    let policy = "[limits.a]\nrequests = 5\nwindow = '1m'\ncost = { 'POST /batch' = { items = 'ids' } }";
    let gateway = Gateway::start(policy).await;
    let batch = |body| gateway.post("/batch").json(&body);
    batch(json!({"ids": [1, 2, 3]})).await.expect(200).expect_header("x-ratelimit-remaining", 2);
    assert_eq!(gateway.upstream.last().json(), json!({"ids": [1, 2, 3]}));
    batch(json!({"ids": [1, 2, 3]})).await.expect(429);
    batch(json!({"ids": [1, 2, 3, 4, 5, 6]})).await.expect(403);
    batch(json!({"ids": "1,2"})).await.expect(400);
}

#[tokio::test]
async fn bytes_are_counted_chunked_and_decoded() {
    let gateway = Gateway::start("[limits.size]\nbytes = '1 kB'").await;
    let chunked = |length| gateway.post("/").header("transfer-encoding", "chunked").body(vec![b'a'; length]);
    let compressed =
        |length| gateway.post("/").header("content-encoding", "gzip").body(gzip(vec![b'a'; length]));
    for (length, status) in [(1_000, 200), (1_001, 413)] {
        gateway.post("/").body(vec![b'a'; length]).await.expect(status);
        chunked(length).await.expect(status);
        compressed(length).await.expect(status);
    }
    assert_eq!(gateway.upstream.count(), 3);
}

#[tokio::test]
async fn a_reported_cost_reaches_no_caller_who_has_no_budget() {
    let policy = POLICY.replace("[limits.budget]", "[limits.budget]\nunless = { key = 'k1' }");
    let gateway = setup(&format!("{policy}{ROUTES}[idempotency]")).start().await;
    let reply = Reply::ok().header("pegel-cost", "0.1");
    gateway.upstream.on("/", reply.chunk("working").trailer("pegel-cost", "0.2"));
    let plain = gateway.post("/agents/run").key(KEY).header("te", "trailers");
    let keyed = plain.clone().header("idempotency-key", "a1");
    for call in [plain, keyed.clone(), keyed] {
        let answer = call.await;
        answer.expect(200).expect_no_header("pegel-cost").expect_no_header("x-budget-remaining");
        assert_eq!((answer.text().as_str(), answer.trailers.len()), ("working", 0));
    }
}

#[tokio::test]
async fn a_budget_that_refunds_5xx_refunds_pegels_own_502() {
    let policy = POLICY.replace("[limits.budget]", "[limits.budget]\nrefund = ['5xx']");
    let gateway = setup(&format!("{policy}{ROUTES}")).start().await;
    gateway.upstream.on("/images", Reply::ok().hang_up());
    gateway.post("/images/new").key(KEY).await.expect(502).expect_header("x-budget-remaining", 1);
    assert_eq!(remaining(&gateway).await, "1".parse().unwrap());
}
