//! A limiter on a store, with a clock that the test moves.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use pegel_core::{Attribute, Secret, Subject, Value};
use pegel_limiter::{
    Admission, Clock, Decision, Error, Identity, LedgerEntry, LedgerQuery, Limiter, Money, Policy, Request,
    Settlement, Span, Timestamp,
};

pub const START: &str = "2027-01-04T10:10:00Z";

/// A store of a test's own.
pub struct Place {
    /// The fields of `[store]`.
    pub settings: String,
    /// Whatever must live as long as the store is used.
    pub keeps: Box<dyn Any + Send + Sync>,
}

impl Place {
    pub fn memory() -> Self {
        Self { settings: "url = 'memory'".into(), keeps: Box::new(()) }
    }

    pub fn file() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            settings: format!("url = '{}'", folder.path().join("pegel.db").display()),
            keeps: Box::new(folder),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.keeps.downcast_ref::<tempfile::TempDir>().unwrap().path().join("pegel.db")
    }

    /// `text` may start with fields of the policy's top level, and end with `[store]` and fields of its own.
    pub fn policy(&self, text: &str) -> Policy {
        let store = if text.contains("[store]") { "" } else { "[store]" };
        format!("{text}\n{store}\n{}\n[pricing]\ncurrency = 'EUR'", self.settings).parse().unwrap()
    }
}

#[derive(Clone)]
pub struct Time(Arc<AtomicU64>);

impl Time {
    pub fn start() -> Self {
        Self(Arc::new(START.parse::<Timestamp>().unwrap().micros().into()))
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_micros(self.0.load(Ordering::SeqCst))
    }

    pub fn set(&self, time: Timestamp) {
        self.0.store(time.micros(), Ordering::SeqCst);
    }

    pub fn clock(&self) -> Clock {
        let time = self.clone();
        Clock::from_fn(move || time.now())
    }
}

pub struct Rig {
    pub limiter: Limiter,
    pub time: Time,
    pub place: Place,
}

impl Rig {
    pub async fn new(place: Place, policy: &str) -> Self {
        let time = Time::start();
        Self { limiter: Limiter::open(place.policy(policy), time.clock()).await.unwrap(), time, place }
    }

    pub async fn reload(&mut self, policy: &str) -> Result<(), Error> {
        self.limiter = self.limiter.with_policy(self.place.policy(policy)).await?;
        Ok(())
    }

    /// A clean stop and a new start. No ticket may be left.
    pub async fn restart(self, policy: &str) -> Result<Self, Error> {
        let Self { limiter, time, place } = self;
        limiter.close().await?;
        drop(limiter);
        Ok(Self { limiter: Limiter::open(place.policy(policy), time.clock()).await?, time, place })
    }

    /// A copy of what the SQLite file holds at this moment, as a crash would leave it.
    pub async fn crashed(&self, policy: &str) -> Self {
        let place = Place::file();
        let live = rusqlite::Connection::open(self.place.path()).unwrap();
        live.execute("VACUUM INTO ?", [place.path().to_str()]).unwrap();
        let limiter = Limiter::open(place.policy(policy), self.time.clock()).await.unwrap();
        Self { limiter, time: self.time.clone(), place }
    }

    pub fn advance(&self, span: &str) {
        self.time.set(self.time.now() + span.parse::<Span>().unwrap());
    }

    pub async fn admit(&self, name: &str, shape: impl FnOnce(&mut Request<'_>)) -> Admission<'_> {
        let identity = user(name);
        let mut request = Request::default().by(&identity);
        shape(&mut request);
        self.limiter.admit(&request).await
    }

    pub async fn hold(&self, name: &str, amount: &str) -> Admission<'_> {
        self.admit(name, |request| request.spend = money(amount)).await
    }

    /// The statuses of `count` plain requests.
    pub async fn send(&self, name: &str, count: usize) -> Vec<u16> {
        let mut statuses = Vec::new();
        for _ in 0..count {
            statuses.push(status(&self.admit(name, |_| {}).await.decision));
        }
        statuses
    }

    /// What a user has in use on a limit, and the part of it that is held.
    pub async fn used(&self, name: &str, limit: &str) -> (u64, u64) {
        let decision = self.limiter.dry_run(&Request::default().by(&user(name))).await;
        let standing = decision.check(limit).unwrap().standing;
        (standing.used, standing.held)
    }

    pub async fn ledger(&self) -> Vec<LedgerEntry> {
        self.limiter.ledger(LedgerQuery { limit: 1_000_000, ..LedgerQuery::default() }).await.unwrap()
    }

    pub fn subject(&self, name: &str) -> Subject {
        Secret::subject(self.limiter.secret(), &Attribute::User, Value::Text(name))
    }
}

/// A user of the household `h`.
pub fn user(name: &str) -> Identity {
    Identity::from_iter([("user", name), ("household", "h")])
}

pub fn status(decision: &Decision<'_>) -> u16 {
    decision.refusal.as_ref().map_or(200, |refusal| refusal.reason.status().as_u16())
}

pub fn money(amount: &str) -> Money {
    amount.parse().unwrap()
}

pub fn spent(amount: &str) -> Settlement {
    Settlement { spend: money(amount), is_measured: true, ..Settlement::default() }
}
