//! The queue of one origin and credential. No clock is read here: `now` is an argument.

use std::time::Duration;

use tokio::time::Instant;

use super::flights::{Flight, Flights, Stage};
use super::queue::{Queue, Turn, Waiter};
use super::rules::{RuleSet, Rules};
use super::scope::Scope;
use super::verdict::Verdict;
use crate::headers::{Answer, Reading};

/// Requests are known by their number, which rises with arrival. A retry keeps it, and so its place.
#[derive(Default)]
pub(super) struct Lane {
    rules: Rules,
    flights: Flights,
    queue: Queue,
}

impl Lane {
    pub fn enqueue(&mut self, number: u64, waiter: Waiter, now: Instant) {
        self.queue.insert(number, waiter, &self.rules);
        self.dispatch(now);
    }

    /// Called by a waiter whose timer has run out.
    pub fn wake(&mut self, number: u64, now: Instant) {
        self.dispatch(now);
        self.decide(number, now);
    }

    /// Lets waiters go in order of arrival. One that must wait holds up only those under the same rules.
    fn dispatch(&mut self, now: Instant) {
        self.queue.regroup(&self.rules);
        let mut blocked = Vec::new();
        while let Some((set, number)) = self.queue.first_outside(&blocked) {
            if matches!(self.decide(number, now), Some(Turn::WaitUntil(_))) {
                blocked.push(set);
            }
        }
    }

    fn decide(&mut self, number: u64, now: Instant) -> Option<Turn> {
        let waiter = self.queue.get(number)?;
        let verdict = self.rules.verdict(&waiter.route, &self.flights, now);
        let turn = turn_for(verdict, waiter.deadline, now);
        let is_recheck = matches!((verdict, turn), (Verdict::Closed(_), Turn::TooLate(_)))
            && self.rules.take_recheck(&waiter.route, now);
        let turn = if is_recheck { Turn::Go } else { turn };
        waiter.turn.send_if_modified(|told| std::mem::replace(told, turn) != turn);
        if !matches!(turn, Turn::WaitUntil(_)) {
            let waiter = self.queue.remove(number)?;
            if turn == Turn::Go {
                let is_trial = verdict == Verdict::Trial;
                self.flights
                    .0
                    .insert(number, Flight { is_trial, is_recheck, ..Flight::new(waiter.route, now) });
            }
        }
        Some(turn)
    }

    /// Learns from an answer. Returns the readings of the quotas that have just become low.
    pub fn answered<'a>(
        &mut self,
        number: u64,
        answer: &'a Answer,
        backoff: Duration,
        low_threshold: u64,
        now: Instant,
    ) -> Vec<&'a Reading> {
        let Some(flight) = self.flights.0.remove(&number) else { return Vec::new() };
        let mut low = Vec::new();
        for reading in &answer.readings {
            let gauge = self.rules.read(reading, answer, &flight, &self.flights, now);
            if gauge.is_some_and(|gauge| gauge.has_become_low(reading, low_threshold)) {
                low.push(reading);
            }
        }
        self.rules.conclude(answer, backoff, &flight, now);
        self.tell_peers(&flight.route, |peer| peer.overtakers = peer.overtakers.saturating_add(1));
        if self.rules.may_count_places(&flight.route) {
            self.flights.0.insert(number, Flight { stage: Stage::BodyUnread(now), ..flight });
        } else {
            self.tell_of_departure(&flight.route);
        }
        self.dispatch(now);
        low
    }

    pub fn is_running(&self, number: u64) -> bool {
        self.flights.0.contains_key(&number)
    }

    pub fn started_reading(&mut self, number: u64) {
        if let Some(flight) = self.flights.0.get_mut(&number) {
            flight.stage = Stage::BodyBeingRead;
        }
    }

    /// Ends a request, whether it is waiting, unanswered or sending its body.
    pub fn leave(&mut self, number: u64, now: Instant) {
        if let Some(flight) = self.flights.0.remove(&number) {
            if flight.stage == Stage::Unanswered {
                self.rules.charge_lost_request(&flight.route);
                self.tell_peers(&flight.route, |peer| peer.overtakers = peer.overtakers.saturating_add(1));
            }
            self.tell_of_departure(&flight.route);
        } else if self.queue.remove(number).is_none() {
            return;
        }
        self.dispatch(now);
    }

    fn tell_of_departure(&mut self, route: &Scope) {
        self.tell_peers(route, |peer| peer.departed_peers = peer.departed_peers.saturating_add(1));
    }

    fn tell_peers(&mut self, route: &Scope, tell: impl FnMut(&mut Flight)) {
        let set = self.rules.covering(route);
        // A request under no rule yet may turn out to be under the same one.
        let is_peer = |other: RuleSet| other == 0 || other & set != 0;
        self.flights
            .0
            .values_mut()
            .filter(|flight| is_peer(self.rules.covering(&flight.route)))
            .for_each(tell);
    }
}

fn turn_for(verdict: Verdict, deadline: Instant, now: Instant) -> Turn {
    match verdict {
        Verdict::Go | Verdict::Trial => Turn::Go,
        // Mere lack of knowledge fails no request.
        Verdict::Probing(_) if now >= deadline => Turn::Go,
        Verdict::Closed(until) if until > deadline => Turn::TooLate(until - now),
        Verdict::Busy(until) if now >= deadline => Turn::TooLate(until.unwrap_or(now) - now),
        Verdict::Probing(time) | Verdict::Closed(time) | Verdict::Busy(Some(time)) => {
            Turn::WaitUntil(time.min(deadline))
        }
        Verdict::Busy(None) => Turn::WaitUntil(deadline),
    }
}
