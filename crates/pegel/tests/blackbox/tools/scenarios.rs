//! `pegel test`, `pegel explain` and the warnings of `pegel check`.

use super::words;
use crate::harness::{START, Setup, assert_contains, json, repository, session};

const POLICY: &str = "limits.minute = { requests = 2, window = '1m', refund = ['5xx'] }
                      limits.queue = { routes = '/slow', requests = 1, window = '30s', burst = 1, wait = '10m' }";

fn with_steps(steps: &str) -> Setup {
    Setup::policy(POLICY)
        .file("pegel.test.toml", format!("[[scenario]]\nname = 'one'\nsteps = [\n{steps}\n]"))
}

#[tokio::test]
async fn what_init_writes_passes_its_scenarios_and_has_no_warnings() {
    for template in ["starter", "buckets", "plans", "layers"] {
        let setup = Setup::empty();
        setup.run(&["init", template]).await.expect(0);
        assert!(setup.run(&["test", "--json"]).await.expect(0).json()["passed"].as_u64().unwrap() >= 3);
        assert_eq!(setup.run(&["check", "--json"]).await.expect(0).json()["warnings"], json!([]));
    }
}

#[tokio::test]
async fn the_manuals_scenario_passes() {
    let manual = std::fs::read_to_string(repository().join("docs/policy-tools.md")).unwrap();
    let scenario = manual.split("```toml,scenario\n").nth(1).unwrap().split("```").next().unwrap();
    let setup = Setup::empty();
    setup.run(&["init"]).await.expect(0);
    setup.file("manual.toml", scenario).run(&["test", "manual.toml"]).await.expect(0);
}

#[tokio::test]
async fn refunds_and_queues_play_out_without_sleeping() {
    let steps = "{ send = '/', upstream = 500, times = 9, expect = 500, headers = { X-RateLimit-Remaining = 2, Retry-After = '' } },
                 { send = '/slow', times = 2, expect = 200, waits = '30s' }";
    with_steps(steps).run(&["test"]).await.expect(0);
}

#[tokio::test]
async fn every_expectation_can_fail_and_names_its_line() {
    for (step, message) in [
        ("times = 3, expect = 200", "GET /, answer 3 of 3: expected 200, got 429 from `minute`"),
        ("expect = 200, limit = 'minute'", "GET /: expected 200 from `minute`, got 200"),
        (
            "expect = 200, headers.X-RateLimit-Limit = 3",
            "GET /: expected \"3\" as X-RateLimit-Limit, got \"2\"",
        ),
        ("expect = 200, body = 'x'", "GET /: expected \"x\" in the body"),
        ("expect = 200, waits = '1s'", "GET /: expected a wait of 1s, got 0s"),
    ] {
        let output = with_steps(&format!("{{ advance = '1s' }},\n{{ send = '/', {step} }}"))
            .run(&["test"])
            .await
            .expect(1);
        assert_contains(&output.stdout, &format!("pegel.test.toml:5: {message}"));
    }
}

#[tokio::test]
async fn a_scenario_that_would_test_nothing_is_an_error() {
    for (step, message) in [
        ("send = '/'", "which status to `expect`"),
        ("send = '/', expct = 200", "did you mean `expect`?"),
        ("send = '/', expect = 200, times = 0", "`times` is from 1"),
        ("send = '/', expect = 200, as.usr = 'a'", "did you mean `user`?"),
        ("send = '/', expect = 200, as.plan = 'pro'", "there is no plan `pro`"),
        ("send = '/', expect = 429, limit = 'minut'", "did you mean `minute`?"),
        ("advance = '1m', expect = 200", "a step by itself"),
    ] {
        with_steps(&format!("{{ {step} }}"))
            .run(&["test"])
            .await
            .expect(2)
            .expect_error(message)
            .expect_error("toml:4:");
    }
    Setup::policy(POLICY)
        .file("pegel.test.toml", "")
        .run(&["test"])
        .await
        .expect(2)
        .expect_error("no [[scenario]]");
}

#[tokio::test]
async fn explain_gives_the_gateways_answer_and_its_reasons() {
    let gateway = Setup::contract("buckets").start().await;
    let token = session(json!({ "sub": "u7", "household_id": "h7" }));
    gateway.post("/ai/chat").bearer(&token).times(10).await;
    let real = gateway.post("/ai/chat").bearer(&token).await;
    let header = format!("Authorization: Bearer {token}");
    let arguments = ["explain", "POST", "/ai/chat", "-H", &header, "--times=11", "--at", START];
    let explained = gateway.run(&[&arguments[..], &["--json"]].concat()).await.expect(0).json();
    assert_eq!((&explained["status"], &explained["refused_by"]), (&json!(real.status), &json!("ai-burst")));
    for name in ["retry-after", "x-ratelimit-limit", "x-ratelimit-bucket"] {
        real.expect_header(name, explained["headers"][name].as_str().unwrap());
    }
    let text = words(&gateway.run(&arguments).await.expect(0).stdout);
    for part in [
        "Caller user:u7",
        "ai-burst 10 / 1m limit household:h7 + user:u7 1 0 refuses",
        "apiKey it is for auth = api_key, and the request has session",
        "login-ip it is for /auth/*",
    ] {
        assert_contains(&text, part);
    }
    assert!(!text.contains(&token));
}

#[tokio::test]
async fn explain_names_plans_exemptions_and_missing_prices() {
    for (contract, arguments, part) in [
        (
            "plans",
            &["/", "--as=user=u", "--as=plan=Enterprise"][..],
            "day unlimited / day plan enterprise user:u",
        ),
        ("buckets", &["/health"], "anonymous the route is exempt"),
        ("layers", &["POST /v1/agents/a", "--as=key=k2"], "403 Forbidden"),
        ("layers", &["/", "--as=key=k3"], "budget it spares kind = subscription"),
        ("layers", &["POST /v1/chat/completions", "--as=key=k1", "--as=model=big"], "unpriced_model"),
    ] {
        let output = Setup::contract(contract).run(&[&["explain"], arguments].concat()).await.expect(0);
        assert_contains(&words(&output.stdout), part);
    }
}

#[tokio::test]
async fn check_warns_and_still_succeeds() {
    let output =
        Setup::policy("limits.a = { concurrent = 1, routes = '/a' }").run(&["check"]).await.expect(0);
    assert_contains(&output.stdout, "warning: no limit covers all routes for callers without a credential");
}

#[tokio::test]
async fn a_scenario_cannot_pass_on_a_mistyped_key_or_unpriced_tokens() {
    let run = async |step: &str| {
        let scenario = format!("[[scenario]]\nname = 'one'\nsteps = [{{ {step}, expect = 200 }}]");
        Setup::contract("layers").file("pegel.test.toml", scenario).run(&["test"]).await
    };
    run("send = '/', as.key = 'K1'").await.expect(2).expect_error("no key `K1`");
    run("send = '/', as = { key = 'stored', user = 'u' }").await.expect(0);
    let output = run("send = 'POST /v1/chat/completions', as.key = 'k1', input_tokens = 9").await.expect(1);
    assert_contains(&output.stdout, "names no model");
}

#[tokio::test]
async fn explain_keeps_requests_running_and_spares_the_gateways_own_page() {
    let setup = Setup::policy("docs.page = '/limits'\nlimits.open = { concurrent = 1 }");
    for (path, status) in [("/", 429), ("/limits", 200)] {
        let output = setup.run(&["explain", path, "--times=2", "--takes=1s", "--json"]).await;
        assert_eq!(output.expect(0).json()["status"], status);
    }
}
