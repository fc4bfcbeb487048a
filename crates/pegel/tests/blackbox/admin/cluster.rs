//! Operating several nodes that share Redis.

use super::webhooks::webhook;
use super::{BUDGET, PLANS, column, setup};
use crate::harness::{Reply, Upstream, eventually};
use crate::nodes::servers::Server;

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_change_on_one_node_holds_on_the_other() {
    let server = Server::start("");
    let setup = setup(PLANS).args(&["--store", &format!("redis://{}?timeout=30s", server.address())]);
    let (one, other) = (setup.start().await, setup.start().await);
    let key = one.new_key(&["k1"]).await;
    let is_known = async || {
        other.get("/").key(&key).await.status == 200 && other.upstream.last().header("pegel-key").is_some()
    };
    eventually("the new key", async || {
        setup.advance("1m");
        is_known().await
    })
    .await;
    assert_eq!(one.admin_json("/v1/usage?key=k1").await["limits"][0]["used"], "1");

    one.operate(&["override", "set", "minute", "50", "k1", "--for", "1d", "--reason", "r"]).await.expect(0);
    eventually("the override", async || other.get("/").key(&key).await.number("x-ratelimit-limit") == 50)
        .await;
    one.operate(&["keys", "revoke", "k1"]).await.expect(0);
    eventually("the revocation", async || other.get("/").key(&key).await.number("x-ratelimit-limit") == 2)
        .await;
    assert_eq!(
        column(&other.operate_json(&["audit"]).await, "action"),
        ["key.revoke", "override.set", "key.create"]
    );
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn two_nodes_give_a_threshold_one_id() {
    let (server, receiver) = (Server::start(""), Upstream::start());
    let policy = format!("{}{}", BUDGET.replace("0.30", "0.01"), webhook(&receiver));
    let setup = setup(&policy).args(&["--store", &format!("redis://{}?timeout=30s", server.address())]);
    setup.upstream.on("/", Reply::ok().header("pegel-cost", "0.01"));
    let nodes = [setup.start().await, setup.start().await];
    for node in nodes.iter().cycle().take(100) {
        node.get("/").key("acme-key").await.expect(200);
    }
    let distinct = |part: fn(&crate::harness::Seen) -> String| {
        receiver.seen().iter().map(part).collect::<std::collections::BTreeSet<_>>().len()
    };
    eventually("both thresholds", async || distinct(|it| it.json()["data"]["threshold"].to_string()) == 2)
        .await;
    for mut node in nodes {
        node.stop().await;
    }
    assert_eq!(distinct(|it| it.header("webhook-id").unwrap()), 2);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_outage_is_visible_and_fails_changes_plainly() {
    let mut server = Server::start("");
    let gateway =
        setup(PLANS).args(&["--store", &format!("redis://{}?timeout=2s", server.address())]).start().await;
    server.kill();
    gateway.get("/").await.expect(200);
    let strict = gateway.admin("GET", "/readyz?store=required").await;
    eventually("the outage", async || strict.clone().await.status == 503).await;
    gateway.admin("GET", "/readyz").await.await.expect(200).expect_text("degraded");
    gateway.admin("GET", "/metrics").await.await.expect_text("pegel_store_up 0");
    assert!(gateway.admin_json("/v1/overview").await["store"]["fault"].is_string());
    for command in [&["keys", "create"][..], &["export"], &["reset", "ip:127.0.0.1"]] {
        gateway.operate(command).await.expect(1).expect_error("unavailable");
    }
    server.revive();
    eventually("the recovery", async || strict.clone().await.status == 200).await;
}
