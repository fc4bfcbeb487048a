//! The stores, and the calls that a limiter makes on them.

mod local;
mod memory;
#[cfg(all(feature = "redis", feature = "sqlite"))]
mod migration;
#[cfg(feature = "redis")]
mod redis;
#[cfg_attr(not(feature = "sqlite"), path = "without_sqlite.rs")]
mod sqlite;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use local::Local;
#[cfg(all(feature = "redis", feature = "sqlite"))]
pub use migration::{Migrated, migrate};
use pegel_core::counter::{Counter, Ending, Lease};
use pegel_core::limit::Limit;
use pegel_core::policy::{StoreSettings, StoreUrl};
use pegel_core::{Decision, Policy, Secret, Subject, Timestamp};
#[cfg(feature = "sqlite")]
pub use sqlite::backup;
use tokio::sync::oneshot;

use crate::directory::Directory;
use crate::meters::Binding;
use crate::ticket::Charge;
use crate::{Clock, Error, Expect, LedgerEntry, LedgerQuery, Listing, Record};

/// What a decision may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mode {
    /// A request that fits is charged.
    pub(crate) charges_admitted: bool,
    /// A refusal starts lockouts and is charged to `count_refused`.
    pub(crate) counts_refusal: bool,
    /// The request is refused whether it fits or not.
    pub(crate) is_refused: bool,
}

impl Mode {
    pub(crate) const DRY_RUN: Self =
        Self { charges_admitted: false, counts_refusal: false, is_refused: false };
    pub(crate) const ADMIT: Self = Self { charges_admitted: true, counts_refusal: true, is_refused: false };
    pub(crate) const ATTEMPT: Self = Self { charges_admitted: true, ..Self::DRY_RUN };
    pub(crate) const PRECHECK: Self = Self { counts_refusal: true, ..Self::DRY_RUN };
    pub(crate) const REFUSED: Self = Self { is_refused: true, ..Self::PRECHECK };
}

/// What a store needs, beside the checks, to take a decision.
pub(crate) struct Call<'a> {
    pub(crate) binding: &'a Arc<Binding>,
    pub(crate) mode: Mode,
    /// What places and holds are taken under.
    pub(crate) lease: Lease,
    /// What goes into the ledger if the request is admitted.
    pub(crate) entry: Option<&'a LedgerEntry>,
}

/// How far a store got with a decision. It has filled in the standings.
pub(crate) enum Verdict {
    Decided,
    /// The request is charged, and may go on once its money is on disk.
    Committing(oneshot::Receiver<Result<(), Error>>),
    /// Nothing is charged, and the request may not go on.
    Failed(Error),
}

/// Ends or renews charges that were taken under one lease.
pub(crate) struct Completion {
    pub(crate) lease: u64,
    pub(crate) endings: Vec<(Charge, Ending)>,
    pub(crate) ledger: Option<LedgerChange>,
}

pub(crate) enum LedgerChange {
    /// Adds the entry, or replaces the one with its time and id.
    Write(LedgerEntry),
    Remove(LedgerEntry),
}

/// An operator's change to a counter.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Edit {
    Reset,
    FreeSlot(u64),
}

pub(crate) struct Store {
    backend: Backend,
    secret: Secret,
    directory: Arc<Directory>,
    /// Starts at random, so that the ids of nodes and of runs do not meet.
    next_lease: AtomicU64,
}

enum Backend {
    Local(Local),
    #[cfg(feature = "redis")]
    Redis(redis::Redis),
}

pub(crate) fn random_secret() -> Result<Secret, Error> {
    let word = || getrandom::u64().map_err(Error::unavailable);
    Ok(Secret([word()?, word()?]))
}

impl Store {
    pub(crate) async fn open(settings: &StoreSettings, clock: &Clock) -> Result<Self, Error> {
        let directory = Arc::default();
        let (local, secret) = match &settings.url {
            StoreUrl::Memory => Local::open(None, clock, &directory)?,
            StoreUrl::File(path) => Local::open(Some(path), clock, &directory)?,
            #[cfg(feature = "redis")]
            StoreUrl::Redis(url) => {
                let (redis, secret) =
                    redis::Redis::open(url, settings.keep_ledger, clock, &directory).await?;
                return Self::new(Backend::Redis(redis), secret, directory);
            }
            #[cfg(not(feature = "redis"))]
            StoreUrl::Redis(_) => return Err(Error::MissingFeature("redis")),
        };
        Self::new(Backend::Local(local), secret, directory)
    }

    pub(crate) fn ephemeral(policy: Policy) -> Result<(Self, Arc<Binding>), Error> {
        let (local, binding) = Local::ephemeral(policy)?;
        Ok((Self::new(Backend::Local(local), random_secret()?, Arc::default())?, binding))
    }

    fn new(backend: Backend, secret: Secret, directory: Arc<Directory>) -> Result<Self, Error> {
        // Ids stay below 2^53, where Lua's numbers are exact.
        let first_lease = getrandom::u64().map_err(Error::unavailable)? >> 12;
        Ok(Self { backend, secret, directory, next_lease: first_lease.into() })
    }

    #[inline]
    pub(crate) fn secret(&self) -> &Secret {
        &self.secret
    }

    #[inline]
    pub(crate) fn directory(&self) -> &Directory {
        &self.directory
    }

    /// It lasts as long as this process. A store that outlives the process sets its own expiry and renews it.
    pub(crate) fn new_lease(&self) -> Lease {
        Lease { id: self.next_lease.fetch_add(1, Ordering::Relaxed), expires_at: Timestamp::NEVER }
    }

    pub(crate) async fn bind(&self, policy: Policy, now: Timestamp) -> Result<Arc<Binding>, Error> {
        match &self.backend {
            Backend::Local(local) => local.bind(policy, now).await,
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.bind(policy).await,
        }
    }

    #[inline]
    pub(crate) async fn decide(&self, call: &Call<'_>, decision: &mut Decision<'_>) -> Verdict {
        match &self.backend {
            Backend::Local(local) => local.decide(call, decision),
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => Box::pin(redis.decide(call, decision)).await,
        }
    }

    /// It neither waits nor fails, because tickets call it when they are dropped.
    pub(crate) fn finish(&self, binding: &Arc<Binding>, completion: Completion, now: Timestamp) {
        match &self.backend {
            Backend::Local(local) => local.finish(binding, completion, now),
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.finish(binding, completion, now),
        }
    }

    pub(crate) async fn flush(&self) -> Result<(), Error> {
        match &self.backend {
            Backend::Local(local) => local.flush().await,
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.flush().await,
        }
    }

    pub(crate) fn has_records(&self) -> bool {
        !matches!(&self.backend, Backend::Local(local) if local.archive().is_err())
    }

    pub(crate) fn fault(&self) -> Option<Error> {
        match &self.backend {
            Backend::Local(local) => local.fault(),
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.fault(),
        }
    }

    pub(crate) async fn counter(
        &self,
        binding: &Binding,
        limit: &Limit,
        subject: Subject,
    ) -> Result<Option<Counter>, Error> {
        match &self.backend {
            Backend::Local(local) => Ok(local.counters().get(binding.meter(limit), subject)),
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.counter(binding.meter(limit), subject).await,
        }
    }

    pub(crate) async fn occupied(
        &self,
        binding: &Binding,
        limit: &Limit,
        most: usize,
        now: Timestamp,
    ) -> Result<Vec<(Subject, Counter)>, Error> {
        match &self.backend {
            Backend::Local(local) => Ok(local.counters().occupied(binding.meter(limit), most, now)),
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.occupied(binding.meter(limit), most, now).await,
        }
    }

    pub(crate) async fn edit(
        &self,
        binding: &Binding,
        limit: &Limit,
        subject: Subject,
        edit: Edit,
    ) -> Result<(), Error> {
        match &self.backend {
            Backend::Local(local) => local.edit(binding, limit, subject, edit).await,
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.edit(limit, binding.meter(limit), subject, edit).await,
        }
    }

    pub(crate) async fn ledger(&self, query: LedgerQuery) -> Result<Vec<LedgerEntry>, Error> {
        match &self.backend {
            Backend::Local(local) => local.archive()?.ledger(query).await,
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.ledger(query).await,
        }
    }

    pub(crate) async fn get(
        &self,
        table: &'static str,
        key: &str,
        now: Timestamp,
    ) -> Result<Option<Record>, Error> {
        match &self.backend {
            Backend::Local(local) => local.archive()?.get(table, key, now).await,
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => Box::pin(redis.get(table, key, now)).await,
        }
    }

    pub(crate) async fn put(
        &self,
        table: &'static str,
        record: Record,
        expect: Expect,
        now: Timestamp,
    ) -> Result<bool, Error> {
        match &self.backend {
            Backend::Local(local) => local.archive()?.put(table, record, expect, now).await,
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => Box::pin(redis.put(table, &record, expect, now)).await,
        }
    }

    pub(crate) async fn delete(
        &self,
        table: &'static str,
        key: &str,
        expect: Expect,
        now: Timestamp,
    ) -> Result<bool, Error> {
        match &self.backend {
            Backend::Local(local) => local.archive()?.delete(table, key, expect, now).await,
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => Box::pin(redis.write(table, key, None, expect, now)).await,
        }
    }

    pub(crate) async fn list(
        &self,
        table: &'static str,
        listing: Listing,
        now: Timestamp,
    ) -> Result<Vec<Record>, Error> {
        match &self.backend {
            Backend::Local(local) => local.archive()?.list(table, listing, now).await,
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.list(table, &listing, now).await,
        }
    }
}
