//! Durable values by table and key: keys, overrides, idempotency records and the like.

use pegel_core::Timestamp;

use crate::Error;
use crate::store::Store;

/// A stored value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its key within its table.
    pub key: String,
    /// Its bytes.
    pub value: Vec<u8>,
    /// A random number that every write replaces.
    pub version: u64,
    /// From then on it counts as absent.
    pub expires_at: Timestamp,
}

/// What a write must find in order to take place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    /// Anything.
    Any,
    /// No record.
    Absent,
    /// The record with this version.
    Version(u64),
}

impl Expect {
    /// Whether it is met by a record with this version, or by none.
    pub fn is_met_by(self, version: Option<u64>) -> bool {
        match self {
            Self::Any => true,
            Self::Absent => version.is_none(),
            Self::Version(expected) => version == Some(expected),
        }
    }
}

/// One page of a table, in the byte order of its keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// Only keys that start with this.
    pub prefix: String,
    /// The last key of the page before.
    pub after: Option<String>,
    /// From the last key to the first.
    pub is_descending: bool,
    /// The most records to return. A shorter page is the last.
    pub limit: usize,
}

impl Default for Listing {
    fn default() -> Self {
        Self { prefix: String::new(), after: None, is_descending: false, limit: 1_000 }
    }
}

/// A limiter's records. A write is durable when it returns.
///
/// Every call fails only if the store does.
#[derive(Clone, Copy)]
pub struct Records<'l> {
    pub(crate) store: &'l Store,
    pub(crate) now: Timestamp,
}

impl Records<'_> {
    /// The record under `key`.
    pub async fn get(self, table: &'static str, key: &str) -> Result<Option<Record>, Error> {
        self.store.get(table, key, self.now).await
    }

    /// Writes a record and gives its version, or `None` if `expect` was not met.
    pub async fn put(
        self,
        table: &'static str,
        key: &str,
        value: Vec<u8>,
        expires_at: Timestamp,
        expect: Expect,
    ) -> Result<Option<u64>, Error> {
        let version = fastrand::u64(1..1 << 53);
        let record = Record { key: key.into(), value, version, expires_at };
        Ok(self.store.put(table, record, expect, self.now).await?.then_some(version))
    }

    /// Removes a record. False if there was none, or `expect` was not met.
    pub async fn delete(self, table: &'static str, key: &str, expect: Expect) -> Result<bool, Error> {
        self.store.delete(table, key, expect, self.now).await
    }

    /// One page of a table.
    pub async fn list(self, table: &'static str, listing: Listing) -> Result<Vec<Record>, Error> {
        self.store.list(table, listing, self.now).await
    }
}
