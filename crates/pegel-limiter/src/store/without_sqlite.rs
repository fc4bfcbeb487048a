//! Stands in for the SQLite module in a build without it. No archive can exist there.

use std::path::Path;
use std::sync::Arc;

use pegel_core::{Secret, Timestamp};
use tokio::sync::oneshot::Receiver;

use super::memory::{Changes, Counters};
use super::{LedgerChange, random_secret};
use crate::directory::Directory;
use crate::meters::{Binding, Meters};
use crate::{Clock, Error, Expect, LedgerEntry, LedgerQuery, Listing, Record};

pub(super) enum Archive {}

impl Archive {
    pub(super) fn open(
        path: Option<&Path>,
        _: &Arc<Counters>,
        _: &Arc<Directory>,
        _: &Clock,
    ) -> Result<(Option<Self>, Meters, Secret), Error> {
        match path {
            Some(_) => Err(Error::MissingFeature("sqlite")),
            None => Ok((None, Meters::default(), random_secret()?)),
        }
    }

    pub(super) async fn bind(&self, _: Option<&Meters>, _: &Arc<Binding>) -> Result<(), Error> {
        match *self {}
    }

    pub(super) fn append(
        &self,
        _: &Changes,
        _: Option<LedgerChange>,
        _: bool,
    ) -> Option<Receiver<Result<(), Error>>> {
        match *self {}
    }

    pub(super) async fn flush(&self) -> Result<(), Error> {
        match *self {}
    }

    pub(super) fn fault(&self) -> Option<Error> {
        match *self {}
    }

    pub(super) async fn ledger(&self, _: LedgerQuery) -> Result<Vec<LedgerEntry>, Error> {
        match *self {}
    }

    pub(super) async fn get(&self, _: &str, _: &str, _: Timestamp) -> Result<Option<Record>, Error> {
        match *self {}
    }

    pub(super) async fn list(&self, _: &str, _: Listing, _: Timestamp) -> Result<Vec<Record>, Error> {
        match *self {}
    }

    pub(super) async fn put(&self, _: &str, _: Record, _: Expect, _: Timestamp) -> Result<bool, Error> {
        match *self {}
    }

    pub(super) async fn delete(&self, _: &str, _: &str, _: Expect, _: Timestamp) -> Result<bool, Error> {
        match *self {}
    }
}
