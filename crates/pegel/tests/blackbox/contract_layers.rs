//! The rate and concurrency layers of `examples/contracts/layers.toml`.

use crate::harness::{Answer, Call, Gateway, Latch, Reply, START_UNIX, Setup, count, eventually};

async fn start() -> Gateway {
    Setup::contract("layers").start().await
}

fn models(gateway: &Gateway, key: u8) -> Call {
    gateway.get("/v1/models").key(&format!("example-key-{key}"))
}

#[track_caller]
fn expect_refusal(answer: &Answer, wait: u64) {
    answer
        .expect(429)
        .expect_header("retry-after", wait)
        .expect_header("x-ratelimit-limit", 5)
        .expect_header("x-ratelimit-remaining", 0);
    assert!(answer.number("x-ratelimit-reset") >= START_UNIX);
    let body = answer.json();
    assert!(["message", "type", "code"].iter().all(|field| body["error"][field].is_string()), "{body}");
}

#[tokio::test]
async fn an_address_has_a_burst_of_40_and_then_20_a_second() {
    let gateway = start().await;
    for key in [1, 2] {
        assert_eq!(models(&gateway, key).times(20).await, [200; 20]);
    }
    expect_refusal(&models(&gateway, 3).await, 1);
    models(&gateway, 3).from("127.0.0.2").await.expect(200);
    gateway.advance("1s");
    let statuses = gateway.get("/v1/models").times(21).await;
    assert_eq!((count(&statuses, 401), statuses[20]), (20, 429));
}

#[tokio::test]
async fn refused_requests_count_against_the_address() {
    let gateway = start().await;
    assert_eq!(count(&models(&gateway, 1).times(40).await, 200), 20);
    expect_refusal(&models(&gateway, 2).await, 1);
}

#[tokio::test]
async fn a_key_has_20_in_any_60_seconds() {
    let gateway = start().await;
    gateway.advance("30s");
    assert_eq!(models(&gateway, 1).times(5).await, [200; 5]);
    gateway.advance("20s");
    assert_eq!(models(&gateway, 1).times(15).await, [200; 15]);
    // A fixed window would have begun again by now.
    gateway.advance("39s");
    expect_refusal(&models(&gateway, 1).await, 60);
    models(&gateway, 2).await.expect(200);
    gateway.advance("1s");
    assert_eq!(models(&gateway, 1).times(6).await, [200, 200, 200, 200, 200, 429]);
}

#[tokio::test]
async fn a_key_has_5_requests_in_flight_until_their_last_byte() {
    let gateway = start().await;
    let end = Latch::closed();
    gateway.upstream.on("/v1/stream", Reply::ok().chunk("first").wait(&end).chunk("last"));
    let mut streams = Vec::new();
    for free in (0..5).rev() {
        let stream = gateway.get("/v1/stream").key("example-key-1").open().await;
        stream
            .head
            .expect(200)
            .expect_header("x-ratelimit-limit", 5)
            .expect_header("x-ratelimit-remaining", free);
        streams.push(stream);
    }
    let refusal = models(&gateway, 1).await;
    expect_refusal(&refusal, 5);
    assert_eq!(refusal.json()["error"]["message"], "Concurrent request limit exceeded");
    models(&gateway, 2).await.expect(200);

    end.open();
    for stream in streams {
        stream.finish().await.expect_text("firstlast");
    }
    models(&gateway, 1).await.expect(200).expect_header("x-ratelimit-remaining", 4);
}

#[tokio::test]
async fn a_client_that_leaves_frees_its_place() {
    let gateway = start().await;
    let never = Latch::closed();
    gateway.upstream.on("/v1/head", Reply::ok().wait(&never));
    gateway.upstream.on("/v1/body", Reply::ok().chunk("first").wait(&never));
    let before_the_head = gateway.get("/v1/head").key("example-key-3").spawn();
    let in_the_body = gateway.get("/v1/body").key("example-key-3").open().await;
    gateway.upstream.wait_for(2).await;
    models(&gateway, 3).await.expect_header("x-ratelimit-remaining", 2);

    before_the_head.abort();
    drop(in_the_body);
    eventually("the upstream's requests to end", async || gateway.upstream.running() == 0).await;
    models(&gateway, 3).await.expect_header("x-ratelimit-remaining", 4);
}

#[tokio::test]
async fn every_answer_has_the_concurrency_headers() {
    let gateway = start().await;
    gateway.upstream.on("/v1/missing", Reply::status(404));
    gateway.upstream.on("/v1/broken", Reply::ok().hang_up());
    for (path, status) in [("/v1/models", 200), ("/v1/missing", 404), ("/v1/broken", 502)] {
        (gateway.get(path).key("example-key-1").await.expect(status))
            .expect_header("x-ratelimit-limit", 5)
            .expect_header("x-ratelimit-remaining", 4)
            .expect_header("x-ratelimit-reset", START_UNIX + 60)
            .expect_no_header("retry-after");
    }
    let unknown = gateway.get("/v1/models").key("no-such-key").await;
    unknown.expect(401).expect_header("x-ratelimit-limit", 5);
    assert!(
        unknown.number("x-ratelimit-remaining") <= 5 && unknown.number("x-ratelimit-reset") >= START_UNIX
    );
    assert!(unknown.json()["error"]["message"].is_string());
}
