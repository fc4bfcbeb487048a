//! The usage export, and budgets' burn-down.

use pegel_core::Money;

use super::{BUDGET, HOSTILE, column, setup};
use crate::harness::{Reply, eventually, json};

#[tokio::test]
async fn the_export_sums_by_local_day_and_agrees_with_the_budget() {
    let gateway = setup(&BUDGET.replace("'1 EUR'", "'100 EUR'")).start().await;
    gateway.upstream.on("/", Reply::ok().header("pegel-cost", "0.000000007"));
    // More than a page of the ledger, all at the same time.
    let calls: Vec<_> = (0..6).map(|_| tokio::spawn(gateway.get("/").key("acme-key").times(100))).collect();
    for call in calls {
        assert_eq!(call.await.unwrap(), [200; 100]);
    }
    gateway.set_time("2027-03-02T23:00:00Z");
    gateway.upstream.on("/unknown", Reply::ok());
    gateway.get("/unknown").key("acme-key").await.expect(200);
    gateway.get("/").key("globex-key").await.expect(200);

    let export = gateway.operate_json(&["export"]).await;
    assert_eq!(column(&export["rows"], "day"), ["2027-03-02", "2027-03-03", "2027-03-03"]);
    assert_eq!(column(&export["rows"], "amount"), ["0.0000042", "0.3", "0.000000007"]);
    let total = &export["totals"]["EUR"];
    assert_eq!((&total["requests"], &total["unmeasured_requests"]), (&json!(602), &json!(1)));
    let own = gateway.operate_json(&["export", "acme"]).await;
    let spent: Money = own["totals"]["EUR"]["amount"].as_str().unwrap().parse().unwrap();
    assert_eq!(gateway.admin_json("/v1/usage?key=acme").await["limits"][0]["used"], format!("{spent} EUR"));
    let first_day = gateway.operate(&["export", "--to", "2027-03-02"]).await.expect(0).stdout;
    assert_eq!(
        first_day.lines().skip(1).collect::<Vec<_>>(),
        [r#""2027-03-02","key:acme","","","EUR",0.0000042,600,0,0,0,0"#]
    );
    assert_eq!(
        gateway.operate_json(&["export", "--to", "2027-02-28"]).await,
        json!({ "rows": [], "totals": {} })
    );
}

#[tokio::test]
async fn cells_stay_text() {
    let gateway = setup(BUDGET).start().await;
    let key = gateway.new_key(&[HOSTILE, "--user", HOSTILE]).await;
    gateway.get("/").key(&key).await.expect(200);
    let text = gateway.operate(&["export"]).await.expect(0).stdout;
    let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(
        (rows.len(), &rows[0][1], &rows[0][2]),
        (1, &*format!("key:{HOSTILE}"), &*format!("'{HOSTILE}"))
    );
}

#[tokio::test]
async fn budgets_are_ranked_and_projected_across_a_restart() {
    let mut gateway = setup(BUDGET).start().await;
    gateway.upstream.on("/", Reply::ok().header("pegel-cost", "0.2"));
    let spend = async |key| {
        let before = gateway.admin_json("/v1/budgets").await;
        gateway.get("/").key(key).await.expect(200);
        eventually("the settlement", async || gateway.admin_json("/v1/budgets").await != before).await;
    };
    spend("acme-key").await;
    spend("globex-key").await;
    gateway.advance("4d");
    spend("acme-key").await;
    gateway.restart().await;
    let budgets = gateway.operate_json(&["budgets"]).await;
    assert_eq!(column(&budgets, "subject"), ["key:acme", "key:globex"]);
    let ends = [0, 1].map(|rank| budgets[rank]["burn_down"]["runs_out_at"].as_str());
    assert_eq!(ends, [Some("2027-03-12T10:10:00Z"), Some("2027-03-22T10:10:00Z")]);
}
