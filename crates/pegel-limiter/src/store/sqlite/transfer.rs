//! A file as the source or the target of a migration.

use std::path::Path;

use pegel_core::{Secret, Timestamp};
use rusqlite::Connection;

use super::counter_log::{CounterLog, Rows};
use super::{file, ledger, records};
use crate::meters::Meters;
use crate::store::LedgerChange;
use crate::store::memory::{Counters, SHARDS};
use crate::store::migration::Usage;
use crate::{Error, Expect, LedgerEntry, LedgerQuery, Listing, Record};

pub(in crate::store) struct Transfer {
    connection: Connection,
    _lock: std::fs::File,
    counters: Counters,
    next_shard: usize,
    /// The tables that are left to read, and the latest key that was read of the last.
    tables: Vec<String>,
    after: Option<String>,
}

impl Transfer {
    fn new(path: &Path) -> Result<(Self, Option<Secret>), Error> {
        let (connection, _lock) = file::open(path)?;
        let secret = file::setting(&connection, "secret").map_err(|error| file::unreadable(path, error))?;
        let (counters, tables) = Default::default();
        Ok((Self { connection, _lock, counters, next_shard: 0, tables, after: None }, secret))
    }

    pub(in crate::store) fn open(path: &Path) -> Result<Option<(Self, Secret, Meters)>, Error> {
        let Some((mut source, Some(secret))) = path.exists().then(|| Self::new(path)).transpose()? else {
            return Ok(None);
        };
        let mut load = || {
            CounterLog::replay(&source.connection, &source.counters)?;
            let mut tables = source.connection.prepare("SELECT DISTINCT kind FROM records")?;
            source.tables = tables.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
            file::setting(&source.connection, "meters")
        };
        let meters = load().map_err(|error| file::unreadable(path, error))?;
        Ok(Some((source, secret, meters.unwrap_or_default())))
    }

    /// All is written in one transaction.
    pub(in crate::store) fn create(path: &Path, secret: Secret, meters: &Meters) -> Result<Self, Error> {
        let (target, None) = Self::new(path)? else {
            return Err(Error::Unsuitable(format!("{} is not empty; name a new file", path.display())));
        };
        let begin = || {
            target.connection.execute_batch("BEGIN")?;
            file::set_setting(&target.connection, "secret", &secret)?;
            file::set_setting(&target.connection, "meters", meters)
        };
        begin().map_err(Error::unavailable)?;
        Ok(target)
    }

    pub(in crate::store) fn read_usage(&mut self) -> Result<Option<Vec<Usage>>, Error> {
        self.next_shard += 1;
        Ok((self.next_shard <= SHARDS).then(|| self.counters.copy_shard(self.next_shard - 1)))
    }

    pub(in crate::store) fn write_usage(&mut self, page: Vec<Usage>) -> Result<(), Error> {
        for (subject, counters) in page {
            for (meter, expires_s, counter) in counters {
                self.counters.adopt(subject, meter, expires_s, counter);
            }
        }
        Ok(())
    }

    pub(in crate::store) fn read_records(
        &mut self,
        now: Timestamp,
    ) -> Result<Option<Vec<(String, Record)>>, Error> {
        let Some(table) = self.tables.last().cloned() else { return Ok(None) };
        let listing = Listing { after: self.after.take(), limit: 100, ..Listing::default() };
        let page = records::list(&self.connection, &table, &listing, now).map_err(Error::unavailable)?;
        self.after = page.last().map(|record| record.key.clone());
        self.tables.pop_if(|_| page.is_empty());
        Ok(Some(page.into_iter().map(|record| (table.clone(), record)).collect()))
    }

    pub(in crate::store) fn write_records(&mut self, page: &[(String, Record)]) -> Result<(), Error> {
        for (table, record) in page {
            records::put(&self.connection, table, record, Expect::Any, Timestamp::EPOCH)
                .map_err(Error::unavailable)?;
        }
        Ok(())
    }

    pub(in crate::store) fn read_ledger(&mut self, query: LedgerQuery) -> Result<Vec<LedgerEntry>, Error> {
        ledger::read(&self.connection, &query).map_err(Error::unavailable)
    }

    pub(in crate::store) fn write_ledger(&mut self, page: Vec<LedgerEntry>) -> Result<(), Error> {
        let changes: Vec<_> = page.into_iter().map(LedgerChange::Write).collect();
        ledger::apply(&self.connection, &changes).map_err(Error::unavailable)
    }

    pub(in crate::store) fn complete(self) -> Result<(), Error> {
        let mut log = CounterLog::default();
        for shard in 0..SHARDS {
            let mut rows = Rows::default();
            self.counters.take_changes(shard, true, rows.open());
            log.append(&self.connection, &rows).map_err(Error::unavailable)?;
        }
        self.connection.execute_batch("COMMIT").map_err(Error::unavailable)
    }
}
