//! A node's way to one partition. It has one call out at a time, and the next takes all that queued meanwhile.
//!
//! A call that misses its deadline starts an outage. The lane then answers by itself, and repeats that call under the
//! same number until the store has taken it, exactly once.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use pegel_core::counter::Ending;
use pegel_core::limit::Rule;
use pegel_core::{Subject, Timestamp};
use tokio::sync::{Notify, oneshot};

use super::backlog::Backlog;
use super::names::Names;
use super::operation::{Answer, Charges, Command, Operation, Question, Ruling, Taken};
use super::outage::{Outage, Seen};
use super::outbox::{Outbox, Recipient};
use crate::Error;
use crate::meters::Binding;
use crate::store::{Completion, Mode};

pub(super) struct Lane {
    pub(super) names: Names,
    pub(super) state: Mutex<State>,
    pub(super) has_work: Notify,
}

pub(super) struct State {
    pub(super) backlog: Backlog,
    pub(super) seen: Seen,
    pub(super) outage: Option<Outage>,
}

/// Calls the courier when it is dropped.
pub(super) struct Bell<'l>(&'l Notify);

impl Drop for Bell<'_> {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

impl Lane {
    pub(super) fn new(names: Names, partitions: usize) -> Self {
        let state = State { backlog: Backlog::default(), seen: Seen::new(partitions), outage: None };
        Self { names, state: state.into(), has_work: Notify::new() }
    }

    pub(super) fn fault(&self) -> Option<Error> {
        self.state.lock().outage.as_ref().map(|outage| outage.cause.clone())
    }

    /// The first question in an empty queue comes with the bell, so that its asker decides when the batch leaves.
    pub(super) fn ask(
        self: &Arc<Self>,
        charges: Charges,
        mode: Mode,
    ) -> (oneshot::Receiver<Answer>, Option<Bell<'_>>) {
        let (recipient, answer) = Recipient::new();
        let mut state = self.state.lock();
        let is_first = state.backlog.queue.is_empty();
        state.renew(charges.now);
        if let Some(local) = self.answer_locally(&mut state, &charges, mode) {
            drop(state);
            recipient.send(local);
            return (answer, None);
        }
        let question = Question { charges, mode, times: Vec::new(), reply: Some(recipient) };
        state.backlog.queue.push_back(Operation::Decide(question));
        (answer, is_first.then(|| Bell(&self.has_work)))
    }

    /// It is queued at once, and fails at once during an outage.
    pub(super) fn command(
        &self,
        body: Vec<u8>,
        subject: Option<Subject>,
        awaits_replica: bool,
    ) -> impl Future<Output = Result<bool, Error>> + use<> {
        let (reply, outcome) = oneshot::channel();
        let mut state = self.state.lock();
        if let Some(outage) = &state.outage {
            _ = reply.send(Err(outage.cause.clone()));
        } else {
            let command = Command { body, subject, awaits_replica, reply: Some(reply) };
            state.backlog.queue.push_back(Operation::Command(command));
            self.has_work.notify_one();
        }
        async { outcome.await.map_err(Error::unavailable)? }
    }

    pub(super) fn finish(&self, binding: &Arc<Binding>, completion: Completion, now: Timestamp) {
        let mut state = self.state.lock();
        if let Some(outage) = &state.outage {
            outage.finish(&state.seen, binding, &completion, now);
        }
        state.backlog.finish(binding, completion, now);
        drop(state);
        self.has_work.notify_one();
    }

    /// Called a few times a second. It also sends what is owed.
    pub(super) fn tick(&self, now: Timestamp) {
        let mut state = self.state.lock();
        state.renew(now);
        if state.backlog.len() > 0 {
            self.has_work.notify_one();
        }
    }

    fn answer_locally(self: &Arc<Self>, state: &mut State, charges: &Charges, mode: Mode) -> Option<Answer> {
        let State { backlog, seen, outage } = state;
        let (outage, mut charges) = (outage.as_ref()?, charges.clone());
        let (ruling, fault) = outage.decide(seen, backlog, &mut charges, mode);
        Some(Answer { ruling, fault, taken: Taken(Some((Arc::clone(self), charges))) })
    }

    /// Takes note of what the store has charged.
    pub(super) fn answer(
        self: &Arc<Self>,
        state: &mut State,
        mut charges: Charges,
        ruling: Ruling,
    ) -> Answer {
        charges.narrow_to(&ruling);
        if charges.lease.id != 0
            && let Some(leased) = charges.only(Rule::takes_lease)
        {
            state.backlog.hold(leased, true);
        }
        Answer { ruling, fault: None, taken: Taken(Some((Arc::clone(self), charges))) }
    }

    /// Answers all who wait: for `in_doubt`, which the store may yet run, and for what was never sent.
    pub(super) fn fail(
        self: &Arc<Self>,
        cause: &Error,
        in_doubt: &mut [Operation],
        unsent: &mut VecDeque<Operation>,
    ) {
        let mut state = self.state.lock();
        if let Some(outage) = &mut state.outage {
            outage.cause = cause.clone();
            return;
        }
        state.outage = Some(Outage::new(cause.clone()));
        let (mut outbox, mut queued) = (Outbox::default(), std::mem::take(unsent));
        queued.append(&mut state.backlog.queue);
        for operation in in_doubt.iter_mut().chain(&mut queued) {
            match operation {
                Operation::Decide(Question { charges, mode, reply, .. }) => {
                    if let Some(recipient) = reply.take()
                        && let Some(answer) = self.answer_locally(&mut state, charges, *mode)
                    {
                        outbox.add(recipient, answer);
                    }
                }
                Operation::Command(Command { reply, .. }) => {
                    _ = reply.take().map(|reply| reply.send(Err(cause.clone())))
                }
                Operation::Finish(binding, completion, now) => {
                    let is_renewal =
                        matches!(completion.endings[..], [(_, Ending::Renew(Timestamp::NEVER)), ..]);
                    if let Some(outage) = state.outage.as_ref().filter(|_| !is_renewal) {
                        outage.finish(&state.seen, binding, completion, *now);
                    }
                }
                Operation::Force(_) => {}
            }
        }
        queued.retain(|operation| matches!(operation, Operation::Finish(..) | Operation::Force(_)));
        queued.append(&mut state.backlog.queue);
        state.backlog.queue = queued;
        drop(state);
        outbox.deliver();
    }
}

impl State {
    pub(super) fn renew(&mut self, now: Timestamp) {
        match &self.outage {
            Some(outage) => outage.renew(&self.seen, &mut self.backlog, now),
            None => self.backlog.renew(now),
        }
    }
}
