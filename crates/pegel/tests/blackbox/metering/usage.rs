//! Every API's usage gives the right charge, whatever the client asked for.

use super::*;
use crate::harness::Latch;

#[tokio::test]
async fn cached_input_costs_the_same_in_every_shape() {
    let gateway = setup(&POLICY.replace("1 EUR", "2 EUR")).start().await;
    let details = json!({"cached_tokens": 900_000});
    let chat = json!({"prompt_tokens": 1_000_000, "completion_tokens": 5, "prompt_tokens_details": details});
    let response = json!({"input_tokens": 1_000_000, "output_tokens": 5, "input_tokens_details": details});
    let message = json!({"input_tokens": 100_000, "cache_read_input_tokens": 900_000, "output_tokens": 5});
    let gemini =
        json!({"usageMetadata": {"promptTokenCount": 1_000_000, "cachedContentTokenCount": 900_000}});
    let whole = |usage: &Value| Reply::ok().json(&json!({"usage": usage}));
    let message_events = events()
        .chunk(event(&json!({"type": "message_start", "message": {"usage": message}})))
        .chunk(event(&json!({"type": "message_delta", "usage": {"output_tokens": 9}})));
    let completed = json!({"type": "response.completed", "response": {"usage": response}});
    let body = json!({"model": "cached", "max_tokens": 9, "max_output_tokens": 9, "generationConfig": {"maxOutputTokens": 9}});
    for (path, reply, left) in [
        (CHAT, whole(&chat), "1.81"),
        ("/v1/messages", whole(&message), "1.62"),
        ("/v1/messages", message_events, "1.43"),
        ("/v1/responses", whole(&response), "1.24"),
        ("/v1/responses", events().chunk(event(&completed)), "1.05"),
        ("/v1/embeddings", whole(&json!({"prompt_tokens": 190_000})), "0.86"),
        ("/v1beta/models/cached:generateContent", Reply::ok().json(&gemini), "0.67"),
        ("/v1beta/models/cached:streamGenerateContent?alt=sse", events().chunk(event(&gemini)), "0.48"),
    ] {
        gateway.upstream.on(path, reply);
        gateway.post(path).key(KEY).json(&body).await.expect(200);
        expect_remaining(&gateway, left).await;
    }
}

#[tokio::test]
async fn the_charge_does_not_depend_on_what_the_client_asks_for() {
    let gateway = start("").await;
    let (shown, whole) = (delta("ä") + DONE, delta("ä") + &event(&usage(100)) + DONE);
    gateway.upstream.on(CHAT, whole.bytes().fold(events(), |reply, byte| reply.chunk(vec![byte])));
    assert_eq!(stream(&gateway, "plain").header("accept-encoding", "br").await.text(), shown);
    let forwarded = gateway.upstream.last();
    assert_eq!(forwarded.json()["stream_options"], json!({"include_usage": true}));
    assert_eq!(forwarded.header("accept-encoding").unwrap(), "identity");
    expect_remaining(&gateway, "0.9").await;

    gateway.upstream.on(CHAT, events().body(whole.clone()));
    let asking = |wish| json!({"model": "plain", "max_tokens": 400, "stream": true, "stream_options": {"include_usage": wish}});
    assert_eq!(chat(&gateway, &asking(true)).await.text(), whole);
    let compressed = gateway.post(CHAT).key(KEY).header("content-encoding", "gzip");
    assert_eq!(compressed.body(gzip(asking(false).to_string())).await.text(), shown);
    assert_eq!(gateway.upstream.last().json(), asking(true));
    assert_eq!(gateway.upstream.last().header("content-encoding"), None);
    expect_remaining(&gateway, "0.7").await;

    let zipped = gzip(usage(100).to_string());
    gateway.upstream.on(CHAT, Reply::ok().header("content-encoding", "gzip").body(zipped.clone()));
    assert_eq!(call(&gateway, "plain").await.body, zipped);
    expect_remaining(&gateway, "0.6").await;
}

#[tokio::test]
async fn each_event_is_readable_before_the_next_is_sent() {
    let (gateway, latch) = (start("").await, Latch::closed());
    let words = ["one", "two", "three"];
    gateway
        .upstream
        .on(CHAT, words.iter().fold(events(), |reply, word| reply.chunk(delta(word)).wait(&latch)));
    let mut answer = stream(&gateway, "plain").open().await;
    for word in words {
        assert_eq!(answer.read_until("\n\n").await, delta(word));
        latch.release(1);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_line_that_never_ends_takes_no_memory() {
    let gateway = start("").await;
    let megabyte = bytes::Bytes::from(vec![b'a'; 1 << 20]);
    let line =
        (0..64).fold(events().chunk("data: {\"usage\":{\"a\":\""), |reply, _| reply.chunk(megabyte.clone()));
    gateway.upstream.on(CHAT, line);
    let before = gateway.memory_kib();
    let reading = stream(&gateway, "plain").spawn();
    let mut peak = 0;
    eventually("the end", async || {
        peak = gateway.memory_kib().max(peak);
        reading.is_finished()
    })
    .await;
    assert!(reading.await.unwrap().body.len() > 64 << 20);
    assert!(peak < before + (24 << 10), "{before} KiB, then {peak} KiB");
}

#[tokio::test]
async fn a_chat_that_searches_pays_the_fee() {
    let price = "{ input = '0', output = '1000', search = '0.1', max_input_tokens = 1000 }";
    let gateway = start(&format!("finder = {price}\nsmall-search-preview = {price}")).await;
    gateway.upstream.on(CHAT, Reply::ok().json(&usage(10)));
    for (body, left) in [
        (json!({"model": "finder", "max_tokens": 10}), "0.99"),
        (json!({"model": "finder", "max_tokens": 10, "web_search_options": {}}), "0.88"),
        (json!({"model": "small-search-preview", "max_tokens": 10}), "0.77"),
    ] {
        chat(&gateway, &body).await.expect(200);
        expect_remaining(&gateway, left).await;
    }
}
