//! State is usage, so it outlives any change to the policy.

use std::fs;
use std::os::unix::fs::symlink;

use crate::harness::{Gateway, Latch, Reply, Setup, assert_contains, eventually};

fn hourly(amount: u32) -> String {
    format!("limits.a = {{ requests = {amount}, window = '1h' }}\n")
}

async fn wait_for_amount(gateway: &Gateway, amount: u64) {
    eventually("the new policy", async || gateway.get("/").await.number("x-ratelimit-limit") == amount).await;
}

#[tokio::test]
async fn a_reload_keeps_what_was_used() {
    let gateway = Gateway::start(&hourly(2)).await;
    assert_eq!(gateway.get("/").times(2).await, [200, 200]);
    gateway.reload(&hourly(2)).await;
    gateway.get("/").await.expect(429);
    gateway.reload(&format!("limits.first = {{ requests = 9, window = '1m' }}\n{}", hourly(2))).await;
    gateway.get("/").await.expect(429).expect_header("x-ratelimit-limit", 2);
}

#[tokio::test]
async fn raising_and_lowering_an_amount_keeps_what_was_used() {
    for kind in ["", ", sliding = true"] {
        let policy = |amount: u32| format!("limits.a = {{ requests = {amount}, window = '1h'{kind} }}");
        let gateway = Gateway::start(&policy(2)).await;
        gateway.get("/").await.expect(200);
        gateway.reload(&policy(10)).await;
        gateway.get("/").times(3).await;
        gateway.get("/").await.expect(200).expect_header("x-ratelimit-remaining", 5);
        gateway.reload(&policy(3)).await;
        gateway.get("/").await.expect(429).expect_header("x-ratelimit-remaining", 0);
    }
}

#[tokio::test]
async fn a_changed_window_or_rate_does_not_misread_what_was_used() {
    let gateway = Gateway::start("limits.a = { requests = 2, window = 'month' }").await;
    gateway.get("/").times(2).await;
    gateway.reload("limits.a = { requests = 2, window = '1m' }").await;
    gateway.advance("1m");
    assert_eq!(gateway.get("/").times(3).await, [200, 200, 429]);

    gateway.reload("limits.b = { requests = 1, window = '1h', burst = 10 }").await;
    gateway.get("/").times(4).await;
    gateway.reload("limits.b = { requests = 1, window = '1s', burst = 10 }").await;
    gateway.get("/").await.expect(200).expect_header("x-ratelimit-remaining", 5);
}

#[tokio::test]
async fn a_renamed_limit_can_keep_its_usage() {
    let gateway = Gateway::start(&hourly(1)).await;
    gateway.get("/").await.expect(200);
    gateway.reload("limits.b = { requests = 1, window = '1h', renamed_from = 'a' }").await;
    gateway.get("/").await.expect(429);
}

#[tokio::test]
async fn a_request_in_flight_keeps_its_place_through_a_reload() {
    let gateway = Gateway::start("limits.a.concurrent = 1").await;
    let end = Latch::closed();
    gateway.upstream.on("/stream", Reply::ok().chunk("first").wait(&end).chunk("last"));
    let stream = gateway.get("/stream").open().await;
    gateway.reload("limits.first = { requests = 99, window = '1m' }\nlimits.a.concurrent = 1").await;
    gateway.get("/").await.expect(429);
    end.open();
    stream.finish().await.expect_text("firstlast");
    gateway.get("/").await.expect(200);
}

#[tokio::test]
async fn an_invalid_policy_leaves_the_old_one_in_force_and_says_why() {
    let gateway = Gateway::start(&hourly(1)).await;
    gateway.get("/").await.expect(200);
    let why = gateway.try_reload("\nlimits.a = { requets = 5, window = '1h' }").await.unwrap_err();
    for part in ["pegel.toml:2", "requets", "requests"] {
        assert_contains(&why, part);
    }
    gateway.get("/").await.expect(429);
    gateway.reload(&hourly(2)).await;
    gateway.get("/").await.expect(200);
}

/// An editor or a shell empties a file before it fills it.
#[tokio::test]
async fn an_emptied_file_does_not_lift_the_limits() {
    let gateway = Gateway::start(&hourly(1)).await;
    gateway.get("/").await.expect(200);
    gateway.try_reload("").await.unwrap_err();
    gateway.get("/").await.expect(429);
}

#[tokio::test]
async fn a_changed_policy_or_keys_file_is_noticed_without_a_signal() {
    let policy = |amount| format!("identity.keys.file = 'keys.csv'\nplans.large.a = 7\n{}", hourly(amount));
    let gateway = Setup::policy(&policy(1)).file("keys.csv", "id,key,plan\nk1,key-one,\n").start().await;
    fs::write(gateway.path("pegel.toml"), policy(2)).unwrap();
    wait_for_amount(&gateway, 2).await;
    gateway.write("keys.csv", "id,key,plan\nk1,key-one,large\n");
    let amount = async || gateway.get("/").key("key-one").await.number("x-ratelimit-limit");
    eventually("the new plan", async || amount().await == 7).await;
}

/// Kubernetes changes a mounted ConfigMap by pointing `..data` at a new folder.
#[tokio::test]
async fn a_swapped_link_is_noticed() {
    let setup = Setup::empty().file("..old/pegel.toml", hourly(1)).file("..new/pegel.toml", hourly(2));
    symlink("..old", setup.path("..data")).unwrap();
    symlink("..data/pegel.toml", setup.path("pegel.toml")).unwrap();
    let gateway = setup.start().await;
    wait_for_amount(&gateway, 1).await;
    symlink("..new", setup.path("..data_tmp")).unwrap();
    fs::rename(setup.path("..data_tmp"), setup.path("..data")).unwrap();
    wait_for_amount(&gateway, 2).await;
}
