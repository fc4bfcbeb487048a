//! Events at thresholds and lockouts.

use super::{BUDGET, setup};
use crate::harness::{Gateway, Reply, Setup, Upstream, eventually, json};

pub(super) fn webhook(receiver: &Upstream) -> String {
    format!("\n[webhooks.ops]\nurl = '{}/hooks'\nsecret = 'whsec_{}'\n", receiver.url(), "QUJD".repeat(8))
}

async fn wait_for_metric(gateway: &Gateway, line: &str) {
    eventually(line, async || gateway.admin("GET", "/metrics").await.await.text().contains(line)).await;
}

#[tokio::test]
async fn a_budget_reports_what_is_settled_once_for_each_threshold_and_period() {
    let receiver = Upstream::start();
    let mut gateway = setup(&format!("{BUDGET}{}", webhook(&receiver))).start().await;
    let spend = async |gateway: &Gateway, key, cost| {
        gateway.upstream.answer(move |_| Reply::ok().header("pegel-cost", cost));
        gateway.get("/").key(key).await.status
    };
    // Its hold passes 80%, and its cost does not.
    assert_eq!(
        [spend(&gateway, "globex-key", "0.6").await, spend(&gateway, "globex-key", "0.1").await],
        [200; 2]
    );
    spend(&gateway, "acme-key", "0.95").await;
    wait_for_metric(&gateway, "{result=\"delivered\"} 1").await;
    let event = receiver.last().json();
    assert_eq!(
        (&event["type"], &event["data"]["subject"]),
        (&json!("limit.threshold_reached"), &json!("key:acme"))
    );
    assert_eq!((&event["data"]["threshold"], &event["data"]["used"]), (&json!(80), &json!("0.95 EUR")));
    wait_for_metric(&gateway, "pegel_webhooks_pending 0").await;

    gateway.restart().await;
    assert_eq!(spend(&gateway, "acme-key", "0").await, 429);
    receiver.wait_for(2).await;
    gateway.set_time("2027-04-01T00:00:00Z");
    spend(&gateway, "acme-key", "0.8").await;
    eventually("April's event", async || receiver.last().json()["timestamp"] == "2027-04-01T00:00:00Z").await;
    let mut events: Vec<_> = receiver
        .seen()
        .iter()
        .map(|it| (it.header("webhook-id"), it.json()["data"]["threshold"].clone()))
        .collect();
    events.dedup();
    assert_eq!(events.iter().map(|(_, threshold)| threshold).collect::<Vec<_>>(), [80, 100, 80]);
    assert_ne!(events[0].0, events[2].0);
}

#[tokio::test]
async fn a_failed_delivery_is_repeated_with_its_id_after_a_crash() {
    let receiver = Upstream::start();
    receiver.answer(|_| Reply::status(500));
    let policy = format!("limits.day = {{ requests = 5, window = 'day' }}{}", webhook(&receiver));
    let mut gateway = setup(&policy).start().await;
    gateway.get("/").times(4).await;
    gateway.wait_for_log("will be tried again").await;
    gateway.kill().await;
    receiver.answer(|_| Reply::ok());
    gateway.advance("15s");
    gateway.restart().await;
    wait_for_metric(&gateway, "{result=\"delivered\"} 1").await;
    let [first, second] = &receiver.seen()[..] else { panic!("not two attempts") };
    assert_eq!((first.header("webhook-id"), &first.body), (second.header("webhook-id"), &second.body));
    assert_ne!(first.header("webhook-signature"), second.header("webhook-signature"));
}

#[tokio::test]
async fn a_lockout_is_reported_without_the_accounts_name() {
    let (receiver, setup) = (Upstream::start(), Setup::contract("buckets"));
    setup.write("pegel.toml", setup.read("pegel.toml") + &webhook(&receiver));
    let gateway = setup.start().await;
    gateway.upstream.on("/auth", Reply::status(401));
    gateway.post("/auth/login").json(&json!({ "email": "ada@example.org" })).times(8).await;
    wait_for_metric(&gateway, "{result=\"delivered\"} 1").await;
    let event = receiver.last().json();
    assert_eq!(
        (&event["type"], &event["data"]["locked_until"]),
        (&json!("lockout.started"), &json!("2027-03-02T10:11:00Z"))
    );
    assert!(receiver.count() == 1 && !event.to_string().contains("ada@"));
}
