//! The ledger's table.

use pegel_core::{Money, Timestamp, Usage};
use rusqlite::{Connection, Row, params};

use super::file::{signed, unsigned};
use crate::store::LedgerChange;
use crate::{LedgerEntry, LedgerQuery};

const HOUR: i64 = 3_600_000_000;

/// An update leaves the index alone, which a replacement would not.
const WRITE: &str = "INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET amount = ?7, measured = ?8, input = ?9, cached_input = ?10, cache_write = ?11,
    cache_write_1h = ?12, audio_input = ?13, output = ?14, reasoning = ?15, audio_output = ?16,
    image_output = ?17, searches = ?18";

pub(super) fn apply(connection: &Connection, changes: &[LedgerChange]) -> rusqlite::Result<()> {
    let mut write = connection.prepare_cached(WRITE)?;
    for change in changes {
        match change {
            LedgerChange::Write(entry @ LedgerEntry { usage, .. }) => write.execute(params![
                signed(entry.time.micros()),
                signed(entry.id),
                entry.caller.as_str(),
                entry.user.as_str(),
                entry.model.as_str(),
                entry.currency.as_str(),
                signed(entry.amount.0),
                entry.is_measured,
                signed(usage.input),
                signed(usage.cached_input),
                signed(usage.cache_write),
                signed(usage.cache_write_1h),
                signed(usage.audio_input),
                signed(usage.output),
                signed(usage.reasoning),
                signed(usage.audio_output),
                signed(usage.image_output),
                signed(usage.searches),
            ])?,
            LedgerChange::Remove(entry) => connection
                .prepare_cached("DELETE FROM ledger WHERE time = ? AND id = ?")?
                .execute([signed(entry.time.micros()), signed(entry.id)])?,
        };
    }
    Ok(())
}

pub(super) fn read(connection: &Connection, query: &LedgerQuery) -> rusqlite::Result<Vec<LedgerEntry>> {
    let (from, id, until) =
        (signed(query.from.0.micros()), signed(query.from.1), signed(query.until.micros()));
    let Some(caller) = &query.caller else {
        let all = "SELECT * FROM ledger WHERE (time, id) >= (?, ?) AND time < ? ORDER BY time, id LIMIT ?";
        return connection
            .prepare_cached(all)?
            .query_map([from, id, until, signed(query.limit as u64)], entry)?
            .collect();
    };
    let mut next_time = connection.prepare_cached("SELECT min(time) FROM ledger WHERE time >= ?")?;
    let mut of_hour = connection.prepare_cached(
        "SELECT * FROM ledger INDEXED BY ledger_by_caller WHERE time / 3600000000 = ? AND caller = ?
         AND (time, id) >= (?, ?) AND time < ? ORDER BY time, id LIMIT ?",
    )?;
    let (mut entries, mut start) = (Vec::new(), from);
    while entries.len() < query.limit
        && let Some(time) =
            next_time.query_row([start], |row| row.get::<_, Option<i64>>(0))?.filter(|&time| time < until)
    {
        let wanted = signed((query.limit - entries.len()) as u64);
        for found in of_hour.query_map(params![time / HOUR, caller, from, id, until, wanted], entry)? {
            entries.push(found?);
        }
        start = (time / HOUR + 1).saturating_mul(HOUR);
    }
    Ok(entries)
}

/// Removes some of the entries before `time`. The rest go with later calls.
pub(super) fn trim(connection: &Connection, time: Timestamp, most: u32) -> rusqlite::Result<usize> {
    // As one statement with `IN`, SQLite reads the whole ledger, even if nothing is old enough.
    let last = connection
        .prepare_cached("SELECT time, id FROM ledger WHERE time < ? ORDER BY time, id LIMIT ?")?
        .query_map([signed(time.micros()), most.into()], |row| Ok([row.get::<_, i64>(0)?, row.get(1)?]))?
        .last();
    let Some(last) = last.transpose()? else { return Ok(0) };
    connection.prepare_cached("DELETE FROM ledger WHERE (time, id) <= (?, ?)")?.execute(last)
}

fn entry(row: &Row<'_>) -> rusqlite::Result<LedgerEntry> {
    let number = |column| unsigned(row, column);
    let text = |column| -> rusqlite::Result<_> { Ok(row.get_ref(column)?.as_str()?.into()) };
    Ok(LedgerEntry {
        time: Timestamp::from_micros(number(0)?),
        id: number(1)?,
        caller: text(2)?,
        user: text(3)?,
        model: text(4)?,
        currency: text(5)?,
        amount: Money(number(6)?),
        is_measured: row.get(7)?,
        usage: Usage {
            input: number(8)?,
            cached_input: number(9)?,
            cache_write: number(10)?,
            cache_write_1h: number(11)?,
            audio_input: number(12)?,
            output: number(13)?,
            reasoning: number(14)?,
            audio_output: number(15)?,
            image_output: number(16)?,
            searches: number(17)?,
        },
    })
}

pub(super) fn count(connection: &Connection) -> rusqlite::Result<usize> {
    connection
        .query_row("SELECT count(*) FROM ledger", [], |row| unsigned(row, 0))
        .map(|count| count as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_takes_the_oldest_in_steps() {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(include_str!("schema.sql")).unwrap();
        let at = |id| LedgerEntry { time: Timestamp::from_seconds(id / 3), id, ..LedgerEntry::default() };
        apply(&connection, &(0..9).map(at).map(LedgerChange::Write).collect::<Vec<_>>()).unwrap();
        let removed = [(); 3].map(|()| trim(&connection, Timestamp::from_seconds(2), 4).unwrap());
        assert_eq!(removed, [4, 2, 0]);
        assert_eq!(read(&connection, &LedgerQuery::default()).unwrap(), [6, 7, 8].map(at));
    }
}
