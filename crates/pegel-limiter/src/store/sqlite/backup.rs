//! A copy of a store that may be in use.

use std::fs;
use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::file;
use crate::Error;

/// Copies the SQLite store at `path` to a new file, as it is at one moment. A gateway may be using it.
///
/// # Errors
/// There is no store at `path`, `copy` exists, or it cannot be written.
pub fn backup(path: &Path, copy: &Path) -> Result<(), Error> {
    if !path.exists() {
        return Err(Error::Unsuitable(format!("there is no Pegel store at {}", path.display())));
    }
    let source = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY);
    let source = source.map_err(|error| file::unreadable(path, error))?;
    file::setting::<serde::de::IgnoredAny>(&source, "secret")
        .map_err(|error| file::unreadable(path, error))?;
    let failed = |cause: &dyn std::fmt::Display| {
        Error::unavailable(format!("cannot write {}: {cause}", copy.display()))
    };
    let target = file::private().create_new(true).open(copy).map_err(|error| failed(&error))?;
    let name = std::path::absolute(copy).map_err(|error| failed(&error))?;
    let copied = source.execute("VACUUM INTO CAST(? AS TEXT)", [name.as_os_str().as_encoded_bytes()]);
    let copied = copied
        .map_err(|error| failed(&error))
        .and_then(|_| target.sync_all().map_err(|error| failed(&error)));
    copied.inspect_err(|_| _ = fs::remove_file(copy))
}
