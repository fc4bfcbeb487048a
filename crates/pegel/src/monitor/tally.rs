//! One thread's notes on its requests. This is all the work that a request pays for.

use hashbrown::HashMap;
use pegel_core::limit::Rule;
use pegel_core::{Check, Identity, Reason, Request, Span, Subject};
use pegel_tower::Event;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::levels::Level;
use super::webhooks::Lockout;
use super::{Profile, Time, access_log, subject_name};

/// After each this many samples, half as many requests are sampled, until the tally is collected.
const SAMPLES_PER_RATE: u32 = 64;
/// Refusals are kept by these groups of subjects, so that one caller's flood does not hide another's refusal.
const GROUPS: usize = 32;
const KEPT_PER_GROUP: u8 = 20;
/// The most entries of one kind between two collections.
const MOST_NOTES: usize = 50_000;
const LONGEST_PATH: usize = 200;
/// The upper bounds of the latency histogram.
pub(super) const LATENCY_BOUNDS_MS: [u64; 12] =
    [1, 5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 10_000, 60_000];

#[derive(Default)]
pub(super) struct Tally {
    seen: Seen,
    pub(super) log: access_log::Batch,
}

/// What has happened since the last collection.
#[derive(Default)]
pub(super) struct Seen {
    pub(super) counts: Counts,
    /// Estimated from samples.
    pub(super) callers: HashMap<String, CallerCounts>,
    pub(super) refusals: Vec<Refused>,
    /// Who is behind the subjects that hold slots or are locked out.
    pub(super) names: HashMap<Subject, String>,
    pub(super) levels: HashMap<(usize, Subject), Level>,
    pub(super) lockouts: Vec<Lockout>,
    samples: u32,
    until_sample: u32,
    kept: [u8; GROUPS],
}

#[derive(Clone, Default)]
pub(super) struct Counts {
    pub(super) admitted: u64,
    /// In the order of [`Reason::ALL`].
    pub(super) refused: [u64; Reason::ALL.len()],
    /// The answers to admitted requests, by the first digit of their status. At 0 are those without one.
    pub(super) answers: [u64; 6],
    pub(super) limits: HashMap<String, LimitCounts>,
    /// Estimated from samples. The last is for all above the highest bound.
    pub(super) latencies: [u64; LATENCY_BOUNDS_MS.len() + 1],
    pub(super) latency_sum_us: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct LimitCounts {
    pub(super) refused: u64,
    pub(super) would_refuse: u64,
    pub(super) lockouts: u64,
}

#[derive(Clone, Default)]
pub(super) struct CallerCounts {
    pub(super) admitted: u64,
    pub(super) refused: u64,
    pub(super) identity: Identity,
}

/// A request that got Pegel's own answer, or that a shadow limit would have refused.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Refused {
    pub(crate) time: Time,
    /// The id in the answer and in the log.
    pub(crate) trace_id: Option<String>,
    pub(crate) caller: String,
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) status: Option<u16>,
    /// Absent if the request was admitted, and then failed or was only over a shadow limit.
    pub(crate) reason: Option<Reason>,
    pub(crate) limit: Option<String>,
    /// Whose counter was full.
    pub(crate) subject: Option<String>,
    /// What the request would have counted for there.
    #[serde(skip)]
    pub(crate) cost: u64,
    /// The limit only reports, so the request went on.
    pub(crate) is_shadow: bool,
    /// The seconds that the caller was told to wait.
    pub(crate) retry_after: Option<u64>,
}

impl Tally {
    #[inline]
    pub(super) fn add(&mut self, event: &Event<'_>) {
        let (seen, policy) = (&mut self.seen, event.limiter.policy());
        if let Some(refusal) = &event.decision.refusal {
            seen.counts.refused[refusal.reason as usize] += 1;
            seen.refused(event, event.decision.refuser());
        } else {
            seen.counts.admitted += 1;
            let class = event.status.map_or(0, |status| usize::from(status.as_u16() / 100));
            seen.counts.answers[class.min(5)] += 1;
            if event.trace_id.is_some() {
                seen.refused(event, None);
            }
        }
        for check in &event.decision.checks {
            // Tokens may be settled far above their hold.
            let is_near = |percent| {
                matches!(check.limit.rule, Rule::Tokens(_))
                    || check.standing.used >= check.terms.capacity / 100 * u64::from(percent)
            };
            if matches!(check.limit.rule, Rule::Spend(_))
                || policy.webhooks.lowest_threshold(check.limit).is_some_and(is_near)
            {
                seen.level(event, check);
            }
            if check.is_over && check.limit.is_shadow && event.decision.is_admitted() {
                seen.refused(event, Some(check));
            }
            if check.starts_lockout || matches!(check.limit.rule, Rule::Slots { .. }) {
                seen.occupant(event, check);
            }
        }
        match seen.until_sample.checked_sub(1) {
            Some(left) => seen.until_sample = left,
            None => seen.sample(event),
        }
        if policy.admin.access_log.is_some() {
            self.log.add(event);
        }
    }

    pub(super) fn take_seen(&mut self) -> Option<Seen> {
        (self.seen.samples > 0).then(|| std::mem::take(&mut self.seen))
    }
}

impl Seen {
    fn refused(&mut self, event: &Event<'_>, check: Option<&Check<'_>>) {
        let Event { limiter, request, decision, .. } = event;
        let is_shadow = check.is_some_and(|check| check.limit.is_shadow);
        if let Some(check) = check {
            let counts = self.counts.limits.entry_ref(&*check.limit.name).or_default();
            *(if is_shadow { &mut counts.would_refuse } else { &mut counts.refused }) += 1;
        }
        let kept = &mut self.kept[check.map_or(0, |check| check.terms.subject.0[0] as usize % GROUPS)];
        if *kept == KEPT_PER_GROUP {
            return;
        }
        *kept += 1;
        // Support looks up exactly these callers, and a sample could miss them.
        self.caller(request);
        let cut = |text: &str| text[..text.floor_char_boundary(LONGEST_PATH)].to_owned();
        self.refusals.push(Refused {
            time: Time(decision.now),
            trace_id: event.trace_id.map(|id| id.to_string()),
            caller: request.caller_name(),
            method: cut(request.target.method()),
            path: cut(request.target.path()),
            status: event.status.map(|status| status.as_u16()),
            reason: decision.refusal.as_ref().map(|refusal| refusal.reason),
            limit: check.map(|check| check.limit.name.clone()),
            subject: check.map(|check| subject_name(limiter, check.limit, event.request_of(check))),
            cost: check.map_or(0, |check| check.terms.cost),
            is_shadow,
            retry_after: decision.retry_after(),
        });
    }

    fn level(&mut self, event: &Event<'_>, check: &Check<'_>) {
        if self.levels.len() < MOST_NOTES && !check.terms.is_shared {
            let entry = self.levels.entry((check.limit.index, check.terms.subject));
            entry
                .or_insert_with(|| {
                    Level::new(check, Profile::for_limit(check.limit, event.request_of(check)))
                })
                .update(check, event.decision.now);
        }
    }

    fn occupant(&mut self, event: &Event<'_>, check: &Check<'_>) {
        let name = || subject_name(event.limiter, check.limit, event.request);
        if self.names.len() < MOST_NOTES {
            self.names.entry(check.terms.subject).or_insert_with(name);
        }
        if check.starts_lockout {
            self.counts.limits.entry_ref(&*check.limit.name).or_default().lockouts += 1;
            if self.lockouts.len() < MOST_NOTES {
                self.lockouts.push(Lockout::new(check, name(), event));
            }
        }
    }

    fn caller(&mut self, request: &Request<'_>) -> &mut CallerCounts {
        let new = || CallerCounts { identity: request.identity.clone(), ..CallerCounts::default() };
        self.callers.entry(request.caller_name()).or_insert_with(new)
    }

    /// A sample stands for itself and the requests that were skipped before it.
    fn sample(&mut self, event: &Event<'_>) {
        let weight = |samples: u32| 1_u32 << (samples / SAMPLES_PER_RATE).min(20);
        let own = u64::from(weight(self.samples));
        self.samples += 1;
        // A fixed stride could keep hitting one of several callers who take turns.
        self.until_sample = fastrand::u32(..2 * weight(self.samples) - 1);
        let caller = self.caller(event.request);
        if !event.decision.is_admitted() {
            caller.refused += own;
            return;
        }
        caller.admitted += own;
        if event.status.is_some() {
            let latency = event.limiter.now() - event.decision.now;
            self.counts.latencies
                [LATENCY_BOUNDS_MS.partition_point(|&ms| Span::from_millis(ms) < latency)] += own;
            self.counts.latency_sum_us =
                self.counts.latency_sum_us.saturating_add(latency.micros().saturating_mul(own));
        }
    }
}

impl Counts {
    pub(super) fn add(&mut self, more: &Self) {
        let add =
            |sums: &mut [u64], more: &[u64]| sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
        self.admitted += more.admitted;
        add(&mut self.refused, &more.refused);
        add(&mut self.answers, &more.answers);
        add(&mut self.latencies, &more.latencies);
        self.latency_sum_us = self.latency_sum_us.saturating_add(more.latency_sum_us);
        for (name, more) in &more.limits {
            let sums = self.limits.entry_ref(name.as_str()).or_default();
            sums.refused += more.refused;
            sums.would_refuse += more.would_refuse;
            sums.lockouts += more.lockouts;
        }
    }
}
