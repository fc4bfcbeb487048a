//! What a valid policy means, without its secrets. This is the form that `--json` prints.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::Path;

use pegel_core::Policy;
use pegel_core::limit::{Allowance, Condition, Limit, Rule, UNLIMITED, Unit};
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Summary<'p> {
    valid: bool,
    pub(super) file: String,
    pub(super) limits: Vec<LimitSummary<'p>>,
    pub(super) plans: &'p [String],
    pub(super) exempt: Vec<String>,
    pub(super) identity: IdentitySummary,
    pub(super) upstreams: Vec<UpstreamSummary<'p>>,
    /// The address of the decide listener.
    pub(super) decide: Option<SocketAddr>,
    pub(super) store: String,
    pub(super) style: &'p str,
    pub(super) time_zone: &'p str,
    pub(super) priced_models: usize,
    pub(super) idempotency: bool,
    pub(super) warnings: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct LimitSummary<'p> {
    pub(super) name: &'p str,
    pub(super) unit: &'static str,
    #[serde(flatten)]
    pub(super) own: Amount,
    pub(super) window: Option<String>,
    pub(super) sliding: bool,
    /// Empty for a limit on the size of one request.
    pub(super) per: Vec<&'p str>,
    pub(super) routes: Vec<String>,
    pub(super) when: BTreeMap<&'p str, Vec<String>>,
    pub(super) unless: BTreeMap<&'p str, Vec<String>>,
    pub(super) shadow: bool,
    pub(super) plans: BTreeMap<&'p str, Amount>,
}

/// As a policy writes it.
#[derive(Serialize)]
pub(super) struct Amount {
    pub(super) amount: Quantity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) burst: Option<u64>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Quantity {
    Count(u64),
    /// Money, a size, or `unlimited`.
    Text(String),
}

#[derive(Serialize)]
pub(super) struct IdentitySummary {
    pub(super) required: bool,
    /// Those of the keys file.
    pub(super) keys: usize,
    pub(super) sessions: bool,
    pub(super) lookup: bool,
    pub(super) proxy_headers: bool,
}

#[derive(Serialize)]
pub(super) struct UpstreamSummary<'p> {
    pub(super) name: &'p str,
    pub(super) urls: Vec<String>,
    pub(super) routes: Vec<String>,
}

impl<'p> Summary<'p> {
    pub(super) fn of(policy: &'p Policy, file: &Path) -> Self {
        let identity = &policy.identity;
        let upstreams = policy.upstreams.iter().map(|upstream| UpstreamSummary {
            name: &upstream.name,
            urls: texts(&upstream.urls),
            routes: texts(&upstream.routes),
        });
        Self {
            valid: true,
            file: file.display().to_string(),
            limits: policy.limits.iter().map(|limit| LimitSummary::of(limit, &policy.plans)).collect(),
            plans: &policy.plans,
            exempt: texts(&policy.exempt),
            identity: IdentitySummary {
                required: identity.required,
                keys: identity.keys.identities().len(),
                sessions: identity.sessions.is_some(),
                lookup: identity.lookup.is_some(),
                proxy_headers: !identity.proxy_headers.is_empty(),
            },
            upstreams: upstreams.collect(),
            decide: policy.decide.listen.map(|address| address.0),
            store: policy.store.url.to_string(),
            style: policy.response.name(),
            time_zone: policy.time_zone.iana_name().unwrap_or("UTC"),
            priced_models: policy.pricing.model_count(),
            idempotency: policy.idempotency.is_some(),
            warnings: super::warnings::of(policy),
        }
    }
}

impl<'p> LimitSummary<'p> {
    fn of(limit: &'p Limit, plans: &'p [String]) -> Self {
        let conditions = |conditions: &'p [Condition]| {
            conditions
                .iter()
                .map(|condition| (condition.attribute.name(), texts(&condition.values)))
                .collect()
        };
        let plans = plans.iter().zip(&limit.by_plan);
        let plans = plans.filter_map(|(plan, own)| Some((plan.as_str(), Amount::of((*own)?, &limit.unit))));
        Self {
            name: &limit.name,
            unit: limit.unit.field(),
            own: Amount::of(limit.allowance, &limit.unit),
            window: limit.rule.window().map(|window| window.to_string()),
            sliding: matches!(limit.rule, Rule::Sliding(_)),
            per: match (&limit.rule, limit.per.attributes()) {
                (Rule::Size, _) => Vec::new(),
                (_, []) => vec!["global"],
                (_, attributes) => attributes.iter().map(|attribute| attribute.name()).collect(),
            },
            routes: texts(&limit.routes),
            when: conditions(&limit.when),
            unless: conditions(&limit.unless),
            shadow: limit.is_shadow,
            plans: plans.collect(),
        }
    }
}

impl Amount {
    fn of(Allowance { amount, burst }: Allowance, unit: &Unit) -> Self {
        let is_count = amount != UNLIMITED && !matches!(unit, Unit::Spend(_) | Unit::Bytes);
        let amount = if is_count { Quantity::Count(amount) } else { Quantity::Text(unit.format(amount)) };
        Self { amount, burst }
    }
}

fn texts(items: &[impl Display]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}
