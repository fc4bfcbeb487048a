//! The one decision over all limits.

use crate::limit::{Rule, Unit};
use crate::{Check, Reason, Refusal, Span, Timestamp};

/// Whether a request may go on, and where its caller stands on every limit that applies.
#[derive(Clone, Debug, Default)]
pub struct Decision<'p> {
    /// When it was taken.
    pub now: Timestamp,
    /// One check for each limit that applies.
    pub checks: Vec<Check<'p>>,
    /// Why the request may not go on.
    pub refusal: Option<Refusal>,
    /// The place in `checks` of the limit that the refusal is about.
    pub refused_by: Option<usize>,
}

impl<'p> Decision<'p> {
    /// A decision that no limit took part in.
    pub fn without_limits(now: Timestamp, refusal: Option<Refusal>) -> Self {
        Self { now, refusal, ..Self::default() }
    }

    /// Whether the request may go on.
    #[inline]
    pub fn is_admitted(&self) -> bool {
        self.refusal.is_none()
    }

    /// The check that refused the request.
    pub fn refuser(&self) -> Option<&Check<'p>> {
        self.checks.get(self.refused_by?)
    }

    /// The check of the limit with this name.
    pub fn check(&self, limit: &str) -> Option<&Check<'p>> {
        self.checks.iter().find(|check| check.limit.name == limit)
    }

    /// How long to wait before trying again, where waiting helps.
    pub fn wait(&self) -> Option<Span> {
        let refusal = self.refusal.as_ref()?;
        let must_say = matches!(refusal.reason.status().as_u16(), 429 | 503);
        refusal.wait.or(must_say.then_some(Span::from_seconds(1)))
    }

    /// The value of `Retry-After`: the wait in seconds, rounded up and never 0.
    pub fn retry_after(&self) -> Option<u64> {
        self.wait().map(|wait| wait.seconds_up().max(1))
    }

    /// The earliest time at which all limits would admit the request, without the floors of `retry_after`.
    pub fn ready_at(&self) -> Timestamp {
        let enforced = self.checks.iter().filter(|check| !check.limit.is_shadow);
        enforced.map(|check| check.standing.ready_at).max().unwrap_or_default()
    }

    /// Draws the refusal from the checks, once a store has filled in their standings.
    #[inline]
    pub fn conclude(&mut self) {
        if self.checks.iter().any(Check::refuses) {
            self.refuse();
        }
    }

    fn refuse(&mut self) {
        let now = self.now;
        let retry_at = |check: &Check<'_>| check.standing.ready_at.max(now + check.limit.retry_after);
        let refusers = self.checks.iter().enumerate().filter(|(_, check)| check.refuses());
        // `max_by_key` takes the last of equals, and the policy's first is wanted.
        let Some((index, check)) =
            refusers.rev().max_by_key(|(_, check)| (retry_at(check), !check.has_counter()))
        else {
            return;
        };
        self.refused_by = Some(index);
        self.refusal = Some(if check.standing.ready_at == Timestamp::NEVER {
            never(check)
        } else {
            // A limit that counts refusals may have been used up by this very one.
            let wait = retry_at(check).max(self.ready_at()) - now;
            Refusal { wait: Some(wait), ..later(check).into() }
        });
    }
}

fn later(check: &Check<'_>) -> Reason {
    match check.limit.rule {
        Rule::Tokens(_) => Reason::Tokens,
        Rule::Spend(_) => Reason::Budget,
        Rule::Concurrent => Reason::Concurrency,
        Rule::Slots { .. } => Reason::Slots,
        Rule::Attempts(_) => Reason::Lockout,
        _ => Reason::Rate,
    }
}

fn never(Check { limit, terms, .. }: &Check<'_>) -> Refusal {
    let (name, cost, capacity) =
        (&limit.name, limit.unit.format(terms.cost), limit.unit.format(terms.capacity));
    match limit.unit {
        Unit::Characters => Refusal::new(
            Reason::TooLarge,
            format!("The request has {cost} characters, and at most {capacity} are allowed."),
        ),
        Unit::Bytes => Refusal::new(Reason::TooLarge, format!("The request body is larger than {capacity}.")),
        _ if terms.capacity == 0 => {
            Refusal::new(Reason::Forbidden, format!("The limit '{name}' is 0 for this caller."))
        }
        _ => Refusal::new(
            Reason::Forbidden,
            format!("This request counts for {cost}, and the whole limit '{name}' is {capacity}."),
        ),
    }
}
