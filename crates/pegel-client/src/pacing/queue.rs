//! The waiting requests, in one line per set of rules, so that only the first of each needs a look.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::rules::{RuleSet, Rules};
use super::scope::Scope;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    /// Wake the lane at that time, unless told otherwise before.
    WaitUntil(Instant),
    Go,
    /// There is no room for this long, which is past the deadline.
    TooLate(Duration),
}

pub(super) struct Waiter {
    pub route: Scope,
    pub deadline: Instant,
    pub turn: watch::Sender<Turn>,
}

#[derive(Default)]
pub(super) struct Queue {
    waiters: BTreeMap<u64, (RuleSet, Waiter)>,
    lines: BTreeSet<(RuleSet, u64)>,
    /// The revision of the rules by which the lines were formed.
    revision: u64,
}

impl Queue {
    pub fn insert(&mut self, number: u64, waiter: Waiter, rules: &Rules) {
        let set = rules.covering(&waiter.route);
        self.lines.insert((set, number));
        self.waiters.insert(number, (set, waiter));
    }

    pub fn get(&self, number: u64) -> Option<&Waiter> {
        self.waiters.get(&number).map(|(_, waiter)| waiter)
    }

    pub fn remove(&mut self, number: u64) -> Option<Waiter> {
        let (set, waiter) = self.waiters.remove(&number)?;
        self.lines.remove(&(set, number));
        Some(waiter)
    }

    pub fn regroup(&mut self, rules: &Rules) {
        if std::mem::replace(&mut self.revision, rules.revision()) != rules.revision() {
            self.lines.clear();
            for (number, (_, waiter)) in std::mem::take(&mut self.waiters) {
                self.insert(number, waiter, rules);
            }
        }
    }

    /// The earliest waiter in any line but the `blocked` ones.
    pub fn first_outside(&self, blocked: &[RuleSet]) -> Option<(RuleSet, u64)> {
        let next_line = |&(set, _): &(RuleSet, u64)| self.lines.range((set, u64::MAX)..).next().copied();
        std::iter::successors(self.lines.first().copied(), next_line)
            .filter(|(set, _)| !blocked.contains(set))
            .min_by_key(|&(_, number)| number)
    }
}
