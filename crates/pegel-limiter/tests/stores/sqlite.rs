//! What the SQLite file keeps, and what it refuses.

use std::path::Path;

use pegel_limiter::{Error, Limiter, Request};

use crate::rig::{Place, Rig, Time, money, spent, user};

type Damage<'a> = &'a dyn Fn(&Path);

const EVERY_KIND: &str = "
    [attributes]
    agent = { header = 'X-Agent' }
    [limits]
    fixed = { requests = 9, window = 'day' }
    sliding = { requests = 9, window = '1h', sliding = true }
    bucket = { requests = 9, window = '1h', burst = 9 }
    tokens = { tokens = 900, window = '1h' }
    budget = { spend = '9 EUR', window = 'month' }
    places = { concurrent = 9 }
    slots = { slots = 9, holder = 'agent', idle = '1h' }
    login = { attempts = 9, window = '1h', success = { routes = '/' } }";

async fn use_every_kind(rig: &Rig) -> pegel_limiter::Ticket {
    let admission = rig.admit("a", |request| {
        (request.tokens, request.spend, request.ip) = (100, money("1"), "192.0.2.1".parse().ok());
        request.attributes.push((pegel_core::Attribute::named("agent"), "x".into()));
    });
    admission.await.ticket
}

async fn usage(rig: &Rig) -> Vec<u64> {
    let decision = rig.limiter.dry_run(&Request::default().by(&user("a"))).await;
    decision.checks.iter().map(|check| check.standing.used).collect()
}

#[tokio::test]
async fn a_clean_stop_forgets_nothing() {
    let rig = Rig::new(Place::file(), EVERY_KIND).await;
    drop(use_every_kind(&rig).await);
    let rig = rig.restart(EVERY_KIND).await.unwrap();
    assert_eq!(usage(&rig).await, [1, 1, 1, 100, money("1").0, 0, 1, 1]);
}

#[tokio::test]
async fn a_crash_frees_places_and_charges_holds() {
    let rig = Rig::new(Place::file(), EVERY_KIND).await;
    let _running = use_every_kind(&rig).await;
    let after = rig.crashed(EVERY_KIND).await;
    assert_eq!(
        (after.used("a", "budget").await, after.used("a", "places").await),
        ((money("1").0, 0), (0, 0))
    );
    assert_eq!(after.ledger().await[0].amount, money("1"));
}

/// `format-1.sql` is a dump of a store that the first release wrote. It never changes.
#[tokio::test]
async fn the_first_format_still_opens() {
    let place = Place::file();
    rusqlite::Connection::open(place.path()).unwrap().execute_batch(include_str!("format-1.sql")).unwrap();
    let rig = Rig::new(place, EVERY_KIND).await;
    assert_eq!(usage(&rig).await, [2, 2, 2, 100, money("1.25").0, 1, 1, 1]);
    assert_eq!(rig.ledger().await.len(), 2);
}

#[tokio::test]
async fn the_log_is_rewritten_and_loses_nothing() {
    let policy = "[limits.rate]\nrequests = 1000\nwindow = 'day'";
    let rig = Rig::new(Place::file(), policy).await;
    rig.send("early", 3).await;
    let names: Vec<String> = (0..4_000).map(|number| number.to_string()).collect();
    for _ in 0..25 {
        for name in &names {
            rig.send(name, 1).await;
        }
        rig.limiter.close().await.unwrap();
    }
    let rig = rig.restart(policy).await.unwrap();
    let file = rusqlite::Connection::open(rig.place.path()).unwrap();
    let first_row: i64 = file.query_row("SELECT min(id) FROM counters", [], |row| row.get(0)).unwrap();
    assert!(first_row > 1, "the log was never rewritten");
    assert_eq!((rig.used("early", "rate").await.0, rig.used("3999", "rate").await.0), (3, 25));
}

#[tokio::test]
async fn old_ledger_entries_go() {
    let rig =
        Rig::new(Place::file(), "[limits.b]\nspend = '9 EUR'\nwindow = 'day'\n[store]\nkeep_ledger = '2d'")
            .await;
    for amount in ["1", "2", "3"] {
        rig.hold("a", amount).await.ticket.settle(spent(amount));
        rig.advance("1d");
    }
    rig.limiter.close().await.unwrap();
    assert_eq!(
        rig.ledger().await.iter().map(|entry| entry.amount).collect::<Vec<_>>(),
        [money("2"), money("3")]
    );
}

#[tokio::test]
async fn a_file_that_is_not_whole_is_refused_and_left_alone() {
    let in_sql = |sql: &'static str| {
        move |path: &Path| rusqlite::Connection::open(path).unwrap().execute_batch(sql).unwrap()
    };
    let damages: [(Damage<'_>, &str); 5] = [
        (&in_sql("UPDATE counters SET checksum = 1"), "checksum"),
        (&in_sql("PRAGMA user_version = 99"), "format 99"),
        (&in_sql("PRAGMA application_id = 1"), "another program"),
        (&|path| std::fs::write(path, "").unwrap(), "it is empty"),
        (&|path| std::fs::write(path, &std::fs::read(path).unwrap()[..5_000]).unwrap(), "damaged"),
    ];
    for (damage, cause) in damages {
        let rig = Rig::new(Place::file(), EVERY_KIND).await;
        drop(use_every_kind(&rig).await);
        let Rig { limiter, place, .. } = rig;
        let open = async || Limiter::open(place.policy(EVERY_KIND), Time::start().clock()).await.unwrap_err();
        std::assert_matches!(open().await, Error::InUse(_));
        drop(limiter);
        damage(&place.path());
        let before = std::fs::read(place.path()).unwrap();
        let error = open().await.to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(std::fs::read(place.path()).unwrap(), before);
    }
}
