//! Leases of the decision API.

use super::{call, check, setup};
use crate::harness::{Call, Gateway, Value, count, eventually, json};
use crate::nodes::servers::Server;

const BUDGET: &str = "
    [pricing]
    currency = 'EUR'
    models.small = { input = '1', output = '2', max_input_tokens = 100000, max_output_tokens = 50000 }
    routes = { 'POST /images' = '0.25' }
    [limits]
    budget = { spend = '1 EUR', window = 'month' }";

async fn on_lease(gateway: &Gateway, answer: &Value, action: &str) -> Call {
    call(gateway, "POST", &format!("/v1/leases/{}/{action}", answer["lease"].as_str().unwrap())).await
}

async fn settle(gateway: &Gateway, answer: &Value, outcome: Value) {
    on_lease(gateway, answer, "settle").await.json(&outcome).await.expect(204);
}

async fn budget_left(gateway: &Gateway) -> f64 {
    let answer = check(gateway, json!({ "dry_run": true, "spend": "0" })).await;
    answer["headers"]["x-budget-remaining"].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_place_lasts_until_it_is_settled_or_no_longer_renewed() {
    let gateway = setup("[limits.open]\nconcurrent = 1").start().await;
    let first = check(&gateway, json!({})).await;
    gateway.advance("14s");
    on_lease(&gateway, &first, "renew").await.await.expect(204);
    gateway.advance("14s");
    assert_eq!(check(&gateway, json!({})).await["status"], 429);
    gateway.advance("1s");
    let second = check(&gateway, json!({ "lease_seconds": 600 })).await;
    on_lease(&gateway, &first, "renew").await.await.expect(410);
    settle(&gateway, &first, json!({})).await;
    gateway.advance("9m");
    assert_eq!(check(&gateway, json!({})).await["status"], 429);
    settle(&gateway, &second, json!({})).await;
    assert_eq!(check(&gateway, json!({})).await["status"], 200);
}

#[tokio::test]
async fn a_hold_is_settled_once_with_real_usage() {
    let gateway = setup(BUDGET).start().await;
    let call =
        json!({ "attributes": { "model": "small" }, "usage": { "input": 200_000, "output": 100_000 } });
    let answers = check(&gateway, json!([call, call, call])).await;
    assert_eq!([0, 1, 2].map(|index| answers[index]["status"].clone()), [200, 200, 429]);
    let outcome = json!({ "usage": { "input": 50_000, "output": 25_000 } });
    let statuses = on_lease(&gateway, &answers[0], "settle").await.json(&outcome).at_once(8).await;
    assert_eq!((count(&statuses, 204), count(&statuses, 404)), (1, 7));
    assert_eq!(budget_left(&gateway).await, 0.5);
    settle(&gateway, &answers[1], json!({ "status": 500 })).await;
    assert_eq!(budget_left(&gateway).await, 0.5);
}

#[tokio::test]
async fn a_late_settlement_corrects_the_hold_after_a_crash() {
    let mut gateway = setup(BUDGET).start().await;
    let answer = check(&gateway, json!({ "spend": "0.75" })).await;
    gateway.kill().await;
    gateway.advance("10m");
    gateway.restart().await;
    assert_eq!(budget_left(&gateway).await, 0.25);
    settle(&gateway, &answer, json!({ "spend": "0.25" })).await;
    assert_eq!(budget_left(&gateway).await, 0.75);
}

#[tokio::test]
async fn under_a_budget_something_must_bound_the_cost() {
    let gateway = setup(BUDGET).start().await;
    for unbounded in [json!({}), json!({ "attributes": { "model": "other" } })] {
        assert_eq!(check(&gateway, unbounded).await["status"], 403);
    }
    assert_eq!(check(&gateway, json!({ "path": "/models" })).await["lease"], Value::Null);
    check(&gateway, json!({ "method": "POST", "path": "/images" })).await;
    assert_eq!(budget_left(&gateway).await, 0.75);
    check(&gateway, json!({ "attributes": { "model": "small" } })).await;
    assert_eq!(budget_left(&gateway).await, 0.55);
}

#[tokio::test]
async fn tokens_are_settled_without_prices() {
    let gateway = setup("[limits.tokens]\ntokens = 1000\nwindow = '1m'").start().await;
    settle(&gateway, &check(&gateway, json!({})).await, json!({ "usage": { "output": 900 } })).await;
    for (input, status) in [(101, 429), (100, 200)] {
        assert_eq!(check(&gateway, json!({ "usage": { "input": input } })).await["status"], status);
    }
}

#[tokio::test]
async fn a_status_gives_a_charge_back() {
    let gateway = setup("[limits.minute]\nrequests = 1\nwindow = '1m'\nrefund = '5xx'").start().await;
    for status in [503, 200] {
        settle(&gateway, &check(&gateway, json!({})).await, json!({ "status": status })).await;
    }
    assert_eq!(check(&gateway, json!({})).await["status"], 429);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_settlement_whose_write_is_not_confirmed_still_counts_once() {
    let primary = Server::start("");
    let (replica, url) = (primary.replica(), format!("redis://{}?timeout=2s", primary.address()));
    let gateway = setup(BUDGET).args(&["--store", &url]).start().await;
    let answer = check(&gateway, json!({ "spend": "0.75" })).await;
    let outcome = json!({ "spend": "0.25" });
    let thaw = replica.freeze();
    on_lease(&gateway, &answer, "settle").await.json(&outcome).await.expect(503);
    thaw();
    on_lease(&gateway, &answer, "settle").await.json(&outcome).await.expect(404);
    let id = answer["lease"].as_str().unwrap();
    eventually("the record to go", async || !primary.ask("HKEYS pegel:{0}:records").contains(id)).await;
    assert_eq!(budget_left(&gateway).await, 0.75);
}
