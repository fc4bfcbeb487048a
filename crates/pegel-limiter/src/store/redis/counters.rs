//! Counters as an operator reads and changes them.

use futures_util::future::try_join_all;
use hashbrown::HashSet;
use pegel_core::counter::{Counter, Unpacker};
use pegel_core::limit::Limit;
use pegel_core::{Subject, Timestamp};
use redis::cmd;

use super::Shared;
use super::lane::Lane;
use super::names::{CENSUS, OCCUPIED};
use super::wire::{self, Cell, read_cell};
use crate::Error;
use crate::meters::MeterId;
use crate::store::Edit;

const PAGE: usize = 500;

impl Shared {
    pub(in crate::store) async fn counter(
        &self,
        meter: MeterId,
        subject: Subject,
    ) -> Result<Option<Counter>, Error> {
        let lane = &self.lanes[self.partition_of(subject)];
        lane.command(wire::barrier(), None, false).await?;
        let cells = self.cells(lane, &[subject]).await?.pop().unwrap_or_default();
        Ok(cells.into_iter().find(|cell| cell.meter == meter).map(|cell| cell.counter))
    }

    /// The cells of each of some subjects in one partition.
    pub(super) async fn cells(&self, lane: &Lane, subjects: &[Subject]) -> Result<Vec<Vec<Cell>>, Error> {
        if subjects.is_empty() {
            return Ok(Vec::new());
        }
        let mut command = cmd("MGET");
        subjects.iter().for_each(|&subject| _ = command.arg(&lane.names.subject(subject)[..]));
        let stored: Vec<Option<Vec<u8>>> = self.read(lane, command).await?;
        let cells = stored.into_iter().map(|stored| Unpacker(&stored.unwrap_or_default()).all(read_cell));
        cells.collect::<Option<_>>().ok_or_else(|| Error::unavailable("a counter is unreadable"))
    }

    pub(in crate::store) async fn occupied(
        &self,
        meter: MeterId,
        most: usize,
        now: Timestamp,
    ) -> Result<Vec<(Subject, Counter)>, Error> {
        self.flush().await?;
        let now = self.store_time(now);
        let mut found = try_join_all(self.lanes.iter().map(|lane| self.occupied_in(lane, meter, most, now)))
            .await?
            .concat();
        found.truncate(most);
        Ok(found)
    }

    async fn occupied_in(
        &self,
        lane: &Lane,
        meter: MeterId,
        most: usize,
        now: Timestamp,
    ) -> Result<Vec<(Subject, Counter)>, Error> {
        let (mut found, mut met, mut cursor) = (Vec::new(), HashSet::new(), 0);
        loop {
            let command =
                cmd("ZSCAN").arg(lane.names.key(OCCUPIED)).arg(cursor).arg("COUNT").arg(PAGE).take();
            let (next, members): (u64, Vec<(Vec<u8>, f64)>) = self.read(lane, command).await?;
            let keys = members.iter().filter_map(|(member, _)| member.strip_prefix(&meter.to_le_bytes()));
            let subjects: Vec<_> = keys
                .filter_map(|key| lane.names.subject_in(key))
                .filter(|&subject| met.insert(subject))
                .collect();
            for (subject, cells) in subjects.iter().zip(self.cells(lane, &subjects).await?) {
                let is_occupied = |counter: &Counter| {
                    counter.locked_until(now).is_some() || !counter.holders(now).is_empty()
                };
                let cell = cells.into_iter().find(|cell| cell.meter == meter && is_occupied(&cell.counter));
                found.extend(cell.map(|cell| (*subject, cell.counter)));
            }
            if next == 0 || found.len() >= most {
                return Ok(found);
            }
            cursor = next;
        }
    }

    pub(in crate::store) async fn edit(
        &self,
        limit: &Limit,
        meter: MeterId,
        subject: Subject,
        edit: Edit,
    ) -> Result<(), Error> {
        let body = wire::edit(limit, meter, edit, self.now(), !self.clock.is_system());
        self.lanes[self.partition_of(subject)].command(body, Some(subject), true).await?;
        self.refusals.forget([subject].into_iter());
        Ok(())
    }

    /// The meters that have spend or unverified subjects in this period.
    pub(super) async fn meters_in_use(&self) -> Result<HashSet<MeterId>, Error> {
        self.flush().await?;
        let censuses = self
            .lanes
            .iter()
            .map(|lane| self.read::<Option<Vec<u8>>>(lane, cmd("GET").arg(lane.names.key(CENSUS)).take()));
        let (censuses, now) = (try_join_all(censuses).await?, self.now());
        let counts =
            censuses.iter().flatten().flat_map(|census| census.as_chunks::<4>().0.as_chunks::<3>().0);
        let counts = counts.map(|fields| fields.map(u32::from_le_bytes));
        // The cast takes the overflow counters for their meter's.
        Ok(counts
            .filter(|[_, expires_s, _]| u64::from(*expires_s) > now.seconds())
            .map(|[meter, ..]| meter as MeterId)
            .collect())
    }
}
