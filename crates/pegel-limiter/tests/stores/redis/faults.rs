//! Faults of the store, while two nodes are under load.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::future::{Either, join, join_all, select};
use pegel_core::Attribute;
use pegel_limiter::{Admission, Expect, Money, Settlement, Timestamp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::servers::{Server, wait_until};
use super::{at, beside, eventually};
use crate::rig::{Rig, money, spent, status};

const POLICY: &str = "[limits]
    rate = { requests = 1000000000, window = '1h' }
    recent = { requests = 1000000000, window = '1h', sliding = true, per = 'household' }
    places = { concurrent = 1000 }
    tokens = { tokens = 1000000000, window = 'day' }
    budget = { spend = '1000 EUR', window = 'day' }";
const USERS: [&str; 4] = ["a", "b", "c", "d"];

#[derive(Default)]
struct Tally {
    admitted: AtomicU64,
    /// Each of them holds 3 and costs 1.
    paid: AtomicU64,
    unavailable: AtomicU64,
    is_over: AtomicBool,
}

impl Tally {
    /// Waits until a count has risen by enough to show that it goes on.
    fn rises(count: &AtomicU64) {
        let before = count.load(SeqCst);
        wait_until("more requests", || count.load(SeqCst) > before + 40);
    }

    /// The declared behaviour: money is refused, and all else goes on.
    fn shows_an_outage(&self) {
        Self::rises(&self.unavailable);
        Self::rises(&self.admitted);
    }
}

async fn send(rig: &Rig, user: &str, tally: &Tally) {
    for spend in [0, 3].into_iter().cycle().take_while(|_| !tally.is_over.load(SeqCst)) {
        let Admission { decision, ticket } =
            rig.admit(user, |request| (request.spend, request.tokens) = (Money(spend), 5)).await;
        tokio::time::sleep(Duration::from_millis(2)).await;
        if !decision.is_admitted() {
            assert_eq!((status(&decision), spend, decision.retry_after()), (503, 3, Some(1)));
            tally.unavailable.fetch_add(1, SeqCst);
            continue;
        }
        tally.admitted.fetch_add(1, SeqCst);
        tally.paid.fetch_add(spend.min(1), SeqCst);
        let mut settlement = Settlement { spend: Money(spend.min(1)), ..Settlement::nothing() };
        settlement.usage.output = 2;
        ticket.settle(settlement);
    }
}

/// What the store has in the end, and what it should have: requests twice over, places, tokens, spend and ledger.
async fn under_load(url: &str, fault: impl FnOnce(&Tally) + Send + 'static) -> ([u64; 6], [u64; 6]) {
    let first = Rig::new(at(url), POLICY).await;
    let (second, tally) = (beside(&first, POLICY).await, Arc::new(Tally::default()));
    let load =
        join_all([&first, &second].into_iter().flat_map(|rig| USERS.map(|user| send(rig, user, &tally))));
    let watched = Arc::clone(&tally);
    let faulting = async {
        let faulted = tokio::task::spawn_blocking(move || {
            Tally::rises(&watched.paid);
            fault(&watched);
            Tally::rises(&watched.paid);
        });
        let outcome = faulted.await;
        tally.is_over.store(true, SeqCst);
        outcome.unwrap();
    };
    join(load, faulting).await;
    for rig in [&first, &second] {
        eventually("recovery", async || rig.limiter.close().await.is_ok()).await;
    }
    let mut found = [0; 6];
    for user in USERS {
        for (sum, limit) in found
            .iter_mut()
            .zip(["rate", "", "places", "tokens", "budget"])
            .filter(|(_, limit)| !limit.is_empty())
        {
            *sum += first.used(user, limit).await.0;
        }
    }
    found[1] = first.used("a", "recent").await.0;
    found[5] = first.ledger().await.iter().map(|entry| entry.amount.0).sum();
    let (admitted, paid) = (tally.admitted.load(SeqCst), tally.paid.load(SeqCst));
    (found, [admitted, admitted, 0, 2 * admitted, paid, paid])
}

async fn counts_exactly(url: &str, fault: impl FnOnce(&Tally) + Send + 'static) {
    let (found, expected) = under_load(url, fault).await;
    assert_eq!(found, expected);
}

fn shared(config: &str) -> (Arc<parking_lot::Mutex<Server>>, String) {
    let server = Server::start(config);
    let url = format!("redis://{}", server.address());
    (Arc::new(server.into()), url)
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_store_that_is_killed_and_restarted_gets_what_it_missed() {
    let (server, url) = shared("");
    let victim = Arc::clone(&server);
    counts_exactly(&url, move |tally| {
        victim.lock().kill();
        tally.shows_an_outage();
        victim.lock().revive();
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_frozen_store_charges_nothing_twice_when_it_wakes() {
    let (server, url) = shared("");
    let victim = Arc::clone(&server);
    counts_exactly(&url, move |tally| {
        let thaw = victim.lock().freeze();
        tally.shows_an_outage();
        thaw();
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_emptied_script_cache_goes_unnoticed() {
    let (server, url) = shared("");
    let victim = Arc::clone(&server);
    counts_exactly(&format!("{url}?timeout=30s"), move |tally| {
        for _ in 0..3 {
            assert_eq!(victim.lock().ask("SCRIPT FLUSH"), "OK");
            Tally::rises(&tally.paid);
        }
        assert_eq!(tally.unavailable.load(SeqCst), 0);
    })
    .await;
}

/// Relays to `server`. While `losses` is above 0, a reply of the script closes the connection instead.
async fn lossy_relay(server: &Server, losses: Arc<AtomicU64>) -> String {
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), server.address());
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (server, losses) = (TcpStream::connect(&target).await.unwrap(), Arc::clone(&losses));
            let ((mut requests, mut back), (mut replies, mut onward)) =
                (client.into_split(), server.into_split());
            tokio::spawn(async move {
                let answering = async {
                    let mut buffer = vec![0; 1 << 16];
                    while let Ok(length @ 1..) = replies.read(&mut buffer).await {
                        let loses = || losses.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
                        if (buffer.starts_with(b"*2\r\n") && loses())
                            || back.write_all(&buffer[..length]).await.is_err()
                        {
                            return;
                        }
                    }
                };
                let asking = tokio::io::copy(&mut requests, &mut onward);
                let (Either::Left(_) | Either::Right(_)) =
                    select(Box::pin(answering), Box::pin(asking)).await;
            });
        }
    });
    format!("redis://{address}?timeout=30s")
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_call_whose_reply_is_lost_counts_once() {
    let (server, losses) = (Server::start(""), Arc::new(AtomicU64::new(0)));
    counts_exactly(&lossy_relay(&server, Arc::clone(&losses)).await, move |tally| {
        losses.store(12, SeqCst);
        wait_until("the losses", || losses.load(SeqCst) == 0);
        assert_eq!(tally.unavailable.load(SeqCst), 0);
    })
    .await;
}

fn sentinel_of_two() -> ([Server; 3], String) {
    let primary = Server::start("");
    let (replica, sentinel) = (primary.replica(), Server::sentinel(&primary));
    wait_until("the sentinel", || sentinel.ask("SENTINEL replicas main").contains("master-link-status\nok"));
    let url = format!("redis+sentinel://{}/main", sentinel.address());
    ([primary, replica, sentinel], url)
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_failover_loses_no_money_and_charges_nothing_twice() {
    let ([mut primary, _replica, _sentinel], url) = sentinel_of_two();
    let (found, expected) = under_load(&url, move |tally| {
        primary.kill();
        tally.shows_an_outage();
    })
    .await;
    // The last call of each node may not have reached the replica. A settlement in it leaves its hold charged.
    let in_flight = 2 * USERS.len() as u64;
    assert!((expected[0] - 2 * in_flight..=expected[0]).contains(&found[0]), "{found:?} {expected:?}");
    assert!((expected[4]..=expected[4] + 4 * in_flight).contains(&found[4]), "{found:?} {expected:?}");
    assert_eq!(found[5], found[4]);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_demoted_primary_that_keeps_its_sockets_is_left() {
    let ([_primary, replica, sentinel], url) = sentinel_of_two();
    let rig = Rig::new(at(&url), POLICY).await;
    let on_replica = format!("redis://{}?volatile=true", replica.address());
    wait_until("the failover", || sentinel.ask("SENTINEL FAILOVER main") == "OK");
    wait_until("the promotion", || replica.info("role") == "master");
    let direct = Rig::new(at(&on_replica), POLICY).await;
    eventually("counts on the new primary", async || {
        rig.send("a", 1).await;
        direct.used("a", "rate").await.0 > 0
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn resharding_a_cluster_loses_nothing() {
    let nodes = Arc::new(Server::cluster());
    let moving = Arc::clone(&nodes);
    counts_exactly(&format!("redis+cluster://{}", nodes[0].address()), move |_| {
        let mut moved = 0;
        for (from, to) in [(&moving[0], &moving[1]), (&moving[2], &moving[1]), (&moving[1], &moving[0])] {
            let (source, target) = (from.ask("CLUSTER MYID"), to.ask("CLUSTER MYID"));
            let subjects = from.ask(&format!("KEYS pegel:*}}:{}", "[0-9a-f]".repeat(32)));
            let mut slots: Vec<_> =
                subjects.lines().map(|key| from.ask(&format!("CLUSTER KEYSLOT {key}"))).collect();
            slots.sort();
            slots.dedup();
            for slot in slots {
                assert_eq!(to.ask(&format!("CLUSTER SETSLOT {slot} IMPORTING {source}")), "OK");
                assert_eq!(from.ask(&format!("CLUSTER SETSLOT {slot} MIGRATING {target}")), "OK");
                while let Some(key) = from.ask(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).lines().next() {
                    from.ask(&format!("MIGRATE 127.0.0.1 {} {key} 0 30000", to.port));
                }
                for node in [to, from] {
                    assert_eq!(node.ask(&format!("CLUSTER SETSLOT {slot} NODE {target}")), "OK");
                }
                moved += 1;
            }
        }
        assert!(moved > 0);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_cluster_whose_primary_is_killed_and_restarted_gets_what_it_missed() {
    let nodes = Arc::new(parking_lot::Mutex::new(Server::cluster()));
    let (url, victims) = (format!("redis+cluster://{}", nodes.lock()[0].address()), Arc::clone(&nodes));
    counts_exactly(&url, move |tally| {
        victims.lock()[1].kill();
        Tally::rises(&tally.admitted);
        victims.lock()[1].revive();
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn each_limit_goes_on_from_what_the_node_saw_or_refuses() {
    let policy = "[attributes]\nagent = { header = 'X-Agent' }\n[limits]
        rate = { requests = 3, window = '1h', when = { user = 'a' } }
        places = { concurrent = 2, when = { user = 'b' } }
        strict = { requests = 9, window = '1h', outage = 'refuse', when = { user = 'c' } }
        budget = { spend = '1 EUR', window = 'day', outage = 'local', when = { user = 'd' } }
        agents = { slots = 1, holder = 'agent', idle = '5m', when = { user = 'e' } }
        login = { attempts = 2, window = '1m', when = { user = 'f' } }";
    let server = Server::start("");
    let rig = Rig::new(at(&format!("redis://{}?timeout=2s", server.address())), policy).await;
    let agent = async |name: &'static str| {
        status(
            &rig.admit("e", |request| request.attributes.push((Attribute::named("agent"), name.into())))
                .await
                .decision,
        )
    };
    let (early, hold) = (rig.admit("b", |_| {}).await.ticket, rig.hold("d", "0.9").await.ticket);
    assert_eq!(
        (rig.send("a", 2).await, rig.send("f", 1).await, agent("x").await),
        (vec![200, 200], vec![200], 200)
    );
    rig.limiter.close().await.unwrap();

    let thaw = server.freeze();
    assert_eq!(rig.send("a", 2).await, [200, 429]);
    let since = Instant::now();
    assert_eq!((rig.send("c", 20).await, rig.send("f", 2).await), (vec![503; 20], vec![200, 429]));
    assert!(since.elapsed() < Duration::from_secs(20), "requests wait for the store");
    assert_eq!((agent("y").await, agent("x").await), (429, 200));
    let late = rig.admit("b", |_| {}).await.ticket;
    rig.advance("20s");
    assert_eq!(rig.send("b", 1).await, [429]);
    drop(early);
    assert_eq!((rig.send("b", 1).await, status(&rig.hold("d", "0.5").await.decision)), (vec![200], 429));
    hold.settle(spent("0.2"));
    rig.hold("d", "0.5").await.ticket.settle(spent("0.4"));
    let records = rig.limiter.records();
    assert!(
        rig.limiter.fault().is_some()
            && records.put("t", "k", vec![], Timestamp::NEVER, Expect::Any).await.is_err()
    );

    thaw();
    eventually("recovery", async || rig.limiter.close().await.is_ok()).await;
    let other = beside(&rig, policy).await;
    let used = async |user, limit| other.used(user, limit).await.0;
    assert_eq!([used("a", "rate").await, used("b", "places").await, used("c", "strict").await], [3, 1, 0]);
    assert_eq!((used("d", "budget").await, other.send("f", 1).await), (money("0.6").0, vec![429]));
    drop(late);
    eventually("the place to be free", async || used("b", "places").await == 0).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_emptied_store_gets_its_settings_back() {
    let server = Server::start("");
    let rig = Rig::new(at(&format!("redis://{}?timeout=30s", server.address())), POLICY).await;
    server.ask("FLUSHALL");
    eventually("the settings", async || server.ask("EXISTS pegel:{0}:settings") == "1").await;
    rig.send("a", 2).await;
    assert_eq!(beside(&rig, POLICY).await.used("a", "rate").await.0, 2);
}
