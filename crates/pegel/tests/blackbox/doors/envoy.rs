//! `pegel import envoy`. The tests under /tests call the service with Envoy's own messages.

use crate::harness::{Output, Setup, assert_contains};

async fn import(yaml: &str) -> Output {
    Setup::empty().file("in.yaml", yaml).run(&["import", "envoy", "in.yaml"]).await
}

#[tokio::test]
async fn an_import_is_a_valid_policy_that_lists_what_differs() {
    let yaml = "\u{feff}domain: a.b c\r
descriptors:\r
  - { key: port, value: 8080, shadow_mode: true, rate_limit: { unit: WEEK, requests_per_unit: 5 } }\r
  - { key: port, value: 'a \"b\"', quota_mode: true, rate_limit: { name: n, unlimited: true } }\r
  - { key: Port, rate_limit: { name: n, unit: year, replaces: [{ name: other }] } }\r\n";
    let policy = import(yaml).await.expect(0).stdout;
    for part in ["[\"port=8080\"]", "\"7d\"", "shadow = true", "# - n: `quota_mode`", "# - n-2: `replaces`"] {
        assert_contains(&policy, part);
    }
    Setup::policy(&policy).run(&["check"]).await.expect(0);
}

#[tokio::test]
async fn what_the_original_would_not_load_is_refused() {
    for (descriptors, why) in [
        ("[{ key: a }, { key: a }]", "there twice"),
        ("[{ key: a, ratelimit: {} }]", "ratelimit"),
        ("[{ key: a, rate_limit: { unit: fortnight } }]", "`unit` must be"),
        ("[{ key: a, rate_limit: { unit: day, unlimited: true } }]", "has no `unit`"),
        ("[{ value: a }]", "key"),
    ] {
        import(&format!("domain: d\ndescriptors: {descriptors}")).await.expect(2).expect_error(why);
    }
}
