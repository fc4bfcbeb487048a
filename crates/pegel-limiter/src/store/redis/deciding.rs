//! Decisions and their endings, divided among the partitions that they touch.

use std::sync::Arc;

use pegel_core::counter::Ending;
use pegel_core::{Check, Decision, Subject, Timestamp};
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::Shared;
use super::lane::Bell;
use super::operation::{Answer, Charges};
use crate::Error;
use crate::meters::Binding;
use crate::store::{Call, Completion, LedgerChange, Mode, Verdict};
use crate::ticket::Charge;

/// Lua passes at most 8,000 arguments, and each check may name two keys.
const MOST_CHECKS: usize = 2_000;

impl Shared {
    pub(super) fn partition_of(&self, subject: Subject) -> usize {
        self.partition_at(subject.0[0])
    }

    /// The partition for a hash, or for the id of a ledger entry.
    pub(super) fn partition_at(&self, number: u64) -> usize {
        (number % self.lanes.len() as u64) as usize
    }

    fn is_in(&self, partition: usize, check: &Check<'_>) -> bool {
        check.has_counter() && self.partition_of(check.terms.subject) == partition
    }

    pub(in crate::store) async fn decide(&self, call: &Call<'_>, decision: &mut Decision<'_>) -> Verdict {
        if decision.checks.len() > MOST_CHECKS {
            return Verdict::Failed(Error::unavailable("one decision has too many counters"));
        }
        decision.now = self.store_time(decision.now);
        if self.refusals.repeat(call, decision) {
            for check in decision.checks.iter().filter(|check| check.is_charged_on_refusal()) {
                let mut state = self.lanes[self.partition_of(check.terms.subject)].state.lock();
                state.backlog.owe(call.binding, &charge_of(call, check), check.standing.used, decision.now);
            }
            return Verdict::Decided;
        }
        match self.ask_all(call, decision).await {
            Ok(()) if call.mode.counts_refusal || call.mode.charges_admitted => {
                self.refusals.note(call.binding, decision)
            }
            Ok(()) => {}
            Err(error) => return Verdict::Failed(error),
        }
        Verdict::Decided
    }

    /// Each partition decides as if it were the only one. If one refuses, the others give back what they charged.
    async fn ask_all(&self, call: &Call<'_>, decision: &mut Decision<'_>) -> Result<(), Error> {
        let is_too_large = decision.checks.iter().any(|check| !check.has_counter() && check.refuses());
        let mode = Mode { is_refused: call.mode.is_refused || is_too_large, ..call.mode };
        let counted = decision.checks.iter().filter(|check| check.has_counter());
        let mut partitions: SmallVec<usize, 4> =
            counted.map(|check| self.partition_of(check.terms.subject)).collect();
        partitions.extend(call.entry.map(|entry| self.partition_at(entry.id)));
        partitions.sort_unstable();
        partitions.dedup();
        let (asked, bells): (SmallVec<_, 2>, SmallVec<_, 2>) =
            partitions.iter().map(|&partition| self.ask(partition, call, mode, decision)).unzip();
        if bells.iter().any(Option::is_some) {
            // The other requests that this thread has ready join the batch.
            tokio::task::yield_now().await;
        }
        drop(bells);
        let (mut taken, mut fault) = (SmallVec::<_, 1>::new(), None);
        for (&partition, answer) in partitions.iter().zip(asked) {
            let mut answer = answer.await.map_err(Error::unavailable)?;
            self.apply(partition, &answer, decision);
            fault = fault.or(answer.fault.take());
            taken.push(answer.taken);
        }
        if let Some(fault) = fault {
            return Err(fault);
        }
        let is_refused = !mode.is_refused && decision.checks.iter().any(Check::refuses);
        let mut asked_again = Vec::new();
        for (&partition, taken) in partitions.iter().zip(taken) {
            let mut own = decision.checks.iter().filter(|check| self.is_in(partition, check));
            if !is_refused || own.clone().any(Check::refuses) {
                taken.keep();
                continue;
            }
            drop(taken);
            if own.any(|check| mode.charges_admitted || (mode.counts_refusal && check.limit.counts_refused)) {
                asked_again
                    .push((partition, self.ask(partition, call, Mode { is_refused, ..mode }, decision).0));
            }
        }
        for (partition, answer) in asked_again {
            let answer = answer.await.map_err(Error::unavailable)?;
            self.apply(partition, &answer, decision);
            answer.taken.keep();
        }
        Ok(())
    }

    fn ask(
        &self,
        partition: usize,
        call: &Call<'_>,
        mode: Mode,
        decision: &Decision<'_>,
    ) -> (oneshot::Receiver<Answer>, Option<Bell<'_>>) {
        let own = decision.checks.iter().filter(|check| self.is_in(partition, check));
        let charges = Charges {
            binding: Arc::clone(call.binding),
            now: decision.now,
            lease: call.lease,
            list: own.map(|check| charge_of(call, check)).collect(),
            entry: call.entry.filter(|entry| self.partition_at(entry.id) == partition).cloned().map(Box::new),
        };
        self.lanes[partition].ask(charges, mode)
    }

    fn apply(&self, partition: usize, answer: &Answer, decision: &mut Decision<'_>) {
        let own = decision.checks.iter_mut().filter(|check| self.is_in(partition, check));
        own.zip(&answer.ruling.outcomes).for_each(|(check, outcome)| outcome.apply_to(check));
        decision.now = answer.ruling.now;
    }

    pub(in crate::store) fn finish(&self, binding: &Arc<Binding>, completion: Completion, now: Timestamp) {
        let Completion { lease, mut endings, mut ledger } = completion;
        self.refusals.forget(endings.iter().map(|(charge, _)| charge.terms.subject));
        for (_, ending) in &mut endings {
            if let Ending::Renew(until) = ending {
                *until = self.store_time(*until).min(Timestamp::NEVER - pegel_core::Span::from_micros(1));
            }
        }
        let of_entry = |(LedgerChange::Write(entry) | LedgerChange::Remove(entry)): &LedgerChange| {
            self.partition_at(entry.id)
        };
        let of_ending = |(charge, _): &(Charge, Ending)| self.partition_of(charge.terms.subject);
        while let Some(partition) = endings.first().map(of_ending).or(ledger.as_ref().map(of_entry)) {
            let endings = endings.extract_if(.., |ending| of_ending(ending) == partition).collect();
            let ledger = ledger.take_if(|change| of_entry(change) == partition);
            self.lanes[partition].finish(
                binding,
                Completion { lease, endings, ledger },
                self.store_time(now),
            );
        }
    }
}

fn charge_of(call: &Call<'_>, check: &Check<'_>) -> Charge {
    Charge { meter: call.binding.meter(check.limit), terms: check.terms.clone(), mark: 0 }
}
