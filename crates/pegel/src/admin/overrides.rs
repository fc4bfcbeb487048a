//! One subject's own amount on one limit, until a time.

use pegel_core::limit::{Allowance, Limit, Rule, Unit};
use pegel_core::{Subject, Timestamp};
use pegel_limiter::{Expect, OVERRIDES};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller::{Caller, parse_id};
use super::operation::Nothing;
use super::page::{Page, Paging, parsed};
use super::{Call, Problem, audit, expiry};
use crate::monitor::Time;

/// What the store holds: the limiter's part, and the operator's.
#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    terms: pegel_limiter::Override,
    name: String,
    amount: String,
    reason: String,
    created_at: Timestamp,
}

/// A subject's own amount on a limit.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Override {
    pub(crate) id: String,
    pub(crate) limit: String,
    /// Whose it is, such as `key:k1`.
    pub(crate) subject: String,
    pub(crate) amount: String,
    pub(crate) burst: Option<u64>,
    pub(crate) reason: String,
    pub(crate) created_at: Time,
    pub(crate) expires_at: Option<Time>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Setting {
    #[serde(default)]
    caller: Caller,
    limit: String,
    amount: Amount,
    /// The size of a token bucket. Default: the one that the caller has now.
    burst: Option<u32>,
    /// A duration ("3d"), a day ("friday", "2027-03-05"), an RFC 3339 time or "never".
    expires_at: String,
    reason: String,
}

/// As in a policy: 500, "80 EUR" or "unlimited".
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "an amount is a whole number, or text such as \"80 EUR\"")]
enum Amount {
    Count(u64),
    Text(String),
}

impl From<Entry> for Override {
    fn from(Entry { terms, name, amount, reason, created_at }: Entry) -> Self {
        Self {
            id: format!("{}.{}", terms.subject, terms.limit),
            limit: terms.limit,
            subject: name,
            amount,
            burst: terms.allowance.burst,
            reason,
            created_at: Time(created_at),
            expires_at: terms.expires_at.map(Time),
        }
    }
}

/// The override that is in force for a subject.
pub(super) async fn find(call: &Call, limit: &Limit, subject: Subject) -> Result<Option<Override>, Problem> {
    for name in std::iter::once(&limit.name).chain(&limit.former_names) {
        let key = pegel_limiter::Override::record_key(name, subject);
        if let Some(record) = call.limiter.records().get(OVERRIDES, &key).await? {
            let entry: Entry = parsed(&record)?;
            return Ok((entry.terms.unit == pegel_limiter::Override::unit_of(limit)).then(|| entry.into()));
        }
    }
    Ok(None)
}

pub(super) async fn list(call: Call, _: Nothing, paging: Paging) -> Result<Page<Override>, Problem> {
    paging
        .records::<Entry, _>(call.limiter.records().list(OVERRIDES, paging.listing()).await?, Override::from)
}

pub(super) async fn set(call: Call, setting: Setting) -> Result<Override, Problem> {
    let Setting { caller, limit, amount, burst, expires_at, reason } = setting;
    let place = caller.find(&call).await?.place(&call, call.limit(&limit)?)?;
    let allowance = allowance(place.limit, amount, burst)?;
    let expires_at = expiry::parse(&call, &expires_at)?;
    audit::check_length("reason", Some(&reason))?;
    if reason.trim().is_empty() {
        return Err(Problem::invalid("an override needs a reason"));
    }
    let key = pegel_limiter::Override::record_key(&limit, place.subject);
    let unit = pegel_limiter::Override::unit_of(place.limit).into();
    let terms = pegel_limiter::Override { limit, unit, subject: place.subject, allowance, expires_at };
    let amount = place.limit.unit.format(allowance.amount);
    let entry = Entry { terms, name: place.name, amount, reason, created_at: call.limiter.now() };
    let (value, end) =
        (serde_json::to_vec(&entry).unwrap_or_default(), expires_at.unwrap_or(Timestamp::NEVER));
    call.limiter.records().put(OVERRIDES, &key, value, end, Expect::Any).await?;
    let set = Override::from(entry);
    let until = set.expires_at.map_or("for good".into(), |end| format!("until {end}"));
    let detail = format!("{} = {} {until}", set.limit, set.amount);
    audit::record(&call, "override.set", &set.subject, detail, Some(&set.reason)).await;
    Ok(set)
}

fn allowance(limit: &Limit, amount: Amount, burst: Option<u32>) -> Result<Allowance, Problem> {
    let text = match amount {
        Amount::Count(count) => count.to_string(),
        Amount::Text(text) => text,
    };
    if burst.is_some() && !matches!((&limit.unit, &limit.rule), (Unit::Requests, Rule::Bucket(_))) {
        return Err(Problem::invalid(format!(
            "the limit `{}` is no token bucket, so it has no burst",
            limit.name
        )));
    } else if burst == Some(0) {
        return Err(Problem::invalid("a burst is at least 1"));
    }
    Ok(Allowance { amount: limit.unit.parse(&text).map_err(Problem::invalid)?, burst: burst.map(u64::from) })
}

pub(super) async fn remove(call: Call, _: Nothing) -> Result<(), Problem> {
    let missing = || Problem::missing(format!("there is no override with the id {:?}", call.id));
    let (subject, limit) = parse_id(&call.id).ok_or_else(missing)?;
    let (records, key) = (call.limiter.records(), pegel_limiter::Override::record_key(limit, subject));
    let entry: Entry = parsed(&records.get(OVERRIDES, &key).await?.ok_or_else(missing)?)?;
    records.delete(OVERRIDES, &key, Expect::Any).await?;
    audit::record(&call, "override.remove", &entry.name, format!("{limit} was {}", entry.amount), None).await;
    Ok(())
}
