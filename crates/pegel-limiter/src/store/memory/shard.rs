//! The counters of some subjects. One record holds all that a subject has, so a decision looks it up once.

use hashbrown::HashTable;
use pegel_core::counter::Counter;
use pegel_core::{Subject, Timestamp};
use smallvec::SmallVec;

use crate::meters::MeterId;

/// Records lie in pages, so that growing never copies them or doubles their memory. Of a page half as large,
/// mimalloc fits only ten into its own, and wastes 6%.
const PAGE: usize = u128::BITS as usize;

#[derive(Default)]
pub(super) struct Shard {
    /// The place of each record.
    index: HashTable<u32>,
    pages: Vec<Page>,
    /// The record that the sweep looks at next.
    cursor: usize,
    pub(super) has_overflow: bool,
}

struct Page {
    records: Vec<Record>,
    /// One bit for each record that has a dirty cell.
    dirty: u128,
}

pub(super) struct Record {
    pub(super) subject: Subject,
    /// In the order of their meters.
    pub(super) cells: SmallVec<Cell, 3>,
}

pub(super) struct Cell {
    pub(super) meter: MeterId,
    /// It has changed since it was last written out.
    pub(super) is_dirty: bool,
    /// The Unix time from which its usage no longer counts, by the rule that it was last charged under.
    pub(super) expires_s: u32,
    pub(super) counter: Counter,
}

impl Cell {
    #[inline]
    pub(super) fn expire_at(&mut self, time: Timestamp) {
        self.expires_s = u32::try_from(time.seconds_up()).unwrap_or(u32::MAX);
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        u64::from(self.expires_s) <= now.seconds()
    }
}

impl Record {
    #[inline]
    pub(super) fn search(&self, meter: MeterId) -> Result<usize, usize> {
        let cells = self.cells.as_slice();
        if cells.len() > 8 {
            return cells.binary_search_by_key(&meter, |cell| cell.meter);
        }
        let place = cells.iter().position(|cell| cell.meter >= meter).ok_or(cells.len())?;
        if cells[place].meter == meter { Ok(place) } else { Err(place) }
    }
}

/// A subject is already a keyed hash. The product spreads those of overflow counters, whose second half is 0.
#[inline]
fn hash(Subject([first, second]): Subject) -> u64 {
    second ^ (first >> 8).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline]
fn subject_at(pages: &[Page], place: u32) -> Subject {
    pages[place as usize / PAGE].records[place as usize % PAGE].subject
}

impl Shard {
    pub(super) fn len(&self) -> usize {
        self.index.len()
    }

    #[inline]
    pub(super) fn find(&self, subject: Subject) -> Option<usize> {
        self.index
            .find(hash(subject), |&place| subject_at(&self.pages, place) == subject)
            .map(|&place| place as usize)
    }

    #[inline]
    pub(super) fn record(&mut self, place: usize) -> &mut Record {
        &mut self.pages[place / PAGE].records[place % PAGE]
    }

    /// The record, which the caller is about to change.
    #[inline]
    pub(super) fn dirty_record(&mut self, place: usize) -> &mut Record {
        let page = &mut self.pages[place / PAGE];
        page.dirty |= 1 << (place % PAGE);
        &mut page.records[place % PAGE]
    }

    pub(super) fn cell(&mut self, subject: Subject, meter: MeterId) -> Option<&mut Cell> {
        let record = self.record(self.find(subject)?);
        record.search(meter).ok().map(|place| &mut record.cells[place])
    }

    /// The subject must be new.
    pub(super) fn insert(&mut self, subject: Subject) -> usize {
        let place = self.len();
        if place / PAGE == self.pages.len() {
            self.pages.push(Page { records: Vec::with_capacity(PAGE), dirty: 0 });
        }
        self.pages[place / PAGE].records.push(Record { subject, cells: SmallVec::new() });
        self.index.insert_unique(hash(subject), place as u32, |&place| hash(subject_at(&self.pages, place)));
        place
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &Record> {
        self.pages.iter().flat_map(|page| &page.records)
    }

    /// Visits the records that have changed since the last call, or all of them.
    pub(super) fn take_dirty(&mut self, takes_all: bool, mut visit: impl FnMut(&mut Record)) {
        for page in self.pages.iter_mut().filter(|page| takes_all || page.dirty != 0) {
            let dirty = std::mem::take(&mut page.dirty);
            let records = page.records.iter_mut().enumerate();
            records
                .filter(|(bit, _)| takes_all || dirty >> bit & 1 == 1)
                .for_each(|(_, record)| visit(record));
        }
    }

    /// Looks at the next `count` records, and drops the cells that `keep` rejects. It moves records.
    pub(super) fn sweep(&mut self, count: usize, mut keep: impl FnMut(&mut Cell) -> bool) {
        for _ in 0..count.min(self.len()) {
            if self.cursor >= self.len() {
                self.cursor = 0;
            }
            let record = self.record(self.cursor);
            record.cells.retain_mut(&mut keep);
            if record.cells.is_empty() {
                self.remove(self.cursor);
            } else {
                self.cursor += 1;
            }
        }
        if self.index.capacity() > 8 * (self.len() + PAGE) {
            self.index.shrink_to(2 * self.len(), |&place| hash(subject_at(&self.pages, place)));
        }
    }

    /// The last record takes the place of the removed one.
    fn remove(&mut self, place: usize) {
        let last = self.len() - 1;
        let removed = self.record(place).subject;
        if let Ok(entry) = self.index.find_entry(hash(removed), |&own| own as usize == place) {
            entry.remove();
        }
        let Some(moved) = self.pages[last / PAGE].records.pop() else { return };
        if let Some(entry) = self.index.find_mut(hash(moved.subject), |&own| own as usize == last) {
            *entry = place as u32;
            *self.dirty_record(place) = moved;
        }
        self.pages.truncate(last.div_ceil(PAGE));
    }
}
