//! A limit, as the policy compiles it.

mod amount;
mod selector;
mod status;

pub use amount::{Allowance, UNLIMITED, Unit};
pub use selector::{Condition, Pattern};
pub use status::StatusPattern;

use crate::style::Template;
use crate::{Attribute, Per, Request, Route, RouteTable, Schedule, Span, Window};

/// One `[limits.NAME]` table.
#[derive(Debug)]
pub struct Limit {
    /// Its name, under which its usage is kept.
    pub name: String,
    /// Its place among all limits of the policy, guards included.
    pub index: usize,
    /// What it counts.
    pub unit: Unit,
    /// How it counts.
    pub rule: Rule,
    /// Its own amount.
    pub allowance: Allowance,
    /// The amounts that plans give it, in the order of the policy's plans.
    pub by_plan: Vec<Option<Allowance>>,
    /// Where it applies. Empty means everywhere.
    pub routes: Vec<Route>,
    /// It applies only to requests that meet all of these.
    pub when: Vec<Condition>,
    /// Unless this is empty, it spares requests that meet all of these.
    pub unless: Vec<Condition>,
    /// Whose usage it counts.
    pub per: Per,
    /// The weights of routes.
    pub cost: RouteTable<Weight>,
    /// The statuses that give the charge back.
    pub refund: Vec<StatusPattern>,
    /// Requests that another limit refuses count here too.
    pub counts_refused: bool,
    /// It counts, but never refuses.
    pub is_shadow: bool,
    /// What it does while a shared store cannot be reached.
    pub outage: Outage,
    /// How long a request may queue instead of being refused.
    pub wait: Span,
    /// A floor for `Retry-After`.
    pub retry_after: Span,
    /// The code in its refusal.
    pub code: Option<String>,
    /// The message in its refusal.
    pub message: Option<Template>,
    /// The name under which its usage was kept before.
    pub renamed_from: Option<String>,
    /// All names that it has had, latest first, under which overrides may lie. A limiter fills this in.
    pub former_names: Vec<String>,
    /// The attributes that it selects or counts by, and that only the body shows.
    pub body_attributes: Vec<Attribute>,
    /// The same for all limits with the same `per`, which therefore share a subject.
    pub(crate) per_group: usize,
}

/// What a limit does while a shared store cannot be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outage {
    /// Each node counts on by itself, from the last usage that it saw.
    Local,
    /// Its requests get 503.
    Refuse,
}

/// The ways of counting.
#[derive(Debug)]
pub enum Rule {
    /// Requests in each period.
    Fixed(Schedule),
    /// Requests in every span of this length.
    Sliding(Span),
    /// Requests from a bucket that refills by the amount in this time.
    Bucket(Span),
    /// Model tokens in each period.
    Tokens(Schedule),
    /// Money in each period.
    Spend(Schedule),
    /// Requests in flight.
    Concurrent,
    /// Distinct holders.
    Slots {
        /// The attribute that names the holder.
        holder: Attribute,
        /// How long a holder keeps its slot after its last request.
        idle: Span,
    },
    /// Attempts before a lockout.
    Attempts(Attempts),
    /// The size of one request. It needs no counter.
    Size,
}

/// The settings of a brute-force guard.
#[derive(Debug)]
pub struct Attempts {
    /// The span in which attempts are counted.
    pub window: Span,
    /// The first lock. Each further one doubles.
    pub first: Span,
    /// The longest lock.
    pub max: Span,
    /// The routes on which an attempt can succeed.
    pub success_routes: Vec<Route>,
    /// The statuses that mean success there.
    pub success_status: Vec<StatusPattern>,
}

/// What a request to a route counts for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Weight {
    /// A fixed number.
    Fixed(u64),
    /// The length of the array in this field of the body, and at least one.
    Items(String),
}

/// Why a limit does not apply to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch<'l> {
    /// None of its routes matches.
    Route,
    /// The request does not meet this condition of `when`.
    When(&'l Condition),
    /// The request meets every condition of `unless`.
    Unless,
}

impl Rule {
    /// The window, for the rules that have one.
    pub fn window(&self) -> Option<Window> {
        match self {
            Self::Fixed(schedule) | Self::Tokens(schedule) | Self::Spend(schedule) => Some(schedule.window()),
            Self::Sliding(window) | Self::Bucket(window) | Self::Attempts(Attempts { window, .. }) => {
                Some(Window::Every(*window))
            }
            Self::Concurrent | Self::Slots { .. } | Self::Size => None,
        }
    }

    /// The periods, for the rules that count in them.
    pub fn schedule(&self) -> Option<&Schedule> {
        match self {
            Self::Fixed(schedule) | Self::Tokens(schedule) | Self::Spend(schedule) => Some(schedule),
            _ => None,
        }
    }

    /// Whether a charge is held under a lease until the request ends.
    #[inline]
    pub fn takes_lease(&self) -> bool {
        matches!(self, Self::Tokens(_) | Self::Spend(_) | Self::Concurrent | Self::Slots { .. })
    }
}

impl Limit {
    /// A limit that applies everywhere and has no options.
    pub(crate) fn new(name: &str, unit: Unit, rule: Rule, allowance: Allowance, per: Per) -> Self {
        Self {
            name: name.into(),
            index: 0,
            outage: if matches!(rule, Rule::Spend(_)) { Outage::Refuse } else { Outage::Local },
            unit,
            rule,
            allowance,
            by_plan: Vec::new(),
            routes: Vec::new(),
            when: Vec::new(),
            unless: Vec::new(),
            per,
            cost: RouteTable::default(),
            refund: Vec::new(),
            counts_refused: false,
            is_shadow: false,
            wait: Span::ZERO,
            retry_after: Span::ZERO,
            code: None,
            message: None,
            renamed_from: None,
            former_names: Vec::new(),
            body_attributes: Vec::new(),
            per_group: 0,
        }
    }

    /// Whether some request's body must be read for it.
    pub fn reads_body(&self) -> bool {
        matches!(self.unit, Unit::Tokens | Unit::Spend(_) | Unit::Characters | Unit::Bytes)
            || !self.body_attributes.is_empty()
            || self.cost.entries().iter().any(|(_, weight)| matches!(weight, Weight::Items(_)))
    }

    /// Why the limit does not apply; `None` if it does. Conditions on an unread body count as open.
    #[inline]
    pub fn mismatch(&self, request: &Request<'_>) -> Option<Mismatch<'_>> {
        if self.routes.is_empty() && self.when.is_empty() && self.unless.is_empty() {
            return None;
        }
        self.select(request)
    }

    fn select(&self, request: &Request<'_>) -> Option<Mismatch<'_>> {
        if !self.routes.is_empty() && !self.routes.iter().any(|route| route.may_match(&request.target)) {
            return Some(Mismatch::Route);
        }
        let is_met = |condition: &Condition| {
            let is_open = request.is_body_pending && self.body_attributes.contains(&condition.attribute);
            (!is_open).then(|| condition.is_met(request))
        };
        if let Some(unmet) = self.when.iter().find(|condition| is_met(condition) == Some(false)) {
            return Some(Mismatch::When(unmet));
        }
        let is_spared = !self.unless.is_empty() && self.unless.iter().all(|one| is_met(one) == Some(true));
        is_spared.then_some(Mismatch::Unless)
    }

    /// The amount for callers on the plan at this place of the policy's plans.
    #[inline]
    pub fn allowance_on(&self, plan: Option<usize>) -> Allowance {
        plan.and_then(|plan| *self.by_plan.get(plan)?).unwrap_or(self.allowance)
    }

    /// What a request counts for on a `requests` limit: the dearest weight that its spelling allows.
    #[inline]
    pub(crate) fn weight(&self, request: &Request<'_>) -> u64 {
        match request.cost {
            Some(cost) => cost,
            None if self.cost.entries().is_empty() => 1,
            None => self.dearest_weight(request),
        }
    }

    fn dearest_weight(&self, request: &Request<'_>) -> u64 {
        let weights = self.cost.candidates(&request.target).map(|weight| match weight {
            None => 1,
            Some(Weight::Fixed(weight)) => *weight,
            Some(Weight::Items(field)) => {
                request.items.iter().find(|(own, _)| own == field).map_or(1, |(_, length)| (*length).max(1))
            }
        });
        weights.max().unwrap_or(1)
    }
}
