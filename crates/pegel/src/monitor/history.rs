//! This node's recent traffic, in bounded memory.

use std::cmp::Reverse;
use std::collections::VecDeque;

use hashbrown::HashMap;
use pegel_core::{Identity, Subject, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tally::{Counts, Seen};
use super::{Refused, Time};

const STEPS: u64 = 60;
const KEPT_REFUSALS: usize = 5_000;
/// The busiest callers that a step keeps. It may have four times as many while it is the current one.
const CALLERS_PER_STEP: usize = 50;
const TOP_CALLERS: usize = 10;
const RECENT_ENTRIES: usize = 5_000;

/// How far back to look.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub(crate) enum Range {
    #[default]
    #[serde(rename = "5m")]
    FiveMinutes,
    #[serde(rename = "1h")]
    Hour,
    #[serde(rename = "24h")]
    Day,
}

impl Range {
    const ALL: [Self; 3] = [Self::FiveMinutes, Self::Hour, Self::Day];

    fn step_seconds(self) -> u64 {
        [300, 3_600, 86_400][self as usize] / STEPS
    }
}

#[derive(Default)]
pub(crate) struct History {
    pub(super) totals: Counts,
    /// By range, oldest first. Steps without traffic are left out.
    steps: [VecDeque<Step>; Range::ALL.len()],
    refusals: VecDeque<Refused>,
    names: Recent<Subject, String>,
    identities: Recent<String, Identity>,
}

#[derive(Default)]
struct Step {
    /// Counted from the epoch.
    number: u64,
    counts: Counts,
    /// Admitted and refused.
    callers: HashMap<String, (u64, u64)>,
}

/// This node's traffic in a range of time.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Traffic {
    step_seconds: u64,
    /// Oldest first. The last step is still running.
    steps: Vec<TrafficStep>,
    /// The limits that refused or would have, most first.
    limits: Vec<LimitTraffic>,
    /// The busiest callers. Above 64 requests a second on a thread, their figures are estimates.
    callers: Vec<CallerTraffic>,
}

#[derive(Serialize, JsonSchema)]
struct TrafficStep {
    time: Time,
    admitted: u64,
    refused: u64,
}

#[derive(Serialize, JsonSchema)]
struct LimitTraffic {
    limit: String,
    refused: u64,
    /// The admitted requests that it would have refused, were it no shadow limit.
    would_refuse: u64,
}

#[derive(Serialize, JsonSchema)]
struct CallerTraffic {
    caller: String,
    admitted: u64,
    refused: u64,
}

impl History {
    pub(super) fn add(&mut self, seen: Seen, now: Timestamp) {
        self.totals.add(&seen.counts);
        for (range, steps) in Range::ALL.into_iter().zip(&mut self.steps) {
            let number = now.seconds() / range.step_seconds();
            if steps.back().is_none_or(|last| last.number < number) {
                steps.back_mut().into_iter().for_each(Step::keep_busiest);
                steps.retain(|step| step.number + STEPS > number);
                steps.push_back(Step { number, ..Step::default() });
            }
            steps.back_mut().into_iter().for_each(|step| step.add(&seen));
        }
        self.refusals.extend(seen.refusals);
        self.refusals.drain(..self.refusals.len().saturating_sub(KEPT_REFUSALS));
        seen.names.into_iter().for_each(|(subject, name)| self.names.insert(subject, name));
        for (name, caller) in seen.callers.into_iter().filter(|(name, _)| !name.starts_with("ip:")) {
            self.identities.insert(name, caller.identity);
        }
    }

    pub(crate) fn traffic(&self, range: Range, now: Timestamp) -> Traffic {
        let step_seconds = range.step_seconds();
        let last = now.seconds() / step_seconds;
        let (mut steps, mut sum) = (Vec::new(), Step::default());
        for number in last.saturating_sub(STEPS - 1)..=last {
            let mut shown = TrafficStep {
                time: Time(Timestamp::from_seconds(number * step_seconds)),
                admitted: 0,
                refused: 0,
            };
            if let Some(step) = self.steps[range as usize].iter().find(|step| step.number == number) {
                (shown.admitted, shown.refused) = (step.counts.admitted, step.counts.refused.iter().sum());
                sum.counts.add(&step.counts);
                step.callers.iter().for_each(|(name, counts)| sum.add_caller(name, *counts));
            }
            steps.push(shown);
        }
        let callers = sum.busiest(TOP_CALLERS).map(|(caller, (admitted, refused))| CallerTraffic {
            caller,
            admitted,
            refused,
        });
        let callers = callers.collect();
        let limits = sum.counts.limits.into_iter().map(|(limit, counts)| LimitTraffic {
            limit,
            refused: counts.refused,
            would_refuse: counts.would_refuse,
        });
        let mut limits: Vec<_> = limits.collect();
        limits.sort_by_key(|it| (Reverse(it.refused + it.would_refuse), it.limit.clone()));
        Traffic { step_seconds, steps, limits, callers }
    }

    /// Newest first.
    pub(crate) fn refusals(&mut self) -> impl Iterator<Item = &Refused> {
        // Each thread's batch is in order, which this sort makes use of.
        self.refusals.make_contiguous().sort_by_key(|refused| refused.time);
        self.refusals.iter().rev()
    }

    /// Who is behind a subject that has lately taken a slot or been locked out.
    pub(crate) fn name(&self, subject: Subject) -> Option<&String> {
        self.names.get(&subject)
    }

    /// The attributes with which a caller such as `user:u1` was last seen.
    pub(crate) fn identity(&self, caller: &str) -> Option<&Identity> {
        self.identities.get(&caller.to_owned())
    }
}

impl Step {
    fn add(&mut self, seen: &Seen) {
        self.counts.add(&seen.counts);
        seen.callers
            .iter()
            .filter(|(_, caller)| caller.admitted + caller.refused > 0)
            .for_each(|(name, caller)| self.add_caller(name, (caller.admitted, caller.refused)));
        if self.callers.len() > 4 * CALLERS_PER_STEP {
            self.keep_busiest();
        }
    }

    fn add_caller(&mut self, name: &str, (admitted, refused): (u64, u64)) {
        let sums = self.callers.entry_ref(name).or_default();
        *sums = (sums.0 + admitted, sums.1 + refused);
    }

    fn keep_busiest(&mut self) {
        self.callers = self.busiest(CALLERS_PER_STEP).collect();
    }

    /// Takes all callers out.
    fn busiest(&mut self, most: usize) -> impl Iterator<Item = (String, (u64, u64))> + use<> {
        let mut callers: Vec<_> = self.callers.drain().collect();
        callers.sort_unstable_by(|(one, a), (other, b)| (b.0 + b.1, one).cmp(&(a.0 + a.1, other)));
        callers.into_iter().take(most)
    }
}

/// A map that keeps at least its last [`RECENT_ENTRIES`], and at most twice as many.
struct Recent<K, V> {
    new: HashMap<K, V>,
    old: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { new: HashMap::new(), old: HashMap::new() }
    }
}

impl<K: Eq + std::hash::Hash, V> Recent<K, V> {
    fn insert(&mut self, key: K, value: V) {
        if self.new.len() == RECENT_ENTRIES {
            self.old = std::mem::take(&mut self.new);
        }
        self.new.insert(key, value);
    }

    fn get(&self, key: &K) -> Option<&V> {
        self.new.get(key).or_else(|| self.old.get(key))
    }
}
