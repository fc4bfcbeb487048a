//! What holds on every store.

use pegel_core::policy::key_digest;
use pegel_core::{Attribute, Reason};
use pegel_limiter::{
    Admission, Error, Expect, KEYS, LedgerQuery, Listing, OVERRIDES, Override, Request, Settlement, Span,
    Timestamp, Usage,
};
use serde_json::json;

use crate::rig::{Place, Rig, money, spent, status};

const BUDGET: &str = "[limits.budget]\nspend = '1 EUR'\nwindow = 'day'";

fn requests(amount: u32, window: &str, rest: &str) -> String {
    format!("[limits.rate]\nrequests = {amount}\nwindow = '{window}'\n{rest}\n")
}

pub async fn limits_charge_all_or_nothing(place: Place) {
    let pool = "[limits.pool]\nper = 'household'\nrequests = 5\nwindow = '1m'\nsliding = true";
    let rig = Rig::new(place, &requests(2, "1m", pool)).await;
    assert_eq!(rig.send("a", 4).await, [200, 200, 429, 429]);
    assert_eq!(rig.send("b", 2).await, [200, 200]);
    assert_eq!(rig.send("c", 3).await, [200, 429, 429]);
    assert_eq!((rig.used("c", "rate").await.0, rig.used("c", "pool").await.0), (1, 5));
}

pub async fn the_longest_wait_is_reported(place: Place) {
    let rig = Rig::new(place, &requests(3, "1m", "[limits.hour]\nrequests = 3\nwindow = '1h'")).await;
    rig.send("a", 3).await;
    let decision = rig.admit("a", |_| {}).await.decision;
    assert_eq!(
        (decision.refuser().unwrap().limit.name.as_str(), decision.retry_after()),
        ("hour", Some(3_000))
    );
}

pub async fn never_outranks_later(place: Place) {
    let rig = Rig::new(place, &requests(2, "1m", "[limits.size]\nbytes = 10")).await;
    rig.send("a", 2).await;
    assert_eq!(status(&rig.admit("a", |request| request.cost = Some(3)).await.decision), 403);
    assert_eq!(status(&rig.admit("a", |request| request.bytes = 11).await.decision), 413);
    assert_eq!(status(&rig.admit("a", |request| request.cost = Some(0)).await.decision), 200);
}

pub async fn usage_survives_changes_of_the_policy(place: Place) {
    let mut rig = Rig::new(place, &requests(2, "1m", "")).await;
    rig.send("a", 1).await;
    rig.reload(&requests(10, "1h", "")).await.unwrap();
    rig.advance("5m");
    rig.send("a", 4).await;
    for shape in ["", "sliding = true", "burst = 3", ""] {
        rig.reload(&requests(3, "1h", shape)).await.unwrap();
        assert_eq!((rig.send("a", 1).await, rig.used("a", "rate").await.0), (vec![429], 5), "{shape}");
    }
    rig.reload("[limits.new]\nrequests = 6\nwindow = '1h'\nrenamed_from = 'rate'").await.unwrap();
    assert_eq!(rig.send("a", 2).await, [200, 429]);
}

pub async fn a_clock_that_steps_back_refills_nothing(place: Place) {
    let mut rig = Rig::new(place, "").await;
    for (name, shape) in [("a", ""), ("b", "sliding = true"), ("c", "burst = 2")] {
        rig.reload(&requests(2, "1m", shape)).await.unwrap();
        rig.send(name, 2).await;
        let now = rig.time.now();
        rig.time.set(now - Span::from_seconds(3_600));
        assert_eq!(rig.send(name, 1).await, [429], "{shape}");
        rig.time.set(now);
        assert_eq!(rig.send(name, 1).await, [429], "{shape}");
    }
}

pub async fn refusals_count_only_where_asked(place: Place) {
    let flood = "[limits.flood]\nrequests = 3\nwindow = '1h'\ncount_refused = true";
    let rig = Rig::new(place, &requests(1, "1m", flood)).await;
    assert_eq!(rig.send("a", 2).await, [200, 429]);
    // This refusal uses up the hour, so the minute's end would be too early.
    assert_eq!(rig.admit("a", |_| {}).await.decision.retry_after(), Some(3_000));
    rig.send("a", 5).await;
    assert_eq!((rig.used("a", "rate").await.0, rig.used("a", "flood").await.0), (1, 3));
}

pub async fn shadow_limits_never_refuse(place: Place) {
    let rig = Rig::new(place, &requests(1, "1m", "shadow = true")).await;
    assert_eq!(rig.send("a", 2).await, [200, 200]);
    let decision = rig.admit("a", |_| {}).await.decision;
    assert!(decision.is_admitted() && decision.checks[0].is_over);
    assert_eq!(decision.checks[0].standing.used, 3);
}

pub async fn refunds_stay_in_their_period(place: Place) {
    let mut rig = Rig::new(place, "").await;
    for (name, shape) in [("a", ""), ("b", "sliding = true"), ("c", "burst = 1")] {
        rig.reload(&requests(1, "1m", &format!("refund = '5xx'\n{shape}"))).await.unwrap();
        rig.admit(name, |_| {}).await.ticket.answered(503);
        let Admission { decision, mut ticket } = rig.admit(name, |_| {}).await;
        assert!(decision.is_admitted(), "{shape}");
        rig.advance("1m");
        assert_eq!(rig.send(name, 1).await, [200], "{shape}");
        ticket.answered(500);
        assert_eq!(rig.send(name, 1).await, [429], "{shape}");
    }
}

pub async fn places_last_as_long_as_their_tickets(place: Place) {
    let rig = Rig::new(place, "[limits.places]\nconcurrent = 2\nretry_after = '5s'").await;
    let (first, _second) = (rig.admit("a", |_| {}).await, rig.admit("a", |_| {}).await);
    assert_eq!(rig.admit("a", |_| {}).await.decision.retry_after(), Some(5));
    drop(first);
    assert_eq!(rig.send("a", 2).await, [200, 200]);
    assert_eq!(rig.used("a", "places").await, (1, 1));
}

pub async fn slots_idle_and_can_be_freed(place: Place) {
    let policy = "[attributes]\nagent = { header = 'X-Agent' }\n[limits.agents]\nslots = 2\nholder = 'agent'\nidle = '5m'";
    let rig = Rig::new(place, policy).await;
    let agent = async |name: &str| {
        let admission =
            rig.admit("a", |request| request.attributes.push((Attribute::named("agent"), name.into()))).await;
        admission.decision.retry_after()
    };
    assert_eq!(agent("x").await, None);
    let nameless = rig.admit("a", |_| {}).await;
    assert_eq!((agent("y").await, agent("x").await), (Some(1), None));
    drop(nameless);
    rig.advance("1m");
    assert_eq!((agent("y").await, agent("z").await), (None, Some(240)));
    let limit = &rig.limiter.policy().limits[0];
    let [(subject, counter)] = &rig.limiter.occupied(limit, 10).await.unwrap()[..] else {
        panic!("not one subject")
    };
    let holder = counter.holders(rig.time.now()).into_iter().find(|holder| holder.name == "y").unwrap();
    rig.limiter.free_slot(limit, *subject, holder.id).await.unwrap();
    assert_eq!((agent("z").await, agent("y").await), (None, Some(240)));
    rig.advance("4m");
    assert_eq!(agent("y").await, None);
}

pub async fn a_budget_is_a_ceiling(place: Place) {
    let rig = Rig::new(place, BUDGET).await;
    let (first, second) = (rig.hold("a", "0.4").await, rig.hold("a", "0.4").await);
    // Only holds are in the way, so the wait is short.
    assert_eq!(rig.hold("a", "0.4").await.decision.retry_after(), Some(1));
    first.ticket.settle(spent("0.1"));
    drop(second);
    assert_eq!(rig.used("a", "budget").await, (money("0.5").0, 0));
    rig.hold("a", "0.5").await.ticket.settle(spent("0.7"));
    let refusal = rig.hold("a", "0.01").await.decision.refusal.unwrap();
    assert_eq!((refusal.reason, refusal.wait), (Reason::Budget, "13h50m".parse().ok()));
    assert!(rig.hold("a", "0").await.decision.is_admitted());
    let rows: Vec<_> =
        rig.ledger().await.iter().map(|row| (row.amount.to_string(), row.is_measured)).collect();
    assert_eq!(rows, [("0.1".into(), true), ("0.4".into(), false), ("0.7".into(), true)]);
}

pub async fn holds_settle_in_their_own_period(place: Place) {
    let rig = Rig::new(place, BUDGET).await;
    let late = rig.hold("a", "0.9").await.ticket;
    rig.advance("1d");
    rig.hold("a", "1").await.ticket.settle(spent("0.6"));
    late.settle(spent("0.2"));
    assert_eq!(rig.used("a", "budget").await, (money("0.6").0, 0));
    assert_eq!(rig.ledger().await[0].amount, money("0.2"));
}

pub async fn tokens_carry_debt(place: Place) {
    let rig = Rig::new(place, "[limits.tpm]\ntokens = 100\nwindow = '1m'").await;
    let estimate = async |tokens| rig.admit("a", |request| request.tokens = tokens).await;
    let usage = Usage { input: 300, output: 50, ..Usage::default() };
    estimate(5_000).await.ticket.settle(Settlement { usage, ..Settlement::nothing() });
    assert_eq!(estimate(50).await.decision.retry_after(), Some(180));
    rig.advance("179s");
    assert!(!estimate(50).await.decision.is_admitted());
    rig.advance("1s");
    assert!(estimate(50).await.decision.is_admitted());
    assert_eq!(rig.used("a", "tpm").await, (100, 0));
}

pub async fn detached_tickets_expire_and_settle_late(place: Place) {
    let rig = Rig::new(place, &format!("{BUDGET}\n[limits.places]\nconcurrent = 1")).await;
    let in_ten_seconds = || rig.time.now() + Span::from_seconds(10);
    let receipt = rig.hold("a", "0.8").await.ticket.detach(in_ten_seconds()).unwrap();
    rig.advance("9s");
    let receipt = rig.limiter.resume(receipt).detach(in_ten_seconds()).unwrap();
    rig.advance("9s");
    assert_eq!(rig.send("a", 1).await, [429]);
    rig.advance("1s");
    assert_eq!((rig.send("a", 1).await, rig.used("a", "budget").await), (vec![200], (money("0.8").0, 0)));
    rig.limiter.resume(receipt).settle(spent("0.3"));
    assert_eq!(
        (rig.used("a", "budget").await.0, rig.ledger().await[0].amount),
        (money("0.3").0, money("0.3"))
    );
}

pub async fn spend_is_never_orphaned_silently(place: Place) {
    let mut rig = Rig::new(place, BUDGET).await;
    drop(rig.hold("a", "0.5").await);
    let renamed = BUDGET.replace("budget", "wallet");
    for policy in ["", &renamed, &format!("{BUDGET}\nper = 'household'")] {
        std::assert_matches!(rig.reload(policy).await, Err(Error::OrphanedSpend { .. }), "{policy}");
    }
    let hourly = BUDGET.replace("day", "1h");
    std::assert_matches!(rig.reload(&hourly).await, Err(Error::ShortenedBudget(_)));
    rig.reload(&format!("dropped = ['budget']\n{hourly}")).await.unwrap();
    for _ in 0..2 {
        rig.reload(&format!("{renamed}\nrenamed_from = 'budget'")).await.unwrap();
        assert_eq!(rig.used("a", "wallet").await.0, money("0.5").0);
    }
    rig.reload("dropped = ['wallet']").await.unwrap();
    rig.reload("").await.unwrap();
}

pub async fn locks_double_and_spare_known_sources(place: Place) {
    let policy =
        "[limits.login]\nattempts = 2\nwindow = '1m'\nlockout = { max = '3m' }\nsuccess = { routes = '/' }";
    let rig = Rig::new(place, policy).await;
    let attempt = async |source: &str, status| {
        let Admission { decision, mut ticket } =
            rig.admit("a", |request| request.ip = source.parse().ok()).await;
        ticket.answered(status);
        decision.retry_after()
    };
    assert_eq!(attempt("192.0.2.1", 200).await, None);
    for (lock, pause) in [(60, "30s"), (120, "90s"), (180, "150s"), (180, "1d3m"), (60, "0s")] {
        assert_eq!([attempt("192.0.2.9", 401).await, attempt("192.0.2.8", 401).await], [None, None]);
        assert_eq!([attempt("192.0.2.9", 401).await, attempt("192.0.2.1", 200).await], [Some(lock), None]);
        rig.advance("30s");
        assert_eq!(attempt("192.0.2.7", 200).await, Some(lock - 30));
        rig.advance(pause);
    }
    let limit = &rig.limiter.policy().limits[0];
    assert_eq!(rig.limiter.occupied(limit, 10).await.unwrap().len(), 1);
    rig.limiter.reset(limit, rig.subject("a")).await.unwrap();
    assert_eq!(attempt("192.0.2.9", 401).await, None);
}

pub async fn a_full_table_forgives_nothing(place: Place) {
    let rig = Rig::new(place, &requests(1, "1h", "[store]\nmax_subjects = 20")).await;
    let from = async |host: u8| {
        rig.limiter.admit(&Request::default().from_address([192, 0, 2, host].into())).await.decision
    };
    let mut shared = 0;
    for host in 0..200 {
        shared += u32::from(from(host).await.checks[0].terms.is_shared);
    }
    assert!(shared >= 130, "{shared} of 200 share a counter");
    for host in 0..200 {
        assert!(!from(host).await.is_admitted(), "{host}");
    }
    assert!(!rig.admit("a", |_| {}).await.decision.checks[0].terms.is_shared);
}

pub async fn parallel_requests_admit_exactly_the_limit(place: Place) {
    let rig = Rig::new(place, &requests(150, "1m", &format!("{BUDGET}\nper = 'household'"))).await;
    let work = |name: &str| {
        let calls = futures_util::future::join_all(
            (0..200).map(|_| async { rig.hold(name, "0.005").await.decision }),
        );
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(calls).iter().filter(|decision| decision.is_admitted()).count()
    };
    let mut admitted = std::thread::scope(|scope| {
        ["a", "b"].map(|name| scope.spawn(move || work(name))).map(|thread| thread.join().unwrap())
    });
    // A Cluster may refuse too much while charges are on their way back, but none of the room stays lost.
    if rig.place.settings.contains("+cluster") {
        for (count, name) in admitted.iter_mut().zip(["a", "b"]) {
            *count += std::thread::scope(|scope| scope.spawn(|| work(name)).join().unwrap());
        }
    }
    assert!(
        admitted.iter().all(|&count| count <= 150) && admitted.iter().sum::<usize>() == 200,
        "{admitted:?}"
    );
    assert_eq!(rig.ledger().await.len(), 200);
}

pub async fn records_compare_and_set(place: Place) {
    let rig = Rig::new(place, "").await;
    let soon = rig.time.now() + Span::from_seconds(60);
    let put =
        async |key, expect| rig.limiter.records().put("t", key, vec![0, 255], soon, expect).await.unwrap();
    let first = put("b/1", Expect::Absent).await.unwrap();
    assert_eq!(put("b/1", Expect::Absent).await, None);
    let second = put("b/1", Expect::Version(first)).await.unwrap();
    assert!(!rig.limiter.records().delete("t", "b/1", Expect::Version(first)).await.unwrap());
    let record = rig.limiter.records().get("t", "b/1").await.unwrap().unwrap();
    assert_eq!((record.version, record.value, record.expires_at), (second, vec![0, 255], soon));
    for key in ["a", "b/{2}", "b/ä", "c"] {
        put(key, Expect::Any).await.unwrap();
    }
    let list = async |after: Option<&str>, is_descending| {
        let listing = Listing { prefix: "b/".into(), after: after.map(Into::into), is_descending, limit: 2 };
        rig.limiter
            .records()
            .list("t", listing)
            .await
            .unwrap()
            .into_iter()
            .map(|record| record.key)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (list(None, false).await, list(Some("b/{2}"), false).await),
        (vec!["b/1".into(), "b/{2}".into()], vec!["b/ä".into()])
    );
    assert_eq!(list(Some("b/ä"), true).await, ["b/{2}", "b/1"]);
    assert!(rig.limiter.records().delete("t", "b/1", Expect::Version(second)).await.unwrap());
    rig.advance("1m");
    assert!(list(None, false).await.is_empty() && put("a", Expect::Absent).await.is_some());
}

pub async fn keys_and_overrides_take_effect(place: Place) {
    let mut rig = Rig::new(place, &requests(1, "1h", "")).await;
    let (records, expires_at) = (rig.limiter.records(), Some(rig.time.now() + Span::from_seconds(60)));
    let (sha256, subject) = (key_digest(b"secret"), rig.subject("a"));
    let key = json!({ "identity": { "key": "k" }, "secrets": [{ "sha256": hex::encode(sha256), "expires_at": expires_at }] });
    let raised = json!({
        "limit": "rate", "unit": "requests", "subject": subject, "allowance": { "amount": 2 }, "expires_at": expires_at,
    });
    let (key, raised) = (key.to_string().into_bytes(), raised.to_string().into_bytes());
    records.put(KEYS, "k", key, Timestamp::NEVER, Expect::Any).await.unwrap();
    records
        .put(OVERRIDES, &Override::record_key("rate", subject), raised, Timestamp::NEVER, Expect::Any)
        .await
        .unwrap();
    assert_eq!(rig.limiter.stored_key(&sha256).unwrap().identity().get("key"), Some("k"));
    assert_eq!((rig.send("a", 3).await, rig.send("b", 2).await), (vec![200, 200, 429], vec![200, 429]));
    for (name, renaming) in [("b", "renamed_from = 'rate'"), ("c", "renamed_from = 'b'"), ("c", "")] {
        rig.reload(&format!("[limits.{name}]\nrequests = 1\nwindow = '1h'\n{renaming}")).await.unwrap();
        assert_eq!(rig.admit("a", |_| {}).await.decision.checks[0].terms.amount, 2, "{name} {renaming}");
    }
    rig.advance("1m");
    assert!(rig.limiter.stored_key(&sha256).is_none());
    assert_eq!(rig.admit("a", |_| {}).await.decision.checks[0].terms.amount, 1);
}

pub async fn the_ledger_pages_by_time_and_caller(place: Place) {
    let rig = Rig::new(place, BUDGET).await;
    for name in ["a", "b"].repeat(5) {
        rig.hold(name, "0.1").await.ticket.settle(spent("0.01"));
        rig.advance("25m");
    }
    let all = rig.ledger().await;
    let query = LedgerQuery {
        from: (all[1].time, all[1].id + 1),
        until: all[9].time,
        caller: Some("user:b".into()),
        limit: 2,
    };
    assert_eq!(rig.limiter.ledger(query.clone()).await.unwrap(), [all[3].clone(), all[5].clone()]);
    let rest = LedgerQuery { from: (all[5].time, all[5].id + 1), ..query };
    assert_eq!(rig.limiter.ledger(rest).await.unwrap(), [all[7].clone()]);
}
