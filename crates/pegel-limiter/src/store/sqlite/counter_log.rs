//! The counters on disk: a log of their states, which is rewritten bit by bit once most of it is outdated.
//!
//! One row for all that changed costs far less than a row for each counter.

use rusqlite::Connection;
use siphasher::sip::SipHasher13;

use super::file::malformed;
use crate::store::memory::{Changes, Counters, SHARDS};

/// Below this size the log is not worth rewriting.
const SMALL_LOG: u64 = 2 << 20;
/// A row that has reached this size takes no more.
const ROW_BYTES: usize = 48 << 10;
/// What one step of a rewrite adds or removes at most. Money waits for a step.
const STEP_BYTES: u64 = 512 << 10;

#[derive(Clone, Copy, Default)]
pub(super) struct CounterLog {
    last_id: i64,
    /// What the log has gained since the last rewrite began.
    bytes: u64,
    states: u64,
    rewrite: Option<Rewrite>,
}

/// All counters are written again, shard by shard. After that, the rows from before are not needed.
#[derive(Clone, Copy)]
struct Rewrite {
    last_outdated_id: i64,
    next_shard: usize,
}

/// Changes on their way into the log, cut into rows. SQLite copies a row twice, so large ones would cost memory.
#[derive(Default)]
pub(super) struct Rows(Vec<Changes>);

impl Rows {
    /// The row to add to.
    pub(super) fn open(&mut self) -> &mut Changes {
        let last = self.0.pop_if(|last| last.bytes.len() < ROW_BYTES);
        self.0.push_mut(last.unwrap_or_default())
    }
}

fn checksum(bytes: &[u8]) -> i64 {
    SipHasher13::new().hash(bytes).cast_signed()
}

impl CounterLog {
    pub(super) fn replay(connection: &Connection, counters: &Counters) -> rusqlite::Result<Self> {
        let mut log = Self::default();
        let mut statement = connection.prepare("SELECT id, checksum, changes FROM counters ORDER BY id")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let bytes = row.get_ref(2)?.as_blob()?;
            if checksum(bytes) != row.get::<_, i64>(1)? {
                return Err(malformed("stored counters do not match their checksum"));
            }
            log.states +=
                counters.restore(bytes).ok_or_else(|| malformed("stored counters cannot be read"))?;
            log.bytes += bytes.len() as u64;
            log.last_id = row.get(0)?;
        }
        Ok(log)
    }

    pub(super) fn append(&mut self, connection: &Connection, rows: &Rows) -> rusqlite::Result<()> {
        for changes in rows.0.iter().filter(|changes| !changes.is_empty()) {
            self.last_id += 1;
            self.bytes += changes.bytes.len() as u64;
            self.states += changes.count;
            let row = (self.last_id, checksum(&changes.bytes), &changes.bytes);
            connection.prepare_cached("INSERT INTO counters VALUES (?, ?, ?)")?.execute(row)?;
        }
        Ok(())
    }

    pub(super) fn is_rewriting(&self) -> bool {
        self.rewrite.is_some()
    }

    pub(super) fn rewrite_if_outdated(&mut self, counters: &Counters) {
        if self.rewrite.is_none() && self.bytes > SMALL_LOG && self.states > 4 * counters.len() {
            let rewrite = Some(Rewrite { last_outdated_id: self.last_id, next_shard: 0 });
            *self = Self { last_id: self.last_id, rewrite, ..Self::default() };
        }
    }

    /// Adds the next shards of a rewrite.
    pub(super) fn collect_rewritten(&mut self, counters: &Counters, rows: &mut Rows) {
        let Some(rewrite) = &mut self.rewrite else { return };
        while rewrite.next_shard < SHARDS
            && rows.0.iter().map(|row| row.bytes.len() as u64).sum::<u64>() < STEP_BYTES
        {
            counters.take_changes(rewrite.next_shard, true, rows.open());
            rewrite.next_shard += 1;
        }
    }

    /// Removes outdated rows, oldest first, so that no older state of a counter outlives a newer one.
    pub(super) fn trim(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        let Some(Rewrite { last_outdated_id, next_shard: SHARDS }) = self.rewrite else { return Ok(()) };
        let mut oldest = connection.prepare_cached(
            "DELETE FROM counters WHERE id = (SELECT min(id) FROM counters) AND id <= ? RETURNING length(changes)",
        )?;
        let mut removed = 0;
        while removed < 4 * STEP_BYTES {
            match oldest.query_map([last_outdated_id], |row| row.get::<_, u32>(0))?.next().transpose()? {
                Some(length) => removed += u64::from(length).max(4_096),
                None => {
                    self.rewrite = None;
                    break;
                }
            }
        }
        Ok(())
    }
}
