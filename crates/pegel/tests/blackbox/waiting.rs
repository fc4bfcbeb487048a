//! `wait`: a short queue instead of a refusal.

use std::time::{Duration, Instant};

use crate::harness::*;

const ONE_AT_A_TIME: &str = "[limits.busy]\nconcurrent = 1\nwait = '30s'";

/// Sends a request, and gives it time to take its place in the queue.
async fn enqueue(gateway: &Gateway, path: &str) -> Raw {
    let mut connection = gateway.raw().await;
    connection.write(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n")).await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    connection
}

fn paths(gateway: &Gateway) -> Vec<String> {
    gateway.upstream.seen().into_iter().map(|seen| seen.path).collect()
}

#[tokio::test]
async fn requests_wait_for_a_token_instead_of_failing() {
    let policy = "[limits.pace]\nrequests = 20\nwindow = '1s'\nburst = 1\nwait = '30s'";
    let gateway = Setup::policy(policy).real_clock().start().await;
    let start = Instant::now();
    assert_eq!(gateway.get("/").at_once(6).await, [200; 6]);
    assert!(start.elapsed() >= Duration::from_millis(245));
}

#[tokio::test]
async fn a_wait_that_cannot_succeed_is_refused() {
    let gateway = Gateway::start("[limits.hour]\nrequests = 1\nwindow = '1h'\nwait = '1m'").await;
    gateway.get("/").await.expect(200);
    gateway.get("/").await.expect(429).expect_header("retry-after", 3000);
}

#[tokio::test]
async fn a_wait_for_a_place_ends_in_time() {
    let gateway = Setup::policy(&ONE_AT_A_TIME.replace("30s", "200ms")).real_clock().start().await;
    gateway.upstream.on("/slow", Reply::ok().chunk("a").wait(&Latch::closed()));
    let _running = gateway.get("/slow").open().await;
    let start = Instant::now();
    gateway.get("/").await.expect(429);
    assert!(start.elapsed() >= Duration::from_millis(195));
}

#[tokio::test]
async fn the_first_to_come_is_served_first_and_one_who_leaves_gives_up_the_place() {
    let gateway = Setup::policy(ONE_AT_A_TIME).args(&["--workers", "1"]).real_clock().start().await;
    let latch = Latch::closed();
    gateway.upstream.on("/slow", Reply::ok().chunk("a").wait(&latch));
    let running = gateway.get("/slow").open().await;
    let mut first = enqueue(&gateway, "/first").await;
    let leaver = enqueue(&gateway, "/leaver").await;
    drop(leaver);
    let mut second = enqueue(&gateway, "/second").await;
    assert_eq!(paths(&gateway), ["/slow"]);

    latch.open();
    running.finish().await;
    assert_contains(&first.read_head().await, "200 OK");
    assert_contains(&second.read_head().await, "200 OK");
    assert_eq!(paths(&gateway), ["/slow", "/first", "/second"]);
}

#[tokio::test]
async fn a_request_that_waits_for_one_limit_does_not_hold_up_the_line_of_another() {
    let gateway = Gateway::start(
        "limits.busy = { concurrent = 1, wait = '10m' }
         limits.pace = { routes = ['/paced'], requests = 1, window = '5m', burst = 1, wait = '10m' }",
    )
    .await;
    let latch = Latch::closed();
    gateway.upstream.on("/slow", Reply::ok().chunk("a").wait(&latch));
    gateway.get("/paced").await.expect(200);
    let running = gateway.get("/slow").open().await;
    let _first = enqueue(&gateway, "/first").await;
    let mut paced = enqueue(&gateway, "/paced").await;
    let mut second = enqueue(&gateway, "/second").await;

    latch.open();
    running.finish().await;
    assert_contains(&second.read_head().await, "200 OK");
    gateway.advance("5m");
    assert_contains(&paced.read_head().await, "200 OK");
}
