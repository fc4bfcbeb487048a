//! The result of a simulation. This is the form that `--json` prints.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use pegel_core::{Policy, Timestamp};
use serde::Serialize;

use super::log::Skipped;
use super::peaks::Suggestion;
use super::tally::{Caller, Refusals, Tally};

#[derive(Serialize)]
pub(crate) struct Report {
    pub(super) requests: u64,
    pub(super) admitted: u64,
    pub(super) refused: u64,
    pub(super) skipped: u64,
    /// Requests that waited for a limit with `wait`.
    pub(super) queued: u64,
    pub(super) longest_wait_ms: u64,
    pub(super) first: jiff::Timestamp,
    pub(super) last: jiff::Timestamp,
    pub(super) callers: usize,
    pub(super) callers_refused: usize,
    pub(super) limits: Vec<LimitReport>,
    pub(super) other_refusals: Vec<OtherRefusals>,
    pub(super) most_refused: Vec<CallerReport>,
    pub(super) slice_seconds: u64,
    pub(super) timeline: Vec<Slice>,
    pub(super) skipped_samples: Vec<Skipped>,
    /// The first plan in the log that the policy does not have.
    pub(super) unknown_plan: Option<String>,
    /// The first key in the log that the keys file does not have.
    pub(super) unknown_key: Option<String>,
    /// The zone in which times without one were read.
    pub(super) assumed_zone: Option<String>,
    /// No line named a path.
    pub(super) lacks_paths: bool,
    /// The earlier policy got the callers that the new one found.
    #[serde(skip)]
    pub(super) shares_callers: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) against: Option<Comparison>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) suggestions: Option<Vec<Suggestion>>,
    #[serde(skip)]
    pub(super) zone: TimeZone,
    #[serde(skip)]
    pub(super) lacks_required_identity: bool,
}

#[derive(Serialize)]
pub(super) struct LimitReport {
    pub(super) name: String,
    pub(super) shadow: bool,
    pub(super) applied: u64,
    #[serde(flatten)]
    pub(super) refusals: RefusalReport,
    pub(super) callers_refused: u64,
    /// Why the log exercises it in part, or not at all.
    pub(super) gap: Option<String>,
    #[serde(skip)]
    pub(super) timeline: Vec<u64>,
}

#[derive(Serialize)]
pub(super) struct RefusalReport {
    pub(super) refused: u64,
    pub(super) first_refusal: Option<jiff::Timestamp>,
    pub(super) last_refusal: Option<jiff::Timestamp>,
}

/// Refusals that no limit gave.
#[derive(Serialize)]
pub(super) struct OtherRefusals {
    pub(super) status: u16,
    pub(super) refused: u64,
    pub(super) example: String,
}

#[derive(Serialize)]
pub(super) struct CallerReport {
    pub(super) caller: String,
    pub(super) requests: u64,
    #[serde(flatten)]
    pub(super) refusals: RefusalReport,
    pub(super) by_limit: BTreeMap<String, u64>,
}

#[derive(Serialize)]
pub(super) struct Slice {
    pub(super) start: jiff::Timestamp,
    pub(super) admitted: u64,
    pub(super) refused: u64,
}

/// What changes from an earlier policy.
#[derive(Serialize)]
pub(super) struct Comparison {
    /// By the earlier policy.
    pub(super) refused: u64,
    pub(super) callers_gaining: usize,
    pub(super) callers_losing: usize,
    pub(super) gains: Vec<Change>,
    pub(super) losses: Vec<Change>,
}

#[derive(Serialize)]
pub(super) struct Change {
    pub(super) caller: String,
    pub(super) requests: u64,
    pub(super) refused_before: u64,
    pub(super) refused_now: u64,
}

impl From<Refusals> for RefusalReport {
    fn from(Refusals { count, first, last }: Refusals) -> Self {
        let time = |time: Timestamp| (count > 0).then(|| time.into());
        Self { refused: count, first_refusal: time(first), last_refusal: time(last) }
    }
}

impl Report {
    pub(super) fn of(tally: &Tally, policy: &Policy, top: usize) -> Self {
        let limits = policy.limits.iter().zip(&tally.limits).map(|(limit, own)| LimitReport {
            name: limit.name.clone(),
            shadow: limit.is_shadow,
            applied: own.applied,
            refusals: own.refusals.into(),
            callers_refused: own.callers,
            gap: tally.evidence.gap(limit, own.applied > 0),
            timeline: own.timeline.clone(),
        });
        let others = tally.others.iter();
        let timeline = &tally.timeline;
        let slices = (0..).zip(&timeline.counts).map(|(number, &[admitted, refused])| {
            let start = Timestamp::from_micros(timeline.start.micros() + number * timeline.slice.micros());
            Slice { start: start.into(), admitted, refused }
        });
        Self {
            requests: tally.requests,
            admitted: tally.requests - tally.refused,
            refused: tally.refused,
            skipped: 0,
            queued: tally.queued,
            longest_wait_ms: tally.longest_wait.micros().div_ceil(1_000),
            first: tally.first.into(),
            last: tally.last.into(),
            callers: tally.callers.len(),
            callers_refused: tally.callers.values().filter(|caller| caller.refused() > 0).count(),
            limits: limits.collect(),
            other_refusals: others
                .map(|(&status, (refused, example))| OtherRefusals {
                    status,
                    refused: *refused,
                    example: example.clone(),
                })
                .collect(),
            most_refused: most_refused(tally, policy, top),
            slice_seconds: timeline.slice.seconds_up(),
            timeline: slices.collect(),
            skipped_samples: Vec::new(),
            unknown_plan: tally.evidence.unknown_plan.clone(),
            unknown_key: tally.evidence.unknown_key.clone(),
            assumed_zone: None,
            lacks_paths: false,
            shares_callers: false,
            against: None,
            suggestions: None,
            zone: policy.time_zone.clone(),
            lacks_required_identity: policy.identity.required && !tally.evidence.has_identity,
        }
    }
}

fn most_refused(tally: &Tally, policy: &Policy, top: usize) -> Vec<CallerReport> {
    let troubled =
        tally.callers.iter().filter_map(|(caller, own)| Some((caller, own.requests, own.trouble.as_ref()?)));
    let mut refused: Vec<_> = troubled.filter(|(.., trouble)| trouble.refusals.count > 0).collect();
    refused.sort_unstable_by_key(|(caller, _, trouble)| (Reverse(trouble.refusals.count), *caller));
    let reports = refused.into_iter().take(top).map(|(caller, requests, trouble)| {
        let by_limit = trouble.by_limit.iter().map(|&(index, count)| (&policy.limits[index], count));
        let enforced = by_limit.filter(|(limit, _)| !limit.is_shadow);
        CallerReport {
            caller: caller.to_string(),
            requests,
            refusals: trouble.refusals.into(),
            by_limit: enforced.map(|(limit, count)| (limit.name.clone(), count)).collect(),
        }
    });
    reports.collect()
}

impl Comparison {
    pub(super) fn of(before: &Tally, now: &Tally, top: usize) -> Self {
        let changes = now.callers.iter().map(|(caller, own)| {
            (
                caller,
                own.requests,
                before.callers.get(caller).map_or(0, |earlier| earlier.refused()),
                own.refused(),
            )
        });
        let mut changes: Vec<_> = changes.filter(|(.., before, now)| before != now).collect();
        changes.sort_unstable_by_key(|&(caller, _, before, now)| (Reverse(before.abs_diff(now)), caller));
        let (gains, losses): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|(.., before, now)| now < before);
        let listed = |changes: &[(&Caller, u64, u64, u64)]| {
            let change = |&(caller, requests, refused_before, refused_now): &(&Caller, _, _, _)| Change {
                caller: caller.to_string(),
                requests,
                refused_before,
                refused_now,
            };
            changes.iter().take(top).map(change).collect()
        };
        Self {
            refused: before.refused,
            callers_gaining: gains.len(),
            callers_losing: losses.len(),
            gains: listed(&gains),
            losses: listed(&losses),
        }
    }
}
