//! `pegel docs`, and the paths of `[docs]` on the gateway.

use crate::harness::{Setup, Value, assert_contains, json};

async fn page(setup: &Setup, language: &str) -> String {
    setup.run(&["docs", "--lang", language]).await.expect(0).stdout
}

async fn assert_facts(contract: &str, english: &[&str], german: &[&str]) {
    let setup = Setup::contract(contract);
    for (language, facts) in [("en", english), ("de", german)] {
        let page = page(&setup, language).await;
        facts.iter().for_each(|fact| assert_contains(&page, fact));
    }
}

#[tokio::test]
async fn the_page_has_the_facts_of_the_buckets_contract() {
    let english = [
        "exactly one of these",
        "| `apiKey` | 1,000 requests per minute | API key | requests with an API key |",
        "| 200 requests per hour | user and household |",
        "| 5 attempts per minute | account |",
        "twice as long, up to 1 hour",
        "`/health`, `/meta/version`, `/docs/*` and `/openapi/*` are never limited",
        "| `X-RateLimit-Reset-<limit>` | unless refused | When the limit frees up again, in seconds from now. |",
        "| `login-ip`, `login-account` | `429` | `TOO_MANY_REQUESTS` |",
        "Retry-After: 45\n\n{\"error\":{\"code\":\"RATE_LIMITED\"",
        "but not for `/auth/*`. A key is remembered for 24 hours",
    ];
    let german =
        ["| `apiKey` | 1.000 Anfragen pro Minute | API-Schlüssel |", "höchstens 1 Stunde", "24 Stunden lang"];
    assert_facts("buckets", &english, &german).await;
}

#[tokio::test]
async fn the_page_has_the_facts_of_the_plans_contract() {
    let english = [
        "| Free | 60 | 1,000 | 10,000 |",
        "| Enterprise | 1,000 | 50,000 | unlimited |",
        "| `POST /api/v1/contact` | 5 requests per hour |",
        "as Unix time in seconds",
        r#""details":{"retryAfter":45,"limit":60,"windowSeconds":60}"#,
    ];
    assert_facts("plans", &english, &["| Enterprise | 1.000 | 50.000 | unbegrenzt |"]).await;
}

#[tokio::test]
async fn the_page_has_the_facts_of_the_layers_contract() {
    let english = [
        "20 requests per second, in bursts of up to 40",
        "20 requests per minute, sliding",
        "| 50 EUR per month | API key | all requests except those where `kind` is `subscription` |",
        "(Europe/Berlin)",
        "800,000 characters",
        "`x-agent-id`",
        "How many requests you may run at a time",
        "| Concurrent request limit exceeded | at least 5 |",
        "| `context` | `413` |",
        "X-Budget-Remaining: 50\n",
    ];
    assert_facts("layers", &english, &["5 Anfragen gleichzeitig", "`POST /v1/agents/*` reserviert 0,50 EUR"])
        .await;
}

#[tokio::test]
async fn nothing_private_is_published() {
    let setup = Setup::policy(
        "upstreams.private-name = { url = 'http://private.invalid', headers.Authorization = 'private-token' }
         limits.private-trial = { requests = 1, window = '1m', shadow = true }
         limits.private-deal = { requests = 1, window = '1m', when.key = 'private-customer' }
         limits.minute = { requests = 9, window = '1m', unless.user = 'private-friend' }",
    )
    .file("api.json", r#"{"openapi":"3.1.0","paths":{"/a":{"get":{}}}}"#);
    for arguments in [&["docs"][..], &["docs", "--format=html"], &["docs", "--openapi=api.json"]] {
        let text = setup.run(arguments).await.expect(0).stdout;
        assert!(text.contains("minute") && !text.contains("private"), "{text}");
    }
}

#[tokio::test]
async fn openapi_gets_the_refusal_where_a_limit_applies() {
    let description = "openapi: 3.0.3
info: { title: 'no', version: 1.10 }
servers: [{ url: 'https://api.example/v1/' }]
paths:
  /{kind}/send: { post: { responses: { 200: { description: Sent }, 404: { $ref: '#/x' } } }, get: {} }
  /own/send: { post: { responses: { 429: { description: Mine } } } }
";
    let policy = "limits.a = { routes = ['POST /v1/mail/*', '/v1/own/*'], requests = 9, window = '1m' }\nexempt = 'GET /*'";
    let setup = Setup::policy(policy).file("api.yaml", description);
    setup.run(&["docs", "--openapi=api.yaml", "-o", "api.yaml"]).await.expect(2);
    setup.run(&["docs", "--openapi=api.yaml", "-o", "public.yaml"]).await.expect(0);
    let text = setup.read("public.yaml");
    let api: Value = serde_saphyr::from_str(&text).unwrap();
    assert!(
        text.starts_with("openapi:") && api["info"] == json!({ "title": "no", "version": "1.10" }),
        "{text}"
    );
    let (item, components) = (&api["paths"]["/{kind}/send"], &api["components"]);
    let responses = &item["post"]["responses"];
    assert_eq!(responses["429"], json!({ "$ref": "#/components/responses/RateLimited" }));
    assert_eq!(responses["200"]["headers"]["RateLimit"]["$ref"], "#/components/headers/RateLimit");
    assert_eq!((&responses["404"], &item["get"]), (&json!({ "$ref": "#/x" }), &json!({})));
    assert_eq!(api["paths"]["/own/send"]["post"]["responses"]["429"], json!({ "description": "Mine" }));
    assert_eq!(components["headers"]["X-RateLimit-Reset"]["schema"]["type"], "integer");
    assert_eq!(
        components["responses"]["RateLimited"]["content"]["application/problem+json"]["example"]["status"],
        429
    );
    assert_eq!(setup.run(&["docs", "--openapi=public.yaml"]).await.expect(0).stdout, text);
    setup.file("old.json", r#"{"swagger":"2.0"}"#).run(&["docs", "--openapi=old.json"]).await.expect(1);
}

const SERVED: &str = "identity = { required = true, keys.file = 'keys.csv' }
                      docs = { page = '/limits', usage = '/limits/usage', language = 'de' }
                      limits.trial = { requests = 1, window = '1m', shadow = true }
                      limits.other = { requests = 1, window = '1m', when.key = 'k2' }
                      limits.export = { routes = '/export', requests = 1, window = '1h' }
                      limits.minute = { requests = 2, window = '1m' }";

fn served() -> Setup {
    Setup::policy(SERVED).file("keys.csv", "id,key\nk1,secret-1\nk2,secret-2\n")
}

#[tokio::test]
async fn the_gateway_serves_the_page_of_the_policy_in_force() {
    let gateway = served().start().await;
    gateway
        .get("/limits")
        .await
        .expect(200)
        .expect_header("content-type", "text/html; charset=utf-8")
        .expect_text("2 Anfragen pro Minute");
    gateway.reload(&SERVED.replace("requests = 2", "requests = 3")).await;
    gateway.get("/limits").await.expect_text("3 Anfragen pro Minute");
    assert_eq!(gateway.upstream.count(), 0);
    Setup::policy("docs.page = '/a/*'").run(&["check"]).await.expect(2).expect_error("wildcard");
}

#[tokio::test]
async fn callers_read_their_own_usage_for_free_but_cannot_guess_keys_with_it() {
    let gateway = served().start().await;
    gateway.get("/export").key("secret-1").await.expect(200);
    assert_eq!(gateway.get("/limits/usage").key("secret-1").times(5).await, [200; 5]);
    let usage = gateway.get("/limits/usage").key("secret-1").await.json();
    let limits = usage["limits"].as_array().unwrap().iter();
    let standings: Vec<_> =
        limits.map(|one| json!([one["name"], one["used"], one["remaining"], one["resets_at"]])).collect();
    assert_eq!(
        standings,
        [json!(["export", 1, 0, "2027-03-02T11:00:00Z"]), json!(["minute", 1, 1, "2027-03-02T10:11:00Z"])]
    );
    assert_eq!(gateway.get("/limits/usage").key("secret-2").await.json()["limits"][0]["used"], 0);
    let guesses = gateway.get("/limits/usage").key("wrong").times(114).await;
    assert_eq!(guesses[112..], [401, 429]);
    assert_eq!(gateway.get("/").key("secret-1").times(2).await, [200, 429]);
}
