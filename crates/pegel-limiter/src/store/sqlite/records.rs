//! The records' table.

use pegel_core::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::file::{signed, unsigned};
use crate::directory::Directory;
use crate::{Expect, Listing, Record};

const SELECT: &str = "SELECT key, value, version, expires_at FROM records WHERE kind = ? AND expires_at > ?";

pub(super) fn get(
    connection: &Connection,
    table: &str,
    key: &str,
    now: Timestamp,
) -> rusqlite::Result<Option<Record>> {
    let mut statement = connection.prepare_cached(&format!("{SELECT} AND key = ?"))?;
    statement.query_row(params![table, signed(now.micros()), key], record).optional()
}

pub(super) fn put(
    connection: &Connection,
    table: &str,
    record: &Record,
    expect: Expect,
    now: Timestamp,
) -> rusqlite::Result<bool> {
    if !expect.is_met_by(version(connection, table, &record.key, now)?) {
        return Ok(false);
    }
    let values =
        params![table, record.key, signed(record.version), signed(record.expires_at.micros()), record.value];
    connection
        .prepare_cached("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?)")?
        .execute(values)
        .map(|_| true)
}

pub(super) fn delete(
    connection: &Connection,
    table: &str,
    key: &str,
    expect: Expect,
    now: Timestamp,
) -> rusqlite::Result<bool> {
    let version = version(connection, table, key, now)?;
    if version.is_none() || !expect.is_met_by(version) {
        return Ok(false);
    }
    connection
        .prepare_cached("DELETE FROM records WHERE kind = ? AND key = ?")?
        .execute([table, key])
        .map(|_| true)
}

pub(super) fn list(
    connection: &Connection,
    table: &str,
    listing: &Listing,
    now: Timestamp,
) -> rusqlite::Result<Vec<Record>> {
    let (mut low, mut high) = (listing.prefix.clone(), format!("{}{}", listing.prefix, char::MAX));
    match listing.after.clone() {
        Some(after) if listing.is_descending => high = high.min(after),
        Some(after) => low = low.max(after + "\0"),
        None => {}
    }
    let order = if listing.is_descending { "DESC" } else { "ASC" };
    let mut statement = connection
        .prepare_cached(&format!("{SELECT} AND key >= ? AND key < ? ORDER BY key {order} LIMIT ?"))?;
    statement
        .query_map(params![table, signed(now.micros()), low, high, signed(listing.limit as u64)], record)?
        .collect()
}

pub(super) fn load(connection: &Connection, directory: &Directory, now: Timestamp) -> rusqlite::Result<()> {
    for table in Directory::TABLES {
        for found in connection.prepare(SELECT)?.query_map(params![table, signed(now.micros())], record)? {
            let Record { key, value, .. } = found?;
            directory.apply(table, &key, Some(&value));
        }
    }
    Ok(())
}

/// Removes some expired records. The rest go with later calls.
pub(super) fn trim(
    connection: &Connection,
    directory: &Directory,
    now: Timestamp,
    most: u32,
) -> rusqlite::Result<usize> {
    let mut statement = connection.prepare_cached(
        "DELETE FROM records WHERE rowid IN (SELECT rowid FROM records WHERE expires_at <= ? LIMIT ?) RETURNING kind, key",
    )?;
    let removed = statement.query_map([signed(now.micros()), most.into()], |row| {
        directory.apply(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str()?, None);
        Ok(1)
    })?;
    removed.sum()
}

fn version(connection: &Connection, table: &str, key: &str, now: Timestamp) -> rusqlite::Result<Option<u64>> {
    let mut statement = connection
        .prepare_cached("SELECT version FROM records WHERE kind = ? AND key = ? AND expires_at > ?")?;
    statement.query_row(params![table, key, signed(now.micros())], |row| unsigned(row, 0)).optional()
}

fn record(row: &Row<'_>) -> rusqlite::Result<Record> {
    let expires_at = Timestamp::from_micros(unsigned(row, 3)?);
    Ok(Record { key: row.get(0)?, value: row.get(1)?, version: unsigned(row, 2)?, expires_at })
}
