//! What a lane sends to the store, and what comes back.

use std::sync::Arc;

use pegel_core::counter::{Ending, Lease};
use pegel_core::limit::{Limit, Rule};
use pegel_core::{Check, Standing, Subject, Timestamp};
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::lane::Lane;
use super::outbox::Recipient;
use crate::meters::Binding;
use crate::store::{Completion, LedgerChange, Mode};
use crate::ticket::Charge;
use crate::{Error, LedgerEntry};

pub(super) enum Operation {
    Decide(Question),
    /// Charges, whether it fits or not, what this node has counted by itself.
    Force(Charges),
    Finish(Arc<Binding>, Completion, Timestamp),
    Command(Command),
}

/// The charges of one request in one partition.
#[derive(Clone)]
pub(super) struct Charges {
    pub(super) binding: Arc<Binding>,
    pub(super) now: Timestamp,
    pub(super) lease: Lease,
    pub(super) list: Vec<Charge>,
    pub(super) entry: Option<Box<LedgerEntry>>,
}

pub(super) struct Question {
    pub(super) charges: Charges,
    pub(super) mode: Mode,
    /// Further times whose calendar periods the script has asked for.
    pub(super) times: Vec<Timestamp>,
    /// `None` once the node has answered by itself.
    pub(super) reply: Option<Recipient>,
}

/// An operation that is encoded already, and that the store answers with yes or no.
pub(super) struct Command {
    pub(super) body: Vec<u8>,
    pub(super) subject: Option<Subject>,
    pub(super) awaits_replica: bool,
    pub(super) reply: Option<oneshot::Sender<Result<bool, Error>>>,
}

/// A partition's part of a decision.
pub(super) struct Ruling {
    pub(super) now: Timestamp,
    /// One for each charge that was asked about.
    pub(super) outcomes: SmallVec<Outcome, 3>,
    /// The request was charged as an admitted one.
    pub(super) admits: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Outcome {
    pub(super) standing: Standing,
    pub(super) is_over: bool,
    pub(super) starts_lockout: bool,
    pub(super) is_shared: bool,
    pub(super) is_charged: bool,
}

pub(super) struct Answer {
    pub(super) ruling: Ruling,
    /// Why the request may not go on, though it may fit.
    pub(super) fault: Option<Error>,
    pub(super) taken: Taken,
}

/// What a ruling has charged. Dropping it gives all of that back, so it must not be dropped under the lane's lock.
pub(super) struct Taken(pub(super) Option<(Arc<Lane>, Charges)>);

impl Taken {
    pub(super) fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        if let Some((lane, charges)) = self.0.take()
            && let Some((binding, completion, now)) = charges.cancellation()
        {
            lane.finish(&binding, completion, now);
        }
    }
}

impl Charges {
    pub(super) fn limits(&self) -> impl Iterator<Item = (&Limit, &Charge)> {
        self.list.iter().filter_map(|charge| Some((self.binding.limit(charge.meter)?, charge)))
    }

    pub(super) fn takes_money(&self) -> bool {
        let is_budget = |limit: &Limit| matches!(limit.rule, Rule::Spend(_)) && !limit.is_shadow;
        self.lease.id != 0 && self.limits().any(|(limit, charge)| is_budget(limit) && charge.terms.cost > 0)
    }

    /// Leaves what `ruling` has charged, as the counters know it.
    pub(super) fn narrow_to(&mut self, ruling: &Ruling) {
        let mut outcomes = ruling.outcomes.iter();
        self.list.retain_mut(|charge| {
            let Some(outcome) = outcomes.next() else { return false };
            outcome.correct(&mut charge.terms);
            charge.mark = outcome.standing.mark;
            outcome.is_charged
        });
        self.entry.take_if(|_| !ruling.admits);
        self.now = ruling.now;
    }

    /// What gives all of them back, unless there is nothing to give.
    pub(super) fn cancellation(self) -> Option<(Arc<Binding>, Completion, Timestamp)> {
        let Self { binding, lease, list, entry, now } = self;
        let endings: Vec<_> = list.into_iter().map(|charge| (charge, Ending::Cancel)).collect();
        let ledger = entry.map(|entry| LedgerChange::Remove(*entry));
        let is_needed = !endings.is_empty() || ledger.is_some();
        is_needed.then_some((binding, Completion { lease: lease.id, endings, ledger }, now))
    }

    /// The same request with only the charges whose rules are wanted, if there are any. It has no ledger entry.
    pub(super) fn only(&self, is_wanted: impl Fn(&Rule) -> bool) -> Option<Self> {
        let wanted = self.limits().filter(|(limit, _)| is_wanted(&limit.rule));
        let list: Vec<_> = wanted.map(|(_, charge)| charge.clone()).collect();
        (!list.is_empty()).then(|| Self { binding: Arc::clone(&self.binding), list, entry: None, ..*self })
    }
}

impl Outcome {
    pub(super) fn apply_to(&self, check: &mut Check<'_>) {
        (check.standing, check.is_over, check.starts_lockout) =
            (self.standing, self.is_over, self.starts_lockout);
        self.correct(&mut check.terms);
    }

    fn correct(&self, terms: &mut pegel_core::Terms) {
        if self.is_shared {
            (terms.subject, terms.is_shared) = (crate::store::memory::overflow_of(terms.subject), true);
        }
    }
}
