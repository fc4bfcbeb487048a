//! Counting on without the store, from the last usage that this node saw.

use hashbrown::HashMap;
use pegel_core::counter::Unpacker;
use pegel_core::limit::{self, Rule};
use pegel_core::{Check, Span, Standing, Subject, Timestamp};
use smallvec::SmallVec;

use super::backlog::{Backlog, renewal};
use super::operation::{Charges, Operation, Outcome, Ruling};
use super::wire::read_cell;
use crate::Error;
use crate::meters::Binding;
use crate::store::memory::Counters;
use crate::store::{Call, Completion, Mode};

/// The memory of each of the two generations of [`Seen`], in all partitions together.
const GENERATION_BYTES: usize = 16 << 20;
const LEASE_TIME: Span = Span::from_seconds(15);

type Stored = SmallVec<u8, 64>;

/// The keys of the subjects that were used most recently, as the store last showed them.
pub(super) struct Seen {
    newer: HashMap<Subject, Stored>,
    older: HashMap<Subject, Stored>,
    bytes: usize,
    most_bytes: usize,
}

impl Seen {
    pub(super) fn new(partitions: usize) -> Self {
        Self {
            newer: HashMap::new(),
            older: HashMap::new(),
            bytes: 0,
            most_bytes: GENERATION_BYTES / partitions,
        }
    }

    pub(super) fn note(&mut self, subject: Subject, stored: &[u8]) {
        let size =
            |stored: &Stored| 2 * size_of::<Stored>() + if stored.spilled() { stored.len() } else { 0 };
        let stored = Stored::from(stored);
        self.bytes += size(&stored);
        self.bytes -= self.newer.insert(subject, stored).as_ref().map_or(0, size);
        if self.bytes > self.most_bytes {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
            self.bytes = 0;
        }
    }

    fn get(&self, subject: Subject) -> &[u8] {
        self.newer.get(&subject).or_else(|| self.older.get(&subject)).map_or(&[], |stored| stored)
    }
}

pub(super) struct Outage {
    pub(super) cause: Error,
    counters: Counters,
}

impl Outage {
    pub(super) fn new(cause: Error) -> Self {
        Self { cause, counters: Counters::default() }
    }

    fn recall(&self, seen: &Seen, subject: Subject) {
        for cell in Unpacker(seen.get(subject)).all(read_cell).unwrap_or_default() {
            self.counters.adopt(subject, cell.meter, cell.expires_s, cell.counter);
        }
    }

    /// Leaves in `charges` what it has charged, and notes that in the backlog. The error says that a limit refuses
    /// to go on without the store.
    pub(super) fn decide(
        &self,
        seen: &Seen,
        backlog: &mut Backlog,
        charges: &mut Charges,
        mode: Mode,
    ) -> (Ruling, Option<Error>) {
        charges.list.iter().for_each(|charge| self.recall(seen, charge.terms.subject));
        let checks = charges.limits().map(|(limit, charge)| Check {
            limit,
            terms: charge.terms.clone(),
            standing: Standing::default(),
            is_over: false,
            starts_lockout: false,
        });
        let mut checks: Vec<_> = checks.collect();
        let needs_store = !mode.is_refused
            && checks.iter().any(|Check { limit, terms, .. }| {
                limit.outage == limit::Outage::Refuse && !limit.is_shadow && terms.cost > 0
            });
        let mode = if needs_store { Mode::DRY_RUN } else { mode };
        let call = Call { binding: &charges.binding, mode, lease: charges.lease, entry: None };
        self.counters.decide(&call, &mut checks, charges.now, |_| {});
        let fits = !mode.is_refused && !checks.iter().any(Check::refuses);
        let (admits, refuses) = (fits && mode.charges_admitted, !fits && mode.counts_refusal);
        let outcomes = checks.iter().map(|check| Outcome {
            standing: check.standing,
            is_over: check.is_over,
            starts_lockout: check.starts_lockout,
            is_shared: check.terms.is_shared,
            is_charged: (admits && check.is_charged_on_admission())
                || (refuses && check.is_charged_on_refusal()),
        });
        let ruling = Ruling { now: charges.now, outcomes: outcomes.collect(), admits };
        charges.narrow_to(&ruling);
        write_back_later(backlog, charges, &ruling);
        (ruling, needs_store.then(|| self.cause.clone()))
    }

    pub(super) fn finish(&self, seen: &Seen, binding: &Binding, completion: &Completion, now: Timestamp) {
        completion.endings.iter().for_each(|(charge, _)| self.recall(seen, charge.terms.subject));
        self.counters.finish(binding, completion.lease, &completion.endings, now, |_| {});
    }

    /// The places of other nodes run out, since nobody knows when their requests end. This node's stay.
    pub(super) fn renew(&self, seen: &Seen, backlog: &mut Backlog, now: Timestamp) {
        for charges in backlog.due(now) {
            self.finish(seen, &charges.binding, &renewal(charges, now + LEASE_TIME), now);
        }
    }
}

fn write_back_later(backlog: &mut Backlog, charges: &Charges, ruling: &Ruling) {
    let outcomes = ruling.outcomes.iter().filter(|outcome| outcome.is_charged);
    for ((limit, charge), outcome) in charges.limits().zip(outcomes) {
        if !limit.rule.takes_lease() {
            backlog.owe(&charges.binding, charge, outcome.standing.used, charges.now);
        }
    }
    if let Some(places) = charges.only(|rule| matches!(rule, Rule::Concurrent | Rule::Slots { .. })) {
        backlog.hold(places, false);
    }
    let holds = charges.only(|rule| matches!(rule, Rule::Tokens(_) | Rule::Spend(_)));
    if holds.is_some() || charges.entry.is_some() {
        let list = holds.as_ref().map_or_default(|holds| holds.list.clone());
        let is_queued = backlog.push(Operation::Force(Charges { list, ..charges.clone() }));
        // A settlement must not take from the store a hold that it never got.
        holds.into_iter().for_each(|holds| backlog.hold(holds, is_queued));
    }
}
