//! What this node sees of its traffic, and what follows from it: metrics, the access log, budgets and webhooks.
//!
//! A request only adds to its own thread's [`Tally`]. Tasks on the control runtime collect those and do the rest.

mod access_log;
pub(crate) mod budgets;
mod history;
mod levels;
pub(crate) mod metrics;
mod profile;
mod tally;
mod time;
mod webhooks;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

pub(crate) use access_log::check as check_access_log;
pub(crate) use history::{History, Range, Traffic};
use levels::Levels;
use parking_lot::{Mutex, MutexGuard};
use pegel_core::Timestamp;
use pegel_limiter::Limiter;
use pegel_tower::{Event, Observer};
pub(crate) use profile::{Profile, hashed_name, subject_name};
pub(crate) use tally::Refused;
use tally::Tally;
pub(crate) use time::Time;
use tokio::time::{sleep, timeout};

use crate::gateway::Node;

/// Threads beyond this many share tallies.
const TALLIES: usize = 64;
const PERIOD: Duration = Duration::from_secs(1);
/// How long a store or a disk that hangs may delay the program's exit.
const LAST_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Monitor {
    tallies: Box<[Padded]>,
    history: Mutex<History>,
    levels: Levels,
    outbox: webhooks::Outbox,
    dropped_log_lines: AtomicU64,
    /// Keeps the batches of the access log apart.
    writing_log: tokio::sync::Mutex<()>,
}

#[derive(Default)]
#[repr(align(128))]
struct Padded(Mutex<Tally>);

impl Default for Monitor {
    fn default() -> Self {
        Self {
            tallies: (0..TALLIES).map(|_| Padded::default()).collect(),
            history: Mutex::default(),
            levels: Levels::default(),
            outbox: webhooks::Outbox::default(),
            dropped_log_lines: AtomicU64::default(),
            writing_log: tokio::sync::Mutex::default(),
        }
    }
}

impl Observer for Monitor {
    #[inline]
    fn observe(&self, event: &Event<'_>) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed) % TALLIES);
        self.tallies[OWN.with(|own| *own)].0.lock().add(event);
    }
}

impl Monitor {
    /// Starts its tasks on the current runtime.
    pub(crate) fn start(node: &Arc<Node>) {
        // On its own, so that a store that hangs does not bend the charts.
        repeat(node, PERIOD, |monitor, limiter| async move { drop(monitor.history(limiter.now())) });
        repeat(node, PERIOD, |monitor, limiter| async move { monitor.follow_levels(&limiter).await });
        repeat(node, PERIOD, |monitor, limiter| async move { monitor.outbox.deliver(&limiter).await });
        repeat(node, PERIOD / 4, |monitor, limiter| async move { monitor.write_log(&limiter).await });
    }

    /// Writes out what the last requests left.
    pub(crate) async fn finish(&self, limiter: &Limiter) {
        _ = timeout(LAST_WAIT, async { tokio::join!(self.write_log(limiter), self.follow_levels(limiter)) })
            .await;
    }

    /// The history, with everything up to this moment.
    pub(crate) fn history(&self, now: Timestamp) -> MutexGuard<'_, History> {
        let mut history = self.history.lock();
        for tally in &self.tallies {
            let Some(mut seen) = tally.0.lock().take_seen() else { continue };
            self.levels.add(seen.levels.drain().map(|(_, level)| level));
            self.outbox.note_lockouts(std::mem::take(&mut seen.lockouts));
            history.add(seen, now);
        }
        history
    }

    async fn follow_levels(&self, limiter: &Limiter) {
        drop(self.history(limiter.now()));
        self.levels.follow(limiter, &self.outbox).await;
        self.outbox.raise_lockouts(limiter).await;
    }

    async fn write_log(&self, limiter: &Limiter) {
        let Some(path) = limiter.policy().admin.access_log.clone() else { return };
        let _writing = self.writing_log.lock().await;
        let batches: Vec<_> =
            self.tallies.iter().map(|tally| std::mem::take(&mut tally.0.lock().log)).collect();
        if batches.iter().any(|batch| !batch.is_empty()) {
            // A blocking task of the runtime would keep the program from ending while a reader is stuck.
            let (report, dropped) = tokio::sync::oneshot::channel();
            let write = move || report.send(access_log::write(&path, &batches));
            if let Err(error) = std::thread::Builder::new().name("access log".into()).spawn(write) {
                tracing::warn!(%error, "lines of the access log were dropped");
            }
            self.dropped_log_lines.fetch_add(dropped.await.unwrap_or_default(), Relaxed);
        }
    }
}

fn repeat<F: Future<Output = ()> + Send>(
    node: &Arc<Node>,
    pause: Duration,
    work: impl Fn(Arc<Monitor>, Limiter) -> F + Send + 'static,
) {
    let node = Arc::clone(node);
    tokio::spawn(async move {
        loop {
            sleep(pause).await;
            let limiter = node.live().limiter().clone();
            work(Arc::clone(&node.monitor), limiter).await;
        }
    });
}
