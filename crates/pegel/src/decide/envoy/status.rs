//! Where each descriptor stands.

use pegel_core::limit::UNLIMITED;
use pegel_core::{Check, Decision, Request, Timestamp, Window};

use super::description::Description;
use super::messages::{Code, DescriptorStatus, Duration, RateLimit, Unit};

/// A descriptor answers for the limits that it speaks of, and for those of its checks that none speaks of.
pub(super) fn of_each(
    decision: &Decision<'_>,
    checks_of: &[Vec<usize>],
    parts: &[Description<'_>],
    requests: &[Request<'_>],
) -> Vec<DescriptorStatus> {
    let speaks_of =
        |index: usize, place: usize| parts[index].speaks_of(decision.checks[place].limit, &requests[index]);
    let mut is_spoken_of = vec![false; decision.checks.len()];
    for (index, places) in checks_of.iter().enumerate() {
        for &place in places {
            is_spoken_of[place] |= speaks_of(index, place);
        }
    }
    let status = |index: usize| {
        let Some(places) = checks_of.get(index) else {
            return DescriptorStatus { code: code(!decision.is_admitted()), ..Default::default() };
        };
        let own = places.iter().filter(|&&place| !is_spoken_of[place] || speaks_of(index, place));
        let enforced = own.map(|&place| &decision.checks[place]).filter(|check| !check.limit.is_shadow);
        // The longest wait, or else the least left.
        let tightest =
            enforced.min_by_key(|check| (std::cmp::Reverse(check.standing.ready_at), check.remaining()));
        tightest.map_or_else(
            || DescriptorStatus { code: code(false), ..Default::default() },
            |check| of_check(check, decision.now),
        )
    };
    (0..parts.len()).map(status).collect()
}

fn of_check(check: &Check<'_>, now: Timestamp) -> DescriptorStatus {
    let narrowed = |amount| u32::try_from(amount).unwrap_or(u32::MAX);
    let is_limited = check.terms.amount != UNLIMITED;
    let ready_at = Some(check.standing.ready_at).filter(|&at| check.is_over && at != Timestamp::NEVER);
    DescriptorStatus {
        code: code(check.is_over),
        current_limit: is_limited.then(|| RateLimit {
            requests_per_unit: narrowed(check.terms.amount),
            unit: unit(check.limit.rule.window()).into(),
            name: check.limit.name.clone(),
        }),
        limit_remaining: if check.is_over { 0 } else { narrowed(check.remaining()) },
        duration_until_reset: is_limited
            .then(|| Duration { seconds: (ready_at.unwrap_or(check.standing.resets_at) - now).seconds_up() }),
    }
}

fn code(is_over: bool) -> i32 {
    (if is_over { Code::OverLimit } else { Code::Ok }).into()
}

fn unit(window: Option<Window>) -> Unit {
    const DAY: u64 = 86_400;
    match window.and_then(Window::length).map(|length| length.seconds_up()) {
        Some(1) => Unit::Second,
        Some(60) => Unit::Minute,
        Some(3_600) => Unit::Hour,
        Some(DAY) => Unit::Day,
        Some(seconds) if seconds == 7 * DAY => Unit::Week,
        Some(seconds) if seconds == 30 * DAY => Unit::Month,
        Some(seconds) if seconds == 365 * DAY => Unit::Year,
        None if window.is_some() => Unit::Month,
        _ => Unit::Unknown,
    }
}
