//! The store that several nodes share: Redis or Valkey, alone, behind sentinels or as a Cluster.
//!
//! Keys are divided into partitions: one, or on a Cluster several. A [`Lane`] batches all that a node changes in a
//! partition into calls of one script. Lanes run on a thread of their own, so callers may be on any runtime.

mod backlog;
mod counters;
mod courier;
mod deciding;
mod lane;
mod ledger;
mod link;
mod mirror;
mod names;
mod operation;
mod outage;
mod outbox;
mod records;
mod refusals;
mod server;
mod settings;
#[cfg(feature = "sqlite")]
mod transfer;
mod upkeep;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering};
use std::thread::JoinHandle;

use futures_util::future::try_join_all;
use lane::Lane;
use link::Link;
use names::Names;
use parking_lot::Mutex;
use pegel_core::counter::LARGEST_EXACT;
use pegel_core::limit::{Rule, UNLIMITED};
use pegel_core::policy::{RedisUrl, Topology};
use pegel_core::{Money, Policy, Secret, Span, Timestamp};
use redis::{Cmd, FromRedisValue, cmd};
use server::Info;
use settings::{Purpose, Settings};
use tokio::sync::oneshot;
#[cfg(feature = "sqlite")]
pub(super) use transfer::Transfer;

use crate::directory::Directory;
use crate::meters::Binding;
use crate::{Clock, Error};

pub(super) struct Redis {
    shared: Arc<Shared>,
    /// Dropping the sender ends the thread.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// What callers share with the store's thread.
pub(super) struct Shared {
    link: Arc<Link>,
    lanes: Box<[Arc<Lane>]>,
    /// How many of them are in an outage.
    lanes_out: AtomicUsize,
    secret: Secret,
    /// The latest that this node has seen.
    settings: Mutex<Settings>,
    /// Why this node cannot go on with what the store holds now.
    estrangement: Mutex<Option<Error>>,
    is_persistent: AtomicBool,
    /// It is the source of a migration.
    is_source: bool,
    directory: Arc<Directory>,
    mirror: tokio::sync::Mutex<mirror::Mirror>,
    refusals: refusals::Refusals,
    clock: Clock,
    /// How far the store's clock is ahead of this node's, at most.
    clock_lead_us: AtomicI64,
    keep_ledger_us: AtomicU64,
}

impl Redis {
    pub(super) async fn open(
        url: &RedisUrl,
        keep_ledger: Span,
        clock: &Clock,
        directory: &Arc<Directory>,
    ) -> Result<(Self, Secret), Error> {
        let redis = Self::open_for(Purpose::Serving { keep_ledger }, url, clock, directory).await?;
        let secret = redis.shared.secret;
        Ok((redis, secret))
    }

    async fn open_for(
        purpose: Purpose,
        url: &RedisUrl,
        clock: &Clock,
        directory: &Arc<Directory>,
    ) -> Result<Self, Error> {
        let opening = Shared::open(purpose, url.clone(), clock.clone(), Arc::clone(directory));
        let ((opened, outcome), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
        let work = async move {
            let shared = opening.await;
            _ = opened.send(shared.clone());
            if let Ok(shared) = shared {
                _ = stopped.await;
                _ = shared.flush().await;
            }
        };
        let thread = std::thread::Builder::new().name("pegel-store".into()).spawn(|| {
            _ = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .map(|runtime| runtime.block_on(work));
        });
        let thread = Some((stop, thread.map_err(Error::unavailable)?));
        Ok(Self { shared: outcome.await.map_err(Error::unavailable)??, thread })
    }
}

impl std::ops::Deref for Redis {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

/// Writes out what is left, so that a clean stop forgets nothing.
impl Drop for Redis {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

impl Shared {
    async fn open(
        purpose: Purpose,
        url: RedisUrl,
        clock: Clock,
        directory: Arc<Directory>,
    ) -> Result<Arc<Self>, Error> {
        let partitions: Vec<Names> = Names::of_partitions(&url).collect();
        let link = Link::open(url).await?;
        let (mut is_persistent, mut is_full) = (true, false);
        for names in &partitions {
            let info = Info(link.ask(names, cmd("INFO")).await?);
            info.check(link.url().topology == Topology::Cluster)?;
            is_persistent &= info.is_persistent();
            is_full |= info.is_full();
        }
        let keep_ledger =
            if let Purpose::Serving { keep_ledger } = purpose { Some(keep_ledger) } else { None };
        let is_source = matches!(purpose, Purpose::Source);
        let settings = purpose.settings(&link, &partitions[0]).await?;
        let shared = Arc::new(Self {
            lanes: partitions
                .iter()
                .map(|names| Arc::new(Lane::new(names.clone(), partitions.len())))
                .collect(),
            lanes_out: 0.into(),
            secret: settings.secret,
            settings: settings.into(),
            estrangement: None.into(),
            is_persistent: is_persistent.into(),
            is_source,
            link,
            directory,
            mirror: Default::default(),
            refusals: Default::default(),
            clock,
            clock_lead_us: 0.into(),
            keep_ledger_us: u64::MAX.into(),
        });
        if let Some(keep_ledger) = keep_ledger.filter(|_| is_full) {
            // The first call needs room.
            shared.keep_ledger_us.store(keep_ledger.micros(), Ordering::Relaxed);
            for lane in &shared.lanes {
                shared.trim(lane).await?;
            }
        }
        let node = getrandom::u64().map_err(Error::unavailable)?;
        for lane in &shared.lanes {
            tokio::spawn(courier::Courier::new(Arc::clone(&shared), Arc::clone(lane), node).run());
        }
        shared.flush().await?;
        shared.update_directory().await?;
        if keep_ledger.is_some() {
            upkeep::start(&shared);
        }
        Ok(shared)
    }

    pub(super) async fn bind(&self, mut policy: Policy) -> Result<Arc<Binding>, Error> {
        self.check(&policy).await?;
        self.keep_ledger_us.store(policy.store.keep_ledger.micros(), Ordering::Relaxed);
        let names = &self.lanes[0].names;
        loop {
            let own = self.settings.lock().clone();
            let (mut settings, found) = own.reconcile(&self.link, names).await?;
            self.adopt(&settings)?;
            let in_use = self.meters_in_use().await?;
            let (meters, binding) = settings.meters.bind(policy, |meter| in_use.contains(&meter))?;
            let is_unchanged = meters == settings.meters;
            (settings.meters, settings.revision) = (meters, settings.revision + u64::from(!is_unchanged));
            if is_unchanged || settings.replace(&found, &self.link, names).await? {
                self.adopt(&settings)?;
                self.refusals.sweep(Timestamp::NEVER);
                return Ok(Arc::new(binding));
            }
            policy = binding.policy;
        }
    }

    fn adopt(&self, settings: &Settings) -> Result<(), Error> {
        if settings.secret != self.secret {
            return Err(Error::Unsuitable(
                "it was emptied, and another node has set it up anew; restart this one".into(),
            ));
        }
        let mut own = self.settings.lock();
        if settings.revision >= own.revision {
            own.clone_from(settings);
        }
        Ok(())
    }

    async fn check(&self, policy: &Policy) -> Result<(), Error> {
        for limit in &policy.limits {
            let mut allowances = limit.by_plan.iter().flatten().chain([&limit.allowance]);
            if !matches!(limit.rule, Rule::Size)
                && allowances.any(|one| (LARGEST_EXACT..UNLIMITED).contains(&one.amount))
            {
                return Err(too_large(&limit.name));
            }
            if let Rule::Spend(_) = limit.rule {
                self.require_persistence(&format!("the budget `{}`", limit.name)).await?;
            }
        }
        if policy.idempotency.is_some() {
            self.require_persistence("idempotency records").await?;
        }
        Ok(())
    }

    async fn require_persistence(&self, what: &str) -> Result<(), Error> {
        if self.is_persistent.load(Ordering::Relaxed) || self.link.url().is_volatile {
            return Ok(());
        }
        // The operator may have followed the advice below.
        let infos = try_join_all(self.lanes.iter().map(|lane| self.read(lane, cmd("INFO")))).await?;
        if infos.into_iter().all(|info| Info(info).is_persistent()) {
            self.is_persistent.store(true, Ordering::Relaxed);
            return Ok(());
        }
        Err(Error::Unsuitable(format!(
            "it has neither an append-only file nor a replica, so a restart would lose {what}; set `appendonly yes` \
             there, or accept that with `?volatile=true` in its URL"
        )))
    }

    /// Waits until the store has all that this node has queued.
    pub(super) async fn flush(&self) -> Result<(), Error> {
        try_join_all(self.lanes.iter().map(|lane| lane.command(wire::barrier(), None, false))).await.map(drop)
    }

    pub(super) fn fault(&self) -> Option<Error> {
        self.estrangement.lock().clone().or_else(|| self.lanes.iter().find_map(|lane| lane.fault()))
    }

    /// It fails at once during an outage. If it fails otherwise, the lane is made to find out whether that is one.
    async fn read<T: FromRedisValue + Send + 'static>(&self, lane: &Lane, command: Cmd) -> Result<T, Error> {
        lane.fault().map_or(Ok(()), Err)?;
        self.link
            .ask(&lane.names, command)
            .await
            .inspect_err(|_| drop(lane.command(wire::barrier(), None, false)))
    }

    /// The time, if it is to be used in place of the store's.
    fn injected(&self, time: Timestamp) -> Option<Timestamp> {
        (!self.clock.is_system()).then_some(time)
    }

    fn context(&self, now: Timestamp) -> wire::Context<'_> {
        wire::Context {
            injected: self.injected(now),
            secret: &self.secret,
            partitions: self.lanes.len() as u64,
        }
    }

    fn note_store_time(&self, store_time: Timestamp, sent_at: Timestamp) {
        if self.clock.is_system() {
            self.clock_lead_us
                .store(store_time.micros().wrapping_sub(sent_at.micros()).cast_signed(), Ordering::Relaxed);
        }
    }

    /// What the store's clock shows when this node's shows `time`.
    fn store_time(&self, time: Timestamp) -> Timestamp {
        Timestamp::from_micros(
            time.micros().saturating_add_signed(self.clock_lead_us.load(Ordering::Relaxed)),
        )
    }

    fn now(&self) -> Timestamp {
        self.store_time(self.clock.now())
    }
}

/// Only money has amounts that a script's numbers cannot hold.
fn too_large(limit: &str) -> Error {
    Error::Unsuitable(format!(
        "it counts money exactly below {} only, and `{limit}` has a larger amount; give prices in a larger unit, or \
         write \"unlimited\"",
        Money(LARGEST_EXACT)
    ))
}
