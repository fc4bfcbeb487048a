//! A sliding window, as a log of charges.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::packed::{Packed, Unpacker, pack_part};
use crate::{Span, Standing, Terms, Timestamp};

/// The log is exact up to this many entries. Further ones merge on a grid of this many steps to the window,
/// so that the log stays within twice this size and holds a charge at most 1% of the window too long.
const EXACT_ENTRIES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Sliding {
    /// Times and costs, oldest first.
    entries: VecDeque<(Timestamp, u64)>,
    total: u64,
    /// The time of the latest entry that has left the window.
    dropped: Timestamp,
}

impl Sliding {
    pub(super) fn with_usage(last: Timestamp, used: u64) -> Self {
        Self {
            entries: (used > 0).then_some((last, used)).into_iter().collect(),
            total: used,
            ..Self::default()
        }
    }

    pub(super) fn usage(&self) -> (Timestamp, u64) {
        (self.last(), self.total)
    }

    fn last(&self) -> Timestamp {
        self.entries.back().map_or(self.dropped, |(at, _)| *at)
    }

    pub(super) fn look(&mut self, window: Span, terms: &Terms, now: Timestamp) -> Standing {
        let now = now.max(self.last());
        while let Some((at, cost)) = self.entries.pop_front_if(|(at, _)| *at + window <= now) {
            self.total = self.total.saturating_sub(cost);
            self.dropped = at;
        }
        let mut excess = self.total.saturating_add(terms.cost).saturating_sub(terms.capacity);
        let mut ready_at = Timestamp::EPOCH;
        for (at, cost) in &self.entries {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(*cost);
            ready_at = *at + window;
        }
        let resets_at = self.entries.front().map_or(now, |(at, _)| *at + window);
        Standing { used: self.total, held: 0, resets_at, ready_at, mark: 0 }
    }

    pub(super) fn charge(&mut self, window: Span, cost: u64, now: Timestamp, standing: &mut Standing) {
        let now = now.max(self.last());
        let step = if self.entries.len() < EXACT_ENTRIES {
            1
        } else {
            (window.micros() / EXACT_ENTRIES as u64).max(1)
        };
        match self.entries.back_mut() {
            Some((at, merged)) if at.micros() / step == now.micros() / step => {
                (*at, *merged) = (now, merged.saturating_add(cost));
            }
            _ => {
                // Most subjects make one request, and a first push would reserve room for four.
                self.entries.reserve_exact(usize::from(self.entries.capacity() == 0));
                self.entries.push_back((now, cost));
            }
        }
        self.total = self.total.saturating_add(cost);
        standing.used = self.total;
        standing.resets_at = self.entries.front().map_or(now, |(at, _)| *at) + window;
        standing.mark = now.micros();
    }

    pub(super) fn refund(&mut self, cost: u64, charged_at: Timestamp) {
        let index = self.entries.partition_point(|(at, _)| *at < charged_at);
        let Some((_, merged)) = self.entries.get_mut(index).filter(|_| charged_at > self.dropped) else {
            return;
        };
        let cost = cost.min(*merged);
        *merged -= cost;
        self.total = self.total.saturating_sub(cost);
        if *merged == 0 {
            self.entries.remove(index);
        }
    }

    /// Empties the log. Refunds for what it held then change nothing.
    pub(super) fn clear(&mut self) {
        *self = Self { dropped: self.last(), ..Self::default() };
    }

    pub(super) fn lasts_until(&self, window: Span) -> Timestamp {
        self.entries.back().map_or(Timestamp::EPOCH, |(at, _)| *at + window)
    }
}

impl Packed for Sliding {
    fn pack(&self, out: &mut Vec<u8>) {
        [self.total, self.dropped.micros()].pack(out);
        pack_part(out, |out| self.entries.iter().for_each(|(at, cost)| [at.micros(), *cost].pack(out)));
    }

    fn unpack(bytes: &mut Unpacker<'_>) -> Option<Self> {
        let [total, dropped] = bytes.numbers()?;
        let entries = bytes
            .part()?
            .all(|entry| entry.numbers().map(|[at, cost]| (Timestamp::from_micros(at), cost)))?;
        Some(Self { entries: entries.into(), total, dropped: Timestamp::from_micros(dropped) })
    }
}
