//! Dropping the counters that no longer count.

use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;
use pegel_core::{Span, Timestamp};

use super::shard::Shard;
use super::{Counters, SHARDS};
use crate::meters::Binding;

/// How long an expired counter stays while there is room. A clock that steps back into its window still finds it.
const GRACE: Span = Span::from_seconds(60);

impl Counters {
    /// Drops the expired counters of one shard. It holds the lock for a few hundred records at a time.
    pub(in crate::store) fn sweep(&self, number: usize, binding: &Binding, now: Timestamp) {
        const BATCH: usize = 512;
        let shard = &self.shards[number % SHARDS].0;
        let batches = shard.lock().len().div_ceil(BATCH);
        for _ in 0..batches {
            let mut shard = shard.lock();
            self.sweep_some(&mut shard, BATCH, binding, now);
            MutexGuard::unlock_fair(shard);
        }
    }

    pub(super) fn sweep_some(&self, shard: &mut Shard, count: usize, binding: &Binding, now: Timestamp) {
        shard.sweep(count, |cell| {
            if !cell.has_expired(now) {
                return true;
            }
            let size = &self.sizes[usize::from(cell.meter)];
            let is_full = u64::from(size.load(Ordering::Relaxed)) >= binding.policy.store.max_subjects;
            let now = if is_full { now } else { now - GRACE };
            if !cell.has_expired(now) || cell.counter.has_leases(now) {
                return true;
            }
            // A reload may have made its window longer.
            if let Some(rule) = binding.rule(cell.meter) {
                cell.expire_at(cell.counter.lasts_until(rule, 1));
            }
            let is_kept = !cell.has_expired(now);
            size.fetch_sub(u32::from(!is_kept), Ordering::Relaxed);
            is_kept
        });
    }
}
