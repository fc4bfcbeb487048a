//! Opening the database: its ownership, format and integrity.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::Path;

use rusqlite::{Connection, ErrorCode, OptionalExtension};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

/// The format of the tables and of all that is encoded in them.
const FORMAT: u32 = 1;
/// "PEGL".
const APPLICATION_ID: u32 = 0x5045_474c;

const SCHEMA: &str = include_str!("schema.sql");

/// Opens or creates the store. This process owns it for as long as it keeps the returned lock.
pub(super) fn open(path: &Path) -> Result<(Connection, File), Error> {
    let failed = |error: io::Error| Error::unavailable(format!("cannot open {}: {error}", path.display()));
    let is_new = !path.try_exists().map_err(failed)?;
    if is_new {
        private_file(path).map_err(failed)?;
    }
    // The lock has a file of its own, since closing any handle of the database would drop SQLite's locks on it.
    let mut lock_path = path.canonicalize().map_err(failed)?.into_os_string();
    lock_path.push("-lock");
    let mut lock = private_file(lock_path.as_ref()).map_err(failed)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::InUse(path.into()),
        TryLockError::Error(error) => failed(error),
    })?;
    // A note in the lock file tells a store that has lost its content from an empty file that is to become one.
    if is_new {
        lock.set_len(0).map_err(failed)?;
    }
    let was_a_store = lock.metadata().map_err(failed)?.len() > 0;
    if path.metadata().map_err(failed)?.len() == 0 {
        if was_a_store {
            return Err(Error::Damaged { path: path.into(), cause: "it is empty".into() });
        }
        #[cfg(unix)]
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))
            .map_err(failed)?;
    }
    let connection = Connection::open(path).map_err(|error| unreadable(path, error))?;
    prepare(&connection, path)?;
    if !was_a_store {
        lock.write_all(b"The process that locks this file owns the store beside it.\n").map_err(failed)?;
    }
    Ok((connection, lock))
}

pub(super) fn open_in_memory() -> Result<Connection, Error> {
    let connection = Connection::open_in_memory().map_err(Error::unavailable)?;
    prepare(&connection, Path::new("memory"))?;
    Ok(connection)
}

/// SQLite gives its journal files the mode of the database.
fn private_file(path: &Path) -> io::Result<File> {
    private().create(true).open(path)
}

pub(super) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.append(true);
    options
}

fn prepare(connection: &Connection, path: &Path) -> Result<(), Error> {
    let failed = |error| unreadable(path, error);
    let number = |query| connection.query_row(query, [], |row| row.get::<_, u32>(0)).map_err(failed);
    let is_empty = number("SELECT count(*) FROM sqlite_schema")? == 0;
    let format = number("PRAGMA user_version")?;
    if !is_empty && number("PRAGMA application_id")? != APPLICATION_ID {
        return Err(Error::Damaged { path: path.into(), cause: "another program wrote it".into() });
    }
    if format > FORMAT {
        return Err(Error::NewerFormat { found: format, known: FORMAT });
    }
    let settings =
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216";
    connection.execute_batch(settings).map_err(failed)?;
    if is_empty {
        let marks = format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}");
        connection.execute_batch(&format!("BEGIN; {SCHEMA} {marks}; COMMIT")).map_err(failed)?;
    }
    // The ledger is left out: it can be gigabytes long, and no decision depends on it.
    for table in ["settings", "counters", "records"] {
        let verdict =
            connection.query_row(&format!("PRAGMA quick_check({table})"), [], |row| row.get::<_, String>(0));
        match verdict.map_err(failed)? {
            verdict if verdict == "ok" => {}
            cause => return Err(Error::Damaged { path: path.into(), cause }),
        }
    }
    Ok(())
}

/// Tells a fault of the file's content from one of the disk.
pub(super) fn unreadable(path: &Path, error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        None | Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt | ErrorCode::Unknown) => {
            Error::Damaged { path: path.into(), cause: error.to_string() }
        }
        Some(_) => Error::unavailable(format!("{}: {error}", path.display())),
    }
}

pub(super) fn setting<T: DeserializeOwned>(
    connection: &Connection,
    name: &str,
) -> rusqlite::Result<Option<T>> {
    let query = "SELECT value FROM settings WHERE name = ?";
    let text: Option<String> = connection.query_row(query, [name], |row| row.get(0)).optional()?;
    text.map(|text| serde_json::from_str(&text).map_err(malformed)).transpose()
}

pub(super) fn set_setting(
    connection: &Connection,
    name: &str,
    value: &impl Serialize,
) -> rusqlite::Result<()> {
    let text = serde_json::to_string(value).map_err(malformed)?;
    connection.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, text)).map(drop)
}

pub(super) fn malformed(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> rusqlite::Error {
    rusqlite::Error::ToSqlConversionFailure(error.into())
}

/// SQLite's integers are signed. What is beyond them is "never" or "all".
pub(super) fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

pub(super) fn unsigned(row: &rusqlite::Row<'_>, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(|number: i64| if number == i64::MAX { u64::MAX } else { number.unsigned_abs() })
}
