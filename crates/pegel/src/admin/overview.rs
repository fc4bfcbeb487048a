//! What this node has seen lately.

use pegel_core::policy::StoreUrl;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::page::{Page, Paging};
use super::{Call, Problem};
use crate::monitor::{Range, Refused, Time, Traffic};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct View {
    #[serde(default)]
    range: Range,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Search {
    /// Only refusals with this text in their trace id, caller, limit or path, in any letter case.
    #[serde(default)]
    search: String,
}

/// The state of this node.
#[derive(Serialize, JsonSchema)]
pub(super) struct Overview {
    time: Time,
    version: &'static str,
    /// The zone of the policy's days.
    time_zone: String,
    store: Store,
    plans: Vec<String>,
    /// The names of the limits that only report.
    shadow_limits: Vec<String>,
    traffic: Traffic,
}

#[derive(Serialize, JsonSchema)]
struct Store {
    /// `memory`, `sqlite` or `redis`.
    kind: &'static str,
    /// Its file or address, without credentials.
    place: String,
    /// Why it does not work at the moment.
    fault: Option<String>,
}

pub(super) async fn show(call: Call, View { range }: View) -> Result<Overview, Problem> {
    let (policy, now) = (call.policy(), call.limiter.now());
    let kind = match policy.store.url {
        StoreUrl::Memory => "memory",
        StoreUrl::File(_) => "sqlite",
        StoreUrl::Redis(_) => "redis",
    };
    let fault = call.limiter.fault().map(|fault| fault.to_string());
    let traffic = call.history().traffic(range, now);
    Ok(Overview {
        time: Time(now),
        version: env!("CARGO_PKG_VERSION"),
        time_zone: policy.time_zone.iana_name().unwrap_or("UTC").into(),
        store: Store { kind, place: policy.store.url.to_string(), fault },
        plans: policy.plans.clone(),
        shadow_limits: policy
            .limits
            .iter()
            .filter(|limit| limit.is_shadow)
            .map(|limit| limit.name.clone())
            .collect(),
        traffic,
    })
}

/// The cursor is the time of the page's last refusal, and how many of that time have been shown.
pub(super) async fn refusals(
    call: Call,
    Search { search }: Search,
    paging: Paging,
) -> Result<Page<Refused>, Problem> {
    let wanted = search.trim().to_lowercase();
    let is_wanted = |refused: &&Refused| {
        let fields =
            [refused.trace_id.as_ref(), refused.limit.as_ref(), Some(&refused.caller), Some(&refused.path)];
        fields.into_iter().flatten().any(|text| text.to_lowercase().contains(&wanted))
    };
    let (mut history, mut previous) = (call.history(), (u64::MAX, 0_u32));
    let positioned = history.refusals().filter(is_wanted).map(|refused| {
        let age = u64::MAX - refused.time.0.micros();
        previous = (age, if previous.0 == age { previous.1 + 1 } else { 0 });
        (format!("{age:016x}{:04x}", previous.1), refused)
    });
    let later = positioned.filter(|(position, _)| paging.after.as_ref().is_none_or(|after| position > after));
    Ok(paging
        .first(later.take(paging.size + 1).map(|(position, refused)| (position, refused.clone())).collect()))
}
