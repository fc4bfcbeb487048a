//! Whatever is held belongs to the response body, expires, and is settled in its own period.

use super::*;
use crate::harness::Latch;

async fn one_at_a_time() -> (Gateway, Latch) {
    let (gateway, latch) = (Gateway::start("[limits.one]\nconcurrent = 1").await, Latch::closed());
    gateway.upstream.on("/slow", Reply::ok().chunk("start").wait(&latch).chunk("end"));
    (gateway, latch)
}

#[tokio::test]
async fn a_place_is_held_until_the_last_byte() {
    let (gateway, latch) = one_at_a_time().await;
    let running = gateway.get("/slow").open().await;
    gateway.advance("1s");
    gateway.get("/").await.expect(429);
    gateway.advance("4s");
    latch.open();
    running.finish().await;
    gateway.advance("1s");
    eventually("a free place", async || gateway.get("/").await.status == 200).await;
}

#[tokio::test]
async fn a_client_that_leaves_frees_its_place_at_once() {
    let (gateway, _latch) = one_at_a_time().await;
    let running = gateway.get("/slow").open().await;
    gateway.get("/").await.expect(429);
    drop(running);
    eventually("a free place", async || gateway.get("/").await.status == 200).await;
}

#[tokio::test]
async fn a_killed_node_frees_its_place_and_its_hold_is_charged() {
    let mut gateway = start("[limits.one]\nconcurrent = 1").await;
    gateway.upstream.on(CHAT, events().chunk(delta("a")).wait(&Latch::closed()));
    let _running = stream(&gateway, "plain").open().await;
    gateway.kill().await;
    gateway.advance("15s");
    gateway.restart().await;
    expect_remaining(&gateway, "0.6").await;
    gateway.advance("1h");
    expect_remaining(&gateway, "0.6").await;
}

#[tokio::test]
async fn a_hold_is_settled_in_the_month_that_it_was_taken_from() {
    let (gateway, latch) = (setup(POLICY).at("2027-03-31T23:59:59Z").start().await, Latch::closed());
    gateway.upstream.on(CHAT, Reply::ok().wait(&latch).json(&usage(100)));
    let running = call(&gateway, "plain").spawn();
    gateway.upstream.wait_for(1).await;
    gateway.advance("2s");
    gateway.upstream.on(CHAT, Reply::ok().json(&usage(400)));
    call(&gateway, "plain").await.expect(200);
    latch.open();
    running.await.unwrap().expect(200);
    assert_eq!(remaining(&gateway).await.to_string(), "0.6");
}

#[tokio::test]
async fn unlimited_slots_do_not_pile_up_the_names_that_a_client_makes_up() {
    let policy = |slots| {
        format!(
            "attributes.agent = {{ header = 'X-Agent' }}
             limits.agents = {{ slots = {slots}, holder = 'agent', idle = '1h' }}"
        )
    };
    let gateway = Gateway::start(&policy("'unlimited'")).await;
    for agent in 0..3 {
        gateway.get("/").header("x-agent", agent).await.expect(200);
    }
    gateway.reload(&policy("1")).await;
    gateway.get("/").header("x-agent", "a").await.expect(200);
    gateway.get("/").header("x-agent", "b").await.expect(429);
}
