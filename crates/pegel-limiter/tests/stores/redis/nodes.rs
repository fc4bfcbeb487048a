//! What nodes share, and what they spare the store.

use futures_util::FutureExt;
use futures_util::future::join_all;
use pegel_core::Attribute;
use pegel_core::policy::key_digest;
use pegel_limiter::{Clock, Expect, KEYS, Limiter, Money, Request, Span, Timestamp};
use serde_json::json;

use super::servers::Server;
use super::{PATIENT, at, beside, cluster, eventually, single};
use crate::rig::{Rig, spent, user};

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn changes_to_keys_reach_other_nodes() {
    for place in [single(), cluster()] {
        let first = Rig::new(place, "").await;
        let (second, sha256) = (beside(&first, "").await, key_digest(b"secret"));
        let key =
            json!({ "identity": { "key": "k" }, "secrets": [{ "sha256": hex::encode(sha256) }] }).to_string();
        for _ in 0..2 {
            first
                .limiter
                .records()
                .put(KEYS, "k", key.clone().into(), Timestamp::NEVER, Expect::Any)
                .await
                .unwrap();
            eventually("the key", async || second.limiter.stored_key(&sha256).is_some()).await;
            assert!(beside(&first, "").await.limiter.stored_key(&sha256).is_some());
            assert!(second.limiter.records().delete(KEYS, "k", Expect::Any).await.unwrap());
            eventually("the revocation", async || first.limiter.stored_key(&sha256).is_none()).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_expired_key_leaves_every_node() {
    let first = Rig::new(single(), "").await;
    let (second, sha256) = (beside(&first, "").await, key_digest(b"secret"));
    let key = json!({ "identity": { "key": "k" }, "secrets": [{ "sha256": hex::encode(sha256) }] });
    let soon = first.time.now() + Span::from_seconds(60);
    first.limiter.records().put(KEYS, "k", key.to_string().into(), soon, Expect::Any).await.unwrap();
    eventually("the key", async || second.limiter.stored_key(&sha256).is_some()).await;
    first.advance("1m");
    eventually("its end", async || second.limiter.stored_key(&sha256).is_none()).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn nodes_on_the_clock_of_the_store_admit_exactly_the_limit() {
    let place = single();
    let policy = || {
        place.policy("[limits.rate]\nrequests = 5\nwindow = '1000h'\nburst = 5\n[limits.day]\nrequests = 99\nwindow = 'day'")
    };
    let nodes = [
        Limiter::open(policy(), Clock::system()).await.unwrap(),
        Limiter::open(policy(), Clock::system()).await.unwrap(),
    ];
    let identity = user("a");
    let request = Request::default().by(&identity);
    let admissions = join_all(nodes.iter().cycle().take(100).map(|node| node.admit(&request))).await;
    assert_eq!(admissions.iter().filter(|one| one.decision.is_admitted()).count(), 5);
    assert!(Clock::system().now() - admissions[0].decision.now < Span::from_seconds(60));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_caller_who_leaves_before_the_reply_holds_nothing() {
    let policy = "[attributes]\nagent = { header = 'X-Agent' }\n[limits]
        rate = { requests = 5, window = '1h', per = 'household' }
        agents = { slots = 1, holder = 'agent', idle = '1h' }
        budget = { spend = '1 EUR', window = 'day' }";
    for place in [single(), cluster()] {
        let rig = Rig::new(place, policy).await;
        let shape = |request: &mut Request<'_>| {
            request.spend = Money(7);
            request.attributes.push((Attribute::named("agent"), "x".into()));
        };
        // A user whose reply came at once shows nothing.
        let left = (0..5).map(|number| number.to_string()).enumerate();
        let (stayed, name) =
            { left }.find(|(_, name)| rig.admit(name, shape).now_or_never().is_none()).unwrap();
        rig.limiter.close().await.unwrap();
        rig.limiter.close().await.unwrap();
        let used = join_all(["rate", "agents", "budget"].map(|limit| rig.used(&name, limit))).await;
        assert_eq!((used, rig.ledger().await.len()), (vec![(stayed as u64, 0), (0, 0), (0, 0)], stayed));
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_flood_is_refused_locally_and_still_counted() {
    let policy = "[limits]
        rate = { requests = 1, window = '1m' }
        flood = { requests = 5000, window = '1h', count_refused = true }";
    let server = Server::start("");
    let rig = Rig::new(at(&format!("redis://{}?{PATIENT}", server.address())), policy).await;
    assert_eq!(rig.send("a", 2_001).await[1..], [429; 2_000]);
    assert_eq!(rig.used("a", "flood").await.0, 2_001);
    let calls = server.info("cmdstat_evalsha");
    assert!(calls["calls=".len()..].split(',').next().unwrap().parse::<u32>().unwrap() < 200, "{calls}");
    rig.advance("59s900ms");
    assert_eq!(rig.send("a", 2).await, [429, 429]);
    rig.advance("100ms");
    assert_eq!(rig.send("a", 1).await, [200]);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_refused_caller_is_kept_for_a_window_that_has_grown() {
    let (server, policy) = (Server::start(""), "[limits.rate]\nrequests = 1\nwindow = '1m'");
    let mut rig = Rig::new(at(&format!("redis://{}?{PATIENT}", server.address())), policy).await;
    rig.send("a", 1).await;
    rig.reload(&policy.replace("1m", "1h")).await.unwrap();
    assert_eq!(rig.send("a", 1).await, [429]);
    assert!(server.ask(&format!("TTL pegel:{{0}}:{}", rig.subject("a"))).parse::<u32>().unwrap() > 2_900);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn everything_but_the_settings_has_an_end() {
    let policy = "[limits]
        rate = { requests = 9, window = '1m', per = 'ip' }
        bucket = { requests = 9, window = '1m', burst = 9 }
        places = { concurrent = 1, per = 'household' }
        budget = { spend = '1 EUR', window = 'day' }
        [store]\nkeep_ledger = '2d'";
    let server = Server::start("");
    let rig = Rig::new(at(&format!("redis://{}?{PATIENT}", server.address())), policy).await;
    rig.hold("a", "0.5").await.ticket.settle(spent("0.1"));
    let soon = rig.time.now() + Span::from_seconds(60);
    rig.limiter.records().put("t", "k", vec![1], soon, Expect::Any).await.unwrap();
    rig.advance("2d1s");
    let endless = || {
        let keys = server.ask("KEYS *");
        keys.lines().filter(|key| server.ask(&format!("TTL {key}")) == "-1").collect::<Vec<_>>().join(" ")
    };
    eventually("the trimming", async || endless() == "pegel:{0}:settings").await;
    assert_eq!(server.ask("DBSIZE"), "5");
}
