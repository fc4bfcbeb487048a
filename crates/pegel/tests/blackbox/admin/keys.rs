//! The life of a key.

use super::{HOSTILE, PLANS, column, setup};
use crate::harness::json;

#[tokio::test]
async fn a_key_is_created_changed_rotated_and_revoked_across_restarts() {
    let mut gateway = setup(PLANS).start().await;
    let first = gateway.new_key(&["k1", "--plan", "Free", "--user", "u1"]).await;
    gateway.get("/").key(&first).await.expect_header("x-ratelimit-limit", 2);
    assert_eq!(gateway.upstream.last().header("pegel-user").unwrap(), "u1");
    gateway.operate(&["keys", "update", "k1", "--plan", "pro"]).await.expect(0);

    let rotated = gateway.operate_json(&["keys", "rotate", "k1", "--overlap", "1h"]).await;
    let second = rotated["secret"].as_str().unwrap();
    gateway.get("/").key(second).await.expect_header("x-ratelimit-remaining", 2);
    gateway.restart().await;
    let caller = async |key: &str| {
        gateway.get("/").key(key).await.expect(200);
        gateway.upstream.last().header("pegel-key")
    };
    assert_eq!(caller(&first).await.as_deref(), Some("k1"));
    gateway.advance("1h");
    assert_eq!((caller(&first).await, caller(second).await), (None, Some("k1".into())));

    gateway.operate(&["keys", "revoke", "k1", "--reason", "leaked"]).await.expect(0);
    assert_eq!(caller(second).await, None);
    gateway.operate(&["keys", "rotate", "k1"]).await.expect(1).expect_error("is revoked");
    gateway.operate(&["keys", "create", "k1"]).await.expect(1).expect_error("already");
    let audit = gateway.operate_json(&["audit"]).await;
    assert_eq!(column(&audit, "action"), ["key.revoke", "key.rotate", "key.update", "key.create"]);
    assert_eq!((&audit[0]["reason"], &audit[0]["actor"]), (&json!("leaked"), &json!("sam")));
    let shown = format!("{audit}{}{}", gateway.operate_json(&["keys", "list"]).await, gateway.log_text());
    assert!(!shown.contains(&first) && !shown.contains(second));
}

#[tokio::test]
async fn a_key_expires_and_can_be_prolonged() {
    let gateway = setup(&format!("identity.required = true\n{PLANS}")).start().await;
    let key = gateway.new_key(&["trial", "--expires", "2d"]).await;
    gateway.advance("2d");
    gateway.get("/").key(&key).await.expect(401);
    assert_eq!(gateway.admin_json("/v1/keys/trial").await["status"], "expired");
    gateway.operate(&["keys", "update", "trial", "--expires", "never"]).await.expect(0);
    gateway.get("/").key(&key).await.expect(200);
}

#[tokio::test]
async fn mistakes_change_nothing() {
    let gateway = setup(PLANS).start().await;
    for (args, code, cause) in [
        (&["create", "--plan", "por"][..], 2, "did you mean `pro`"),
        (&["create", "--set", "billing_day=32"], 2, "1 to 31"),
        (&["create", "--set", "key=acme"], 2, "no verified attribute"),
        (&["create", "--expires", "2020-01-01"], 2, "not in the future"),
        (&["create", "acme"], 1, "already"),
        (&["revoke", "acme"], 1, "keys file"),
        (&["revoke", "nobody"], 1, "no key"),
    ] {
        gateway.operate(&[&["keys"], args].concat()).await.expect(code).expect_error(cause);
    }
    assert_eq!(column(&gateway.operate_json(&["keys", "list"]).await, "id"), ["acme", "globex"]);
    assert_eq!(gateway.operate_json(&["audit"]).await, json!([]));
}

#[tokio::test]
async fn pages_merge_the_store_and_the_file() {
    let gateway = setup(PLANS).start().await;
    for id in ["zeta", "a", "gl"] {
        gateway.new_key(&[id]).await;
    }
    let (mut ids, mut path) = (Vec::new(), Some("/v1/keys?page_size=1".to_owned()));
    while let Some(next) = path {
        let page = gateway.admin_json(&next).await;
        ids.push(column(&page["items"], "id").concat());
        path = page["next"].as_str().map(|cursor| format!("/v1/keys?page_size=1&cursor={cursor}"));
    }
    assert_eq!(ids, ["a", "acme", "gl", "globex", "zeta"]);
    assert_eq!(column(&gateway.operate_json(&["keys", "list", "gl"]).await, "id"), ["gl", "globex"]);
}

#[tokio::test]
async fn a_hostile_id_stays_text_in_tables_headers_and_logs() {
    let mut gateway = setup(&format!("admin.access_log = 'access.log'\n{PLANS}")).start().await;
    let key = gateway.new_key(&[HOSTILE, "--user", HOSTILE]).await;
    assert_eq!(gateway.get("/").key(&key).times(3).await, [200, 200, 429]);
    assert_eq!(
        gateway.upstream.last().header("pegel-key").unwrap(),
        HOSTILE.replace('%', "%25").replace('\n', "%0A")
    );
    assert_eq!(gateway.operate(&["keys", "list", "="]).await.expect(0).stdout.lines().count(), 2);
    assert_eq!(gateway.operate_json(&["usage", HOSTILE]).await["limits"][0]["used"], "2");
    assert_eq!(gateway.operate_json(&["keys", "revoke", HOSTILE]).await["id"], HOSTILE);
    gateway.stop().await;
    assert!(gateway.log().iter().all(|event| event["level"].is_string()));
    let log = gateway.read("access.log");
    let lines: Vec<serde_json::Value> = log.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines.iter().map(|line| &line["attributes"]["key"]).collect::<Vec<_>>(), [HOSTILE; 3]);
}
