//! The one thread that uses the database. It commits whatever queued while the last commit was running.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use pegel_core::Timestamp;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::counter_log::{CounterLog, Rows};
use super::{ledger, records};
use crate::directory::Directory;
use crate::meters::Binding;
use crate::store::LedgerChange;
use crate::store::memory::{Changes, Counters, SHARDS};
use crate::{Clock, Error};

/// How often changed counters are written. It leaves the rest of the promised second to the disk.
const ROUND: Duration = Duration::from_millis(700);
/// How long work that nobody waits for may wait for a commit to share.
const LINGER: Duration = Duration::from_millis(20);
/// All shards are swept in this many rounds.
const SWEEP_ROUNDS: usize = 16;
/// The expired rows that one commit removes.
const TRIM_STEP: u32 = 1_000;
/// The ledger entries that a store without a file keeps.
const ENTRIES_IN_MEMORY: usize = 1_000_000;

/// Work on the database. It runs inside a transaction, and is told how that ended.
pub(super) trait Job: Send {
    fn run(&mut self, connection: &Connection) -> rusqlite::Result<()>;
    fn finish(self: Box<Self>, commit: Result<(), Error>);
}

/// What requests hand to the writer.
#[derive(Default)]
pub(super) struct Queue {
    pub(super) batch: Batch,
    pub(super) is_urgent: bool,
    /// All changed counters are to be written now.
    pub(super) wants_round: bool,
    pub(super) is_closing: bool,
    pub(super) binding: Option<Arc<Binding>>,
    /// When the running commit began.
    pub(super) busy_since: Option<Instant>,
    /// Why the last commit failed.
    pub(super) fault: Option<Error>,
}

#[derive(Default)]
pub(super) struct Batch {
    pub(super) money: Changes,
    pub(super) ledger: Vec<LedgerChange>,
    pub(super) jobs: Vec<Box<dyn Job>>,
    pub(super) waiters: Vec<oneshot::Sender<Result<(), Error>>>,
}

impl Batch {
    pub(super) fn is_empty(&self) -> bool {
        self.money.is_empty() && self.ledger.is_empty() && self.jobs.is_empty() && self.waiters.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Shared {
    pub(super) queue: Mutex<Queue>,
    pub(super) arrived: Condvar,
}

pub(super) struct Writer {
    pub(super) connection: Connection,
    pub(super) shared: Arc<Shared>,
    pub(super) counters: Arc<Counters>,
    pub(super) directory: Arc<Directory>,
    pub(super) clock: Clock,
    /// `None` for a store without a file.
    pub(super) log: Option<CounterLog>,
    pub(super) state: Progress,
}

/// What the writer carries from one commit to the next.
#[derive(Default)]
pub(super) struct Progress {
    /// Not yet committed. After a failure these are tried again.
    counters: Rows,
    ledger: Vec<LedgerChange>,
    next_shard: usize,
    has_more_to_trim: bool,
    is_failing: bool,
    entries_in_memory: usize,
}

impl Writer {
    pub(super) fn run(mut self) {
        let (mut next_round, mut next_step) = (Instant::now() + ROUND, Instant::now());
        loop {
            let has_chores = self.state.has_more_to_trim || self.log.is_some_and(|log| log.is_rewriting());
            let has_chores = has_chores && !self.state.is_failing;
            let (wants_round, is_closing, binding) =
                self.wait(if has_chores { next_step.min(next_round) } else { next_round });
            let is_round = wants_round || is_closing || Instant::now() >= next_round;
            let is_step = is_round || (has_chores && Instant::now() >= next_step);
            if is_round {
                next_round = Instant::now() + ROUND;
            }
            self.collect(is_round, is_step);
            // Taken after the counters, so that it holds the ledger entries of all that they count.
            let batch = {
                let mut queue = self.shared.queue.lock();
                queue.is_urgent = queue.wants_round || queue.is_closing;
                queue.busy_since = Some(Instant::now());
                std::mem::take(&mut queue.batch)
            };
            self.commit(batch, binding.as_deref().filter(|_| is_step));
            if is_closing {
                return;
            }
            if is_step {
                next_step = Instant::now() + LINGER;
            }
            if let Some(binding) = binding.filter(|_| is_round) {
                self.sweep(&binding);
            }
        }
    }

    fn wait(&self, mut deadline: Instant) -> (bool, bool, Option<Arc<Binding>>) {
        let mut queue = self.shared.queue.lock();
        queue.busy_since = None;
        while !queue.is_urgent && Instant::now() < deadline {
            if !queue.batch.is_empty() && !self.state.is_failing {
                deadline = deadline.min(Instant::now() + LINGER);
            }
            self.shared.arrived.wait_until(&mut queue, deadline);
        }
        (std::mem::take(&mut queue.wants_round), queue.is_closing, queue.binding.clone())
    }

    fn collect(&mut self, is_round: bool, is_step: bool) {
        // While commits fail, counters stay marked as changed instead of piling up here.
        let Some(log) = self.log.as_mut().filter(|_| !self.state.is_failing) else { return };
        if is_step {
            log.collect_rewritten(&self.counters, &mut self.state.counters);
        }
        if is_round {
            (0..SHARDS)
                .for_each(|shard| self.counters.take_changes(shard, false, self.state.counters.open()));
            log.rewrite_if_outdated(&self.counters);
        }
    }

    /// With a `binding`, it also removes some of what has expired.
    fn commit(&mut self, mut batch: Batch, binding: Option<&Binding>) {
        if self.log.is_some() {
            self.state.counters.open().append(&batch.money);
        }
        self.state.ledger.append(&mut batch.ledger);
        let (log_before, changes_before) = (self.log, self.connection.total_changes());
        let outcome = self.write(&mut batch.jobs, binding).map_err(Error::unavailable);
        if outcome.is_ok() {
            self.state.counters = Rows::default();
            self.state.ledger.clear();
        } else {
            self.log = log_before;
            _ = self.connection.execute_batch("ROLLBACK");
        }
        // A commit that only read says nothing about the disk.
        if outcome.is_err() || self.connection.total_changes() != changes_before {
            self.note_health(&outcome);
        }
        batch.jobs.into_iter().for_each(|job| job.finish(outcome.clone()));
        batch.waiters.into_iter().for_each(|waiter| _ = waiter.send(outcome.clone()));
    }

    fn write(&mut self, jobs: &mut [Box<dyn Job>], binding: Option<&Binding>) -> rusqlite::Result<()> {
        self.connection.prepare_cached("BEGIN")?.execute([])?;
        if let Some(log) = &mut self.log {
            log.append(&self.connection, &self.state.counters)?;
        }
        ledger::apply(&self.connection, &self.state.ledger)?;
        if let Some(binding) = binding {
            self.trim(binding)?;
        }
        jobs.iter_mut().try_for_each(|job| job.run(&self.connection))?;
        if self.state.is_failing {
            super::file::set_setting(&self.connection, "recovered_at", &self.clock.now())?;
        }
        self.connection.prepare_cached("COMMIT")?.execute([]).map(drop)
    }

    fn trim(&mut self, binding: &Binding) -> rusqlite::Result<()> {
        let now = self.clock.now();
        let mut keeps_from = now - binding.policy.store.keep_ledger;
        match &mut self.log {
            Some(log) => log.trim(&self.connection)?,
            None if self.state.entries_in_memory > ENTRIES_IN_MEMORY => keeps_from = Timestamp::NEVER,
            None => {}
        }
        let entries = ledger::trim(&self.connection, keeps_from, TRIM_STEP)?;
        let records = records::trim(&self.connection, &self.directory, now, TRIM_STEP)?;
        if self.log.is_none() {
            self.state.entries_in_memory = ledger::count(&self.connection)?;
        }
        self.state.has_more_to_trim = entries.max(records) == TRIM_STEP as usize;
        Ok(())
    }

    fn note_health(&mut self, outcome: &Result<(), Error>) {
        match (std::mem::replace(&mut self.state.is_failing, outcome.is_err()), outcome) {
            (false, Ok(())) => return,
            (true, Ok(())) => tracing::info!("the store can be written again"),
            (false, Err(error)) => {
                tracing::error!(%error, "requests that need money or a record are refused for now")
            }
            (true, Err(_)) => {}
        }
        self.shared.queue.lock().fault = outcome.clone().err();
    }

    fn sweep(&mut self, binding: &Binding) {
        let now = self.clock.now();
        for _ in 0..SHARDS / SWEEP_ROUNDS {
            self.counters.sweep(self.state.next_shard, binding, now);
            self.state.next_shard = (self.state.next_shard + 1) % SHARDS;
        }
    }
}
