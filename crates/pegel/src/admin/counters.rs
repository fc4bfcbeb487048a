//! Resets, agent slots and lockouts.

use pegel_core::Subject;
use pegel_core::counter::Counter;
use pegel_core::limit::{Limit, Unit};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller::{Caller, Place, parse_id};
use super::operation::Nothing;
use super::page::{Page, Paging};
use super::{Call, Problem, audit};
use crate::monitor::{Time, hashed_name};

/// How many of a limit's counters a list of everyone's shows. Any other is found by naming its caller.
const MOST_LISTED: usize = 10_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reset {
    #[serde(default)]
    caller: Caller,
    /// Default: the caller's rates, quotas and lockouts. A budget is reset only by name.
    limit: Option<String>,
    /// For the audit trail.
    reason: Option<String>,
}

/// The counters that were reset.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Cleared {
    pub(crate) counters: Vec<ClearedCounter>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct ClearedCounter {
    pub(crate) limit: String,
    pub(crate) subject: String,
}

/// A slot that an agent has.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Slot {
    pub(crate) id: String,
    pub(crate) limit: String,
    /// A hash, if this node has not seen the caller lately.
    pub(crate) subject: String,
    /// Empty for a request that names none.
    pub(crate) holder: String,
    /// Its requests in flight.
    pub(crate) running: u64,
    /// When it is free, if no request is in flight.
    pub(crate) idle_until: Option<Time>,
}

/// A lockout that is in force.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Lockout {
    pub(crate) id: String,
    pub(crate) limit: String,
    /// A hash for an account, or if it began on another node.
    pub(crate) subject: String,
    pub(crate) locked_until: Time,
}

pub(super) async fn reset(call: Call, Reset { caller, limit, reason }: Reset) -> Result<Cleared, Problem> {
    audit::check_length("reason", reason.as_deref())?;
    let found = caller.find(&call).await?;
    let is_usual =
        |place: &Place<'_>| matches!(place.limit.unit, Unit::Requests | Unit::Tokens | Unit::Attempts);
    let places = match limit {
        Some(name) => vec![found.place(&call, call.limit(&name)?)?],
        None if caller.0.is_empty() => return Err(Problem::invalid("name a caller, or a global limit")),
        None => found.places(&call).into_iter().filter(is_usual).collect(),
    };
    if places.is_empty() {
        return Err(Problem::invalid(
            "no rate, quota or lockout counts this caller; a budget is reset only by name",
        ));
    }
    let mut counters = Vec::new();
    for Place { limit, subject, name } in places {
        call.limiter.reset(limit, subject).await?;
        audit::record(&call, "counter.reset", &name, limit.name.clone(), reason.as_deref()).await;
        counters.push(ClearedCounter { limit: limit.name.clone(), subject: name });
    }
    Ok(Cleared { counters })
}

/// The caller's counters in this unit, or everyone's that are locked or have slots taken.
async fn occupied<'c>(
    call: &'c Call,
    caller: &Caller,
    unit: Unit,
) -> Result<Vec<(Place<'c>, Counter)>, Problem> {
    let mut found = Vec::new();
    if !caller.0.is_empty() {
        for place in caller.find(call).await?.places(call) {
            if place.limit.unit == unit {
                found.extend(
                    call.limiter.counter(place.limit, place.subject).await?.map(|counter| (place, counter)),
                );
            }
        }
        return Ok(found);
    }
    for limit in &call.policy().limits {
        if limit.unit == unit {
            let counters = call.limiter.occupied(limit, MOST_LISTED).await?;
            let history = call.history();
            found.extend(counters.into_iter().map(|(subject, counter)| {
                let name = history.name(subject).cloned().unwrap_or_else(|| hashed_name(subject));
                (Place { limit, subject, name }, counter)
            }));
        }
    }
    Ok(found)
}

/// The counter with this id.
async fn counter<'c>(call: &'c Call, id: &str) -> Result<Option<(&'c Limit, Subject, Counter)>, Problem> {
    let Some((subject, Some(limit))) =
        parse_id(id).map(|(subject, name)| (subject, call.policy().limit(name)))
    else {
        return Ok(None);
    };
    Ok(call.limiter.counter(limit, subject).await?.map(|counter| (limit, subject, counter)))
}

fn name_of(call: &Call, subject: Subject) -> String {
    call.history().name(subject).cloned().unwrap_or_else(|| hashed_name(subject))
}

pub(super) async fn slots(call: Call, caller: Caller, paging: Paging) -> Result<Page<Slot>, Problem> {
    let (mut slots, now) = (Vec::new(), call.limiter.now());
    for (Place { limit, subject, name }, counter) in occupied(&call, &caller, Unit::Slots).await? {
        for holding in counter.holders(now) {
            let slot = Slot {
                id: format!("{:x}.{subject}.{}", holding.id, limit.name),
                limit: limit.name.clone(),
                subject: name.clone(),
                holder: holding.name,
                running: holding.running,
                idle_until: (holding.running == 0).then_some(Time(holding.idle_until)),
            };
            slots.push((format!("{subject}{}", slot.id), slot));
        }
    }
    Ok(paging.select(slots))
}

pub(super) async fn free_slot(call: Call, _: Nothing) -> Result<(), Problem> {
    let missing = || Problem::missing(format!("no slot with the id {:?} is taken", call.id));
    let (holder, id) = call.id.split_once('.').ok_or_else(missing)?;
    let (limit, subject, counter) = counter(&call, id).await?.ok_or_else(missing)?;
    let mut holdings = counter.holders(call.limiter.now()).into_iter();
    let holding = holdings.find(|holding| format!("{:x}", holding.id) == holder).ok_or_else(missing)?;
    call.limiter.free_slot(limit, subject, holding.id).await?;
    let detail = format!("{} from {:?}", limit.name, holding.name);
    audit::record(&call, "slot.free", &name_of(&call, subject), detail, None).await;
    Ok(())
}

pub(super) async fn lockouts(call: Call, caller: Caller, paging: Paging) -> Result<Page<Lockout>, Problem> {
    let (counters, now) = (occupied(&call, &caller, Unit::Attempts).await?, call.limiter.now());
    let lockouts = counters.into_iter().filter_map(|(Place { limit, subject, name }, counter)| {
        let (id, locked_until) = (format!("{subject}.{}", limit.name), Time(counter.locked_until(now)?));
        Some((id.clone(), Lockout { id, limit: limit.name.clone(), subject: name, locked_until }))
    });
    Ok(paging.select(lockouts.collect()))
}

pub(super) async fn lift_lockout(call: Call, _: Nothing) -> Result<(), Problem> {
    let found = counter(&call, &call.id)
        .await?
        .filter(|(.., counter)| counter.locked_until(call.limiter.now()).is_some());
    let (limit, subject, _) =
        found.ok_or_else(|| Problem::missing(format!("no lockout with the id {:?} is in force", call.id)))?;
    call.limiter.reset(limit, subject).await?;
    audit::record(&call, "lockout.lift", &name_of(&call, subject), limit.name.clone(), None).await;
    Ok(())
}
