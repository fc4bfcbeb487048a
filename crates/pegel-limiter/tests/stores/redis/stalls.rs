//! A store that stalls, falls behind or is full.

use futures_util::future::{join, join_all};
use pegel_limiter::Settlement;

use super::servers::Server;
use super::{PATIENT, at, beside, eventually};
use crate::rig::Rig;

const POLICY: &str = "[limits]
    places = { concurrent = 1 }
    tokens = { tokens = 1000, window = 'day' }";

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
    let (server, policy) =
        (Server::start(""), "[limits.strict]\nrequests = 9999\nwindow = 'day'\noutage = 'refuse'");
    let rig = Rig::new(at(&format!("redis://{}?{PATIENT}", server.address())), policy).await;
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
