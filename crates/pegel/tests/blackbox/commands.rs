//! `check`, `schema` and `init`, and what all commands share.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::harness::{SESSION_SECRET, Setup, assert_contains, json, repository};

const TEMPLATES: [&str; 4] = ["starter", "buckets", "plans", "layers"];

fn is_private(setup: &Setup, file: &str) -> bool {
    fs::metadata(setup.path(file)).unwrap().permissions().mode() & 0o077 == 0
}

#[tokio::test]
async fn bad_usage_exits_with_2_and_suggests_what_was_meant() {
    Setup::empty().run(&["completion", "bash"]).await.expect(2).expect_error("'completions'");
    Setup::empty().run(&["init", "plan"]).await.expect(2).expect_error("'plans'");
}

#[tokio::test]
async fn completions_know_the_options() {
    assert_contains(&Setup::empty().run(&["completions", "bash"]).await.expect(0).stdout, "--config");
}

#[tokio::test]
async fn check_summarises_a_policy_and_creates_no_store() {
    let setup = Setup::contract("layers");
    let summary = setup.run(&["check"]).await.expect(0).stdout;
    let words = summary.split_whitespace().collect::<Vec<_>>().join(" ");
    for line in [
        "pegel.toml is valid.",
        "ip 20 requests / 1s, burst 40 ip all routes",
        "rpm 20 requests / 1m, sliding key all routes",
        "agents 2 slots key /v1/agents/*",
        "budget 50 EUR / month key all routes unless kind = subscription",
        "context 800000 characters request",
        "PLAN agents no-agents 0",
        "3 keys from a file",
        "Europe/Berlin",
    ] {
        assert_contains(&words, line);
    }
    assert!(!setup.path("pegel.db").exists());
}

#[tokio::test]
async fn check_prints_json() {
    let summary = Setup::contract("plans").run(&["check", "--json"]).await.expect(0).json();
    assert_eq!((&summary["valid"], &summary["identity"]["keys"]), (&json!(true), &json!(2)));
    let day = &summary["limits"][2];
    assert_eq!(
        [&day["name"], &day["amount"], &day["window"]],
        [&json!("day"), &json!(10_000), &json!("day")]
    );
    assert_eq!(day["plans"]["enterprise"], json!({ "amount": "unlimited" }));
}

#[tokio::test]
async fn check_shows_no_secrets() {
    let setup = Setup::policy(
        "store.url = 'redis://user:${SESSION_SECRET}@127.0.0.1:1'
         identity = { keys.file = 'keys.csv', sessions.secret = '${SESSION_SECRET}' }
         upstreams.a = { url = '${UPSTREAM}', headers = { Authorization = 'Bearer ${SESSION_SECRET}' } }",
    )
    .file("keys.csv", format!("id,key\nk1,{SESSION_SECRET}\n"));
    for arguments in [&["check"][..], &["check", "--json"]] {
        let output = setup.run(arguments).await.expect(0);
        assert!(!format!("{output:?}").contains(SESSION_SECRET), "{output:?}");
    }
}

#[tokio::test]
async fn an_invalid_policy_exits_with_2_and_shows_the_place() {
    let setup = Setup::empty().file("other.toml", "[limits.a]\nrequests = 1\nwindow = '1m'\nper = 'usr'\n");
    let output = setup.run(&["check", "--config", "other.toml"]).await.expect(2);
    for part in ["other.toml:4:", "per = 'usr'", "did you mean `user`?"] {
        assert_contains(&output.stderr, part);
    }
    let report =
        setup.clone().env("PEGEL_CONFIG", "other.toml").run(&["check", "--json"]).await.expect(2).json();
    assert_eq!((&report["valid"], &report["errors"][0]["line"]), (&json!(false), &json!(4)));
    setup.run(&["check"]).await.expect(2).expect_error("pegel.toml").expect_error("`pegel init`");
}

#[tokio::test]
async fn check_names_faults_that_the_eye_misses() {
    let unusable_key =
        r#"identity.sessions.public_key = "-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----""#;
    for (policy, cause) in [
        ("\r\n", "the policy is empty"),
        ("time_zone =\u{a0}'UTC'", "U+00A0"),
        ("time_zone = “UTC”", "straight quotes"),
        (unusable_key, "a key that cannot be used"),
    ] {
        Setup::empty().file("pegel.toml", policy).run(&["check"]).await.expect(2).expect_error(cause);
    }
}

#[tokio::test]
async fn a_policy_is_read_as_windows_saves_it() {
    let policy = "\u{feff}# Grüße\r\n[limits.a]\r\nrequests = 7\r\nwindow = '1m'\r\n";
    let utf16: Vec<u8> = policy.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [policy.as_bytes(), &utf16] {
        let summary =
            Setup::empty().file("pegel.toml", bytes).run(&["check", "--json"]).await.expect(0).json();
        assert_eq!(summary["limits"][0]["amount"], 7);
    }
}

#[tokio::test]
async fn the_committed_schema_is_current() {
    let schema = Setup::empty().run(&["schema"]).await.expect(0).stdout;
    let committed = fs::read_to_string(repository().join("pegel.schema.json")).unwrap();
    assert!(schema == committed, "run: target/debug/pegel schema > pegel.schema.json");
}

#[tokio::test]
async fn the_templates_have_the_limits_of_the_contract_examples() {
    for name in &TEMPLATES[1..] {
        let setup = Setup::empty().without_env("SESSION_SECRET");
        setup.run(&["init", name]).await.expect(0);
        let own = setup.run(&["check", "--json"]).await.expect(0).json();
        let example = Setup::contract(name).run(&["check", "--json"]).await.expect(0).json();
        for field in ["limits", "plans", "exempt", "style", "idempotency"] {
            assert_eq!(own[field], example[field], "{name}: {field}");
        }
    }
}

#[tokio::test]
async fn init_makes_fresh_secrets_that_only_their_owner_can_read() {
    let (one, other) = (Setup::empty(), Setup::empty());
    for setup in [&one, &other] {
        setup.run(&["init", "buckets", "--config", "new/policy.toml"]).await.expect(0);
    }
    for file in ["new/policy.toml", "new/keys.csv"] {
        assert_ne!(one.read(file), other.read(file));
        assert!(is_private(&one, file), "{file}");
    }
}

#[tokio::test]
async fn init_overwrites_nothing() {
    for (existing, other) in [("pegel.toml", "keys.csv"), ("keys.csv", "pegel.toml")] {
        let setup = Setup::empty().file(existing, "mine");
        setup.run(&["init"]).await.expect(1).expect_error(&format!("{existing} already exists"));
        assert_eq!(setup.read(existing), "mine");
        assert!(!setup.path(other).exists());
    }
    let setup = Setup::empty();
    symlink("elsewhere", setup.path("keys.csv")).unwrap();
    setup.run(&["init"]).await.expect(1);
    assert!(!setup.path("elsewhere").exists() && !setup.path("pegel.toml").exists());
}
