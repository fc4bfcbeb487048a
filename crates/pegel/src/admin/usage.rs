//! Where a caller stands on every limit.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pegel_core::limit::{Limit, Rule, UNLIMITED};
use pegel_core::{Attribute, Check, Reason, Span, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::budgets::{self, BurnDown};
use super::caller::Caller;
use super::keys::Key;
use super::overrides::{self, Override};
use super::{Call, Problem};
use crate::monitor::{Profile, Refused, Time, subject_name};

const SHOWN_REFUSALS: usize = 10;

/// A caller's limits, and their latest refusals.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Usage {
    pub(crate) time: Time,
    /// The verified attributes that the amounts are based on.
    pub(crate) attributes: BTreeMap<String, String>,
    pub(crate) key: Option<Key>,
    /// The limits that may apply on some route. One that counts by an attribute which was not given is left out.
    pub(crate) limits: Vec<Standing>,
    /// Those that this node has seen, newest first.
    pub(crate) refusals: Vec<Refused>,
}

/// One counter. Amounts are written as in a policy: "60", "0.19 EUR", "unlimited".
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Standing {
    pub(crate) limit: String,
    /// `requests`, `tokens`, `spend`, `concurrent`, `slots`, `attempts`, `characters` or `bytes`.
    pub(crate) unit: String,
    pub(crate) window: Option<String>,
    /// Empty means everywhere.
    pub(crate) routes: Vec<String>,
    /// Whose counter it is, such as `key:k1`.
    pub(crate) subject: String,
    pub(crate) amount: String,
    /// The most that can be in use at once: a bucket's burst, or else the amount.
    pub(crate) capacity: String,
    /// It includes what is held.
    pub(crate) used: String,
    /// What running requests hold.
    pub(crate) held: String,
    pub(crate) remaining: String,
    pub(crate) percent: f64,
    /// Even the smallest request does not fit, or the last one that this node refused still does not.
    pub(crate) is_exhausted: bool,
    pub(crate) is_shadow: bool,
    /// When an exhausted limit admits a request again, if it ever does.
    pub(crate) ready_at: Option<Time>,
    pub(crate) resets_at: Option<Time>,
    /// The plan that sets the amount, unless an override does.
    pub(crate) plan: Option<String>,
    pub(crate) r#override: Option<Override>,
    pub(crate) burn_down: Option<BurnDown>,
}

pub(super) async fn show(call: Call, caller: Caller) -> Result<Usage, Problem> {
    let found = caller.find(&call).await?;
    let limits = standings(&call, &found.profile, found.limits(call.policy())).await?;
    let name = found.profile.request().caller_name();
    let is_theirs = |refused: &&Refused| {
        let is_own =
            |own: &Standing| own.subject != "global" && refused.subject.as_ref() == Some(&own.subject);
        (refused.caller == name && name != "anonymous") || limits.iter().any(is_own)
    };
    let mut refusals: Vec<Refused> = call.history().refusals().filter(is_theirs).cloned().collect();
    // A shadow limit's flood must not hide a real refusal.
    refusals.sort_by_key(|refused| refused.is_shadow);
    refusals.truncate(SHOWN_REFUSALS);
    refusals.sort_by_key(|refused| Reverse(refused.time));
    let attributes =
        found.profile.identity.iter().map(|(name, value)| (name.to_string(), value.into())).collect();
    Ok(Usage { time: Time(call.limiter.now()), attributes, key: found.key, limits, refusals })
}

pub(super) async fn standings(
    call: &Call,
    profile: &Profile,
    limits: Vec<&Limit>,
) -> Result<Vec<Standing>, Problem> {
    let request = profile.request();
    let decision = call.limiter.dry_run_on(limits.into_iter(), &request).await;
    if decision.refusal.as_ref().is_some_and(|refusal| refusal.reason == Reason::Unavailable) {
        return Err(call
            .limiter
            .fault()
            .map_or_else(|| Problem::unavailable("the store does not answer"), Problem::from));
    }
    let mut standings = Vec::new();
    for check in &decision.checks {
        let mut standing = Standing::new(call, profile, check);
        standing.r#override = overrides::find(call, check.limit, check.terms.subject).await?;
        if let Rule::Spend(schedule) = &check.limit.rule {
            standing.burn_down = budgets::burn_down(call, check, schedule, decision.now).await?;
        }
        standings.push(standing);
    }
    Ok(standings)
}

impl Standing {
    fn new(call: &Call, profile: &Profile, check: &Check<'_>) -> Self {
        let Check { limit, terms, standing, .. } = check;
        let is_unlimited = terms.capacity == UNLIMITED;
        let plan = profile.identity.value(&Attribute::Plan);
        let sets_amount =
            |plan: &&str| call.policy().plan_index(plan).and_then(|plan| *limit.by_plan.get(plan)?).is_some();
        let percent =
            if terms.capacity == 0 { 100.0 } else { standing.used as f64 * 100.0 / terms.capacity as f64 };
        let has_reset =
            limit.rule.schedule().is_some() || (limit.rule.window().is_some() && standing.used > 0);
        let subject = subject_name(&call.limiter, limit, &profile.request());
        let ready_at =
            if check.is_over { Some(standing.ready_at) } else { refused_until(call, check, &subject) };
        Self {
            limit: limit.name.clone(),
            unit: limit.unit.field().into(),
            window: limit.rule.window().map(|window| window.to_string()),
            routes: limit.routes.iter().map(ToString::to_string).collect(),
            subject,
            amount: limit.unit.format(terms.amount),
            capacity: limit.unit.format(terms.capacity),
            used: limit.unit.format(standing.used),
            held: limit.unit.format(standing.held),
            remaining: limit.unit.format(if is_unlimited { UNLIMITED } else { check.remaining() }),
            percent: (percent * 10.0).floor() / 10.0,
            is_exhausted: ready_at.is_some(),
            is_shadow: limit.is_shadow,
            ready_at: ready_at.filter(|time| *time != Timestamp::NEVER).map(Time),
            resets_at: has_reset.then_some(Time(standing.resets_at)),
            plan: plan.filter(sets_amount).map(str::to_owned),
            r#override: None,
            burn_down: None,
        }
    }
}

/// A budget is never spent to the last unit. It refuses once what is left is less than the caller's requests hold.
fn refused_until(call: &Call, check: &Check<'_>, subject: &str) -> Option<Timestamp> {
    if check.remaining() == check.terms.capacity {
        return None;
    }
    let mut history = call.history();
    let last = history.refusals().find(|refused| {
        refused.limit.as_ref() == Some(&check.limit.name) && refused.subject.as_deref() == Some(subject)
    })?;
    // `Retry-After` is rounded up, and may pass the reset.
    let until = (last.time.0 + Span::from_seconds(last.retry_after?)).min(check.standing.resets_at);
    (last.cost > check.remaining() && until > call.limiter.now()).then_some(until)
}
