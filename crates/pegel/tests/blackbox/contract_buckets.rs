//! The request limits of `examples/contracts/buckets.toml`.

use crate::harness::{Call, Gateway, Setup, json, session};

async fn start() -> Gateway {
    Setup::contract("buckets").start().await
}

fn user(user: &str, household: &str) -> String {
    session(json!({ "sub": user, "household_id": household }))
}

/// Checks every header of the first request, the last one and the refusal.
async fn use_up(gateway: &Gateway, call: Call, bucket: &str, amount: usize) {
    let own = |header: &str| format!("x-ratelimit-{header}-{bucket}");
    gateway.advance("15s");
    let first = call.clone().await;
    assert_eq!(call.clone().times(amount - 2).await, vec![200; amount - 2]);
    let (last, refusal) = (call.clone().await, call.clone().await);

    for answer in [&first, &last, &refusal] {
        answer
            .expect_header("x-ratelimit-limit", amount)
            .expect_header("x-ratelimit-window-seconds", 60)
            .expect_header("x-ratelimit-bucket", bucket);
    }
    for (answer, remaining) in [(first, amount - 1), (last, 0)] {
        answer
            .expect(200)
            .expect_header(&own("limit"), amount)
            .expect_header(&own("remaining"), remaining)
            .expect_header(&own("reset"), 45)
            .expect_no_header("retry-after");
        let limit_headers = answer.headers.keys().filter(|name| name.as_str().contains("ratelimit"));
        assert_eq!(limit_headers.count(), 6, "{answer:#?}");
    }
    refusal.expect(429).expect_header("retry-after", 45);
    for header in ["limit", "remaining", "reset"] {
        refusal.expect_no_header(&own(header));
    }
    assert_eq!(gateway.upstream.count(), amount);

    gateway.advance("44s");
    call.clone().await.expect(429).expect_header("retry-after", 1);
    gateway.advance("1s");
    call.await.expect(200).expect_header(&own("remaining"), amount - 1).expect_header(&own("reset"), 60);
}

#[tokio::test]
async fn a_key_has_1000_a_minute() {
    let gateway = start().await;
    use_up(&gateway, gateway.get("/items").key("example-key-1"), "apiKey", 1000).await;
}

#[tokio::test]
async fn a_signed_in_user_has_600_a_minute() {
    let gateway = start().await;
    use_up(&gateway, gateway.get("/items").bearer(&user("u1", "h1")), "authenticated", 600).await;
}

#[tokio::test]
async fn an_address_has_30_a_minute() {
    let gateway = start().await;
    use_up(&gateway, gateway.get("/items"), "anonymous", 30).await;
}

#[tokio::test]
async fn a_request_counts_in_exactly_one_bucket() {
    let gateway = start().await;
    let cookie = |name| format!("theme=dark; session={}", user(name, "h1"));
    let get = || gateway.get("/items");
    for (call, bucket, remaining) in [
        (get().key("example-key-1").header("cookie", cookie("u1")), "apiKey", 999),
        (get().bearer("example-key-1"), "apiKey", 998),
        (get().key("example-key-2"), "apiKey", 999),
        (get().header("cookie", cookie("u1")), "authenticated", 599),
        (get().bearer(&user("u1", "h1")).from("127.0.0.2"), "authenticated", 598),
        (get().header("cookie", cookie("u2")), "authenticated", 599),
        (get(), "anonymous", 29),
        (get().key("no-such-key"), "anonymous", 28),
        (get().from("127.0.0.2"), "anonymous", 29),
    ] {
        call.await
            .expect_header("x-ratelimit-bucket", bucket)
            .expect_header(&format!("x-ratelimit-remaining-{bucket}"), remaining);
    }
}

#[tokio::test]
async fn exempt_routes_are_never_limited_and_use_nothing() {
    let gateway = start().await;
    let exempt = ["/health", "/meta/version", "/docs", "/docs/intro", "/openapi", "/health?deep=1"];
    for path in exempt {
        gateway.get(path).await.expect(200).expect_no_header("x-ratelimit-limit");
    }
    assert_eq!(gateway.get("/items").times(30).await, [200; 30]);
    gateway.get("/items").await.expect(429);
    for path in exempt {
        gateway.get(path).await.expect(200);
    }
}

#[tokio::test]
async fn a_refusal_has_a_trace_id_that_the_log_has_too() {
    let gateway = start().await;
    gateway.get("/items").times(30).await;
    let (first, second) = (gateway.get("/items").await, gateway.get("/items").await);
    first.expect(429).expect_header("content-type", "application/json");
    let body = first.json();
    let id = body["error"]["traceId"].as_str().unwrap();
    let message = "ThrottlerException: Too Many Requests";
    assert_eq!(body, json!({ "error": { "code": "RATE_LIMITED", "message": message, "traceId": id } }));
    assert!(id.len() == 26 && id.chars().all(|c| "0123456789ABCDEFGHJKMNPQRSTVWXYZ".contains(c)), "{id}");
    assert_ne!(second.json()["error"]["traceId"], id);

    let event = gateway.wait_for_log(id).await;
    assert_eq!((&event["target"], &event["trace_id"]), (&json!("pegel::refusal"), &json!(id)));
}

#[tokio::test]
async fn ai_routes_share_10_a_minute_for_a_user_in_a_household() {
    let gateway = start().await;
    let token = user("u1", "h1");
    for path in ["/ai/chat", "/ai/chat/1", "/ai/receipts/scan", "/ai/speech", "/ai/exports/pdf"] {
        assert_eq!(gateway.post(path).bearer(&token).times(2).await, [200, 200]);
    }
    let refusal = gateway.post("/ai/chat").bearer(&token).await;
    refusal.expect(429).expect_header("retry-after", 60).expect_header("x-ratelimit-bucket", "authenticated");
    assert_eq!(refusal.json()["error"]["code"], "RATE_LIMITED");
    // The key belongs to the same user and household.
    gateway.post("/ai/chat").key("example-key-1").await.expect(429);
    gateway.post("/ai/chat").bearer(&user("u2", "h1")).await.expect(200);
    gateway.post("/ai/chat").bearer(&user("u1", "h2")).await.expect(200);
    let elsewhere = gateway.get("/items").bearer(&token).await;
    elsewhere.expect(200).expect_header("x-ratelimit-remaining-authenticated", 600 - 12);
}

#[tokio::test]
async fn ai_routes_have_200_an_hour() {
    let gateway = start().await;
    let chat = gateway.post("/ai/chat").bearer(&user("u1", "h1"));
    for _ in 0..20 {
        assert_eq!(chat.clone().times(10).await, [200; 10]);
        gateway.advance("1m");
    }
    chat.clone().await.expect(429).expect_header("retry-after", 30 * 60);
    gateway.advance("30m");
    chat.await.expect(200);
}
