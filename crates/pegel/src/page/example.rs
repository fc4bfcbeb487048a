//! Real responses for the page: the engine's counters are used up, and the policy's style words the decision.

use bytes::Bytes;
use http::{Response, StatusCode};
use pegel_core::counter::{Counter, Ending, Lease};
use pegel_core::limit::{Limit, Pattern, Rule, UNLIMITED, Unit};
use pegel_core::{Attribute, Check, Decision, Identity, Money, Request, Secret, Span, Timestamp};

use super::{Page, is_public};
use crate::rehearsal::example_trace_id;

/// A quarter of a minute past an hour.
const NOW: Timestamp = Timestamp::from_seconds(1_799_056_815);
/// The most places or attempts that are taken one by one.
const MOST_CHARGES: u64 = 10_000;

pub(super) struct Example<'p> {
    /// The limit that refuses.
    pub(super) limit: &'p Limit,
    /// The answer to a first request.
    pub(super) admitted: Response<Bytes>,
    pub(super) refused: Response<Bytes>,
}

impl<'p> Page<'p> {
    /// For the limit that most callers will meet first.
    pub(super) fn example(&self) -> Option<Example<'p>> {
        let mut limits = self.limits.clone();
        limits.retain(|limit| {
            !matches!(limit.rule, Rule::Size) && !matches!(limit.allowance.amount, 0 | UNLIMITED)
        });
        limits.sort_by_key(|limit| {
            (
                !limit.routes.is_empty(),
                limit.unit != Unit::Requests,
                limit.per.attributes() == [Attribute::Ip],
            )
        });
        limits.into_iter().find_map(|limit| self.example_of(limit))
    }

    fn example_of(&self, limit: &'p Limit) -> Option<Example<'p>> {
        let (identity, route) = (caller_of(limit), limit.routes.first());
        let method = route.and_then(|route| route.method()).unwrap_or("GET");
        let path = route.map_or("/", |route| route.path());
        let request = Request {
            tokens: 1,
            spend: Money((limit.unit != Unit::Requests).into()),
            ..Request::new(method, path).by(&identity).costing(1)
        };
        let fresh = self.checks(self.policy.limits_for(&request).filter(|limit| is_public(limit)), &request);

        let mut admitted = Response::default();
        let charged = fresh.iter().cloned().map(|check| after(check, 1, true)).collect();
        self.policy.response.add_headers(&decided(charged), StatusCode::OK, admitted.headers_mut());

        let used_up = fresh.into_iter().map(|check| {
            let used = if check.limit.index == limit.index { check.terms.capacity } else { 0 };
            after(check, used, false)
        });
        let decision = decided(used_up.collect());
        let refused = self.policy.response.refuse(&decision, example_trace_id(NOW));
        (refused.status() == StatusCode::TOO_MANY_REQUESTS).then_some(Example { limit, admitted, refused })
    }

    /// A decision in which `limit` refuses a request that is one too many.
    pub(super) fn refusal_by(&self, limit: &'p Limit) -> Decision<'p> {
        let mut checks = self.checks([limit].into_iter(), &Request::default());
        for check in &mut checks {
            check.is_over = true;
            check.standing.ready_at =
                if check.has_counter() { NOW + Span::from_seconds(1) } else { Timestamp::NEVER };
        }
        decided(checks)
    }

    fn checks(&self, limits: impl Iterator<Item = &'p Limit>, request: &Request<'_>) -> Vec<Check<'p>> {
        self.policy.checks(limits, request, &Secret([0; 2]), |_, _| None)
    }
}

/// A caller to whom the limit applies.
fn caller_of(limit: &Limit) -> Identity {
    limit.when.iter().fold(Identity::default().with("key", "example"), |identity, condition| {
        match (&condition.attribute, condition.values.first()) {
            (Attribute::Auth, Some(Pattern::Text(auth))) if auth == "anonymous" => identity.with("key", ""),
            (Attribute::Auth, Some(Pattern::Text(auth))) if auth == "session" => {
                identity.with("key", "").with("user", "example")
            }
            (Attribute::Auth, _) | (_, None) => identity,
            (attribute, Some(value)) => identity.with(attribute.name(), &value.to_string()),
        }
    })
}

/// The check once `used` is charged to a fresh counter, which `is_own` charge or that of earlier requests.
fn after(mut check: Check<'_>, used: u64, is_own: bool) -> Check<'_> {
    if !check.has_counter() {
        return check;
    }
    let (rule, mut counter, mut terms) = (&check.limit.rule, Counter::default(), check.terms.clone());
    let is_divisible = matches!(check.limit.unit, Unit::Requests | Unit::Tokens | Unit::Spend(_));
    if is_divisible && !is_own {
        terms.cost = used;
    }
    let charges = if is_divisible { used.min(terms.cost).min(1) } else { used.min(MOST_CHARGES) };
    check.standing = counter.look(rule, &terms, NOW);
    for id in 1..=charges {
        counter.charge(
            rule,
            &terms,
            Lease { id, expires_at: NOW + Span::from_seconds(60) },
            NOW,
            &mut check.standing,
        );
        if is_divisible && rule.takes_lease() {
            counter.finish(rule, &terms, id, check.standing.mark, Ending::Settle(terms.cost), NOW);
        }
    }
    if !is_own {
        check.standing = counter.look(rule, &check.terms, NOW);
    }
    check.is_over = check.standing.ready_at != Timestamp::EPOCH;
    check
}

fn decided(checks: Vec<Check<'_>>) -> Decision<'_> {
    let mut decision = Decision { now: NOW, checks, ..Decision::default() };
    decision.conclude();
    decision
}
