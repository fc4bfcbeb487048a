//! The counters behind all limits. Each holds usage only: amounts come with every call.
//!
//! A counter never lets its own time run backwards, so a clock that steps back refills nothing.

mod bucket;
mod fixed;
mod held;
mod leases;
mod lockout;
mod packed;
mod sliding;
mod slots;

use bucket::Bucket;
use held::Held;
pub use leases::Lease;
use leases::Leases;
use lockout::Lockout;
pub use packed::{LARGEST_EXACT, Packed, Unpacker, pack_part};
use serde::{Deserialize, Serialize};
use sliding::Sliding;
pub use slots::Holding;
use slots::Slots;

use crate::limit::Rule;
use crate::{Span, Standing, Terms, Timestamp};

/// The wait for a place that running requests hold. Nobody knows when they end.
pub const HELD_HINT: Span = Span::from_seconds(1);

/// One subject's usage of one limit.
///
/// SQLite stores its serde form: a change to it, or to a type inside, needs a new format version there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter(State);

/// All but the commonest are boxed, which keeps a counter at 16 bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum State {
    Fixed { last_s: u32, used: u64 },
    Sliding(Box<Sliding>),
    Bucket(Box<Bucket>),
    Held(Box<Held>),
    Concurrent(Box<Leases>),
    Slots(Box<Slots>),
    Lockout(Box<Lockout>),
}

/// What becomes of a charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// A request is given back, or an attempt succeeded.
    Refund,
    /// The lease ends. A hold on tokens or money becomes this much usage.
    Settle(u64),
    /// The lease goes on until this time.
    Renew(Timestamp),
    /// The request never went on. Unlike a refund, this makes no source known and keeps no slot.
    Cancel,
}

/// The state of a counter that nobody has used. It takes the shape of the first rule that looks at it.
impl Default for Counter {
    #[inline]
    fn default() -> Self {
        Self(State::Fixed { last_s: 0, used: 0 })
    }
}

impl Counter {
    /// Forgets what has expired by `now`, and says whether `terms.cost` fits.
    #[inline]
    pub fn look(&mut self, rule: &Rule, terms: &Terms, now: Timestamp) -> Standing {
        let mut standing = Standing::default();
        self.look_into(rule, terms, now, &mut standing);
        standing
    }

    /// The same in place. Copying a standing that was just written stalls the processor.
    #[inline]
    pub fn look_into(&mut self, rule: &Rule, terms: &Terms, now: Timestamp, standing: &mut Standing) {
        match (&self.0, rule) {
            (&State::Fixed { last_s, used }, Rule::Fixed(schedule)) => {
                *standing = fixed::look(last_s, used, schedule, terms, now);
            }
            _ => *standing = self.look_at_boxed(rule, terms, now),
        }
        if terms.cost == 0 {
            standing.ready_at = Timestamp::EPOCH;
        } else if terms.cost > terms.capacity {
            standing.ready_at = Timestamp::NEVER;
        }
    }

    fn look_at_boxed(&mut self, rule: &Rule, terms: &Terms, now: Timestamp) -> Standing {
        match (&mut self.0, rule) {
            (State::Sliding(log), Rule::Sliding(window)) => log.look(*window, terms, now),
            (State::Bucket(bucket), Rule::Bucket(window)) => bucket.look(*window, terms, now),
            (State::Held(held), Rule::Tokens(schedule)) => held.look(schedule, true, terms, now),
            (State::Held(held), Rule::Spend(schedule)) => held.look(schedule, false, terms, now),
            (State::Concurrent(leases), Rule::Concurrent) => leases.look(terms, now),
            (State::Slots(slots), Rule::Slots { idle, .. }) => slots.look(*idle, terms, now),
            (State::Lockout(lockout), Rule::Attempts(rule)) => lockout.look(rule, terms, now),
            (_, Rule::Size) => Standing::default(),
            _ => {
                self.reshape(rule);
                self.look(rule, terms, now)
            }
        }
    }

    /// Requests carry over between the three ways of counting them, as if all were made at the latest one's time.
    fn reshape(&mut self, rule: &Rule) {
        let (last, used) = match &self.0 {
            State::Fixed { last_s, used } => (Timestamp::from_seconds((*last_s).into()), *used),
            State::Sliding(log) => log.usage(),
            State::Bucket(bucket) => bucket.usage(),
            _ => (Timestamp::EPOCH, 0),
        };
        self.0 = match rule {
            Rule::Fixed(_) | Rule::Size => State::Fixed { last_s: fixed::second(last), used },
            Rule::Sliding(_) => State::Sliding(Box::new(Sliding::with_usage(last, used))),
            Rule::Bucket(window) => State::Bucket(Box::new(Bucket::with_usage(last, used, *window))),
            Rule::Tokens(_) | Rule::Spend(_) => State::Held(Box::default()),
            Rule::Concurrent => State::Concurrent(Box::default()),
            Rule::Slots { .. } => State::Slots(Box::default()),
            Rule::Attempts(_) => State::Lockout(Box::default()),
        };
    }

    /// Adds `terms.cost`, straight after the [`look`](Self::look) that gave `standing`, which it updates.
    #[inline]
    pub fn charge(
        &mut self,
        rule: &Rule,
        terms: &Terms,
        lease: Lease,
        now: Timestamp,
        standing: &mut Standing,
    ) {
        if let State::Fixed { last_s, used } = &mut self.0 {
            fixed::charge(last_s, used, terms, now, standing);
        } else {
            self.charge_boxed(rule, terms, lease, now, standing);
        }
    }

    fn charge_boxed(
        &mut self,
        rule: &Rule,
        terms: &Terms,
        lease: Lease,
        now: Timestamp,
        standing: &mut Standing,
    ) {
        match (&mut self.0, rule) {
            (State::Sliding(log), Rule::Sliding(window)) => log.charge(*window, terms.cost, now, standing),
            (State::Bucket(bucket), _) => bucket.charge(terms, standing),
            (State::Held(held), _) => held.charge(terms, lease, now, standing),
            (State::Concurrent(leases), _) => leases.charge(terms, lease, standing),
            (State::Slots(slots), Rule::Slots { idle, .. }) => {
                slots.charge(*idle, terms, lease, now, standing)
            }
            (State::Lockout(lockout), Rule::Attempts(rule)) => lockout.charge(rule, terms, now, standing),
            _ => {}
        }
    }

    /// Notes that the request did not fit, straight after a [`look`](Self::look). True if that starts a lockout.
    pub fn refuse(&mut self, rule: &Rule, terms: &Terms, now: Timestamp) -> bool {
        match (&mut self.0, rule) {
            (State::Lockout(lockout), Rule::Attempts(rule)) => lockout.refuse(rule, terms, now),
            _ => false,
        }
    }

    /// Ends or renews the charge that left `mark`. Call it once for each ending: a ticket sees to that.
    ///
    /// No window is worked out here, because the policy may have changed since the charge.
    pub fn finish(
        &mut self,
        rule: &Rule,
        terms: &Terms,
        lease: u64,
        mark: u64,
        ending: Ending,
        now: Timestamp,
    ) {
        let marked = Timestamp::from_micros(mark);
        match (&mut self.0, rule, ending) {
            (State::Fixed { last_s, used }, Rule::Fixed(_), Ending::Refund | Ending::Cancel) => {
                fixed::refund(*last_s, used, terms.cost, marked);
            }
            (State::Sliding(log), Rule::Sliding(_), Ending::Refund | Ending::Cancel) => {
                log.refund(terms.cost, marked)
            }
            (State::Bucket(bucket), Rule::Bucket(_), Ending::Refund | Ending::Cancel) => {
                bucket.refund(terms.cost, marked)
            }
            (State::Lockout(lockout), _, Ending::Refund) => lockout.succeed(terms, mark, now),
            (State::Lockout(lockout), _, Ending::Cancel) => lockout.give_back(terms, mark),
            (State::Held(_), _, Ending::Cancel) => {
                self.finish(rule, terms, lease, mark, Ending::Settle(0), now)
            }
            (State::Held(held), _, Ending::Settle(actual)) => {
                held.settle(matches!(rule, Rule::Tokens(_)), lease, terms.cost, actual, marked);
            }
            (State::Held(held), _, Ending::Renew(until)) => held.renew(lease, until),
            (State::Concurrent(leases), _, Ending::Settle(_) | Ending::Cancel) => _ = leases.remove(lease),
            (State::Concurrent(leases), _, Ending::Renew(until)) => leases.renew(lease, until),
            (State::Slots(slots), Rule::Slots { idle, .. }, ending) => {
                slots.finish(*idle, terms, lease, marked, ending, now)
            }
            _ => {}
        }
    }

    /// When its usage stops counting, leases aside.
    pub fn lasts_until(&self, rule: &Rule, billing_day: u8) -> Timestamp {
        match (&self.0, rule) {
            (State::Fixed { used: 0, .. }, _) => Timestamp::EPOCH,
            (State::Fixed { last_s, .. }, Rule::Fixed(schedule)) => {
                schedule.period(Timestamp::from_seconds((*last_s).into()), billing_day).end
            }
            (State::Sliding(log), Rule::Sliding(window)) => log.lasts_until(*window),
            (State::Bucket(bucket), _) => bucket.full_at(),
            (State::Held(held), Rule::Tokens(schedule)) => held.lasts_until(schedule, true, billing_day),
            (State::Held(held), Rule::Spend(schedule)) => held.lasts_until(schedule, false, billing_day),
            (State::Slots(slots), _) => slots.lasts_until(),
            (State::Lockout(lockout), Rule::Attempts(rule)) => lockout.lasts_until(rule),
            _ => Timestamp::EPOCH,
        }
    }

    /// Whether a request that charged it is still running.
    pub fn has_leases(&self, now: Timestamp) -> bool {
        match &self.0 {
            State::Held(held) => held.leases.has_live(now),
            State::Concurrent(leases) => leases.has_live(now),
            State::Slots(slots) => slots.has_leases(now),
            _ => false,
        }
    }

    /// Ends the leases that never expire, as they belong to one process. What they held stays charged.
    ///
    /// The serde form leaves them out, so call this on a counter that was read back.
    pub fn drop_process_leases(&mut self) {
        match &mut self.0 {
            State::Held(held) => held.leases.drop_unexpiring(),
            State::Concurrent(leases) => leases.drop_unexpiring(),
            State::Slots(slots) => slots.drop_process_leases(),
            _ => {}
        }
    }

    /// Forgives all usage. Holds of running requests stay, and so do an account's known sources.
    pub fn reset(&mut self) {
        match &mut self.0 {
            State::Held(held) => held.reset(),
            State::Lockout(lockout) => lockout.reset(),
            _ => *self = Self::default(),
        }
    }

    /// The end of the longest lock that is in force, on strangers or on a known source.
    pub fn locked_until(&self, now: Timestamp) -> Option<Timestamp> {
        let State::Lockout(lockout) = &self.0 else { return None };
        Some(lockout.locked_until()).filter(|&until| until > now)
    }

    /// Who holds slots.
    pub fn holders(&self, now: Timestamp) -> Vec<Holding> {
        let State::Slots(slots) = &self.0 else { return Vec::new() };
        slots.holdings(now)
    }

    /// Takes the slot from the holder with this id.
    pub fn free_slot(&mut self, holder: u64) {
        if let State::Slots(slots) = &mut self.0 {
            slots.free(holder);
        }
    }
}
