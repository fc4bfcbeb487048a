//! API keys, the headers of an auth proxy, and what the upstream learns of a caller.

use crate::harness::*;

const POLICY: &str = r#"
trusted_proxies = ["127.0.0.2"]

[identity]
attributes = ["cost_centre"]
keys.file = "keys.csv"
sessions = { secret = "${SESSION_SECRET}", cookie = "session" }
headers = { user = "Remote-User", plan = "Remote-Plan" }

[limits.minute]
requests = 2
window = "1m"

[plans.pro]
minute = 4
"#;
const KEYS: &str = "id,key,user,plan,cost_centre\nk1,key-one,Zoë,,sales\nk2,key-two,,pro,\n";

async fn start(policy: &str) -> Gateway {
    Setup::policy(policy).file("keys.csv", KEYS).start().await
}

#[tokio::test]
async fn junk_beside_a_valid_key_counts_for_that_key() {
    let gateway = start(POLICY).await;
    gateway.get("/").bearer("key-one").key("junk-1").await.expect(200);
    gateway.get("/").key("junk-2").key("key-one").await.expect(200);
    gateway.get("/").header("authorization", "bEARER  key-one").key("junk-3").await.expect(429);
    gateway.get("/").await.expect(200);
}

#[tokio::test]
async fn changing_junk_counts_as_anonymous_and_so_does_a_401() {
    let gateway = start(&POLICY.replace("[identity]", "[identity]\nrequired = true")).await;
    gateway.get("/").key("junk-1").await.expect(401);
    gateway.get("/").bearer("junk.2.x").await.expect(401);
    gateway.get("/").key("KEY-ONE").await.expect(429);
    gateway.get("/").key("key-one").await.expect(200);
    assert_eq!(gateway.upstream.count(), 1);
}

#[tokio::test]
async fn the_upstream_gets_verified_attributes_only() {
    let mut gateway = start(POLICY).await;
    let cookie = format!("session={}", session(json!({ "sub": "u9" })));
    gateway.get("/").key("key-one").header("cookie", cookie).header("pegel-plan", "pro").await.expect(200);
    let seen = gateway.upstream.last();
    let told = ["pegel-key", "pegel-user", "pegel-cost-centre", "pegel-plan"].map(|name| seen.header(name));
    assert_eq!(told, [Some("k1".into()), Some("Zo%C3%AB".into()), Some("sales".into()), None]);

    gateway.get("/").header("pegel-user", "admin").await.expect(200);
    assert_eq!(gateway.upstream.last().header("pegel-user"), None);
    assert_eq!(gateway.get("/").key("key-one").times(2).await, [200, 429]);
    gateway.stop().await;
    assert!(!gateway.log_text().contains("key-one"));
}

#[tokio::test]
async fn an_auth_proxy_is_believed_only_from_its_address() {
    let gateway = start(POLICY).await;
    let call = gateway
        .get("/")
        .header("remote-user", "ann")
        .header("remote-plan", "Pro")
        .header("remote_user", "root");
    assert_eq!(call.clone().times(3).await, [200, 200, 429]);
    assert_eq!(["remote-user", "pegel-user"].map(|name| gateway.upstream.last().header(name)), [None, None]);

    assert_eq!(call.clone().from("127.0.0.2").times(5).await, [200, 200, 200, 200, 429]);
    assert_eq!(gateway.upstream.last().header("pegel-user").unwrap(), "ann");
    assert_eq!(gateway.upstream.last().header("remote_user"), None);
    call.header("remote-user", "bob").from("127.0.0.2").await.expect(400);
}

#[tokio::test]
async fn keys_can_come_in_a_header_of_the_operators_choice() {
    let gateway = start(&POLICY.replace("keys.file", "keys.header = 'Api-Token'\nkeys.file")).await;
    gateway.get("/").header("api-token", "key-two").await.expect_header("x-ratelimit-limit", 4);
    gateway.get("/").key("key-two").await.expect_header("x-ratelimit-limit", 2);
}

#[tokio::test]
async fn a_key_that_leaves_the_file_ends_with_the_reload() {
    let gateway = start(POLICY).await;
    gateway.get("/").key("key-two").await.expect_header("x-ratelimit-limit", 4);
    gateway.write("keys.csv", "id,key,plan\nk1,key-one,\nk2,key-two,gold\n");
    assert_contains(&gateway.try_reload(POLICY).await.unwrap_err(), "keys.csv:3");
    gateway.get("/").key("key-two").await.expect_header("x-ratelimit-limit", 4);
    gateway.write("keys.csv", "id,key\nk1,key-one\n");
    gateway.reload(POLICY).await;
    gateway.get("/").key("key-two").await.expect_header("x-ratelimit-limit", 2);
}

#[tokio::test]
async fn strangers_cannot_use_up_a_quota_that_all_callers_share() {
    let shared = "[limits.all]\nper = 'global'\nrequests = 2\nwindow = 'day'";
    let gateway = start(&(POLICY.replace("[identity]", "[identity]\nrequired = true") + shared)).await;
    assert_eq!(gateway.get("/").key("junk").times(3).await, [401, 401, 429]);
    assert_eq!(gateway.get("/").key("key-two").times(3).await, [200, 200, 429]);
}
