//! `--suggest`: the log runs against limits that refuse nothing, and each subject's highest usage is noted.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use pegel_core::limit::{Allowance, Limit, Rule, UNLIMITED};
use pegel_core::{Attribute, Policy, Subject};
use serde::Serialize;

use super::evidence::Evidence;
use crate::rehearsal::{Call, Outcome, Rehearsal};

/// No usage reaches it, and sums of it do not overflow.
const PLENTY: u64 = UNLIMITED / 4;

/// A limit's index, and the plan where that gives the limit an amount of its own.
type Group = (usize, Option<usize>);

pub(super) struct Peaks {
    rehearsal: Rehearsal,
    highest: HashMap<(Group, Subject), u64>,
}

/// Amounts are written as a policy writes them.
#[derive(Serialize)]
pub(super) struct Suggestion {
    pub(super) limit: String,
    pub(super) plan: Option<String>,
    /// The field of the limit that the amounts are for: `burst` for a bucket, whose rate stays.
    pub(super) field: &'static str,
    /// How many subjects the limit counted.
    pub(super) callers: usize,
    pub(super) current: String,
    pub(super) p99: String,
    pub(super) p99_9: String,
    pub(super) all: String,
}

impl Peaks {
    pub(super) fn new(mut policy: Policy) -> anyhow::Result<Self> {
        for limit in &mut policy.limits {
            let is_bucket = matches!(limit.rule, Rule::Bucket(_));
            for allowance in limit.by_plan.iter_mut().flatten().chain([&mut limit.allowance]) {
                *allowance = if is_bucket {
                    Allowance { amount: allowance.amount.clamp(1, PLENTY), burst: Some(PLENTY) }
                } else {
                    Allowance { amount: PLENTY, burst: None }
                };
            }
        }
        Ok(Self { rehearsal: Rehearsal::new(policy)?, highest: HashMap::new() })
    }

    pub(super) fn play(&mut self, call: &Call<'_>) {
        self.rehearsal.play(call, &mut |Outcome { request, decision, stage, .. }| {
            let plan =
                request.identity.value(&Attribute::Plan).and_then(|name| stage.policy().plan_index(name));
            for check in decision.checks.iter().filter(|check| check.terms.cost > 0) {
                let plan = plan.filter(|plan| matches!(check.limit.by_plan.get(*plan), Some(Some(_))));
                let highest =
                    self.highest.entry(((check.limit.index, plan), check.terms.subject)).or_default();
                *highest = check.standing.used.max(check.terms.cost).max(*highest);
            }
        });
    }

    /// `policy` has the real amounts.
    pub(super) fn suggestions(self, policy: &Policy, evidence: &Evidence) -> Vec<Suggestion> {
        let mut groups = BTreeMap::<Group, Vec<u64>>::new();
        self.highest.into_iter().for_each(|((group, _), peak)| groups.entry(group).or_default().push(peak));
        groups.retain(|(index, _), _| evidence.unmeasured(&policy.limits[*index]).is_none());
        let suggestions = groups.into_iter().map(|((index, plan), mut peaks)| {
            peaks.sort_unstable();
            let limit: &Limit = &policy.limits[index];
            let sparing =
                |per_mille: usize| limit.unit.format(peaks[(peaks.len() * per_mille).div_ceil(1_000) - 1]);
            Suggestion {
                limit: limit.name.clone(),
                plan: plan.map(|plan| policy.plans[plan].clone()),
                field: if matches!(limit.rule, Rule::Bucket(_)) { "burst" } else { limit.unit.field() },
                callers: peaks.len(),
                current: limit.unit.format(limit.allowance_on(plan).capacity()),
                p99: sparing(990),
                p99_9: sparing(999),
                all: sparing(1_000),
            }
        });
        suggestions.collect()
    }
}
