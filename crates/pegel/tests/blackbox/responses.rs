//! Response styles, CORS, and what the log says about refusals.

use crate::harness::{Call, Gateway, Reply, START_UNIX, count, json};

const APP: &str = "https://app.example.org";

#[tokio::test]
async fn the_standard_style_has_both_header_dialects_and_a_problem_body() {
    let gateway = Gateway::start(
        "limits.hour = { requests = 10, window = '1h' }
         limits.minute = { requests = 2, window = '1m' }",
    )
    .await;
    gateway.advance("20s");
    (gateway.get("/").await.expect(200))
        .expect_header("x-ratelimit-limit", 2)
        .expect_header("x-ratelimit-remaining", 1)
        .expect_header("x-ratelimit-reset", START_UNIX + 60)
        .expect_header("ratelimit", r#""minute";r=1;t=40"#)
        .expect_header("ratelimit-policy", r#""hour";q=10;w=3600, "minute";q=2;w=60"#);
    gateway.get("/").await.expect(200);
    let refusal = gateway.get("/").await;
    refusal.expect(429).expect_header("content-type", "application/problem+json");
    let body = refusal.json();
    assert_eq!(body["type"], "https://iana.org/assignments/http-problem-types#quota-exceeded");
    assert_eq!((&body["status"], &body["violated-policies"]), (&json!(429), &json!(["minute"])));
    let head = gateway.call("HEAD", "/").await;
    assert!(head.expect(429).expect_header("retry-after", 40).body.is_empty());
}

#[tokio::test]
async fn pegels_limit_headers_replace_the_upstreams() {
    let gateway = Gateway::start("limits.a = { requests = 2, window = '1m' }").await;
    let own =
        Reply::ok().header("X-RateLimit-Limit", 500).header("X-RateLimit-Limit", 600).header("X-Own", 1);
    gateway.upstream.on("/", own);
    gateway.get("/").await.expect_header("x-ratelimit-limit", 2).expect_header("x-own", 1);
}

#[tokio::test]
async fn a_custom_style_words_every_answer_and_keeps_its_body_valid() {
    let gateway = Gateway::start(
        r#"[limits.quota]
           requests = 2
           window = "1m"
           code = "SLOW_DOWN"
           message = 'Only {limit} for "you"; wait {retry_after} s'

           [response.style]
           headers = { X-Quota = "{remaining}/{limit}" }
           admitted_headers = { "X-Left-{name}" = "{remaining}" }
           refused_headers = { X-Why = "{code}" }
           body = '{"why":"{message}","wait":{retry_after}}'
           error_body = '{"status":{status}}'"#,
    )
    .await;
    gateway.upstream.on("/broken", Reply::ok().hang_up());
    (gateway.get("/").await.expect_header("x-quota", "1/2").expect_header("x-left-quota", 1))
        .expect_no_header("x-why")
        .expect_no_header("x-ratelimit-limit");
    assert_eq!(gateway.post("/broken").await.expect(502).json(), json!({ "status": 502 }));
    let refusal = gateway.get("/").await;
    refusal.expect(429).expect_header("x-quota", "0/2").expect_header("x-why", "SLOW_DOWN");
    refusal.expect_no_header("x-left-quota").expect_header("retry-after", 60);
    assert_eq!(refusal.json(), json!({ "why": "Only 2 for \"you\"; wait 60 s", "wait": 60 }));
}

fn preflight(gateway: &Gateway) -> Call {
    gateway.call("OPTIONS", "/").header("origin", APP).header("access-control-request-method", "GET")
}

#[tokio::test]
async fn preflights_use_no_quota_and_a_browser_can_read_the_refusal() {
    let gateway =
        Gateway::start(&format!("cors.origins = ['{APP}']\nlimits.a = {{ requests = 2, window = '1m' }}"))
            .await;
    gateway.upstream.on("/", Reply::ok().header("access-control-allow-origin", APP));
    for status in [200, 200, 429] {
        preflight(&gateway).await.expect(200);
        let answer = gateway.get("/").header("origin", APP).await;
        answer.expect(status).expect_header("access-control-allow-origin", APP);
        let exposed = answer.header("access-control-expose-headers").unwrap().to_lowercase();
        assert!(exposed.contains("retry-after") && exposed.contains("x-ratelimit-remaining"), "{exposed}");
    }
    let refusal = gateway.get("/").header("origin", APP).await;
    refusal.expect_header("access-control-allow-credentials", "true").expect_header("vary", "Origin");
    let other = gateway.get("/").header("origin", format!("{APP}.example.net")).await;
    other.expect(429).expect_no_header("access-control-allow-origin");
    gateway.call("OPTIONS", "/").header("origin", APP).await.expect(429);
}

#[tokio::test]
async fn preflights_need_no_credential_and_have_a_limit_for_each_address() {
    let gateway = Gateway::start("identity.required = true\ncors.preflights = 3").await;
    assert_eq!(preflight(&gateway).times(4).await, [200, 200, 200, 429]);
    preflight(&gateway).from("127.0.0.2").await.expect(200);
    gateway.get("/").header("access-control-request-method", "GET").header("origin", APP).await.expect(401);
}

#[tokio::test]
async fn a_flood_of_refusals_does_not_flood_the_log_or_show_credentials() {
    let mut gateway = Gateway::start("limits.a = { requests = 1, window = '1h' }").await;
    let statuses = gateway.get("/?token=in-the-query").bearer("in-the-header").times(3_001).await;
    assert_eq!(count(&statuses, 429), 3_000);
    gateway.stop().await;
    let logged = gateway.log().iter().filter(|event| event["trace_id"].is_string()).count();
    assert!((1..600).contains(&logged), "{logged} refusals were logged");
    assert!(!gateway.log_text().contains("in-the-"), "{}", gateway.log_text());
}

#[tokio::test]
async fn a_flooding_caller_does_not_hide_the_refusals_of_another() {
    let gateway = Gateway::start("limits.a = { requests = 0, window = '1h' }").await;
    assert_eq!(count(&gateway.get("/").times(1_200).await, 403), 1_200);
    // Two callers can share a count by chance, but not one of these with the flood and the other too.
    for source in ["127.0.0.2", "127.0.0.3"] {
        gateway.get("/quiet").from(source).await.expect(403);
    }
    assert!(gateway.wait_for_log("/quiet").await["trace_id"].is_string());
}

#[tokio::test]
async fn a_preflight_carries_no_body_and_no_credential_past_the_limits() {
    let gateway = Gateway::start("identity.required = true").await;
    let guess = preflight(&gateway).header("authorization", "Basic YW5uOmd1ZXNz").header("cookie", "a=b");
    guess.clone().body("password=guess").await.expect(200);
    guess.header("transfer-encoding", "chunked").body("password=guess").await.expect(200);
    for seen in gateway.upstream.seen() {
        assert_eq!((seen.header("authorization"), seen.header("cookie"), seen.body.len()), (None, None, 0));
        assert_eq!(seen.header("origin").unwrap(), APP);
    }
}
