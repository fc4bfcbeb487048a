//! Moving a store's content to another.

use futures_util::future::join;
use pegel_core::Attribute;
use pegel_core::policy::key_digest;
use pegel_limiter::{Error, Expect, KEYS, Limiter, Listing, Migrated, Timestamp, migrate};
use serde_json::json;

use super::servers::Server;
use super::{PATIENT, at, cluster, eventually, single};
use crate::rig::{Place, Rig, Time, money, spent};

const POLICY: &str = "[attributes]\nagent = { header = 'X-Agent' }\n[limits]
    fixed = { requests = 9, window = 'month' }
    sliding = { requests = 9, window = '1h', sliding = true }
    bucket = { requests = 7, window = '1h', burst = 9 }
    tokens = { tokens = 99, window = '1h' }
    budget = { spend = '1 EUR', window = 'day' }
    agents = { slots = 2, holder = 'agent', idle = '1h' }
    login = { attempts = 2, window = '1h' }";

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_round_trip_through_every_store_changes_nothing() {
    let mut rig = Rig::new(Place::file(), POLICY).await;
    for _ in 0..3 {
        let admission = rig.admit("a", |request| {
            (request.tokens, request.spend) = (5, money("0.2"));
            request.attributes.push((Attribute::named("agent"), "ä".into()));
        });
        drop(admission.await);
        rig.advance("1s");
    }
    rig.hold("b", "0.3").await.ticket.settle(spent("0.1"));
    let sha256 = key_digest(b"secret");
    let key =
        json!({ "identity": { "key": "k" }, "secrets": [{ "sha256": hex::encode(sha256) }] }).to_string();
    rig.limiter.records().put(KEYS, "k", key.into(), Timestamp::NEVER, Expect::Any).await.unwrap();
    for number in 0..250_u8 {
        rig.limiter
            .records()
            .put("t", &number.to_string(), vec![number], Timestamp::NEVER, Expect::Any)
            .await
            .unwrap();
    }
    let content = async |rig: &Rig| {
        let decision =
            rig.limiter.dry_run(&pegel_limiter::Request::default().by(&crate::rig::user("a"))).await;
        let standings: Vec<_> = decision.checks.iter().map(|check| check.standing).collect();
        let locked = rig.limiter.occupied(rig.limiter.policy().limit("login").unwrap(), 9).await.unwrap();
        let records = rig.limiter.records().list("t", Listing::default()).await.unwrap();
        assert!(rig.limiter.stored_key(&sha256).is_some() && locked.len() == 1 && records.len() == 250);
        (standings, locked, records, rig.ledger().await)
    };
    let original = content(&rig).await;
    for place in [single(), cluster(), Place::file()] {
        let Rig { limiter, time, place: earlier } = rig;
        drop(limiter);
        let [from, to] = [&earlier, &place].map(|place| place.policy("").store.url);
        let moved = migrate(&from, &to, &time.clock()).await.unwrap();
        assert_eq!((moved.records, moved.ledger), (251, 3));
        rig = Rig { limiter: Limiter::open(place.policy(POLICY), time.clock()).await.unwrap(), time, place };
        assert_eq!(content(&rig).await, original);
    }
}

fn on(server: &Server) -> Place {
    at(&format!("redis://{}?{PATIENT}", server.address()))
}

async fn copy(from: &Server, to: &Server) -> Result<Migrated, Error> {
    let [from, to] = [from, to].map(|server| on(server).policy("").store.url);
    migrate(&from, &to, &Time::start().clock()).await
}

/// A node starts, spends and stops while the copy waits for its target.
async fn disturbed_copy(source: &Server, target: &Server) -> Error {
    target.ask("CLIENT PAUSE 60000 WRITE");
    let disturbing = async {
        eventually("the copy to begin", async || target.info("blocked_clients") == "1").await;
        Rig::new(on(source), POLICY).await.hold("a", "0.3").await.ticket.settle(spent("0.1"));
        target.ask("CLIENT UNPAUSE");
    };
    join(copy(source, target), disturbing).await.0.unwrap_err()
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_node_that_uses_the_source_at_any_time_fails_the_copy() {
    let (source, target) = (Server::start(""), Server::start(""));
    let running = Rig::new(on(&source), POLICY).await;
    assert!(copy(&source, &target).await.unwrap_err().to_string().contains("stop it"));
    assert_eq!(target.ask("DBSIZE"), "0");
    drop(running);
    assert!(disturbed_copy(&source, &target).await.to_string().contains("stop it"));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_second_try_keeps_nothing_of_the_first() {
    let (source, target) = (Server::start(""), Server::start(""));
    let node = async |server| Rig::new(on(server), POLICY).await;
    for key in ["kept", "removed"] {
        node(&source)
            .await
            .limiter
            .records()
            .put("t", key, vec![], Timestamp::NEVER, Expect::Any)
            .await
            .unwrap();
    }
    disturbed_copy(&source, &target).await;
    node(&source).await.limiter.records().delete("t", "removed", Expect::Any).await.unwrap();
    target.ask("SET other:{0}:records foreign");
    copy(&source, &target).await.unwrap();
    let moved = node(&target).await;
    let records = moved.limiter.records().list("t", Listing::default()).await.unwrap();
    assert_eq!(records.iter().map(|record| &record.key).collect::<Vec<_>>(), ["kept"]);
    assert_eq!(moved.used("a", "budget").await.0, money("0.1").0);
    assert_eq!(target.ask("GET other:{0}:records"), "foreign");
}
