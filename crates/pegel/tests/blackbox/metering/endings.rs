//! What a call costs when it does not simply finish.

use super::*;
use crate::harness::Latch;

const ONE_AT_A_TIME: &str = "[limits.one]\nconcurrent = 1";

async fn leave_after_hello(call: Call) {
    call.open().await.read_until("Hello").await;
}

async fn wait_for_free_place(gateway: &Gateway) {
    eventually("a free place", async || gateway.get("/v1/models").key(KEY).await.status == 200).await;
}

#[tokio::test]
async fn an_error_before_any_output_costs_nothing() {
    let gateway = start("").await;
    let error = json!({"error": {"message": "overloaded"}});
    for reply in [
        Reply::status(400).json(&error),
        Reply::status(529),
        Reply::status(307),
        events().chunk(event(&error)),
    ] {
        gateway.upstream.on(CHAT, reply);
        stream(&gateway, "thinker").await;
        expect_remaining(&gateway, "1").await;
    }
}

#[tokio::test]
async fn a_request_that_was_never_sent_costs_nothing() {
    // A port that is bound and does not listen refuses connections, and no other test can take it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let down = format!("url = 'http://{}'\nroutes = ['POST /*']", closed.local_addr().unwrap());
    let gateway = start(&format!("[upstreams.app]\nurl = '${{UPSTREAM}}'\n[upstreams.down]\n{down}")).await;
    call(&gateway, "plain").await.expect(502);
    expect_remaining(&gateway, "1").await;
}

#[tokio::test]
async fn an_unknown_outcome_costs_the_hold() {
    let gateway = setup(&POLICY.replace("1 EUR", "2 EUR")).start().await;
    for (reply, left) in [
        (Reply::ok().hang_up(), "1.6"),
        (events().chunk(delta("Hello")).hang_up(), "1.2"),
        (events().chunk(delta("Hello")).chunk(DONE), "0.8"),
        (Reply::ok().header("content-encoding", "br").json(&usage(1)), "0.4"),
    ] {
        gateway.upstream.on(CHAT, reply);
        _ = stream(&gateway, "plain").try_send().await;
        expect_remaining(&gateway, left).await;
    }
}

#[tokio::test]
async fn leaving_a_visible_answer_stops_the_upstream_and_costs_a_bound() {
    let gateway = start(ONE_AT_A_TIME).await;
    gateway.upstream.on(CHAT, events().chunk(delta("Hello")).wait(&Latch::closed()));
    leave_after_hello(stream(&gateway, "plain")).await;
    wait_for_free_place(&gateway).await;
    eventually("the upstream to stop", async || gateway.upstream.running() == 0).await;
    // A token for each of five bytes, and 32 that may have been on their way.
    expect_remaining(&gateway, "0.963").await;
}

#[tokio::test]
async fn leaving_a_model_that_reasons_unseen_costs_what_it_reports() {
    let (gateway, latch) = (start(ONE_AT_A_TIME).await, Latch::closed());
    gateway
        .upstream
        .on(CHAT, events().chunk(delta("Hello")).wait(&latch).chunk(event(&usage(250))).chunk(DONE));
    leave_after_hello(stream(&gateway, "thinker")).await;
    wait_for_free_place(&gateway).await;
    expect_remaining(&gateway, "0.6").await;
    latch.open();
    expect_remaining(&gateway, "0.75").await;
}

#[tokio::test]
async fn leaving_before_the_answer_begins_costs_what_it_reports() {
    let (gateway, latch) = (start(ONE_AT_A_TIME).await, Latch::closed());
    gateway.upstream.on(CHAT, Reply::ok().wait(&latch).json(&usage(250)));
    let waiting = call(&gateway, "plain").spawn();
    gateway.upstream.wait_for(1).await;
    waiting.abort();
    wait_for_free_place(&gateway).await;
    latch.open();
    expect_remaining(&gateway, "0.75").await;
}

#[tokio::test]
async fn anthropic_shows_whether_it_thinks() {
    let gateway = setup(&format!("{POLICY}{ONE_AT_A_TIME}")).start().await;
    for (block, left) in [("text", "0.963"), ("thinking", "0.763")] {
        let latch = Latch::closed();
        let started =
            json!({"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}});
        let reply = events()
            .chunk(event(&started))
            .chunk(event(&json!({"type": "content_block_start", "content_block": {"type": block}})))
            .chunk(event(&json!({"type": "content_block_delta", "delta": {block: "Hello"}})))
            .wait(&latch)
            .chunk(event(&json!({"type": "message_delta", "usage": {"output_tokens": 200}})));
        gateway.upstream.on("/v1/messages", reply);
        let body = json!({"model": "thinker", "max_tokens": 400, "stream": true});
        leave_after_hello(gateway.post("/v1/messages").key(KEY).json(&body)).await;
        wait_for_free_place(&gateway).await;
        if block == "thinking" {
            latch.open();
        }
        expect_remaining(&gateway, left).await;
    }
}

#[tokio::test]
async fn reading_on_has_a_deadline() {
    let gateway = start_with_pricing("read_on = { timeout = '100ms' }").await;
    gateway.upstream.on(CHAT, events().chunk(delta("Hello")).wait(&Latch::closed()));
    leave_after_hello(stream(&gateway, "thinker")).await;
    eventually("the upstream to stop", async || gateway.upstream.running() == 0).await;
    expect_remaining(&gateway, "0.6").await;
}

#[tokio::test]
async fn reading_on_has_a_cap_for_each_caller() {
    let (gateway, latch) = (start_with_pricing("read_on = { per_caller = 1 }").await, Latch::closed());
    gateway.upstream.on(CHAT, events().chunk(delta("Hello")).wait(&latch).chunk(event(&usage(10))));
    leave_after_hello(stream(&gateway, "thinker")).await;
    leave_after_hello(stream(&gateway, "thinker")).await;
    eventually("one answer to be given up", async || gateway.upstream.running() == 1).await;
    latch.open();
    expect_remaining(&gateway, "0.59").await;
}

#[tokio::test]
async fn a_clean_stop_waits_for_answers_that_are_read_on() {
    let (mut gateway, latch) = (start(ONE_AT_A_TIME).await, Latch::closed());
    gateway.upstream.on(CHAT, events().chunk(delta("Hello")).wait(&latch).chunk(event(&usage(250))));
    leave_after_hello(stream(&gateway, "thinker")).await;
    wait_for_free_place(&gateway).await;
    gateway.signal("TERM").await;
    gateway.wait_for_log("draining").await;
    // Long enough for a stop that does not wait to be over.
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    latch.open();
    assert_eq!(gateway.wait().await, Some(0));
    gateway.restart().await;
    expect_remaining(&gateway, "0.75").await;
}
