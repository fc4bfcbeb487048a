//! Servers that Pegel must refuse, and ones that need credentials.

use std::process::Command;

use pegel_limiter::{Expect, KEYS, Limiter, Timestamp};

use super::servers::{Server, free_port};
use super::{CLUSTER, PATIENT, at, eventually, single};
use crate::rig::{Place, Rig, Time, status};

const RATE: &str = "[limits.rate]\nrequests = 1\nwindow = '1h'";
const BUDGET: &str = "[limits.budget]\nspend = '1 EUR'\nwindow = 'day'";

async fn refusal(place: Place, policy: &str) -> String {
    Limiter::open(place.policy(policy), Time::start().clock()).await.unwrap_err().to_string()
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_server_that_would_forget_is_refused() {
    let server = Server::start("maxmemory-policy volatile-lru\nappendonly no");
    let url = format!("redis://{}?{PATIENT}", server.address());
    assert!(refusal(at(&url), RATE).await.contains("`volatile-lru`, which silently drops counters"));
    server.ask("CONFIG SET maxmemory-policy noeviction");
    assert!(refusal(at(&url), BUDGET).await.contains("would lose the budget `budget`"));
    assert!(
        refusal(at(&url), "[idempotency]\nroutes = 'POST /*'")
            .await
            .contains("would lose idempotency records")
    );
    let mut rig = Rig::new(at(&url), RATE).await;
    let stored = rig.limiter.records().put(KEYS, "k", vec![], Timestamp::NEVER, Expect::Any).await;
    assert!(stored.unwrap_err().to_string().contains("would lose keys"));
    assert_eq!(Rig::new(at(&format!("{url}&volatile=true")), BUDGET).await.send("a", 1).await, [200]);
    server.ask("CONFIG SET appendonly yes");
    rig.reload(BUDGET).await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn other_mistakes_are_named() {
    let node = at(&format!("redis://{}?{PATIENT}", CLUSTER[0].address()));
    assert!(refusal(node, RATE).await.contains("redis+cluster://"));
    assert!(refusal(single(), &BUDGET.replace("1 EUR", "9007200 EUR")).await.contains("below 9007199.25"));
    let server = Server::start("");
    let url = format!("redis://{}?{PATIENT}", server.address());
    server.ask(r#"SET pegel:{0}:settings {"format":2}"#);
    assert!(refusal(at(&url), RATE).await.contains("has format 2"));
    server.ask("SET pegel:{0}:settings other");
    assert!(refusal(at(&url), RATE).await.contains("another `prefix`"));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn money_waits_for_the_replica() {
    let primary = Server::start("");
    let replica = primary.replica();
    let rig = Rig::new(at(&format!("redis://{}?timeout=2s", primary.address())), BUDGET).await;
    eventually("a confirmed hold", async || rig.hold("a", "0.01").await.decision.is_admitted()).await;
    let thaw = replica.freeze();
    assert_eq!(status(&rig.hold("b", "0.1").await.decision), 503);
    assert_eq!(rig.used("b", "budget").await, (0, 0));
    eventually("the primary to go on alone", async || rig.hold("b", "0.1").await.decision.is_admitted())
        .await;
    thaw();
}

#[tokio::test]
#[ignore = "needs redis-server and openssl; run scripts/test"]
async fn tls_and_an_acl_user_with_its_own_keys_only() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=store \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false";
    assert!(
        Command::new("openssl").args(make.split(' ')).current_dir(&folder).output().unwrap().status.success()
    );
    let [cert, key] = ["cert", "key"].map(|name| folder.path().join(name).display().to_string());
    let _server = Server::start(&format!(
        "tls-port {port}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-ca-cert-file {cert}
         user pegel on >p@ss ~eu:* +@read +@write +@scripting +@connection +info +time +wait +cluster|slots"
    ));
    let url = format!("rediss://pegel:p%40ss@127.0.0.1:{port}/1?prefix=eu&{PATIENT}&cert={cert}&key={key}");
    let rig = Rig::new(at(&format!("{url}&ca={cert}")), &format!("{RATE}\n{BUDGET}")).await;
    assert_eq!((status(&rig.hold("a", "0.1").await.decision), rig.send("a", 1).await), (200, vec![429]));
    assert!(refusal(at(&url), RATE).await.contains("certificate"));
    let why = refusal(at(&format!("{}&ca={cert}", url.replace("p%40ss", "wrong"))), RATE).await;
    assert!(why.contains("WRONGPASS") && !why.contains("wrong"), "{why}");
}
