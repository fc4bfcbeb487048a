//! The chores of a node. Each has a task of its own, so that a slow one holds up no other.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use pegel_core::Span;

use super::lane::Lane;
use super::names::NODE;
use super::operation::{Command, Operation};
use super::wire::{self, Batch};
use super::{Shared, ledger};
use crate::Error;

const TICK: Duration = Duration::from_millis(250);

pub(super) fn start(shared: &Arc<Shared>) {
    repeat(shared, |shared, _| async move {
        let now = shared.now();
        shared.lanes.iter().for_each(|lane| lane.tick(now));
        shared.refusals.sweep(now);
    });
    repeat(shared, |shared, _| async move { _ = shared.update_directory().await });
    repeat(shared, |shared, _| async move { shared.link.follow_sentinels().await });
    repeat(shared, |shared, _| async move { shared.restore_settings().await });
    repeat(shared, |shared, round| async move {
        _ = shared.trim(&shared.lanes[shared.partition_at(round)]).await
    });
    // This is how an idle node notices an outage, and how a migration notices the node.
    repeat(shared, |shared, round| async move {
        _ = shared.lanes[shared.partition_at(round)].command(wire::barrier(), None, false).await;
    });
}

fn repeat<F: Future<Output = ()> + Send>(
    shared: &Arc<Shared>,
    chore: impl Fn(Arc<Shared>, u64) -> F + Send + 'static,
) {
    let shared = Arc::clone(shared);
    tokio::spawn(async move {
        for round in 0..=u64::MAX {
            tokio::time::sleep(TICK).await;
            chore(Arc::clone(&shared), round).await;
        }
    });
}

impl Shared {
    /// A store that has lost its data gets the settings back before a node that starts later can make up new ones.
    async fn restore_settings(&self) {
        let own = self.settings.lock().clone();
        let cause = match own.reconcile(&self.link, &self.lanes[0].names).await {
            Ok((settings, _)) => self.adopt(&settings).err(),
            Err(Error::Unavailable(_)) => return,
            Err(cause) => Some(cause),
        };
        if let (None, Some(error)) = (std::mem::replace(&mut *self.estrangement.lock(), cause.clone()), cause)
        {
            tracing::error!(%error, "this node does not share its counts with the others");
        }
    }

    /// Removes what has expired in one partition. It passes the lane by and adds nothing before it has deleted, so
    /// it works on a full server, and can end that outage.
    pub(super) async fn trim(&self, lane: &Lane) -> Result<(), Error> {
        let (now, mut body) = (self.clock.now(), Vec::new());
        wire::start_body(&mut body, wire::TRIM, Some(now.min(self.now())));
        let keep_ledger = Span::from_micros(self.keep_ledger_us.load(Ordering::Relaxed));
        body.extend(ledger::place(now.min(self.now()) - keep_ledger, 0));
        let command = Command { body, subject: None, awaits_replica: false, reply: None };
        let (mut batch, key) = (Batch::default(), lane.names.key(NODE));
        batch.add(Operation::Command(command), self.context(now));
        loop {
            let replies =
                self.link.insist(&lane.names, || batch.send(&self.link, &lane.names, &key, 0, false)).await?;
            if replies.first().and_then(|reply| reply.last()) != Some(&wire::YES) {
                return Ok(());
            }
        }
    }
}
