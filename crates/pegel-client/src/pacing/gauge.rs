//! The estimate of one quota, built from readings that arrive late and out of order.

use std::time::Duration;

use tokio::time::Instant;

use super::verdict::{Load, Verdict};
use crate::headers::time::{LONGEST_WAIT, saturating_duration};
use crate::headers::{Answer, ROUNDING, Reading, Unit};

/// How soon a used-up quota that names no reset is probed.
const UNSTATED_RESET: Duration = Duration::from_secs(1);

/// The cost is averaged over about this many readings. Readings of a burst come out of order and are
/// right only in sum, while that of a request that ran alone is exact.
const COST_SAMPLES_IN_COMPANY: u32 = 256;
const COST_SAMPLES_ALONE: u32 = 4;

/// Costs vary, so a request waits for this many times the average.
const VOLUME_HEADROOM: f64 = 1.25;

/// What else happened in the gauge's scope while a request waited for its answer.
#[derive(Clone, Copy)]
pub(super) struct Company {
    /// Requests that were answered in that time. The server may have counted them after this one.
    pub overtakers: u32,
    /// All requests that may have been running when the server counted this one, itself included.
    pub peers: u32,
    pub is_trial: bool,
}

#[derive(Debug)]
pub(super) struct Gauge {
    name: String,
    limit: Option<u64>,
    /// Starts as the dialect says. An unstated unit is inferred, and stays open to correction.
    unit: Unit,
    /// What is left at least, after all answered requests.
    level: f64,
    /// The lowest reading since one that nothing overtook. The server counted all other answered
    /// requests before it, or has refilled since.
    lowest: f64,
    /// What one request takes on average, including the use of others who share the credential.
    cost: f64,
    cost_samples: u32,
    refill_per_second: f64,
    /// False once a refusal has shown that nothing comes back before the reset.
    may_refill: bool,
    read_at: Instant,
    resets_at: Instant,
    has_warned: bool,
    /// No window or bucket lets more than this many further requests pass before that time.
    window_bound: (u64, Instant),
}

impl Gauge {
    pub fn new(reading: &Reading, now: Instant) -> Self {
        let used = reading.limit.unwrap_or(0).saturating_sub(reading.remaining);
        Self {
            name: reading.name.clone(),
            limit: reading.limit,
            unit: reading.unit,
            level: reading.remaining as f64,
            lowest: reading.remaining as f64,
            // A first guess, which the next reading replaces.
            cost: if reading.unit == Unit::Volume { used.min(reading.remaining).max(1) as f64 } else { 1.0 },
            cost_samples: 0,
            refill_per_second: 0.0,
            may_refill: reading.refills_evenly,
            read_at: now,
            resets_at: now,
            has_warned: false,
            window_bound: (0, now),
        }
    }

    /// Quotas without a name, such as a minute's and an hour's, differ in their limit.
    pub fn is_described_by(&self, reading: &Reading) -> bool {
        self.name == reading.name && (!self.name.is_empty() || self.limit == reading.limit)
    }

    pub fn may_count_places(&self) -> bool {
        matches!(self.unit, Unit::Places | Unit::Unstated)
    }

    pub fn update(&mut self, reading: &Reading, answer: &Answer, company: Company, now: Instant) {
        let (level, lowest) = (self.refilled(self.level, now), self.refilled(self.lowest, now));
        let remaining = reading.remaining as f64;
        self.limit = reading.limit;
        self.has_warned &= now < self.resets_at;
        if reading.unit == Unit::Unstated {
            self.infer_unit(reading, answer, company, now);
        }
        if !answer.is_refusal() {
            self.learn_cost(lowest - remaining, company);
        }
        // Three bounds from below, none of which depends on the server's algorithm: the lowest reading,
        // the old level less this request, and this reading less all that overtook it.
        self.lowest = if company.overtakers == 0 { remaining } else { lowest.min(remaining) };
        let cost = self.cost.round();
        let counted = (level - cost).max(remaining - f64::from(company.overtakers) * cost);
        self.level = counted.min(remaining).max(self.lowest);
        self.read_at = now;
        if self.lowest >= remaining {
            self.adopt_reset(reading, answer, now);
        }
    }

    fn learn_cost(&mut self, drop: f64, company: Company) {
        // In company, a rise is a late reading whose cost an earlier one showed. Alone, it is a refill.
        if drop > 0.0 || company.peers > 1 && self.cost_samples > 0 {
            let most = if company.peers > 1 { COST_SAMPLES_IN_COMPANY } else { COST_SAMPLES_ALONE };
            self.cost_samples = most.min(self.cost_samples + 1);
            self.cost = (self.cost + (drop.max(0.0) - self.cost) / f64::from(self.cost_samples)).max(1.0);
        }
    }

    /// A window remembers requests that have ended. Places are all free again once they have.
    fn infer_unit(&mut self, reading: &Reading, answer: &Answer, company: Company, now: Instant) {
        let Some(limit) = reading.limit else {
            self.unit = Unit::Requests;
            return;
        };
        let used = limit.saturating_sub(reading.remaining);
        let is_all_free = company.peers == 1 && used <= 1;
        let has_recovered_early = is_all_free && self.level < limit as f64 / 2.0 && now < self.resets_at;
        let (passes, until) = &mut self.window_bound;
        let has_outrun_any_window = now < *until && *passes == 0;
        if now < *until && !answer.is_refusal() {
            *passes = passes.saturating_sub(1);
        } else {
            *passes = limit.saturating_add(company.peers.into());
            *until = now + reading.reset.unwrap_or_default();
        }
        self.unit = match self.unit {
            Unit::Unstated if answer.is_refusal() && company.is_trial => Unit::Requests,
            Unit::Places if answer.is_refusal() => Unit::Unstated,
            unit if answer.is_refusal() => unit,
            Unit::Unstated if used > u64::from(company.peers) => Unit::Requests,
            Unit::Unstated if has_recovered_early || has_outrun_any_window => Unit::Places,
            Unit::Requests if is_all_free && limit > 1 => {
                self.window_bound.1 = now;
                Unit::Unstated
            }
            unit => unit,
        };
    }

    fn adopt_reset(&mut self, reading: &Reading, answer: &Answer, now: Instant) {
        let reset = reading.reset.unwrap_or(UNSTATED_RESET);
        let missing = self.limit.unwrap_or(0).saturating_sub(reading.remaining) as f64;
        let refused_for = answer.retry_after.filter(|_| answer.is_refusal() && self.level < self.need());
        self.may_refill &= refused_for.is_none_or(|wait| wait + ROUNDING < reset);
        let refills = self.may_refill && reading.reset.is_some() && !reset.is_zero();
        self.refill_per_second = if refills { missing / reset.as_secs_f64() } else { 0.0 };
        self.resets_at = now + refused_for.unwrap_or(reset);
    }

    /// Accounts for a request that got no answer, and that the server may have counted.
    pub fn charge_lost_request(&mut self) {
        if !self.may_count_places() {
            self.level = (self.level - self.cost.round()).max(0.0);
            self.lowest = self.lowest.min(self.level);
        }
    }

    /// True once for each time that the quota falls below `threshold` requests.
    pub fn has_become_low(&mut self, reading: &Reading, threshold: u64) -> bool {
        let is_low = reading.remaining < threshold && matches!(self.unit, Unit::Requests | Unit::Unstated);
        let is_new = is_low && !self.has_warned;
        // A late reading from above the threshold is no recovery.
        self.has_warned = is_low || self.has_warned && self.level < threshold as f64;
        is_new
    }

    pub fn has_reset_by(&self, time: Instant) -> bool {
        self.resets_at <= time
    }

    pub fn verdict(&self, load: Load, may_try: bool, now: Instant) -> Verdict {
        if let (Unit::Places, Some(places)) = (self.unit, self.limit) {
            let is_free = u64::from(load.running()) < places.max(1);
            return if is_free { Verdict::Go } else { Verdict::Busy(load.next_lapse) };
        }
        let level = self.refilled(self.level, now);
        let shortfall = self.need() + f64::from(load.unanswered) * self.cost.round() - level;
        if shortfall <= 0.0 {
            return Verdict::Go;
        }
        if self.has_reset_by(now) {
            // A fixed window is full again, but a sliding one or a bucket may have room for just one.
            let is_full = self.limit.is_some_and(|limit| u64::from(load.unanswered) >= limit.max(1));
            return if is_full { Verdict::Busy(None) } else { load.probe(Some(self.resets_at), now) };
        }
        // At least a millisecond, so that rounding cannot make a waiter spin.
        let refill = saturating_duration(shortfall / self.refill_per_second);
        let ready_at = self.resets_at.min(now + refill.clamp(Duration::from_millis(1), LONGEST_WAIT));
        let may_try = may_try && self.unit == Unit::Unstated;
        match load.running() {
            0 if may_try => Verdict::Trial,
            _ if may_try => {
                Verdict::Busy(Some(load.next_lapse.map_or(ready_at, |lapse| lapse.min(ready_at))))
            }
            _ if load.unanswered > 0 => Verdict::Busy(Some(ready_at)),
            _ => Verdict::Closed(ready_at),
        }
    }

    fn need(&self) -> f64 {
        if self.unit == Unit::Volume { self.cost * VOLUME_HEADROOM } else { 1.0 }
    }

    fn refilled(&self, level: f64, now: Instant) -> f64 {
        let refill = self.refill_per_second * (now - self.read_at).as_secs_f64();
        (level + refill).min(level.max(self.limit.unwrap_or(0) as f64))
    }
}
