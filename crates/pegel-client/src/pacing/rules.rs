//! What is known about the limits of one origin and credential.

use std::time::Duration;

use tokio::time::Instant;

use super::flights::{Flight, Flights};
use super::gauge::{Company, Gauge};
use super::scope::Scope;
use super::verdict::Verdict;
use crate::headers::{Answer, ROUNDING, Reading};

/// Beyond this, the rule with the oldest news is forgotten.
const MAX_RULES: usize = 32;

/// A limit can be raised at any time, so news this old fails no request without one asking again.
const RECHECK_AFTER: Duration = Duration::from_secs(10);

/// The rules that cover a route, one bit each. Routes with the same set get the same verdict.
pub(super) type RuleSet = u32;

struct Rule {
    scope: Scope,
    heard_at: Instant,
    kind: Kind,
}

enum Kind {
    Quota(Gauge),
    /// The server asked for a pause until then.
    Pause(Instant),
    /// Responses carry no limit headers.
    Unlimited,
}

#[derive(Default)]
pub(super) struct Rules {
    list: Vec<Rule>,
    revision: u64,
    /// Requests that got through since the last pause.
    passed: u32,
    /// How many got through before it. A limit that no header describes is likely to refuse there again.
    passed_before_pause: Option<u32>,
}

impl Rules {
    /// Changes whenever the result of `covering` may.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn covering(&self, route: &Scope) -> RuleSet {
        let covering = self.list.iter().enumerate().filter(|(_, rule)| rule.scope.covers(route));
        covering.map(|(index, _)| 1 << index).sum()
    }

    pub fn verdict(&self, route: &Scope, flights: &Flights, now: Instant) -> Verdict {
        let is_paused = self.list.iter().any(|rule| matches!(rule.kind, Kind::Pause(until) if until > now));
        let verdict = |rule: &Rule| {
            let load = || flights.load(|route| rule.scope.covers(route), now);
            let verdict = match rule.kind {
                Kind::Quota(ref gauge) => gauge.verdict(load(), !is_paused, now),
                Kind::Pause(until) if until > now => Verdict::Closed(until),
                Kind::Pause(until) => load().probe(Some(until), now),
                Kind::Unlimited => Verdict::Go,
            };
            match verdict {
                Verdict::Closed(until) if load().has_recheck => Verdict::Busy(Some(until)),
                verdict => verdict,
            }
        };
        let strictest = self.list.iter().filter(|rule| rule.scope.covers(route)).map(verdict).max();
        let known = strictest
            .unwrap_or_else(|| flights.load(|route| self.covering(route) == 0, now).probe(None, now));
        let Some(allowance) = self.passed_before_pause else { return known };
        let load = flights.load(|_| true, now);
        if load.unanswered < allowance.saturating_sub(self.passed) {
            known
        } else {
            known.max(load.probe(None, now))
        }
    }

    /// Whether a request that cannot wait may ask the server again. If so, the next one may not.
    pub fn take_recheck(&mut self, route: &Scope, now: Instant) -> bool {
        let covering = |rule: &&mut Rule| rule.scope.covers(route);
        let is_stale = self.list.iter_mut().filter(covering).all(|rule| now - rule.heard_at >= RECHECK_AFTER);
        if is_stale {
            self.list.iter_mut().filter(covering).for_each(|rule| rule.heard_at = now);
        }
        is_stale
    }

    pub fn may_count_places(&self, route: &Scope) -> bool {
        let counts_places =
            |rule: &Rule| matches!(&rule.kind, Kind::Quota(gauge) if gauge.may_count_places());
        self.list.iter().any(|rule| counts_places(rule) && rule.scope.covers(route))
    }

    pub fn charge_lost_request(&mut self, route: &Scope) {
        for rule in self.list.iter_mut().filter(|rule| rule.scope.covers(route)) {
            if let Kind::Quota(gauge) = &mut rule.kind {
                gauge.charge_lost_request();
            }
        }
    }

    /// Takes in one reading, and returns the gauge that it describes.
    pub fn read(
        &mut self,
        reading: &Reading,
        answer: &Answer,
        flight: &Flight,
        others: &Flights,
        now: Instant,
    ) -> Option<&mut Gauge> {
        let rule = self.touch(
            &flight.route,
            now,
            |kind| matches!(kind, Kind::Quota(gauge) if gauge.is_described_by(reading)),
            || Kind::Quota(Gauge::new(reading, now)),
        );
        let running = others.load(|route| rule.scope.covers(route), now).running();
        let company = Company {
            overtakers: flight.overtakers,
            peers: 1 + running + flight.departed_peers,
            is_trial: flight.is_trial,
        };
        let Kind::Quota(gauge) = &mut rule.kind else { return None };
        gauge.update(reading, answer, company, now);
        Some(gauge)
    }

    /// Takes in what an answer says apart from its readings. `backoff` stands in for `Retry-After`.
    pub fn conclude(&mut self, answer: &Answer, backoff: Duration, flight: &Flight, now: Instant) {
        let wait = answer.retry_after.filter(|_| answer.is_overloaded());
        if let Some(wait) = wait.or(answer.is_refusal().then_some(backoff)) {
            return self.pause(&flight.route, now + wait, now);
        }
        // A request that got through disproves the rules that stood against it when it was sent.
        let is_disproved = |rule: &Rule| match &rule.kind {
            Kind::Pause(_) => rule.heard_at <= flight.sent_at,
            Kind::Quota(gauge) => {
                (flight.is_recheck || gauge.has_reset_by(flight.sent_at))
                    && !answer.readings.iter().any(|reading| gauge.is_described_by(reading))
            }
            Kind::Unlimited => !answer.readings.is_empty(),
        };
        if !answer.status.is_server_error() {
            let ends_pause = self.list.iter().any(|rule| {
                matches!(rule.kind, Kind::Pause(_)) && rule.scope.covers(&flight.route) && is_disproved(rule)
            });
            self.count_pass(ends_pause);
            let disproved =
                self.list.extract_if(.., |rule| rule.scope.covers(&flight.route) && is_disproved(rule));
            self.revision += disproved.count() as u64;
            if self.covering(&flight.route) == 0 {
                self.touch(&flight.route, now, |kind| matches!(kind, Kind::Unlimited), || Kind::Unlimited);
            }
        }
    }

    fn count_pass(&mut self, ends_pause: bool) {
        if ends_pause {
            self.passed_before_pause = Some(std::mem::take(&mut self.passed));
        }
        self.passed = self.passed.saturating_add(1);
        self.passed_before_pause.take_if(|allowance| self.passed > *allowance);
    }

    /// Pauses that end together are taken to come from one limit, which covers all their routes.
    fn pause(&mut self, route: &Scope, until: Instant, now: Instant) {
        let ends_together = |end: Instant| end.max(until) - end.min(until) <= 2 * ROUNDING;
        let is_same = |kind: &Kind| matches!(kind, Kind::Pause(end) if ends_together(*end));
        if let Kind::Pause(end) = &mut self.touch(route, now, is_same, || Kind::Pause(until)).kind {
            *end = until.max(*end);
        }
    }

    /// Finds or adds a rule, and notes that it was heard of on `route`.
    fn touch(
        &mut self,
        route: &Scope,
        now: Instant,
        is_wanted: impl Fn(&Kind) -> bool,
        create: impl FnOnce() -> Kind,
    ) -> &mut Rule {
        let index = self.list.iter().position(|rule| is_wanted(&rule.kind)).unwrap_or_else(|| {
            if self.list.len() == MAX_RULES {
                self.list.sort_by_key(|rule| rule.heard_at);
                self.list.remove(0);
            }
            self.list.push(Rule { scope: route.clone(), heard_at: now, kind: create() });
            self.revision += 1;
            self.list.len() - 1
        });
        let rule = &mut self.list[index];
        if !rule.scope.covers(route) {
            rule.scope.widen(route);
            self.revision += 1;
        }
        rule.heard_at = now;
        rule
    }
}
