//! Counts what one policy does to the calls of a log.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use compact_str::CompactString;
use hashbrown::HashMap;
use pegel_core::{Attribute, Policy, Request, Span, Timestamp, Value};
use smallvec::SmallVec;

use super::evidence::Evidence;
use crate::rehearsal::Outcome;

const MOST_SLICES: u64 = 150;
/// The lengths of a chart's slices in seconds. Longer ones are whole days.
const SLICE_SECONDS: [u64; 13] = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1_800, 3_600, 10_800, 21_600];

pub(super) struct Tally {
    pub(super) first: Timestamp,
    pub(super) last: Timestamp,
    pub(super) requests: u64,
    pub(super) refused: u64,
    pub(super) queued: u64,
    pub(super) longest_wait: Span,
    /// In the order of the policy's limits.
    pub(super) limits: Vec<LimitTally>,
    /// The refusals that no limit gave, by status, each with the first one's message.
    pub(super) others: BTreeMap<u16, (u64, String)>,
    pub(super) callers: HashMap<Caller, CallerTally>,
    pub(super) timeline: Timeline,
    pub(super) evidence: Evidence,
}

#[derive(Default)]
pub(super) struct LimitTally {
    pub(super) applied: u64,
    /// For a shadow limit, those that it would have given.
    pub(super) refusals: Refusals,
    pub(super) callers: u64,
    /// By the timeline's slice. Empty without refusals.
    pub(super) timeline: Vec<u64>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Refusals {
    pub(super) count: u64,
    pub(super) first: Timestamp,
    pub(super) last: Timestamp,
}

#[derive(Default)]
pub(super) struct CallerTally {
    pub(super) requests: u64,
    /// Most callers have none.
    pub(super) trouble: Option<Box<Trouble>>,
}

#[derive(Default)]
pub(super) struct Trouble {
    pub(super) refusals: Refusals,
    /// Limits by their index, shadow limits included, each with its refusals.
    pub(super) by_limit: SmallVec<(usize, u64), 2>,
}

pub(super) struct Timeline {
    pub(super) start: Timestamp,
    pub(super) slice: Span,
    /// The admitted and the refused requests of each slice.
    pub(super) counts: Vec<[u64; 2]>,
}

/// The `caller` attribute.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Caller {
    Key(CompactString),
    User(CompactString),
    Address(IpAddr),
    Anonymous,
}

impl Caller {
    #[inline]
    fn of(request: &Request<'_>) -> Self {
        match (request.caller(), request.value(request.caller())) {
            (Attribute::Key, Some(Value::Text(id))) => Self::Key(id.into()),
            (_, Some(Value::Text(id))) => Self::User(id.into()),
            (_, Some(Value::Address(IpAddr::V6(ip)))) => {
                Self::Address(IpAddr::V6((ip.to_bits() >> 64 << 64).into()))
            }
            (_, Some(Value::Address(ip))) => Self::Address(ip),
            (_, None) => Self::Anonymous,
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(id) => write!(formatter, "key:{id}"),
            Self::User(id) => write!(formatter, "user:{id}"),
            Self::Address(ip) => write!(formatter, "ip:{ip}"),
            Self::Anonymous => formatter.write_str("anonymous"),
        }
    }
}

impl CallerTally {
    pub(super) fn refused(&self) -> u64 {
        self.trouble.as_ref().map_or(0, |trouble| trouble.refusals.count)
    }
}

impl Refusals {
    fn add(&mut self, time: Timestamp) {
        self.first = if self.count == 0 { time } else { self.first.min(time) };
        (self.count, self.last) = (self.count + 1, self.last.max(time));
    }
}

impl Timeline {
    fn new(first: Timestamp, last: Timestamp) -> Self {
        let needed = (last - first).seconds_up().div_ceil(MOST_SLICES);
        let seconds = SLICE_SECONDS.into_iter().find(|seconds| *seconds >= needed);
        let seconds = seconds.unwrap_or(needed.next_multiple_of(86_400));
        let start = Timestamp::from_seconds(first.seconds() / seconds * seconds);
        let slice = Span::from_seconds(seconds);
        Self { start, slice, counts: vec![[0; 2]; ((last - start).micros() / slice.micros()) as usize + 1] }
    }
}

impl Tally {
    /// `first` and `last` bound the times of all calls.
    pub(super) fn new(policy: &Policy, first: Timestamp, last: Timestamp) -> Self {
        Self {
            first,
            last,
            requests: 0,
            refused: 0,
            queued: 0,
            longest_wait: Span::ZERO,
            limits: policy.limits.iter().map(|_| LimitTally::default()).collect(),
            others: BTreeMap::new(),
            callers: HashMap::new(),
            timeline: Timeline::new(first, last),
            evidence: Evidence::new(policy),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, outcome: &Outcome<'_>) {
        let (decision, time) = (outcome.decision, outcome.call.time);
        let slice = ((time - self.timeline.start).micros() / self.timeline.slice.micros()) as usize;
        self.timeline.counts[slice][usize::from(!decision.is_admitted())] += 1;
        self.requests += 1;
        self.queued += u64::from(outcome.waited() > Span::ZERO);
        self.longest_wait = self.longest_wait.max(outcome.waited());
        self.evidence.add(outcome);
        let caller = self.callers.entry(Caller::of(outcome.request)).or_default();
        caller.requests += 1;
        for (place, check) in decision.checks.iter().enumerate() {
            let (index, limit) = (check.limit.index, &mut self.limits[check.limit.index]);
            limit.applied += 1;
            if decision.refused_by == Some(place)
                || (check.is_over && check.limit.is_shadow && decision.is_admitted())
            {
                limit.refusals.add(time);
                limit.timeline.resize(self.timeline.counts.len(), 0);
                limit.timeline[slice] += 1;
                let by_limit = &mut caller.trouble.get_or_insert_default().by_limit;
                match by_limit.iter_mut().find(|(own, _)| *own == index) {
                    Some((_, count)) => *count += 1,
                    None => {
                        by_limit.push((index, 1));
                        limit.callers += 1;
                    }
                }
            }
        }
        let Some(refusal) = &decision.refusal else { return };
        self.refused += 1;
        caller.trouble.get_or_insert_default().refusals.add(time);
        if decision.refused_by.is_none() {
            let message = || outcome.stage.policy().response.message(decision).unwrap_or_default();
            self.others.entry(refusal.reason.status().as_u16()).or_insert_with(|| (0, message())).0 += 1;
        }
    }
}
