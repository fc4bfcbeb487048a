//! Refusals by a window, remembered for a moment, so that a flood does not reach the store.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use parking_lot::Mutex;
use pegel_core::limit::Rule;
use pegel_core::{Check, Decision, Span, Standing, Subject, Terms, Timestamp};

use crate::meters::{Binding, MeterId};
use crate::store::Call;

const LONGEST: Span = Span::from_seconds(1);
const MOST_REMEMBERED: usize = 20_000;

#[derive(Default)]
pub(super) struct Refusals {
    /// By the subject of a window that refused.
    by_subject: Mutex<HashMap<Subject, Remembered>>,
    /// It spares requests the lock while nobody is refused.
    has_any: AtomicBool,
}

struct Remembered {
    checks: Vec<(MeterId, Terms, Standing)>,
    from: Timestamp,
    until: Timestamp,
    /// An injected clock may stand still while other nodes change the counters.
    noted_at: Instant,
}

impl Remembered {
    fn is_current(&self, now: Timestamp) -> bool {
        (self.from..self.until).contains(&now) && self.noted_at.elapsed() < Duration::from(LONGEST)
    }

    /// The request must ask just the same. The refusal that uses up a `count_refused` limit is left to the store,
    /// since it lengthens the wait.
    fn answers(&self, call: &Call<'_>, checks: &[Check<'_>]) -> bool {
        self.checks.len() == checks.len()
            && self.checks.iter().zip(checks).all(|((meter, terms, standing), check)| {
                let is_counted = check.limit.counts_refused && standing.ready_at == Timestamp::EPOCH;
                *meter == call.binding.meter(check.limit)
                    && *terms == check.terms
                    && (!is_counted
                        || standing.used.saturating_add(terms.cost.saturating_mul(2)) <= terms.capacity)
            })
    }
}

impl Refusals {
    /// Fills in the standings if the store has just refused the same request. They then include what
    /// `count_refused` charges for this one, which the caller has to pass on.
    pub(super) fn repeat(&self, call: &Call<'_>, decision: &mut Decision<'_>) -> bool {
        if !self.has_any.load(Ordering::Relaxed) || !call.mode.counts_refusal {
            return false;
        }
        let mut by_subject = self.by_subject.lock();
        let mut subjects = decision.checks.iter().map(|check| check.terms.subject);
        let found = subjects.find(|subject| {
            by_subject
                .get(subject)
                .is_some_and(|one| one.is_current(decision.now) && one.answers(call, &decision.checks))
        });
        let Some(remembered) = found.and_then(|subject| by_subject.get_mut(&subject)) else { return false };
        for ((_, terms, standing), check) in remembered.checks.iter_mut().zip(&mut decision.checks) {
            check.is_over = standing.ready_at != Timestamp::EPOCH;
            standing.used += if check.is_charged_on_refusal() { terms.cost } else { 0 };
            check.standing = *standing;
        }
        true
    }

    /// Takes note of the store's decision. Whatever it was, it outdates what was known of its subjects.
    pub(super) fn note(&self, binding: &Binding, decision: &Decision<'_>) {
        let Decision { checks, now, .. } = decision;
        self.forget(checks.iter().map(|check| check.terms.subject));
        let is_window = |check: &&Check<'_>| {
            matches!(check.limit.rule, Rule::Fixed(_) | Rule::Sliding(_) | Rule::Bucket(_))
        };
        let Some(refuser) = checks.iter().filter(is_window).find(|check| check.refuses()) else { return };
        // An attempt that does not fit starts a lockout, which only the store can do.
        if checks.iter().any(|check| check.is_over && matches!(check.limit.rule, Rule::Attempts(_))) {
            return;
        }
        let changes = checks.iter().flat_map(|check| [check.standing.resets_at, check.standing.ready_at]);
        let remembered = Remembered {
            checks: checks
                .iter()
                .map(|check| (binding.meter(check.limit), check.terms.clone(), check.standing))
                .collect(),
            from: *now,
            until: changes.filter(|time| time > now).fold(*now + LONGEST, Timestamp::min),
            noted_at: Instant::now(),
        };
        let mut by_subject = self.by_subject.lock();
        if by_subject.len() < MOST_REMEMBERED {
            by_subject.insert(refuser.terms.subject, remembered);
            self.has_any.store(true, Ordering::Relaxed);
        }
    }

    pub(super) fn forget(&self, subjects: impl Iterator<Item = Subject>) {
        if self.has_any.load(Ordering::Relaxed) {
            let mut by_subject = self.by_subject.lock();
            subjects.for_each(|subject| _ = by_subject.remove(&subject));
        }
    }

    /// Keeps those that are current at `now`, and so none at [`Timestamp::NEVER`].
    pub(super) fn sweep(&self, now: Timestamp) {
        let mut by_subject = self.by_subject.lock();
        by_subject.retain(|_, remembered| remembered.is_current(now));
        self.has_any.store(!by_subject.is_empty(), Ordering::Relaxed);
    }
}
