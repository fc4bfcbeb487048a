//! Counters in memory, in locked shards.

mod changes;
mod expiry;
mod shard;

use std::sync::atomic::{AtomicU32, Ordering};

pub(super) use changes::Changes;
use parking_lot::{Mutex, MutexGuard};
use pegel_core::counter::{Counter, Ending};
use pegel_core::limit::Rule;
use pegel_core::{Check, Standing, Subject, Terms, Timestamp};
use shard::{Cell, Shard};
use smallvec::SmallVec;

use super::{Call, Edit};
use crate::meters::{Binding, MeterId};
use crate::ticket::Charge;

pub(super) const SHARDS: usize = 256;
/// The counters that new subjects share once a limit's table is full. A multiple of [`SHARDS`], so that a
/// subject's overflow counter lies in its own shard.
const OVERFLOW_COUNTERS: u64 = 1 << 16;
/// The records swept for each new counter. More than one, so that expiry keeps up with any rate of newcomers.
const SWEEP_STEP: usize = 2;

pub(super) struct Counters {
    shards: Box<[Padded]>,
    /// The number of counters, by meter.
    sizes: Box<[AtomicU32]>,
}

/// Two threads that use neighbouring shards must not share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Padded(Mutex<Shard>);

impl Default for Counters {
    fn default() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| Padded::default()).collect(),
            sizes: (0..=MeterId::MAX).map(|_| AtomicU32::new(0)).collect(),
        }
    }
}

#[inline]
fn shard_of(subject: Subject) -> usize {
    subject.0[0] as usize % SHARDS
}

pub(super) fn overflow_of(subject: Subject) -> Subject {
    Subject([subject.0[0] % OVERFLOW_COUNTERS, 0])
}

/// The locked shards of one call, and the record that it used last.
struct Locked<'l, 'c> {
    shards: &'l mut [(usize, MutexGuard<'c, Shard>)],
    /// Its subject, its shard's place among `shards`, and its own place there.
    last: Option<(Subject, usize, usize)>,
}

impl Locked<'_, '_> {
    /// A subject's shard, and the place of its record there.
    #[inline(always)]
    fn find(&mut self, subject: Subject) -> (&mut Shard, Option<usize>) {
        match self.last {
            Some((last, held, place)) if last == subject => (&mut self.shards[held].1, Some(place)),
            _ => self.look_up(subject),
        }
    }

    fn look_up(&mut self, subject: Subject) -> (&mut Shard, Option<usize>) {
        let held = self.shards.iter().position(|(number, _)| *number == shard_of(subject)).unwrap_or(0);
        let shard = &mut *self.shards[held].1;
        let place = shard.find(subject);
        self.last = place.map(|place| (subject, held, place));
        (shard, place)
    }

    #[inline(always)]
    fn cell(&mut self, subject: Subject, meter: MeterId) -> Option<&mut Cell> {
        let (shard, place) = self.find(subject);
        let record = shard.record(place?);
        record.search(meter).ok().map(|place| &mut record.cells[place])
    }

    #[inline(always)]
    fn dirty_cell(&mut self, subject: Subject, meter: MeterId) -> Option<&mut Cell> {
        let (shard, place) = self.find(subject);
        let record = shard.dirty_record(place?);
        let cell = record.search(meter).ok().map(|place| &mut record.cells[place])?;
        cell.is_dirty = true;
        Some(cell)
    }
}

impl Counters {
    /// Shards are locked in ascending order, so two calls cannot wait for each other.
    #[inline]
    fn lock(&self, subjects: impl Iterator<Item = Subject>) -> SmallVec<(usize, MutexGuard<'_, Shard>), 4> {
        let mut numbers = SmallVec::<u8, 16>::new();
        for number in subjects.map(|subject| shard_of(subject) as u8) {
            if let Err(place) = numbers.binary_search(&number) {
                numbers.insert(place, number);
            }
        }
        numbers.iter().map(|&number| (number.into(), self.shards[usize::from(number)].0.lock())).collect()
    }

    /// Fills in the standings, and charges all checks or none. After an admitted request's charge, and still under
    /// the locks, `charged` gets the counters of money that it changed.
    #[inline]
    pub(super) fn decide(
        &self,
        call: &Call<'_>,
        checks: &mut [Check<'_>],
        now: Timestamp,
        charged: impl FnOnce(&Changes),
    ) {
        let Some(first) = checks.first().map(|check| shard_of(check.terms.subject)) else { return };
        let (mut one, mut several);
        let shards: &mut [_] = if checks.iter().all(|check| shard_of(check.terms.subject) == first) {
            one = [(first, self.shards[first].0.lock())];
            &mut one
        } else {
            several = self.lock(checks.iter().map(|check| check.terms.subject));
            &mut several
        };
        let mut locked = Locked { shards, last: None };
        let (mut is_admitted, mut newcomers) = (!call.mode.is_refused, 0);
        for check in checks.iter_mut() {
            if check.has_counter() {
                if let Some(cell) = locked.cell(check.terms.subject, call.binding.meter(check.limit)) {
                    cell.counter.look_into(&check.limit.rule, &check.terms, now, &mut check.standing);
                } else {
                    newcomers += 1;
                    check.standing = self.look_at_newcomer(&mut locked, call.binding, check, now);
                }
                check.is_over = check.standing.ready_at != Timestamp::EPOCH;
            }
            is_admitted &= !check.refuses();
        }
        if is_admitted && call.mode.charges_admitted {
            let mut money = Changes::default();
            for check in checks {
                if check.is_charged_on_admission() {
                    self.charge(&mut locked, call, check, now, &mut money);
                } else if check.is_over {
                    note_refusal(&mut locked, call.binding, check, now);
                }
            }
            charged(&money);
        } else if !is_admitted && call.mode.counts_refusal {
            self.count_refusal(&mut locked, call, checks, now);
        }
        if newcomers > 0 {
            locked
                .shards
                .iter_mut()
                .for_each(|(_, shard)| self.sweep_some(shard, SWEEP_STEP, call.binding, now));
        }
    }

    #[inline]
    fn charge(
        &self,
        locked: &mut Locked<'_, '_>,
        call: &Call<'_>,
        check: &mut Check<'_>,
        now: Timestamp,
        money: &mut Changes,
    ) {
        let (meter, rule) = (call.binding.meter(check.limit), &check.limit.rule);
        let cell = match locked.dirty_cell(check.terms.subject, meter) {
            Some(cell) => cell,
            None => self.add(locked, meter, check, now),
        };
        cell.counter.charge(rule, &check.terms, call.lease, now, &mut check.standing);
        if let Rule::Fixed(_) = rule {
            cell.expire_at(check.standing.resets_at);
        } else {
            changed(cell, rule, &check.terms, money);
        }
    }

    fn count_refusal(
        &self,
        locked: &mut Locked<'_, '_>,
        call: &Call<'_>,
        checks: &mut [Check<'_>],
        now: Timestamp,
    ) {
        for check in checks {
            if check.is_over {
                note_refusal(locked, call.binding, check, now);
            } else if check.is_charged_on_refusal() {
                self.charge(locked, call, check, now, &mut Changes::default());
                if let Some(cell) = locked.cell(check.terms.subject, call.binding.meter(check.limit)) {
                    check.standing = cell.counter.look(&check.limit.rule, &check.terms, now);
                }
            }
        }
    }

    /// Where the limit's table is full, this turns an unverified subject into the one of its overflow counter.
    #[inline(never)]
    fn look_at_newcomer(
        &self,
        locked: &mut Locked<'_, '_>,
        binding: &Binding,
        check: &mut Check<'_>,
        now: Timestamp,
    ) -> Standing {
        let meter = binding.meter(check.limit);
        let size = self.sizes[usize::from(meter)].load(Ordering::Relaxed);
        if !check.terms.is_verified && u64::from(size) >= binding.policy.store.max_subjects {
            (check.terms.subject, check.terms.is_shared) = (overflow_of(check.terms.subject), true);
            if let Some(cell) = locked.cell(check.terms.subject, meter) {
                return cell.counter.look(&check.limit.rule, &check.terms, now);
            }
        }
        first_counter(locked.find(check.terms.subject).0, meter, check).look(
            &check.limit.rule,
            &check.terms,
            now,
        )
    }

    #[inline(never)]
    fn add<'l>(
        &self,
        locked: &'l mut Locked<'_, '_>,
        meter: MeterId,
        check: &Check<'_>,
        now: Timestamp,
    ) -> &'l mut Cell {
        let (shard, place) = locked.find(check.terms.subject);
        let mut counter = first_counter(shard, meter, check);
        counter.look(&check.limit.rule, &check.terms, now);
        shard.has_overflow |= check.terms.is_shared;
        let place = place.unwrap_or_else(|| shard.insert(check.terms.subject));
        self.put(shard.dirty_record(place), Cell { meter, is_dirty: true, expires_s: 0, counter })
    }

    fn put<'r>(&self, record: &'r mut shard::Record, cell: Cell) -> &'r mut Cell {
        let place = match record.search(cell.meter) {
            Ok(place) => {
                record.cells[place] = cell;
                place
            }
            Err(place) => {
                self.sizes[usize::from(cell.meter)].fetch_add(1, Ordering::Relaxed);
                record.cells.insert(place, cell);
                place
            }
        };
        &mut record.cells[place]
    }

    /// Still under the locks, `finished` gets the counters of money that changed.
    pub(super) fn finish(
        &self,
        binding: &Binding,
        lease: u64,
        endings: &[(Charge, Ending)],
        now: Timestamp,
        finished: impl FnOnce(&Changes),
    ) {
        let mut shards = self.lock(endings.iter().map(|(charge, _)| charge.terms.subject));
        let mut locked = Locked { shards: &mut shards, last: None };
        let mut money = Changes::default();
        for (Charge { meter, terms, mark }, ending) in endings {
            if let (Some(rule), Some(cell)) = (binding.rule(*meter), locked.dirty_cell(terms.subject, *meter))
            {
                cell.counter.finish(rule, terms, lease, *mark, *ending, now);
                changed(cell, rule, terms, &mut money);
            }
        }
        finished(&money);
    }

    pub(super) fn edit(
        &self,
        meter: MeterId,
        rule: &Rule,
        subject: Subject,
        edit: Edit,
        edited: impl FnOnce(&Changes),
    ) {
        let mut shards = self.lock([subject].into_iter());
        let mut locked = Locked { shards: &mut shards, last: None };
        let Some(cell) = locked.dirty_cell(subject, meter) else { return };
        match edit {
            Edit::Reset => cell.counter.reset(),
            Edit::FreeSlot(holder) => cell.counter.free_slot(holder),
        }
        let mut money = Changes::default();
        if let Rule::Spend(_) = rule {
            money.push(subject, [&*cell]);
        }
        edited(&money);
    }

    pub(super) fn get(&self, meter: MeterId, subject: Subject) -> Option<Counter> {
        self.shards[shard_of(subject)].0.lock().cell(subject, meter).map(|cell| cell.counter.clone())
    }

    pub(super) fn occupied(&self, meter: MeterId, most: usize, now: Timestamp) -> Vec<(Subject, Counter)> {
        self.select(meter, most, |cell| {
            cell.counter.locked_until(now).is_some() || !cell.counter.holders(now).is_empty()
        })
    }

    pub(super) fn has_usage(&self, meter: MeterId, now: Timestamp) -> bool {
        !self.select(meter, 1, |cell| !cell.has_expired(now)).is_empty()
    }

    fn select(
        &self,
        meter: MeterId,
        most: usize,
        is_wanted: impl Fn(&Cell) -> bool,
    ) -> Vec<(Subject, Counter)> {
        let mut found = Vec::new();
        let size = self.sizes[usize::from(meter)].load(Ordering::Relaxed);
        for shard in self.shards.iter().filter(|_| size > 0) {
            let shard = shard.0.lock();
            let cells = shard
                .records()
                .filter_map(|record| Some((record.subject, &record.cells[record.search(meter).ok()?])));
            let wanted = cells.filter(|(_, cell)| is_wanted(cell)).take(most - found.len());
            found.extend(wanted.map(|(subject, cell)| (subject, cell.counter.clone())));
        }
        found
    }

    /// The number of counters.
    pub(super) fn len(&self) -> u64 {
        self.sizes.iter().map(|size| u64::from(size.load(Ordering::Relaxed))).sum()
    }
}

/// A subject that may have used an overflow counter starts from that counter's usage: a cap forgives no debt.
fn first_counter(shard: &mut Shard, meter: MeterId, check: &Check<'_>) -> Counter {
    let may_have_shared = shard.has_overflow && !check.terms.is_verified;
    let shared = may_have_shared.then(|| shard.cell(overflow_of(check.terms.subject), meter)).flatten();
    let mut counter = shared.map_or_default(|cell| cell.counter.clone());
    counter.drop_process_leases();
    counter
}

fn note_refusal(locked: &mut Locked<'_, '_>, binding: &Binding, check: &mut Check<'_>, now: Timestamp) {
    let rule = &check.limit.rule;
    if matches!(rule, Rule::Attempts(_))
        && let Some(cell) = locked.dirty_cell(check.terms.subject, binding.meter(check.limit))
    {
        check.starts_lockout = cell.counter.refuse(rule, &check.terms, now);
        changed(cell, rule, &check.terms, &mut Changes::default());
    }
}

/// An expiry never moves closer, so that the disk learns of a refund before the counter is swept away.
fn changed(cell: &mut Cell, rule: &Rule, terms: &Terms, money: &mut Changes) {
    let earlier = Timestamp::from_seconds(cell.expires_s.into());
    cell.expire_at(cell.counter.lasts_until(rule, terms.billing_day).max(earlier));
    if let Rule::Spend(_) = rule {
        cell.is_dirty = false;
        money.push(terms.subject, [&*cell]);
    }
}
