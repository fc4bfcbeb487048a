//! What a new user does first: `demo`, `init`, and `serve` with no policy.

use std::path::Path;

use tokio::process::Command;

use crate::harness::{ADMIN_TOKEN, Gateway, Output, Setup, assert_contains, eventually};

async fn start_demo() -> (Gateway, Vec<String>) {
    let demo = Setup::empty().start_command(&["demo"]).await;
    eventually("the demo's text", async || demo.stdout().contains("Ctrl-C")).await;
    let commands =
        demo.stdout().lines().filter(|line| line.starts_with("  curl ")).map(String::from).collect();
    (demo, commands)
}

fn word_with<'t>(text: &'t str, part: &str) -> &'t str {
    text.split([' ', '\'', '\n']).find(|word| word.contains(part)).unwrap()
}

#[tokio::test]
async fn the_demo_limits_its_printed_key_and_leaves_nothing_behind() {
    let (mut demo, commands) = start_demo().await;
    let hello = demo.get("/hello").key(word_with(&commands[0], "pegel_"));
    hello.clone().await.expect(200).expect_header("x-ratelimit-remaining", 4).expect_text("alice");
    assert_eq!(hello.times(5).await, [200, 200, 200, 200, 429]);

    let text = demo.stdout();
    let policy = Path::new(word_with(&text, "pegel-demo-").trim_end_matches('.'));
    assert!(policy.exists());
    demo.signal("INT").await;
    assert_eq!(demo.wait().await, Some(0));
    assert!(!policy.parent().unwrap().exists() && !demo.path("pegel.db").exists());
}

#[tokio::test]
async fn the_demo_links_to_a_dashboard_that_has_traffic() {
    let (demo, _) = start_demo().await;
    assert_contains(&demo.stdout(), &format!("http://{}/#token={ADMIN_TOKEN}", demo.listener("admin").await));
    let overview = demo.admin("GET", "/v1/overview").await;
    eventually("traffic", async || overview.clone().await.text().contains("key:acme")).await;
}

#[tokio::test]
#[ignore = "needs curl; run scripts/test"]
async fn the_demos_curl_lines_do_what_it_says() {
    let (_demo, commands) = start_demo().await;
    let mut printed = Vec::new();
    for line in commands {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &line]).env("no_proxy", "*");
        printed.push(Output::of(shell).await.expect(0).stdout.to_lowercase());
    }
    assert!(printed[0].starts_with("http/1.1 200") && printed[0].contains("x-ratelimit-remaining: 4"));
    assert_eq!(printed[1], "200\n200\n200\n200\n429\n");
    assert!(printed[2].starts_with("http/1.1 429") && printed[2].contains("retry-after: "));
    assert_eq!(printed[3], "429\n200\n200\n");
}

#[tokio::test]
async fn every_template_runs_as_written() {
    for (template, amount) in [("starter", 60), ("buckets", 1_000), ("plans", 60), ("layers", 5)] {
        let setup = Setup::empty().without_env("SESSION_SECRET");
        let written = setup.run(&["init", template, "--upstream", &setup.upstream.url()]).await.expect(0);
        let gateway = setup.start().await;
        let answer = gateway.get("/").key(word_with(&written.stdout, "pegel_")).await;
        answer.expect(200).expect_header("x-ratelimit-limit", amount);
        assert_eq!(gateway.upstream.last().header("pegel-key").unwrap(), "alice");
    }
}

#[tokio::test]
async fn an_upstream_alone_is_enough_and_the_printed_policy_is_the_one_in_force() {
    let mut gateway = Setup::empty().start().await;
    let amount = gateway.get("/").await.expect(200).number("x-ratelimit-limit");
    gateway.stop().await;
    assert_contains(&gateway.stdout(), "[limits.");
    let again = Gateway::start(&gateway.stdout()).await;
    again.get("/").await.expect_header("x-ratelimit-limit", amount);
}

/// Behind a load balancer, all callers would otherwise share its address and one quota.
#[tokio::test]
async fn a_limit_per_address_needs_trusted_proxies_stated() {
    let policy = "limits.a = { per = 'ip', requests = 1, window = '1m' }";
    Setup::policy(policy).fail_to_start().await.expect(2).expect_error("trusted_proxies");
    Gateway::start(&format!("trusted_proxies = []\n{policy}")).await.get("/").await.expect(200);
}
