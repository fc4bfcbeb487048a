//! A budget is a ceiling.

use std::time::Duration;

use futures_util::future::join_all;

use super::*;
use crate::harness::{Latch, count};

#[tokio::test]
async fn of_ten_calls_that_may_cost_forty_cents_two_are_forwarded() {
    let (gateway, latch) = (start("").await, Latch::closed());
    gateway.upstream.on(CHAT, Reply::ok().wait(&latch).json(&usage(100)));
    let calls: Vec<_> = (0..10).map(|_| call(&gateway, "plain").spawn()).collect();
    eventually("eight refusals", async || calls.iter().filter(|call| call.is_finished()).count() == 8).await;
    let refusal = call(&gateway, "plain").await;
    refusal.expect(429).expect_header("x-budget-remaining", 0).expect_no_header("x-should-retry");
    assert!(refusal.number("retry-after") <= 10, "only holds are in the way");
    latch.open();
    let statuses: Vec<_> = join_all(calls).await.into_iter().map(|answer| answer.unwrap().status).collect();
    assert_eq!((count(&statuses, 200), gateway.upstream.count()), (2, 2));
    expect_remaining(&gateway, "0.8").await;
}

#[tokio::test]
async fn two_hundred_parallel_calls_never_pass_a_nearly_spent_budget() {
    let gateway = start("").await;
    gateway.upstream.answer(|seen| match &*seen.path {
        CHAT => Reply::ok().json(&usage(seen.json()["max_tokens"].as_u64().unwrap())),
        _ => Reply::ok(),
    });
    chat(&gateway, &json!({"model": "plain", "max_tokens": 900})).await.expect(200);
    let statuses = chat(&gateway, &json!({"model": "plain", "max_tokens": 7})).at_once(200).await;
    assert_eq!((count(&statuses, 200), count(&statuses, 429), gateway.upstream.count()), (14, 186, 15));
    expect_remaining(&gateway, "0.002").await;
}

#[tokio::test]
async fn after_kill_9_spend_is_never_below_what_was_served() {
    let mut gateway = setup(&POLICY.replace("1 EUR", "100000 EUR")).start().await;
    gateway.upstream.on(CHAT, Reply::ok().json(&usage(399)));
    let served =
        |gateway: &Gateway| gateway.upstream.seen().iter().filter(|seen| seen.path == CHAT).count() as u64;
    let mut random = fastrand::Rng::with_seed(9);
    for round in 1..=6 {
        let load = (0..16).map(|_| {
            let call = call(&gateway, "plain");
            tokio::spawn(async move { while call.clone().try_send().await.is_ok() {} })
        });
        let load = join_all(load.collect::<Vec<_>>());
        gateway.upstream.wait_for(gateway.upstream.count() + random.usize(1..100)).await;
        tokio::time::sleep(Duration::from_millis(random.u64(..20))).await;
        gateway.kill().await;
        load.await;
        gateway.restart().await;
        gateway.advance("1m");
        let spent_cents = (100_000_000_000_000 - remaining(&gateway).await.0) / 10_000_000;
        let served = served(&gateway);
        assert!(spent_cents >= served * 399 / 10, "{spent_cents} cents for {served} calls");
        assert!(spent_cents <= (served + 16 * round) * 40, "{spent_cents} cents for {served} calls");
    }
}

#[tokio::test]
async fn the_hold_covers_all_that_the_upstream_could_read() {
    let gateway = start("").await;
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}]);
    for body in [
        json!({"model": "plain", "max_tokens": 1, "max_completion_tokens": 10_000}),
        json!({"model": "plain", "max_tokens": 400, "n": 3}),
        json!({"model": "plain", "n": 2}),
        json!({"model": "cached", "max_tokens": 1, "messages": image}),
        json!({"model": "cached", "max_tokens": 1, "previous_response_id": "r"}),
    ] {
        let refusal = chat(&gateway, &body).await;
        std::assert_matches!(refusal.status, 403 | 429, "{body}: {refusal:?}");
        refusal.expect_text("budget");
        assert_eq!(refusal.text().contains("covers 2000000 input tokens"), body["model"] == "cached");
    }
    assert_eq!(gateway.upstream.count(), 0);
    chat(&gateway, &json!({"model": "plain"})).await.expect(200).expect_header("x-budget-remaining", "0.1");
}

#[tokio::test]
async fn what_cannot_be_bounded_is_refused_by_name() {
    let gateway = start("").await;
    call(&gateway, "mystery").await.expect(403).expect_text("mystery").expect_text("unpriced_model");
    chat(&gateway, &json!({"max_tokens": 1})).await.expect(400).expect_text("model");
    chat(&gateway, &json!({"model": "thinker"})).await.expect(400).expect_text("output cap");
    chat(&gateway, &json!({"model": "plain", "prompt": {"id": "p"}}))
        .await
        .expect(400)
        .expect_text("max_input_tokens");
    chat(&gateway, &json!({"model": "plain", "models": ["dear"]})).await.expect(400).expect_text("fall back");
    let twice = r#"{"model":"plain","max_tokens":1,"max_tokens":900}"#;
    gateway.post(CHAT).key(KEY).body(twice).await.expect(400).expect_text("twice");
    gateway.post("/v1//chat/completions").key(KEY).body("{}").await.expect(400);
    assert_eq!(gateway.upstream.count(), 0);
}

#[tokio::test]
async fn a_refusal_tells_what_is_unspent_and_which_cap_fits() {
    let gateway = start("").await;
    gateway.upstream.on(CHAT, Reply::ok().json(&usage(375)));
    assert_eq!(call(&gateway, "plain").times(2).await, [200, 200]);
    expect_remaining(&gateway, "0.25").await;
    let refusal = call(&gateway, "plain").await;
    refusal.expect(429).expect_header("x-budget-remaining", 0).expect_header("x-should-retry", false);
    refusal.expect_text("0.25 EUR").expect_text("output cap of 250 tokens");
    chat(&gateway, &json!({"model": "plain", "max_tokens": 251})).await.expect(429);
    chat(&gateway, &json!({"model": "plain", "max_tokens": 250})).await.expect(200);
    // The upstream went past its cap. That is recorded, and free calls still work.
    expect_remaining(&gateway, "0").await;
    gateway.call("HEAD", "/v1/models").key(KEY).await.expect(200);
}

#[tokio::test]
async fn the_output_cap_can_be_lowered_instead() {
    let gateway = start_with_pricing("lower_output_cap = true").await;
    for (body, forwarded) in [
        (json!({"model": "plain", "max_tokens": 750}), json!({"model": "plain", "max_tokens": 750})),
        (json!({"model": "plain"}), json!({"model": "plain", "max_completion_tokens": 250})),
    ] {
        chat(&gateway, &body).await.expect(200);
        assert_eq!(gateway.upstream.last().json(), forwarded);
    }
    call(&gateway, "plain").await.expect(429);
}

#[tokio::test]
async fn other_calls_holds_do_not_lower_the_output_cap() {
    let (gateway, latch) = (start_with_pricing("lower_output_cap = true").await, Latch::closed());
    gateway.upstream.on(CHAT, Reply::ok().wait(&latch).json(&usage(100)));
    let running = chat(&gateway, &json!({"model": "plain", "max_tokens": 900})).spawn();
    gateway.upstream.wait_for(1).await;
    for cap in [400, 5_000] {
        let refusal = chat(&gateway, &json!({"model": "plain", "max_tokens": cap})).await;
        refusal.expect(429).expect_no_header("x-should-retry");
        assert!(refusal.number("retry-after") <= 10);
    }
    latch.open();
    running.await.unwrap().expect(200);
    call(&gateway, "plain").await.expect(200);
    assert_eq!(gateway.upstream.last().json()["max_tokens"], 400);
}

#[tokio::test]
async fn the_output_cap_stays_above_the_thinking_budget() {
    let gateway = start_with_pricing("lower_output_cap = true").await;
    let message = |budget| {
        let body = json!({"model": "plain", "max_tokens": 2_000, "thinking": {"budget_tokens": budget}});
        gateway.post("/v1/messages").key(KEY).json(&body)
    };
    assert!(!message(1_000).await.expect(403).text().contains("would fit"));
    message(999).await.expect(200);
    assert_eq!(gateway.upstream.last().json()["max_tokens"], 1_000);
}

#[tokio::test]
async fn a_month_starts_on_the_billing_day() {
    let keys = format!("id,key,billing_day\nk1,{KEY},31\n");
    let gateway = setup(POLICY).file("keys.csv", keys).at("2027-02-27T23:00:00Z").start().await;
    assert_eq!(call(&gateway, "plain").times(2).await, [200, 200]);
    expect_remaining(&gateway, "0.2").await;
    call(&gateway, "plain").await.expect(429).expect_header("retry-after", 3_600);
    gateway.advance("1h");
    call(&gateway, "plain").await.expect(200);
}

#[tokio::test]
async fn the_store_keeps_no_prompt() {
    let mut gateway = start("[store]\nurl = 'pegel.db'").await;
    gateway.upstream.on(CHAT, Reply::ok().json(&usage(1)));
    chat(&gateway, &json!({"model": "plain", "messages": [{"content": "top-secret"}]})).await.expect(200);
    gateway.stop().await;
    let stored = String::from_utf8_lossy_owned(std::fs::read(gateway.path("pegel.db")).unwrap());
    assert!(stored.contains("plain") && !stored.contains("top-secret"));
    assert!(!gateway.log_text().contains("top-secret"));
}

#[tokio::test]
async fn tokens_are_estimated_then_settled_and_need_no_price() {
    let policy = "[identity.keys]\nfile = 'keys.csv'\n[response]\nstyle = 'openai'\n\
        [limits.tpm]\ntokens = 1000\nwindow = '1m'";
    let gateway = setup(policy).start().await;
    let left = async || gateway.get("/v1/models").key(KEY).await.number("x-ratelimit-remaining-tokens");
    gateway.upstream.on(CHAT, events().chunk(delta("a")).chunk(event(&usage(90))).chunk(DONE));
    let answer = stream(&gateway, "any").await;
    answer.expect(200).expect_header("x-ratelimit-remaining-tokens", 599);
    answer.expect_header("x-ratelimit-limit-tokens", 1000).expect_header("x-ratelimit-reset-tokens", "1m0s");
    eventually("the settlement", async || left().await == 900).await;
    gateway.advance("1m");
    gateway.upstream.on(CHAT, Reply::ok().json(&usage(1_500)));
    chat(&gateway, &json!({"model": "any"})).await.expect(200);
    let refusal = call(&gateway, "any").await;
    assert_eq!(refusal.expect(429).json()["error"]["code"], "rate_limit_exceeded");
}

#[tokio::test]
async fn a_spent_budget_refuses_before_the_body_is_read_unless_a_model_is_free() {
    let gateway = start("").await;
    chat(&gateway, &json!({"model": "plain", "max_tokens": 1_000})).await.expect(200);
    let unreadable = || gateway.post(CHAT).key(KEY).body("no JSON");
    unreadable().await.expect(429).expect_header("x-budget-remaining", 0).expect_text("0 EUR of the budget");
    gateway.reload(&format!("{POLICY}gift = {{ input = '0', output = '0' }}")).await;
    call(&gateway, "gift").await.expect(200);
    call(&gateway, "plain").await.expect(429);
}

#[tokio::test]
async fn a_shadow_budget_counts_and_refuses_nothing() {
    let policy = POLICY.replace("[limits.budget]", "[limits.budget]\nshadow = true");
    let gateway = setup(&policy).start().await;
    assert_eq!(call(&gateway, "plain").times(3).await, [200; 3]);
    call(&gateway, "mystery").await.expect(200);
    gateway.post("/unpriced").key(KEY).await.expect(200);
    gateway.reload(&POLICY.replace("1 EUR", "2 EUR")).await;
    expect_remaining(&gateway, "0.8").await;
}

#[tokio::test]
async fn a_budget_can_be_for_one_model() {
    let policy = POLICY.replace("[limits.budget]", "[limits.budget]\nwhen = { model = 'plain' }");
    let gateway = setup(&policy).start().await;
    assert_eq!(call(&gateway, "plain").times(3).await, [200, 200, 429]);
    call(&gateway, "mystery").await.expect(200).expect_no_header("x-budget-remaining");
}

#[tokio::test]
async fn a_price_table_is_converted_and_read_again_when_it_changes() {
    let table =
        |price| format!(r#"{{"listed":{{"input_cost_per_token":0,"output_cost_per_token":{price}}}}}"#);
    let policy = POLICY.replace("[pricing]", "[pricing]\ntable = 'prices.json'\nexchange = { USD = '0.5' }");
    let gateway = setup(&policy).file("prices.json", table("1e-03")).start().await;
    call(&gateway, "listed").await.expect(200).expect_header("x-budget-remaining", "0.8");
    gateway.write("prices.json", table("2e-03"));
    gateway.wait_for_log("policy reloaded").await;
    call(&gateway, "listed").await.expect(200).expect_header("x-budget-remaining", "0.4");
}

#[tokio::test]
async fn a_callers_billing_day_does_not_refill_a_shared_budget() {
    let policy = POLICY.replace("[limits.budget]", "[limits.budget]\nper = 'global'");
    let keys = format!("id,key,billing_day\nk1,{KEY},5\n");
    let gateway = setup(&policy).file("keys.csv", keys).start().await;
    call(&gateway, "plain").await.expect(200);
    expect_remaining(&gateway, "0.6").await;
    gateway.advance("1d");
    assert_eq!(remaining(&gateway).await, "0.6".parse().unwrap());
}
