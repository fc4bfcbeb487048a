//! A window with holds: tokens or money, reserved first and settled later.
//!
//! A hold counts as usage from the start, so one that is never settled stays charged in full.

use serde::{Deserialize, Serialize};

use super::packed::{Packed, Unpacker};
use super::{HELD_HINT, Lease, Leases};
use crate::{Period, Schedule, Span, Standing, Terms, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Held {
    /// Settled usage, holds, and debt from earlier periods.
    used: u64,
    /// When `used` began to count. A charge marked earlier belongs to a closed period.
    since: Timestamp,
    /// The latest charge. `used` counts while this lies in the current period.
    last: Timestamp,
    /// The amount at the latest charge. Only usage above it is debt, so lowering an amount makes none.
    amount: u64,
    /// What the closed period left unused. Late settlements draw on it before they become debt.
    spare: u64,
    pub(super) leases: Leases,
}

impl Held {
    pub(super) fn look(
        &mut self,
        schedule: &Schedule,
        carries_debt: bool,
        terms: &Terms,
        now: Timestamp,
    ) -> Standing {
        self.leases.expire(now);
        let now = now.max(self.last);
        let period = schedule.period(now, terms.billing_day);
        if self.last < period.start {
            let fresh = Self { since: now, last: now, amount: terms.amount, ..Self::default() };
            let closed = std::mem::replace(self, fresh);
            if carries_debt && closed.last != Timestamp::EPOCH {
                let idle = period.start - schedule.period(closed.last, terms.billing_day).end;
                self.carry_over(&closed, whole_periods(idle, period));
            }
        }
        let held = self.leases.total();
        let excess = self.used.saturating_add(terms.cost).saturating_sub(terms.capacity);
        let ready_at = if excess == 0 {
            Timestamp::EPOCH
        } else if excess <= held {
            period.end.min(now + HELD_HINT)
        } else if carries_debt {
            let left_over = self.debt().saturating_add(terms.cost).saturating_sub(terms.capacity);
            periods_later(schedule, terms.billing_day, period, left_over.div_ceil(terms.amount.max(1)))
        } else {
            period.end
        };
        Standing { used: self.used, held, resets_at: period.end, ready_at, mark: 0 }
    }

    fn debt(&self) -> u64 {
        self.used.saturating_sub(self.amount)
    }

    fn carry_over(&mut self, closed: &Self, idle_periods: u64) {
        let paid = self.amount.saturating_mul(idle_periods);
        self.used = closed.debt().saturating_sub(paid);
        self.spare =
            closed.amount.saturating_sub(closed.used).saturating_add(paid.saturating_sub(closed.debt()));
    }

    pub(super) fn charge(&mut self, terms: &Terms, lease: Lease, now: Timestamp, standing: &mut Standing) {
        self.last = self.last.max(now);
        self.amount = terms.amount;
        self.used = self.used.saturating_add(terms.cost);
        self.leases.add(lease, terms.cost);
        (standing.used, standing.held, standing.mark) = (self.used, self.leases.total(), self.last.micros());
    }

    /// It also corrects a hold whose lease has expired.
    pub(super) fn settle(
        &mut self,
        carries_debt: bool,
        lease: u64,
        hold: u64,
        actual: u64,
        charged_at: Timestamp,
    ) {
        self.leases.remove(lease);
        if charged_at >= self.since {
            self.used = self.used.saturating_sub(hold).saturating_add(actual);
        } else if carries_debt {
            let covered = self.spare.saturating_add(hold);
            self.spare = covered.saturating_sub(actual);
            self.used = self.used.saturating_add(actual.saturating_sub(covered));
        }
    }

    pub(super) fn renew(&mut self, lease: u64, until: Timestamp) {
        self.leases.renew(lease, until);
    }

    pub(super) fn reset(&mut self) {
        self.used = self.leases.total();
    }

    pub(super) fn lasts_until(&self, schedule: &Schedule, carries_debt: bool, billing_day: u8) -> Timestamp {
        if self.used == 0 {
            return Timestamp::EPOCH;
        }
        let periods = if carries_debt { self.debt().div_ceil(self.amount.max(1)) } else { 0 };
        periods_later(schedule, billing_day, schedule.period(self.last, billing_day), periods)
    }
}

/// Rounded, since calendar periods differ a little in length.
fn whole_periods(span: Span, like: Period) -> u64 {
    let length = (like.end - like.start).micros().max(1);
    span.micros().saturating_add(length / 2) / length
}

/// The end of the period that comes `count` periods after `period`.
fn periods_later(schedule: &Schedule, billing_day: u8, period: Period, count: u64) -> Timestamp {
    let Some(between) = count.checked_sub(1) else { return period.end };
    let length = (period.end - period.start).micros();
    let middle = Span::from_micros(length.saturating_mul(between).saturating_add(length / 2));
    schedule.period(period.end + middle.min(Span::LONGEST), billing_day).end
}

impl Packed for Held {
    fn pack(&self, out: &mut Vec<u8>) {
        [self.used, self.since.micros(), self.last.micros(), self.amount, self.spare].pack(out);
        self.leases.pack(out);
    }

    fn unpack(bytes: &mut Unpacker<'_>) -> Option<Self> {
        let [used, since, last, amount, spare] = bytes.numbers()?;
        let [since, last] = [since, last].map(Timestamp::from_micros);
        Some(Self { used, since, last, amount, spare, leases: Leases::unpack(bytes)? })
    }
}
