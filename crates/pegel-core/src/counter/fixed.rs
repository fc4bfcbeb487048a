//! A fixed window: the usage, and the second of the latest charge.
//!
//! The usage counts while that second lies in the current period, whatever the window has become since.

use crate::{Schedule, Standing, Terms, Timestamp};

#[inline]
pub(super) fn second(time: Timestamp) -> u32 {
    u32::try_from(time.seconds()).unwrap_or(u32::MAX)
}

#[inline]
pub(super) fn look(last_s: u32, used: u64, schedule: &Schedule, terms: &Terms, now: Timestamp) -> Standing {
    let last = Timestamp::from_seconds(last_s.into());
    let period = schedule.period(now.max(last), terms.billing_day);
    let used = if last >= period.start { used } else { 0 };
    let ready_at =
        if used.saturating_add(terms.cost) <= terms.capacity { Timestamp::EPOCH } else { period.end };
    Standing { used, held: 0, resets_at: period.end, ready_at, mark: period.end.micros() }
}

#[inline]
pub(super) fn charge(
    last_s: &mut u32,
    used: &mut u64,
    terms: &Terms,
    now: Timestamp,
    standing: &mut Standing,
) {
    standing.used = standing.used.saturating_add(terms.cost);
    *used = standing.used;
    *last_s = second(now).max(*last_s);
}

/// Usage of a later period stays untouched.
pub(super) fn refund(last_s: u32, used: &mut u64, cost: u64, period_end: Timestamp) {
    if Timestamp::from_seconds(last_s.into()) < period_end {
        *used = used.saturating_sub(cost);
    }
}
