//! A store that stalls, falls behind or is full.

use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};
use pegel_limiter::{Expect, Limiter, Settlement, Span, migrate};

use super::servers::Server;
use super::{PATIENT, at, beside, eventually};
use crate::rig::{Place, Rig};

const POLICY: &str = "[limits]
    places = { concurrent = 1 }
    tokens = { tokens = 1000, window = 'day' }";
const STRICT: &str = "[limits.strict]\nrequests = 9999\nwindow = 'day'\noutage = 'refuse'";

async fn impatient(server: &Server, policy: &str) -> Rig {
    Rig::new(at(&format!("redis://{}?timeout=2s", server.address())), policy).await
}

async fn recovery(rig: &Rig) {
    eventually("recovery", async || rig.limiter.close().await.is_ok()).await;
}

fn used_tokens(output: u64) -> Settlement {
    let mut settlement = Settlement::nothing();
    settlement.usage.output = output;
    settlement
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_request_that_the_store_runs_late_keeps_its_place() {
    let server = Server::start("");
    let rig = impatient(&server, POLICY).await;
    let thaw = server.freeze();
    let _running = rig.admit("a", |_| {}).await.ticket;
    thaw();
    recovery(&rig).await;
    let other = beside(&rig, POLICY).await;
    for _ in 0..3 {
        assert_eq!(other.used("a", "places").await.0, 1);
        rig.advance("10s");
        rig.send("b", 1).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_request_that_the_store_runs_late_keeps_its_ledger_entry() {
    let server = Server::start("");
    let rig = impatient(&server, POLICY).await;
    let thaw = server.freeze();
    rig.admit("a", |request| request.tokens = 5).await.ticket.settle(used_tokens(2));
    thaw();
    recovery(&rig).await;
    let outputs: Vec<_> = rig.ledger().await.iter().map(|entry| entry.usage.output).collect();
    assert_eq!((outputs, rig.used("a", "tokens").await), (vec![2], (2, 0)));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn requests_that_queue_past_the_deadline_start_an_outage() {
    let server = Server::start("");
    let rig = Rig::new(at(&format!("redis://{}?{PATIENT}", server.address())), STRICT).await;
    // The store answers each call in time. What the first could not carry has then waited for so long.
    let refused_after = async |wait| {
        let thaw = server.freeze();
        let waiting = async {
            for _ in 0..100 {
                tokio::task::yield_now().await;
            }
            rig.advance(wait);
            thaw();
        };
        let statuses = join(join_all((0..1_000).map(|_| rig.send("a", 1))), waiting).await.0.concat();
        statuses.iter().filter(|&&status| status == 503).count() as u64
    };
    assert_eq!(refused_after("29s").await, 0);
    let refused = refused_after("31s").await;
    assert!(refused >= 1_000 - 256, "{refused}");
    recovery(&rig).await;
    assert_eq!(rig.used("a", "strict").await.0, 2_000 - refused);
}

/// The server is full until its records expire, in two days. It has one ledger entry too.
async fn fill(server: &Server, rig: &Rig) {
    rig.admit("a", |request| request.tokens = 5).await.ticket.settle(used_tokens(2));
    let expires_at = rig.time.now() + Span::from_seconds(2 * 86_400);
    for key in 0..64 {
        rig.limiter
            .records()
            .put("t", &key.to_string(), vec![0; 1 << 17], expires_at, Expect::Any)
            .await
            .unwrap();
    }
    server.ask("CONFIG SET maxmemory 6mb");
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_full_store_recovers_when_its_content_expires() {
    let server = Server::start("");
    let rig = impatient(&server, POLICY).await;
    fill(&server, &rig).await;
    eventually("the outage", async || rig.limiter.fault().is_some()).await;
    rig.advance("2d");
    recovery(&rig).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_full_store_can_be_left_or_trimmed_by_a_new_node() {
    let server = Server::start("");
    let rig = impatient(&server, POLICY).await;
    fill(&server, &rig).await;
    let Rig { limiter, time, place } = rig;
    drop(limiter);
    let file = Place::file();
    let [from, to] = [&place, &file].map(|place| place.policy("").store.url);
    let moved = migrate(&from, &to, &time.clock()).await.unwrap();
    assert_eq!((moved.records, moved.ledger), (64, 1));
    time.set(time.now() + Span::from_seconds(2 * 86_400));
    let policy = place.policy(&format!("{POLICY}\n[store]\nkeep_ledger = '1d'"));
    let rig = Rig { limiter: Limiter::open(policy, time.clock()).await.unwrap(), time, place };
    assert!(rig.ledger().await.is_empty());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_hold_that_does_not_fit_the_backlog_takes_nothing_from_others() {
    let server = Server::start("");
    let rig = impatient(&server, POLICY).await;
    rig.admit("a", |request| request.tokens = 50).await.ticket.settle(used_tokens(50));
    let mut filler = rig.admit("b", |_| {}).await.ticket;
    let thaw = server.freeze();
    eventually("the outage", async || rig.limiter.fault().is_some()).await;
    for _ in 0..200_000 {
        filler = rig.limiter.resume(filler.detach(rig.time.now()).unwrap());
    }
    let running = rig.admit("a", |request| request.tokens = 40).await.ticket;
    thaw();
    recovery(&rig).await;
    running.settle(used_tokens(10));
    assert_eq!(rig.used("a", "tokens").await, (60, 0));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_frozen_primary_of_a_cluster_stops_only_its_own_subjects() {
    let nodes = Server::cluster();
    let url = format!("redis+cluster://{}?timeout=1s", nodes[0].address());
    let rig = Rig::new(at(&url), STRICT).await;
    let users: Vec<_> = (0..60).map(|number| number.to_string()).collect();
    let sweep = async || join_all(users.iter().map(|user| rig.send(user, 1))).await.concat();
    let thaw = nodes[1].freeze();
    let (first, since) = (sweep().await, Instant::now());
    // The client's own deadlines run on the real clock, and a new connection takes some seconds to give up on a node.
    let mut last = first.clone();
    while last == first && since.elapsed() < Duration::from_secs(10) {
        tokio::time::sleep(Duration::from_millis(100)).await;
        last = sweep().await;
    }
    thaw();
    assert!(first.contains(&200) && first.contains(&503));
    assert_eq!(last, first);
    recovery(&rig).await;
}
