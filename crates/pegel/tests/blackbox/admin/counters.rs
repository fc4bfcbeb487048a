//! Resets, slots and lockouts.

use super::{BUDGET, column, setup};
use crate::harness::{Reply, Setup, json};

#[tokio::test]
async fn a_reset_spares_budgets_and_other_callers_unless_they_are_named() {
    let limits = "limits.minute = { requests = 1, window = '1m' }\nlimits.all = { per = 'global', requests = 9, window = '1m' }";
    let gateway = setup(&format!("{BUDGET}\n{limits}")).start().await;
    for key in ["acme-key", "globex-key"] {
        assert_eq!(gateway.get("/").key(key).times(2).await, [200, 429]);
    }
    gateway.operate(&["reset"]).await.expect(2).expect_error("name a caller");
    gateway.operate(&["reset", "acme"]).await.expect(0);
    assert_eq!(
        column(&gateway.admin_json("/v1/usage?key=acme").await["limits"], "used"),
        ["0.3 EUR", "0", "2"]
    );
    gateway.get("/").key("globex-key").await.expect(429);
    gateway.operate(&["reset", "acme", "--limit", "budget"]).await.expect(0);
    gateway.operate(&["reset", "--limit", "all"]).await.expect(0);
    assert_eq!(
        column(&gateway.admin_json("/v1/usage?key=acme").await["limits"], "used"),
        ["0 EUR", "0", "0"]
    );
}

#[tokio::test]
async fn a_slot_is_listed_and_freed() {
    let gateway = Setup::contract("layers").start().await;
    let run = |agent| gateway.post("/v1/agents/run").key("example-key-1").header("x-agent-id", agent);
    for (agent, status) in [("a", 200), ("b", 200), ("c", 429)] {
        run(agent).await.expect(status);
    }
    assert_eq!(column(&gateway.operate_json(&["slots"]).await, "subject"), ["key:k1"; 2]);
    gateway.operate(&["slots", "free"]).await.expect(2).expect_error("name a caller");
    gateway.operate(&["slots", "free", "k1", "--holder", "a"]).await.expect(0);
    assert_eq!(column(&gateway.operate_json(&["slots", "list", "k1"]).await, "holder"), ["b"]);
    run("c").await.expect(200);
}

#[tokio::test]
async fn a_lockout_is_lifted_by_a_name_that_is_kept_nowhere() {
    let setup = Setup::contract("buckets");
    setup.write("pegel.toml", format!("admin.access_log = 'access.log'\n{}", setup.read("pegel.toml")));
    let mut gateway = setup.start().await;
    gateway.upstream.on("/auth", Reply::status(401));
    let login = gateway.post("/auth/login").json(&json!({ "email": "ada@example.org" }));
    assert_eq!(login.clone().times(6).await, [401, 401, 401, 401, 401, 429]);
    let lockouts = gateway.operate_json(&["lockouts"]).await;
    assert_eq!(column(&lockouts, "locked_until"), ["2027-03-02T10:11:00Z"]);
    assert!(column(&lockouts, "subject")[0].starts_with("account:#"));

    gateway
        .operate(&["lockouts", "lift", "account:bob@example.org"])
        .await
        .expect(1)
        .expect_error("not locked out");
    gateway.operate(&["lockouts", "lift", "account: Ada@Example.org"]).await.expect(0);
    login.await.expect(401);
    let shown = [gateway.admin_json("/v1/audit").await, gateway.admin_json("/v1/refusals").await];
    assert_eq!(shown[0]["items"][0]["subject"], lockouts[0]["subject"]);
    gateway.stop().await;
    let kept = format!("{shown:?}{}{}", gateway.log_text(), gateway.read("access.log"));
    assert!(kept.contains("account\":\"#") && !kept.to_lowercase().contains("ada@"), "{kept}");
}
