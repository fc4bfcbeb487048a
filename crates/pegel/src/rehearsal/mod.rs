//! The real limiter on a simulated clock. Calls arrive, queue, run and end, and nothing sleeps.

mod agenda;
mod call;
mod caller;
mod message;
mod stage;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use agenda::Agenda;
use bytes::Bytes;
pub(crate) use call::{Call, Size, Text, Work};
use hashbrown::HashMap;
use http::Response;
pub(crate) use message::{example_trace_id, http_text};
use pegel_core::{Check, Decision, Money, Policy, Request, Span, Subject, Timestamp};
use pegel_limiter::{Admission, LONGEST_LINE, Settlement, Ticket, is_worth_waiting};
use pegel_tower::Exchange;
pub(crate) use stage::Stage;

/// What became of a call.
pub(crate) struct Outcome<'a> {
    pub(crate) call: &'a Call<'a>,
    pub(crate) request: &'a Request<'a>,
    pub(crate) decision: &'a Decision<'a>,
    pub(crate) stage: &'a Stage,
    /// What it is charged in the end, if it is admitted.
    pub(crate) cost: Money,
    ticket: &'a mut Ticket,
}

impl Outcome<'_> {
    /// How long the call queued for a limit with `wait`.
    pub(crate) fn waited(&self) -> Span {
        self.decision.now - self.call.time
    }

    /// What the caller gets: Pegel's own answer, or the upstream's status with the limit headers.
    pub(crate) fn response(&mut self) -> Response<Bytes> {
        if !self.decision.is_admitted() {
            return self.stage.policy().response.refuse(self.decision, example_trace_id(self.decision.now));
        }
        let mut response = Response::default();
        *response.status_mut() = self.call.answer();
        let mut exchange = Exchange::new(self.stage.gate(), self.request, self.decision.clone(), None);
        exchange.answered(self.call.answer(), response.headers_mut(), self.ticket);
        response
    }
}

/// A limit's index, and whose counter of it the line is for.
type LineKey = (usize, Subject);

enum Event {
    /// An admitted call ends. That may make room in these lines.
    End { ticket: Ticket, status: u16, settlement: Settlement, lines: Vec<LineKey> },
    /// The head of a line tries again.
    Retry(LineKey),
}

#[derive(Default)]
struct Line {
    calls: VecDeque<Call<'static>>,
    /// Retries that were planned for any other time are out of date.
    retry_at: Timestamp,
}

pub(crate) struct Rehearsal {
    stage: Stage,
    agenda: Agenda<Event>,
    lines: HashMap<LineKey, Line>,
    has_waiting_limits: bool,
}

impl Rehearsal {
    pub(crate) fn new(policy: Policy) -> anyhow::Result<Self> {
        let has_waiting_limits = policy.limits.iter().any(|limit| limit.wait > Span::ZERO);
        let stage = Stage::new(policy)?;
        Ok(Self { stage, agenda: Agenda::default(), lines: HashMap::new(), has_waiting_limits })
    }

    pub(crate) fn stage(&self) -> &Stage {
        &self.stage
    }

    /// Moves the clock to the call's time and lets it arrive. `observe` hears of each call once, when it is
    /// decided: that is later for one that queues.
    #[inline]
    pub(crate) fn play(&mut self, call: &Call<'_>, observe: &mut impl FnMut(Outcome<'_>)) {
        while self.step(call.time, observe) {}
        self.stage.set_time(call.time);
        if self.has_waiting_limits
            && let Some((key, retry_at)) = self.must_wait(call)
        {
            let line = self.lines.entry(key).or_default();
            if line.calls.len() < LONGEST_LINE {
                line.calls.push_back(call.owned());
                if line.calls.len() == 1 {
                    line.retry_at = retry_at;
                    self.agenda.add(retry_at, Event::Retry(key));
                }
                return;
            }
        }
        self.decide(call, observe);
    }

    /// Moves the clock on, while no call queues.
    pub(crate) fn advance(&mut self, span: Span) {
        self.stage.set_time(self.stage.limiter().now() + span);
    }

    /// Moves the clock on until no call queues.
    pub(crate) fn drain(&mut self, observe: &mut impl FnMut(Outcome<'_>)) {
        while !self.lines.is_empty() && self.step(Timestamp::NEVER, observe) {}
    }

    /// Handles the next event, if one is due by `until`.
    #[inline]
    fn step(&mut self, until: Timestamp, observe: &mut impl FnMut(Outcome<'_>)) -> bool {
        let Some((time, event)) = self.agenda.take_due(until) else { return false };
        self.stage.set_time(time);
        match event {
            Event::End { mut ticket, status, settlement, lines } => {
                ticket.answered(status);
                ticket.settle(settlement);
                lines.into_iter().for_each(|key| self.serve(key, observe));
            }
            Event::Retry(key) if self.lines.get(&key).is_some_and(|line| line.retry_at == time) => {
                self.serve(key, observe);
            }
            Event::Retry(_) => {}
        }
        true
    }

    /// Decides the calls at the head of a line, up to the first that must wait on.
    fn serve(&mut self, key: LineKey, observe: &mut impl FnMut(Outcome<'_>)) {
        let Some(mut line) = self.lines.remove(&key) else { return };
        while let Some(call) = line.calls.front() {
            if let Some((_, retry_at)) = self.must_wait(call) {
                line.retry_at = retry_at;
                self.agenda.add(retry_at, Event::Retry(key));
                self.lines.insert(key, line);
                return;
            }
            self.decide(call, observe);
            line.calls.pop_front();
        }
    }

    /// The line in which a call would wait now, and when it is to try again.
    fn must_wait(&self, call: &Call<'_>) -> Option<(LineKey, Timestamp)> {
        let identity = self.stage.identity(call);
        let decision = self.stage.dry_run(call, &mut self.stage.request(call, &identity))?;
        let refuser = decision.refuser()?;
        let retry_at = decision.ready_at().min(call.time + refuser.limit.wait);
        (retry_at > decision.now && is_worth_waiting(&decision, (decision.now - call.time).into()))
            .then(|| (line_key(refuser), retry_at))
    }

    #[inline]
    fn decide(&mut self, call: &Call<'_>, observe: &mut impl FnMut(Outcome<'_>)) {
        let identity = self.stage.identity(call);
        let mut request = self.stage.request(call, &identity);
        let (Admission { decision, mut ticket }, settlement) = self.stage.admit(call, &mut request);
        observe(Outcome {
            call,
            request: &request,
            decision: &decision,
            stage: &self.stage,
            cost: settlement.spend,
            ticket: &mut ticket,
        });
        if !ticket.is_empty() {
            let waitable = decision.checks.iter().filter(|check| check.limit.wait > Span::ZERO);
            let end = Event::End {
                ticket,
                status: call.answer().as_u16(),
                settlement,
                lines: waitable.map(line_key).collect(),
            };
            self.agenda.add(decision.now + call.duration(), end);
        }
    }
}

fn line_key(check: &Check<'_>) -> LineKey {
    (check.limit.index, check.terms.subject)
}
