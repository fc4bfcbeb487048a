//! Metrics, the overview, recent refusals and the access log.

use super::{PLANS, column, setup};
use crate::harness::{Setup, Value, assert_contains, eventually, json};

const SHADOW: &str = "limits.trial = { requests = 1, window = '1m', shadow = true }";

#[tokio::test]
async fn metrics_count_every_request_across_reloads_and_name_no_caller() {
    let policy = format!("{PLANS}\n{SHADOW}");
    let gateway = setup(&policy).start().await;
    gateway.get("/secret-path").key("acme-key").at_once(20).await;
    gateway.reload(&format!("limits.first = {{ concurrent = 9 }}\n{policy}")).await;
    gateway.get("/").key("acme-key").times(300).await;
    gateway.try_reload("limits = 1").await.unwrap_err();
    let metrics = gateway.admin("GET", "/metrics").await.await.expect(200).text();
    for line in [
        r#"pegel_requests_total{outcome="admitted"} 2"#,
        r#"pegel_requests_total{outcome="refused"} 318"#,
        r#"pegel_refusals_total{reason="rate"} 318"#,
        r#"pegel_limit_refusals_total{limit="minute"} 318"#,
        r#"pegel_limit_refusals_total{limit="first"} 0"#,
        r#"pegel_shadow_refusals_total{limit="trial"} 1"#,
        r#"pegel_responses_total{class="2xx"} 2"#,
        "pegel_store_up 1",
        "pegel_policy_current 0",
    ] {
        assert_contains(&metrics, &format!("\n{line}\n"));
    }
    assert!(!["acme", "secret-path", "127.0.0.1"].iter().any(|name| metrics.contains(name)));
}

#[tokio::test]
async fn the_overview_has_traffic_limits_and_callers_of_its_range() {
    let gateway = setup(&format!("{PLANS}\n{SHADOW}")).start().await;
    gateway.get("/").key("acme-key").times(5).await;
    gateway.get("/").key("globex-key").await;
    let traffic = &gateway.admin_json("/v1/overview").await["traffic"];
    assert_eq!(traffic["steps"][59], json!({ "time": "2027-03-02T10:10:00Z", "admitted": 3, "refused": 3 }));
    assert_eq!(traffic["callers"][0], json!({ "caller": "key:acme", "admitted": 2, "refused": 3 }));
    assert_eq!(traffic["limits"][1], json!({ "limit": "trial", "refused": 0, "would_refuse": 1 }));
    gateway.advance("5m");
    assert_eq!(gateway.admin_json("/v1/overview").await["traffic"]["callers"], json!([]));
    assert_eq!(gateway.admin_json("/v1/overview?range=1h").await["traffic"]["steps"][54]["refused"], 3);
}

#[tokio::test]
async fn a_refusal_is_found_by_the_trace_id_that_its_caller_got() {
    let gateway = Setup::contract("buckets").start().await;
    gateway.get("/").times(33).await;
    let answer = gateway.get("/wanted?token=secret").await.expect(429).json();
    let trace_id = answer["error"]["traceId"].as_str().unwrap().to_lowercase();
    let found = gateway.operate_json(&["refusals", &trace_id]).await;
    assert_eq!((column(&found, "path"), column(&found, "limit")), (vec!["/wanted"], vec!["anonymous"]));
    let first = gateway.admin_json("/v1/refusals?page_size=3").await;
    let rest = gateway.admin_json(&format!("/v1/refusals?cursor={}", first["next"].as_str().unwrap())).await;
    assert_eq!((column(&rest["items"], "path").len(), &rest["next"]), (1, &Value::Null));
}

#[tokio::test]
async fn the_access_log_has_every_request_and_survives_rotation() {
    let mut gateway = setup(&format!("admin.access_log = 'access.log'\n{PLANS}")).start().await;
    let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    gateway.get("/a?token=secret").key("acme-key").header("traceparent", traceparent).times(2).await;
    assert_eq!(gateway.upstream.last().header("traceparent").unwrap(), traceparent);
    eventually("two lines", async || gateway.read("access.log").lines().count() == 2).await;
    std::fs::rename(gateway.path("access.log"), gateway.path("access.log.1")).unwrap();
    gateway.post("/b").key("acme-key").await.expect(429);
    gateway.stop().await;

    let admitted: Value = gateway.read("access.log.1").lines().next().unwrap().parse().unwrap();
    let expected = json!({
        "time": "2027-03-02T10:10:00Z", "method": "GET", "path": "/a", "ip": "127.0.0.1", "status": 200,
        "duration_ms": 0.0, "attributes": { "key": "acme" }, "refused_by": null, "trace_id": null,
    });
    assert_eq!(admitted, expected);
    let refused: Value = gateway.read("access.log").parse().unwrap();
    assert_eq!((&refused["status"], &refused["refused_by"]), (&json!(429), &json!("minute")));
    assert_contains(&gateway.log_text(), refused["trace_id"].as_str().unwrap());
    setup("admin.access_log = 'no/folder'").fail_to_start().await.expect(1).expect_error("access log");
}
