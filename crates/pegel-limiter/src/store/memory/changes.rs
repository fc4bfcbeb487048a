//! Counters as bytes, for the log on disk. A later state of a counter replaces an earlier one.

use pegel_core::Subject;
use pegel_core::counter::Counter;
use smallvec::SmallVec;

use super::shard::Cell;
use super::{Counters, SHARDS, shard_of};
use crate::meters::MeterId;

/// States of counters in postcard's encoding: a subject's 16 bytes, then a list of meter, expiry and counter.
#[derive(Default)]
pub(in crate::store) struct Changes {
    pub(in crate::store) bytes: Vec<u8>,
    /// The number of counters in them.
    pub(in crate::store) count: u64,
}

impl Changes {
    pub(in crate::store) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(in crate::store) fn append(&mut self, later: &Self) {
        self.bytes.extend_from_slice(&later.bytes);
        self.count += later.count;
    }

    pub(super) fn push<'c>(&mut self, subject: Subject, cells: impl IntoIterator<Item = &'c Cell>) {
        let cells: SmallVec<_, 4> =
            cells.into_iter().map(|cell| (cell.meter, cell.expires_s, &cell.counter)).collect();
        if cells.is_empty() {
            return;
        }
        self.count += cells.len() as u64;
        self.bytes.extend_from_slice(subject.0.map(u64::to_le_bytes).as_flattened());
        postcard::to_extend(&cells[..], &mut self.bytes).expect("these types always encode");
    }
}

impl Counters {
    /// Adds a shard's counters that have changed since they were last taken, or all of them.
    pub(in crate::store) fn take_changes(&self, shard: usize, takes_all: bool, changes: &mut Changes) {
        self.shards[shard % SHARDS].0.lock().take_dirty(takes_all, |record| {
            changes.push(record.subject, record.cells.iter().filter(|cell| takes_all || cell.is_dirty));
            record.cells.iter_mut().for_each(|cell| cell.is_dirty = false);
        });
    }

    /// Takes over a counter that was kept elsewhere, unless the subject has one here.
    #[cfg(feature = "redis")]
    pub(in crate::store) fn adopt(&self, subject: Subject, meter: MeterId, expires_s: u32, counter: Counter) {
        let mut shard = self.shards[shard_of(subject)].0.lock();
        if shard.cell(subject, meter).is_none() {
            shard.has_overflow |= subject.0[1] == 0;
            let place = shard.find(subject).unwrap_or_else(|| shard.insert(subject));
            self.put(shard.dirty_record(place), Cell { meter, is_dirty: true, expires_s, counter });
        }
    }

    #[cfg(all(feature = "redis", feature = "sqlite"))]
    pub(in crate::store) fn copy_shard(&self, shard: usize) -> Vec<crate::store::migration::Usage> {
        let copy = |cell: &Cell| (cell.meter, cell.expires_s, cell.counter.clone());
        let shard = self.shards[shard % SHARDS].0.lock();
        shard.records().map(|record| (record.subject, record.cells.iter().map(copy).collect())).collect()
    }

    /// Applies encoded changes, and gives the number of counters in them. `None` if they cannot be read.
    pub(in crate::store) fn restore(&self, mut bytes: &[u8]) -> Option<u64> {
        let mut count = 0;
        while !bytes.is_empty() {
            let (halves, cells);
            ((halves, cells), bytes) =
                postcard::take_from_bytes::<([[u8; 8]; 2], Vec<(MeterId, u32, Counter)>)>(bytes).ok()?;
            let subject = Subject(halves.map(u64::from_le_bytes));
            let mut shard = self.shards[shard_of(subject)].0.lock();
            shard.has_overflow |= subject.0[1] == 0;
            let place = shard.find(subject).unwrap_or_else(|| shard.insert(subject));
            for (meter, expires_s, mut counter) in cells {
                counter.drop_process_leases();
                self.put(shard.record(place), Cell { meter, is_dirty: false, expires_s, counter });
                count += 1;
            }
        }
        Some(count)
    }
}
