//! Moves all that one store holds into another.

use pegel_core::counter::Counter;
use pegel_core::policy::StoreUrl;
use pegel_core::{Secret, Subject};
use serde::Serialize;

use super::redis::Transfer as Redis;
use super::sqlite::Transfer as File;
use crate::meters::{MeterId, Meters};
use crate::{Clock, Error, LedgerEntry, LedgerQuery, Record};

/// What [`migrate`] has moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Migrated {
    /// Counters of all kinds, spend included.
    pub counters: u64,
    /// Keys, overrides, idempotency records and the like.
    pub records: u64,
    /// Entries of the ledger.
    pub ledger: u64,
}

/// A subject's counters, each with its meter and the Unix time from which it no longer counts.
pub(super) type Usage = (Subject, Vec<(MeterId, u32, Counter)>);

/// Each kind of content is read in pages, and `None` follows the last.
enum End {
    File(Box<File>),
    Redis(Box<Redis>),
}

macro_rules! on_either {
    ($end:expr, $($call:tt)*) => {
        match $end {
            End::File(file) => file.$($call)*,
            End::Redis(redis) => redis.$($call)*.await,
        }
    };
}

/// Copies keys, overrides, counters, records and the ledger into an empty store. No gateway may be using either.
///
/// The source keeps its content. Until the copy is whole the target cannot be used, and the call can be repeated.
///
/// # Errors
/// The source is missing or in use, the target is not empty, or one of them fails.
pub async fn migrate(from: &StoreUrl, to: &StoreUrl, clock: &Clock) -> Result<Migrated, Error> {
    if from == to {
        return Err(Error::Unsuitable("it is both the source and the target".into()));
    }
    let (mut source, secret, meters) = open_source(from, clock).await?;
    let mut target = match to {
        StoreUrl::File(path) => End::File(Box::new(File::create(path, secret, &meters)?)),
        StoreUrl::Redis(url) => End::Redis(Box::new(Redis::create(url, secret, meters, clock).await?)),
        StoreUrl::Memory => return Err(in_memory()),
    };
    let mut moved = Migrated::default();
    while let Some(page) = on_either!(&mut source, read_usage())? {
        moved.counters += page.iter().map(|(_, counters): &Usage| counters.len() as u64).sum::<u64>();
        on_either!(&mut target, write_usage(page))?;
    }
    while let Some(page) = on_either!(&mut source, read_records(clock.now()))? {
        let page: Vec<(String, Record)> = page;
        moved.records += page.len() as u64;
        on_either!(&mut target, write_records(&page))?;
    }
    let mut query = LedgerQuery::default();
    loop {
        let page: Vec<LedgerEntry> = on_either!(&mut source, read_ledger(query.clone()))?;
        let Some(last) = page.last() else { break };
        (query.from, moved.ledger) = ((last.time, last.id + 1), moved.ledger + page.len() as u64);
        on_either!(&mut target, write_ledger(page))?;
    }
    if let End::Redis(redis) = &source {
        redis.check_unused().await?;
    }
    on_either!(target, complete())?;
    Ok(moved)
}

async fn open_source(url: &StoreUrl, clock: &Clock) -> Result<(End, Secret, Meters), Error> {
    let nothing = || Error::Unsuitable(format!("there is no Pegel store at {url}"));
    match url {
        StoreUrl::File(path) => {
            let (file, secret, meters) = File::open(path)?.ok_or_else(nothing)?;
            Ok((End::File(Box::new(file)), secret, meters))
        }
        StoreUrl::Redis(url) => {
            let (redis, secret, meters) = Redis::open(url, clock).await?;
            Ok((End::Redis(Box::new(redis)), secret, meters))
        }
        StoreUrl::Memory => Err(in_memory()),
    }
}

fn in_memory() -> Error {
    Error::Unsuitable("\"memory\" lasts only as long as its process; name a file or a Redis URL".into())
}
