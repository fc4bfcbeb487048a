//! Idempotency keys, by the table of the buckets contract.

use crate::harness::*;

const POLICY: &str = "[identity.keys]\nfile = 'keys.csv'\n[idempotency]\n";

async fn buckets() -> Gateway {
    let gateway = Setup::contract("buckets").start().await;
    gateway.upstream.on("/", Reply::status(201).header("location", "/orders/1").body("created"));
    gateway
}

async fn start(settings: &str) -> Gateway {
    let keys = "id,key\nk1,example-key-1\nk2,example-key-2\n";
    Setup::policy(&format!("{POLICY}{settings}")).file("keys.csv", keys).start().await
}

fn order(gateway: &Gateway, key: &str) -> Call {
    gateway.post("/orders").key("example-key-1").header("idempotency-key", key).body("one pizza")
}

#[track_caller]
fn expect_final_conflict(answer: &Answer, code: &str) {
    answer
        .expect(409)
        .expect_header("x-should-retry", false)
        .expect_no_header("retry-after")
        .expect_text(code);
}

#[tokio::test]
async fn a_finished_request_is_replayed_with_fresh_limit_headers() {
    let gateway = buckets().await;
    order(&gateway, "a1").await.expect(201).expect_no_header("idempotent-replayed");
    assert_eq!(gateway.upstream.last().header("idempotency-key").unwrap(), "a1");
    let replay = order(&gateway, "\"a1\"").await;
    replay.expect(201).expect_header("idempotent-replayed", true).expect_header("location", "/orders/1");
    replay.expect_header("x-ratelimit-remaining-apikey", 998);
    assert_eq!((replay.text().as_str(), gateway.upstream.count()), ("created", 1));

    gateway.advance("23h59m");
    order(&gateway, "a1").await.expect_header("idempotent-replayed", true);
    gateway.advance("1m");
    order(&gateway, "a1").await.expect(201).expect_no_header("idempotent-replayed");
}

#[tokio::test]
async fn of_a_hundred_parallel_posts_one_runs_even_after_a_crash() {
    let mut gateway = buckets().await;
    let statuses = order(&gateway, "a1").at_once(100).await;
    assert_eq!(count(&statuses, 201) + count(&statuses, 409), 100);
    assert_eq!(gateway.upstream.count(), 1);
    gateway.kill().await;
    gateway.restart().await;
    order(&gateway, "a1").await.expect(201).expect_header("idempotent-replayed", true).expect_text("created");
    assert_eq!(gateway.upstream.count(), 1);
}

#[tokio::test]
async fn the_first_run_goes_on_when_its_client_leaves() {
    let gateway = buckets().await;
    let latch = Latch::closed();
    gateway.upstream.on("/", Reply::status(201).wait(&latch).chunk("cre").wait(&latch).chunk("ated"));
    let first = order(&gateway, "a1").spawn();
    gateway.upstream.wait_for(1).await;
    first.abort();
    for _ in 0..2 {
        order(&gateway, "a1")
            .await
            .expect(409)
            .expect_header("retry-after", 1)
            .expect_no_header("x-should-retry");
        latch.release(1);
    }
    eventually("the answer", async || order(&gateway, "a1").await.status != 409).await;
    assert_eq!((order(&gateway, "a1").await.text().as_str(), gateway.upstream.count()), ("created", 1));
}

#[tokio::test]
async fn a_stream_is_relayed_as_it_comes_and_replayed_whole() {
    let gateway = buckets().await;
    let latch = Latch::closed();
    gateway
        .upstream
        .on("/", Reply::ok().chunk("first ").wait(&latch).chunk("second").trailer("checksum", "7"));
    let mut open = order(&gateway, "a1").header("te", "trailers").open().await;
    open.read_until("first").await;
    latch.open();
    open.finish().await;
    let replay = order(&gateway, "a1").header("te", "trailers").await;
    assert_eq!(replay.expect(200).text(), "first second");
    assert_eq!(replay.trailers["checksum"], "7");
}

#[tokio::test]
async fn the_same_key_for_another_request_is_422() {
    let gateway = buckets().await;
    order(&gateway, "a1").await.expect(201);
    for (method, path, body) in [
        ("PUT", "/orders", "one pizza"),
        ("POST", "/refunds", "one pizza"),
        ("POST", "/orders?rush=1", "one pizza"),
        ("POST", "/orders", "two pizzas"),
    ] {
        gateway
            .call(method, path)
            .key("example-key-1")
            .header("idempotency-key", "a1")
            .body(body)
            .await
            .expect(422);
    }
    assert_eq!(gateway.upstream.count(), 1);
}

#[tokio::test]
async fn each_caller_has_keys_of_their_own() {
    let gateway = buckets().await;
    let post = || gateway.post("/orders").header("idempotency-key", "a1");
    let token = |user: &str, issued: u64| session(json!({ "sub": user, "iat": issued }));
    let callers = [
        post().key("example-key-1"),
        post().key("example-key-2"),
        post().bearer(&token("u1", 1)),
        post(),
        post().from("127.0.0.2"),
        post().header("cookie", "cart=1"),
        post().header("cookie", "cart=2"),
        post().bearer("the-application's-own"),
    ];
    for caller in &callers {
        caller.clone().await.expect(201).expect_no_header("idempotent-replayed");
        caller.clone().await.expect(201).expect_header("idempotent-replayed", true);
    }
    // A verified caller is the same from a new address and with a new token.
    post().bearer(&token("u1", 2)).from("127.0.0.2").await.expect_header("idempotent-replayed", true);
    assert_eq!(gateway.upstream.count(), callers.len());
}

#[tokio::test]
async fn answers_that_ask_for_a_retry_are_not_stored_and_other_errors_are() {
    let gateway = buckets().await;
    for status in [401, 429, 503, 500] {
        gateway.upstream.on("/", Reply::status(status).body("no"));
        order(&gateway, "a1").await.expect(status).expect_no_header("idempotent-replayed");
    }
    order(&gateway, "a1").await.expect(500).expect_header("idempotent-replayed", true);
    assert_eq!(gateway.upstream.count(), 4);
}

#[tokio::test]
async fn a_request_that_was_refused_or_never_sent_runs_on_retry() {
    let upstream =
        |url: &str| format!("[limits.a]\nrequests = 1\nwindow = '1m'\n[upstreams.app]\nurl = '{url}'");
    // Bound, so that nothing else takes the port, but not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let gateway = start(&upstream(&format!("http://{}", closed.local_addr().unwrap()))).await;
    assert!([502, 503].contains(&order(&gateway, "a1").await.status));
    gateway.reload(&format!("{POLICY}{}", upstream("${UPSTREAM}"))).await;
    order(&gateway, "a1").await.expect(429);
    gateway.advance("1m");
    order(&gateway, "a1").await.expect(200).expect_no_header("idempotent-replayed");
    order(&gateway, "a1").await.expect(429);
}

#[tokio::test]
async fn a_request_that_may_have_run_never_runs_again() {
    let mut gateway = buckets().await;
    gateway.upstream.on("/", Reply::ok().hang_up());
    order(&gateway, "no-head").await.expect(502);
    gateway.upstream.on("/", Reply::ok().chunk("half").hang_up());
    assert!(order(&gateway, "half-a-body").try_send().await.map_or(true, |answer| answer.status == 502));
    for key in ["no-head", "half-a-body"] {
        expect_final_conflict(&order(&gateway, key).await, "IDEMPOTENCY_OUTCOME_UNKNOWN");
    }

    gateway.upstream.on("/", Reply::ok().wait(&Latch::closed()));
    tokio::spawn(order(&gateway, "crash").try_send());
    gateway.upstream.wait_for(3).await;
    gateway.kill().await;
    gateway.restart().await;
    order(&gateway, "crash").await.expect(409);
    gateway.advance("15s");
    expect_final_conflict(&order(&gateway, "crash").await, "IDEMPOTENCY_OUTCOME_UNKNOWN");
    assert_eq!(gateway.upstream.count(), 3);
}

#[tokio::test]
async fn a_long_run_renews_its_claim() {
    let gateway = buckets().await;
    let latch = Latch::closed();
    gateway.upstream.on("/", Reply::ok().wait(&latch).body("done"));
    let first = order(&gateway, "a1").spawn();
    gateway.upstream.wait_for(1).await;
    gateway.advance("1m");
    eventually("a renewal", async || {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        order(&gateway, "a1").await.expect(409).header("retry-after").is_some()
    })
    .await;
    latch.open();
    first.await.unwrap().expect(200);
    order(&gateway, "a1").await.expect(200).expect_text("done");
}

#[tokio::test]
async fn an_answer_too_large_to_keep_is_delivered_once() {
    let gateway = start("max_answer = '1 KiB'").await;
    gateway.upstream.on("/", Reply::ok().chunk(vec![b'a'; 600]).chunk(vec![b'b'; 600_000]));
    assert_eq!(order(&gateway, "a1").await.expect(200).body.len(), 600_600);
    expect_final_conflict(&order(&gateway, "a1").await, "idempotency_answer_not_kept");
    assert_eq!(gateway.upstream.count(), 1);
}

#[tokio::test]
async fn a_full_store_refuses_new_keys_and_drops_no_record() {
    let gateway =
        start("max_answer = '4 KiB'\nmax_per_caller = '10 KiB'\nmax_total = '16 KiB'\nkeep = '1h'").await;
    gateway.upstream.on("/", Reply::ok().body(vec![b'a'; 3_500]));
    let other = |key: &str| gateway.post("/orders").key("example-key-2").header("idempotency-key", key);
    for key in ["a1", "a2"] {
        order(&gateway, key).await.expect(200);
    }
    order(&gateway, "a3").await.expect(429).expect_header("retry-after", 3600);
    for key in ["b1", "b2"] {
        other(key).await.expect(200);
    }
    gateway.post("/orders").header("idempotency-key", "c1").await.expect(503);
    assert_eq!(order(&gateway, "a1").await.expect_header("idempotent-replayed", true).body.len(), 3_500);
    gateway.post("/orders").await.expect(200);
    gateway.advance("1h");
    order(&gateway, "a3").await.expect(200);
}

#[tokio::test]
async fn anonymous_callers_cannot_fill_the_store_for_verified_ones() {
    let gateway = start("max_answer = '4 KiB'\nmax_total = '16 KiB'").await;
    gateway.upstream.on("/", Reply::ok().body(vec![b'a'; 3_500]));
    for (source, status) in [("127.0.0.1", 200), ("127.0.0.2", 200), ("127.0.0.3", 503)] {
        gateway.post("/orders").from(source).header("idempotency-key", "a1").await.expect(status);
    }
    order(&gateway, "a1").await.expect(200);
}

#[tokio::test]
async fn keys_are_checked_where_they_are_honoured() {
    let gateway = start("required = true\nexcept = ['/auth/*']").await;
    gateway.post("/orders").await.expect(400).expect_text("idempotency_key_missing");
    for key in ["", "\"\"", "\"open", "a\tb", &"k".repeat(256)] {
        order(&gateway, key).await.expect(400).expect_text("idempotency_key_invalid");
    }
    order(&gateway, "a1").header("idempotency-key", "a2").await.expect(400);
    order(&gateway, &"k".repeat(255)).await.expect(200);
    assert_eq!(gateway.upstream.count(), 1);

    gateway.post("/auth/login").header("idempotency-key", "a1").times(2).await;
    gateway.get("/orders").header("idempotency-key", "a1").times(2).await;
    assert_eq!(gateway.upstream.count(), 5);
}

#[tokio::test]
async fn a_replay_costs_no_money_and_needs_none() {
    let pricing = "[pricing]\ncurrency = 'EUR'\nroutes = { 'POST /orders' = { hold = '0.50' } }";
    let gateway = start(&format!("{pricing}\n[limits.budget]\nspend = '1 EUR'\nwindow = 'month'")).await;
    assert_eq!(order(&gateway, "a1").times(3).await, [200; 3]);
    // More than was held, so the budget is overdrawn.
    gateway.upstream.on("/", Reply::ok().header("pegel-cost", "0.70"));
    order(&gateway, "a2").await.expect(200);
    order(&gateway, "a3").await.expect(429);
    order(&gateway, "a1").await.expect(200).expect_header("idempotent-replayed", true);
}

#[tokio::test]
async fn a_run_keeps_its_place_and_is_awaited_at_shutdown_without_its_client() {
    let mut gateway = start("[limits.busy]\nconcurrent = 1").await;
    let latch = Latch::closed();
    gateway.upstream.on("/orders", Reply::ok().chunk("a").wait(&latch).chunk("b"));
    drop(order(&gateway, "a1").open().await);
    assert_eq!(gateway.get("/").key("example-key-1").times(20).await, [429; 20]);
    gateway.signal("TERM").await;
    gateway.wait_for_log("draining").await;
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    latch.open();
    gateway.wait().await;
    gateway.restart().await;
    assert_eq!(order(&gateway, "a1").await.expect(200).text(), "ab");
}

#[tokio::test]
async fn a_spent_budget_refuses_a_new_key_before_its_body_is_read() {
    let gateway = start(
        "[limits.budget]\nspend = '1 EUR'\nwindow = 'month'
         [pricing]\ncurrency = 'EUR'\nroutes = { 'POST /orders' = '1' }",
    )
    .await;
    order(&gateway, "a1").await.expect(200);
    let mut connection = gateway.raw().await;
    let head = "POST /orders HTTP/1.1\r\nHost: test\r\nX-API-Key: example-key-1\r\nContent-Length: 9\r\n";
    connection.write(format!("{head}Idempotency-Key: a2\r\n\r\n")).await;
    assert_contains(&connection.read_head().await, "429 Too Many Requests");
    assert_contains(&connection.read_until("}").await, "0 EUR of the budget of 1 EUR is unspent.");
    order(&gateway, "a1").await.expect(200).expect_header("idempotent-replayed", true);
}

#[tokio::test]
async fn requests_that_lose_the_race_for_a_key_use_up_nothing() {
    let gateway = start("[limits.minute]\nrequests = 1_000\nwindow = '1m'").await;
    let statuses = order(&gateway, "a1").at_once(100).await;
    let left = 1_000 - count(&statuses, 200) - 1;
    gateway.get("/").key("example-key-1").await.expect_header("x-ratelimit-remaining", left);
}
