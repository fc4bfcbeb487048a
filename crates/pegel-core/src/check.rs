//! What a request asks of each limit that applies to it.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::limit::{Allowance, Limit, Rule, UNLIMITED, Unit, Weight};
use crate::{Attribute, Policy, Request, Secret, Subject, Timestamp, Value};

const LONGEST_HOLDER_NAME: usize = 64;

/// One limit's part in a decision.
#[derive(Clone, Debug)]
pub struct Check<'p> {
    /// The limit.
    pub limit: &'p Limit,
    /// What the request asks of it.
    pub terms: Terms,
    /// The counter after the decision.
    pub standing: Standing,
    /// The request did not fit. A shadow limit lets it pass all the same.
    pub is_over: bool,
    /// This request is the one that starts a lockout.
    pub starts_lockout: bool,
}

/// What a request asks of a counter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Whose counter it is.
    pub subject: Subject,
    /// The amount in force, after plans and overrides.
    pub amount: u64,
    /// The most that can be in use at once: a bucket's size, or else the amount.
    pub capacity: u64,
    /// What the request counts for. Nothing refuses a cost of 0.
    pub cost: u64,
    /// The holder of a slot, or the source of an attempt.
    pub party: Option<Box<Party>>,
    /// The day on which the caller's month starts.
    pub billing_day: u8,
    /// An outsider cannot make up more subjects like this one.
    pub is_verified: bool,
    /// The limit's table was full, so this counter is shared with strangers and starts no lockout.
    pub is_shared: bool,
    /// The route is one on which an attempt can succeed.
    pub can_succeed: bool,
}

/// Someone whom a counter tells apart within its subject.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Party {
    /// A keyed hash of who it is.
    pub id: u64,
    /// The start of a holder's name, for the operator. A source has none.
    pub name: CompactString,
}

/// The state of a counter, as one request sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// What is in use, holds included.
    pub used: u64,
    /// The part of it that running requests hold.
    pub held: u64,
    /// When the window ends, the oldest request leaves it, or the bucket is full.
    pub resets_at: Timestamp,
    /// When the request would fit: [`Timestamp::EPOCH`] if it does now, [`Timestamp::NEVER`] if it cannot.
    pub ready_at: Timestamp,
    /// What the counter needs to find a charge again. Only the counter reads it.
    pub mark: u64,
}

impl Check<'_> {
    /// What is left.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.terms.capacity.saturating_sub(self.standing.used)
    }

    /// Whether this check stops the request.
    #[inline]
    pub fn refuses(&self) -> bool {
        self.is_over && !self.limit.is_shadow
    }

    /// Whether the limit keeps a counter. The others are decided before a store is asked.
    #[inline]
    pub fn has_counter(&self) -> bool {
        !matches!(self.limit.rule, Rule::Size)
    }

    /// Whether an admitted request is charged here.
    ///
    /// A shadow limit that is over counts on only where that leaves it refusing the same requests as it would
    /// if it were enforced.
    #[inline]
    pub fn is_charged_on_admission(&self) -> bool {
        self.terms.cost > 0
            && self.has_counter()
            && (!self.is_over || matches!(self.limit.rule, Rule::Fixed(_) | Rule::Tokens(_) | Rule::Spend(_)))
    }

    /// Whether a request that another limit refuses is charged here.
    #[inline]
    pub fn is_charged_on_refusal(&self) -> bool {
        self.limit.counts_refused && self.terms.cost > 0 && !self.is_over
    }
}

/// What the limits that may apply to a request must know of its body.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs<'p> {
    /// An estimate of its tokens.
    pub tokens: bool,
    /// Its worst-case cost.
    pub spend: bool,
    /// The length of its text.
    pub characters: bool,
    /// Its size.
    pub bytes: bool,
    /// The lengths of the arrays in these fields.
    pub items: Vec<&'p str>,
    /// These attributes.
    pub attributes: Vec<&'p Attribute>,
}

impl Needs<'_> {
    /// Whether the request can be decided without its body.
    #[inline]
    pub fn is_empty(&self) -> bool {
        !(self.tokens || self.spend || self.characters || self.bytes)
            && self.items.is_empty()
            && self.attributes.is_empty()
    }
}

impl Policy {
    /// A check for each of `limits`. `overridden` gives a subject's own allowance.
    #[inline]
    pub fn checks<'p>(
        &self,
        limits: impl Iterator<Item = &'p Limit>,
        request: &Request<'_>,
        secret: &Secret,
        overridden: impl Fn(&Limit, Subject) -> Option<Allowance>,
    ) -> Vec<Check<'p>> {
        let mut checks = Vec::with_capacity(self.limits.len().min(8));
        let plan = request.identity.value(&Attribute::Plan).and_then(|name| self.plan_index(name));
        let mut previous = (usize::MAX, Subject::default(), false);
        for limit in limits {
            if previous.0 != limit.per_group {
                let (subject, is_verified) = limit.per.subject(request, secret);
                previous = (limit.per_group, subject, is_verified);
            }
            let (_, subject, is_verified) = previous;
            let mut allowance = limit.allowance_on(plan);
            if let Some(own) = overridden(limit, subject) {
                allowance =
                    Allowance { burst: allowance.burst.map(|burst| own.burst.unwrap_or(burst)), ..own };
            }
            let (amount, capacity) = (allowance.amount, allowance.capacity());
            let mut terms =
                Terms { subject, amount, capacity, is_verified, billing_day: 1, ..Terms::default() };
            fill_in(&mut terms, limit, request, secret);
            let is_over = terms.cost > capacity;
            let ready_at = if is_over { Timestamp::NEVER } else { Timestamp::EPOCH };
            checks.push(Check {
                limit,
                terms,
                standing: Standing { ready_at, ..Standing::default() },
                is_over,
                starts_lockout: false,
            });
        }
        checks
    }

    /// The limits that apply to a request. While its body is unread, those that depend on it are left out.
    #[inline]
    pub fn limits_for<'p, 'r>(&'p self, request: &'r Request<'r>) -> impl Iterator<Item = &'p Limit> {
        let passes = self.sieve.as_ref().map(|sieve| sieve.passes(&request.target));
        self.limits.iter().enumerate().filter_map(move |(index, limit)| {
            let applies = passes.as_ref().is_none_or(|passes| passes[index])
                && (!request.is_body_pending || limit.body_attributes.is_empty())
                && limit.mismatch(request).is_none();
            applies.then_some(limit)
        })
    }

    /// Whether any limit needs something of a body.
    #[inline]
    pub fn reads_bodies(&self) -> bool {
        !self.body_readers.is_empty()
    }

    /// What must be read from a request's body before it can be decided. Set `is_body_pending` first.
    pub fn needs(&self, request: &Request<'_>) -> Needs<'_> {
        self.needs_of(request, |_| true)
    }

    /// The same, for the limits that `is_asked` accepts.
    pub fn needs_of(&self, request: &Request<'_>, is_asked: impl Fn(&Limit) -> bool) -> Needs<'_> {
        let mut needs = Needs::default();
        let readers = self.body_readers.iter().filter_map(|&index| self.limits.get(index));
        for limit in readers.filter(|limit| is_asked(limit) && limit.mismatch(request).is_none()) {
            match limit.unit {
                Unit::Tokens => needs.tokens = true,
                Unit::Spend(_) => needs.spend = true,
                Unit::Characters => needs.characters = true,
                Unit::Bytes => needs.bytes = true,
                _ => {}
            }
            for weight in limit.cost.candidates(&request.target) {
                match weight {
                    Some(Weight::Items(field)) if !needs.items.contains(&&**field) => needs.items.push(field),
                    _ => {}
                }
            }
            for attribute in &limit.body_attributes {
                if !needs.attributes.contains(&attribute) {
                    needs.attributes.push(attribute);
                }
            }
        }
        needs
    }
}

#[inline]
fn fill_in(terms: &mut Terms, limit: &Limit, request: &Request<'_>, secret: &Secret) {
    terms.cost = match limit.unit {
        Unit::Requests => limit.weight(request),
        // An estimate must not refuse a request for good. What it misses becomes debt.
        Unit::Tokens => request.tokens.min(terms.capacity.max(1)),
        Unit::Spend(_) => request.spend.0,
        Unit::Concurrent | Unit::Slots | Unit::Attempts => 1,
        Unit::Characters => request.characters,
        Unit::Bytes => request.bytes,
    };
    let party = |attribute: &Attribute, is_named: bool| {
        let value = request.value(attribute)?;
        let name = match value {
            Value::Text(name) if is_named => &name[..name.floor_char_boundary(LONGEST_HOLDER_NAME)],
            _ => "",
        };
        Some(Box::new(Party { id: secret.subject(attribute, value).0[0], name: name.into() }))
    };
    match &limit.rule {
        Rule::Fixed(schedule) | Rule::Tokens(schedule) | Rule::Spend(schedule)
            if schedule.window() == crate::Window::Month && is_callers_own(limit, request) =>
        {
            let day = request.identity.value(&Attribute::BillingDay).and_then(|day| day.parse().ok());
            terms.billing_day = day.filter(|day| (1..=31).contains(day)).unwrap_or(1);
        }
        // Clients name the holders, and without an amount nothing would bound how many are remembered.
        Rule::Slots { holder, .. } if terms.capacity != UNLIMITED => terms.party = party(holder, true),
        Rule::Attempts(attempts) => {
            terms.can_succeed =
                attempts.success_routes.iter().any(|route| route.plainly_matches(&request.target));
            // Where the address is part of the subject, there is no other source to tell it from.
            if limit.per.parts(request).iter().all(|(attribute, _)| **attribute != Attribute::Ip) {
                terms.party = party(&Attribute::Ip, false);
            }
        }
        _ => {}
    }
}

/// Whether the counter is one customer's. On a shared one, each caller's billing day would start a new month for all.
fn is_callers_own(limit: &Limit, request: &Request<'_>) -> bool {
    let parts = limit.per.parts(request);
    parts
        .iter()
        .any(|(attribute, _)| **attribute != Attribute::Plan && request.identity.value(attribute).is_some())
}
