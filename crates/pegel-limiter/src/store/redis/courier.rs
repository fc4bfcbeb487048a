//! The task that carries a lane's batches to the store, and the replies back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use pegel_core::Timestamp;
use pegel_core::counter::Unpacker;
use redis::RedisResult;

use super::Shared;
use super::lane::{Lane, State};
use super::names::NODE;
use super::operation::{Operation, Question};
use super::outbox::Outbox;
use super::wire::{Batch, Reply, read_reply};
use crate::Error;

/// The operations taken from the backlog at once. An outage ends when no more than these are left.
const STEP: usize = 256;
const BETWEEN_PROBES: Duration = Duration::from_millis(100);
const REPLICAS_KNOWN_FOR: Duration = Duration::from_secs(1);
/// A decision needs the present period, the last one used, and the one that pays a debt, for each of its windows.
const MOST_PERIODS: usize = 64;

pub(super) struct Courier {
    shared: Arc<Shared>,
    lane: Arc<Lane>,
    /// Where the store keeps the number and the reply of the latest batch.
    key: String,
    /// It stays 0 on a migration's source, which gets only barriers and must not be written to.
    number: u64,
    batch: Batch,
    /// Taken from the backlog, and too much for the batch.
    unsent: VecDeque<Operation>,
    outbox: Outbox,
    has_replica: Option<(bool, Instant)>,
}

impl Courier {
    pub(super) fn new(shared: Arc<Shared>, lane: Arc<Lane>, node: u64) -> Self {
        let key = lane.names.key(&format!("{NODE}{node:016x}"));
        let (batch, unsent, outbox) = Default::default();
        Self { shared, lane, key, number: 0, batch, unsent, outbox, has_replica: None }
    }

    pub(super) async fn run(mut self) {
        loop {
            if self.is_overdue() {
                let timeout = self.shared.link.url().timeout;
                self.fail(&Error::unavailable(format!("requests have queued for it for over {timeout}")))
                    .await;
            }
            self.load();
            if self.batch.operations.is_empty() {
                self.lane.has_work.notified().await;
                continue;
            }
            self.number += u64::from(!self.shared.is_source);
            let replies = self.call_until_taken().await;
            let unreplicated = self.await_replica().await.err();
            if self.unload(&replies, unreplicated.as_ref()).is_none() {
                tracing::error!("the store's reply is unreadable");
            }
            self.outbox.deliver();
        }
    }

    /// Whether a request has waited out the deadline in a queue that is too long for one call.
    fn is_overdue(&self) -> bool {
        let state = self.lane.state.lock();
        if state.outage.is_some() || state.backlog.len() + self.unsent.len() <= STEP {
            return false;
        }
        let oldest = self.unsent.iter().chain(&state.backlog.queue).find_map(|operation| match operation {
            Operation::Decide(question) => Some(question.charges.now),
            _ => None,
        });
        oldest.is_some_and(|asked_at| asked_at + self.shared.link.url().timeout < self.shared.now())
    }

    /// Starts an outage, or lets it go on, until the next try.
    async fn fail(&mut self, cause: &Error) {
        if self.lane.fault().is_none() && self.shared.lanes_out.fetch_add(1, Ordering::Relaxed) == 0 {
            tracing::error!(error = %cause, "limits go on by their `outage` setting");
        }
        self.lane.fail(cause, &mut self.batch.operations, &mut self.unsent);
        tokio::time::sleep(BETWEEN_PROBES).await;
    }

    fn load(&mut self) {
        let (shared, now) = (&self.shared, self.shared.now());
        let mut state = self.lane.state.lock();
        if state.backlog.len() <= STEP && self.unsent.is_empty() && state.outage.take().is_some() {
            state.backlog.end_outage(now);
            if shared.lanes_out.fetch_sub(1, Ordering::Relaxed) == 1 {
                tracing::info!("the store can be reached again");
            }
        }
        if let lost @ 1.. = std::mem::take(&mut state.backlog.lost) {
            tracing::error!(
                lost,
                "too much waited for the store, and these charges and settlements are not in it"
            );
        }
        state.renew(now);
        state.backlog.take(STEP.saturating_sub(self.unsent.len()), &mut self.unsent);
        drop(state);
        self.batch.clear();
        let context = shared.context(now);
        while !self.batch.is_full()
            && let Some(operation) = self.unsent.pop_front()
        {
            self.batch.add(operation, context);
        }
    }

    async fn call_until_taken(&mut self) -> Vec<Vec<u8>> {
        let mut is_late = false;
        loop {
            let cause = match self.shared.link.insist(&self.lane.names, || self.call(is_late)).await {
                Ok(replies) => return replies,
                Err(cause) => cause,
            };
            self.fail(&cause).await;
            is_late = true;
        }
    }

    async fn call(&self, is_late: bool) -> RedisResult<Vec<Vec<u8>>> {
        let (link, names, sent_at) = (&self.shared.link, &self.lane.names, self.shared.clock.now());
        let replies = self.batch.send(link, names, &self.key, self.number, is_late).await?;
        // A reply that the store had kept has no second part, and an old time.
        if let [reply, _] = &replies[..]
            && let Some([_, time]) = Unpacker(reply).numbers()
        {
            self.shared.note_store_time(Timestamp::from_micros(time), sent_at);
        }
        Ok(replies)
    }

    async fn await_replica(&mut self) -> Result<(), Error> {
        let is_needed = self.batch.operations.iter().any(|operation| match operation {
            Operation::Decide(question) => question.reply.is_some() && question.charges.takes_money(),
            Operation::Command(command) => command.reply.is_some() && command.awaits_replica,
            Operation::Force(_) | Operation::Finish(..) => false,
        });
        if !is_needed {
            return Ok(());
        }
        let (link, names) = (&self.shared.link, &self.lane.names);
        if self.has_replica.is_none_or(|(_, since)| since.elapsed() > REPLICAS_KNOWN_FOR) {
            self.has_replica = Some((link.has_live_replica(names).await?, Instant::now()));
        }
        if self.has_replica.is_some_and(|(has_replica, _)| has_replica) {
            link.await_replica(names).await.inspect_err(|_| self.has_replica = None)?;
        }
        Ok(())
    }

    fn unload(&mut self, replies: &[Vec<u8>], unreplicated: Option<&Error>) -> Option<()> {
        let mut bytes = Unpacker(replies.first()?);
        let [_, store_time] = bytes.numbers()?;
        let state = &mut *self.lane.state.lock();
        for operation in self.batch.operations.drain(..) {
            let charges =
                if let Operation::Decide(question) = &operation { Some(&question.charges) } else { None };
            let injected = charges.and_then(|charges| self.shared.injected(charges.now));
            let reply =
                read_reply(&mut bytes, charges, injected.unwrap_or(Timestamp::from_micros(store_time)))?;
            match (operation, reply) {
                (Operation::Decide(Question { mut charges, reply, .. }), Reply::Ruled(ruling, stored)) => {
                    if let (Some(stored), Some(charge)) = (stored, charges.list.first()) {
                        state.seen.note(charge.terms.subject, stored);
                    }
                    let Some(reply) = reply else {
                        // The node has answered by itself, under the same lease and ledger id. So the store's copy
                        // must go before the node's own arrives, and the node's books must not see it go.
                        charges.narrow_to(&ruling);
                        if let Some((binding, completion, now)) = charges.cancellation() {
                            self.unsent.push_front(Operation::Finish(binding, completion, now));
                        }
                        continue;
                    };
                    let fault = unreplicated.filter(|_| ruling.admits && charges.takes_money()).cloned();
                    let mut answer = self.lane.answer(state, charges, ruling);
                    answer.fault = fault;
                    self.outbox.add(reply, answer);
                }
                (Operation::Decide(mut question), Reply::Missing(time))
                    if question.reply.is_some() && question.times.len() < MOST_PERIODS =>
                {
                    question.times.push(time);
                    self.unsent.push_front(Operation::Decide(question));
                }
                (Operation::Command(command), Reply::Done(is_done)) => {
                    let fault = unreplicated.filter(|_| command.awaits_replica).cloned();
                    _ = command.reply.map(|reply| reply.send(fault.map_or(Ok(is_done), Err)));
                }
                _ => {}
            }
        }
        note_seen(state, &self.batch, replies.get(1).map_or(&[], |seen| seen))
    }
}

fn note_seen(state: &mut State, batch: &Batch, seen: &[u8]) -> Option<()> {
    let noted = Unpacker(seen).all(|bytes| {
        let subject = batch.subjects.get(usize::from(u16::from_le_bytes(bytes.array()?)).checked_sub(1)?)?;
        state.seen.note(*subject, bytes.part()?.0);
        Some(())
    });
    noted.map(drop)
}
