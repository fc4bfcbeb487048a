//! A token bucket in exact integers.
//!
//! The level is in tokens times microseconds of the window, so each microsecond drains exactly the amount and
//! no rate is ever rounded.

use serde::{Deserialize, Serialize};

use super::packed::{Packed, Unpacker};
use crate::limit::UNLIMITED;
use crate::{Span, Standing, Terms, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Bucket {
    /// What was in use at `at`.
    level: u128,
    at: Timestamp,
    /// The window and amount that `level` was last worked out with.
    window_us: u64,
    amount: u64,
}

impl Bucket {
    pub(super) fn with_usage(at: Timestamp, used: u64, window: Span) -> Self {
        let window_us = window.micros().max(1);
        Self { level: u128::from(used) * u128::from(window_us), at, window_us, amount: 1 }
    }

    pub(super) fn usage(&self) -> (Timestamp, u64) {
        (self.at, divide_up(self.level, self.window_us.into()))
    }

    pub(super) fn look(&mut self, window: Span, terms: &Terms, now: Timestamp) -> Standing {
        if self.window_us != window.micros() {
            *self = Self::with_usage(self.at, self.usage().1, window);
        }
        self.amount = terms.amount;
        self.level = self.level.saturating_sub(self.drained_in(now - self.at));
        self.at = self.at.max(now);
        let excess =
            self.level.saturating_add(self.scaled(terms.cost)).saturating_sub(self.scaled(terms.capacity));
        let ready_at = if excess == 0 { Timestamp::EPOCH } else { self.drained_at(excess) };
        Standing { used: self.usage().1, held: 0, resets_at: self.full_at(), ready_at, mark: 0 }
    }

    pub(super) fn charge(&mut self, terms: &Terms, standing: &mut Standing) {
        self.level = self.level.saturating_add(self.scaled(terms.cost));
        standing.used = standing.used.saturating_add(terms.cost);
        standing.resets_at = self.full_at();
        standing.mark = standing.resets_at.micros();
    }

    /// Gives back only what cannot have drained already, since others may have used that again.
    pub(super) fn refund(&mut self, cost: u64, was_full_at: Timestamp) {
        self.level = self.level.saturating_sub(self.scaled(cost).min(self.drained_in(was_full_at - self.at)));
    }

    pub(super) fn full_at(&self) -> Timestamp {
        self.drained_at(self.level)
    }

    fn scaled(&self, tokens: u64) -> u128 {
        u128::from(tokens) * u128::from(self.window_us)
    }

    fn drained_in(&self, span: Span) -> u128 {
        u128::from(span.micros()).saturating_mul(self.rate())
    }

    /// What drains in a microsecond.
    fn rate(&self) -> u128 {
        if self.amount == UNLIMITED { u128::MAX } else { self.amount.into() }
    }

    fn drained_at(&self, level: u128) -> Timestamp {
        self.at + Span::from_micros(divide_up(level, self.rate().max(1))).min(Span::LONGEST)
    }
}

fn divide_up(dividend: u128, divisor: u128) -> u64 {
    u64::try_from(dividend.div_ceil(divisor)).unwrap_or(u64::MAX)
}

impl Packed for Bucket {
    fn pack(&self, out: &mut Vec<u8>) {
        let window = u128::from(self.window_us.max(1));
        let (tokens, rest) = (self.level / window, self.level % window);
        [
            u64::try_from(tokens).unwrap_or(u64::MAX),
            rest as u64,
            self.at.micros(),
            self.window_us,
            self.amount,
        ]
        .pack(out);
    }

    fn unpack(bytes: &mut Unpacker<'_>) -> Option<Self> {
        let [tokens, rest, at, window_us, amount] = bytes.numbers()?;
        let level = u128::from(tokens) * u128::from(window_us) + u128::from(rest);
        Some(Self { level, at: Timestamp::from_micros(at), window_us: window_us.max(1), amount })
    }
}
