//! The names under which a store keeps usage, and how a policy's limits are bound to them.

use hashbrown::HashMap;
use pegel_core::limit::{Limit, Rule, Unit};
use pegel_core::{Policy, Span};
use serde::{Deserialize, Serialize};

use crate::Error;

/// A meter's place in [`Meters`]. Counters are stored under it, so it is never used again for another.
pub(crate) type MeterId = u16;

const LONGEST_MONTH_S: u64 = 31 * 86_400;

/// Every limit that a store has ever counted for. It is stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Meters(Vec<Meter>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Meter {
    name: String,
    /// Usage in one unit is never read as another.
    unit: String,
    /// A policy has given up its usage.
    is_dropped: bool,
    /// A budget's window in seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    window_s: Option<u64>,
    /// Latest first. They are kept here so that `renamed_from` can leave the policy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former_names: Vec<String>,
}

/// A policy, with the meter of each of its limits.
pub(crate) struct Binding {
    pub(crate) policy: Policy,
    /// By the limit's index.
    meters: Vec<MeterId>,
    limits: HashMap<MeterId, usize>,
}

impl Meters {
    /// The budgets that a policy could orphan. Whether they hold spend is for the store to say.
    pub(crate) fn budgets(&self) -> impl Iterator<Item = MeterId> {
        let meters = (0..=MeterId::MAX).zip(&self.0);
        meters.filter(|(_, meter)| meter.unit.starts_with("spend") && !meter.is_dropped).map(|(id, _)| id)
    }

    /// The meters after `policy` has been bound to them. `has_usage` is asked about [`budgets`](Self::budgets) only.
    pub(crate) fn bind(
        &self,
        mut policy: Policy,
        has_usage: impl Fn(MeterId) -> bool,
    ) -> Result<(Self, Binding), Error> {
        let mut next = self.clone();
        let meters: Vec<MeterId> =
            policy.all_limits().map(|limit| next.meter_of(limit)).collect::<Result<_, _>>()?;
        let limits: HashMap<MeterId, usize> = meters.iter().copied().zip(0..).collect();
        for id in self.budgets() {
            let meter = &mut next.0[usize::from(id)];
            meter.is_dropped = !limits.contains_key(&id);
            let is_shortened = meter.window_s < self.0[usize::from(id)].window_s;
            if (meter.is_dropped || is_shortened) && !policy.dropped.contains(&meter.name) && has_usage(id) {
                let (name, unit) = (meter.name.clone(), meter.unit.clone());
                return Err(if is_shortened {
                    Error::ShortenedBudget(name)
                } else {
                    Error::OrphanedSpend { name, unit }
                });
            }
        }
        // A name that a limit has again belongs to that limit, with its overrides.
        for meter in &mut next.0 {
            meter.former_names.retain(|name| policy.limit(name).is_none());
        }
        for (limit, &id) in policy.limits.iter_mut().zip(&meters) {
            limit.former_names.clone_from(&next.0[usize::from(id)].former_names);
        }
        Ok((next, Binding { policy, meters, limits }))
    }

    fn meter_of(&mut self, limit: &Limit) -> Result<MeterId, Error> {
        // With another `per`, a budget's spend would lie under subjects that nobody asks for any more.
        let unit = match &limit.unit {
            Unit::Spend(currency) => format!("spend in {currency} per {}", limit.per),
            unit => unit.field().into(),
        };
        let named =
            |name: &String| self.0.iter().rposition(|meter| meter.name == *name && meter.unit == unit);
        let own = named(&limit.name);
        let is_current = |index: &usize| !self.0[*index].is_dropped;
        let earlier = || named(limit.renamed_from.as_ref()?);
        let index = own.filter(is_current).or_else(earlier).or(own).unwrap_or(self.0.len());
        let mut former_names = self.0.get(index).map_or_default(|meter| meter.former_names.clone());
        if let Some(name) = limit.renamed_from.as_ref().filter(|name| !former_names.contains(name)) {
            former_names.insert(0, name.clone());
        }
        let window = limit.rule.window().filter(|_| matches!(limit.unit, Unit::Spend(_)));
        let window_s = window.map(|window| window.length().map_or(LONGEST_MONTH_S, Span::seconds_up));
        let meter = Meter { name: limit.name.clone(), unit, is_dropped: false, window_s, former_names };
        if let Some(displaced) = own.filter(|&own| own != index) {
            self.0[displaced].name.clear();
        }
        match self.0.get_mut(index) {
            Some(place) => *place = meter,
            None => self.0.push(meter),
        }
        MeterId::try_from(index)
            .map_err(|_| Error::unavailable("it has had more than 65,536 names of limits"))
    }
}

impl Binding {
    #[inline]
    pub(crate) fn meter(&self, limit: &Limit) -> MeterId {
        self.meters[limit.index]
    }

    pub(crate) fn limit(&self, meter: MeterId) -> Option<&Limit> {
        self.policy.limit_at(*self.limits.get(&meter)?)
    }

    pub(crate) fn rule(&self, meter: MeterId) -> Option<&Rule> {
        self.limit(meter).map(|limit| &limit.rule)
    }
}
