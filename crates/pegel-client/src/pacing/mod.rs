//! Holds requests back until the API has room for them.
//!
//! Each origin and credential has a lane. A lane has rules, learned from responses, each for a scope of
//! routes. A request goes when all the rules that cover it have room, counting the requests in flight.

mod flights;
mod gauge;
mod lane;
mod permit;
mod queue;
mod rules;
mod scope;
mod verdict;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use http::HeaderName;
use http::header::COOKIE;
use parking_lot::Mutex;
use reqwest::Request;
use tokio::time::Instant;

use self::lane::Lane;
use self::permit::Place;
use self::scope::Scope;

/// A lane that is idle is forgotten once this many others have been opened since its last use.
const IDLE_LANES_KEPT: u64 = 4096;

#[derive(Default)]
pub(crate) struct Lanes {
    /// Lanes are found by a keyed hash, so no credential is kept.
    hasher: RandomState,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    entries: HashMap<u64, Entry>,
    requests: u64,
    opened: u64,
}

#[derive(Default)]
struct Entry {
    lane: Arc<Mutex<Lane>>,
    opened_at_last_use: u64,
}

impl Lanes {
    pub fn join(&self, request: &Request, credential_headers: &[HeaderName], deadline: Instant) -> Place {
        let (url, headers) = (request.url(), request.headers());
        let credentials: Vec<_> = credential_headers.iter().map(|name| headers.get(name)).collect();
        let cookie = headers.get(COOKIE).filter(|_| credentials.iter().all(Option::is_none));
        let key = self.hasher.hash_one((url.scheme(), url.host_str(), url.port(), credentials, cookie));
        let route = Scope::of(request.method(), url.path());
        let mut table = self.table.lock();
        table.requests += 1;
        Place { lane: table.lane(key), number: table.requests, route, deadline }
    }
}

impl Table {
    fn lane(&mut self, key: u64) -> Arc<Mutex<Lane>> {
        if !self.entries.contains_key(&key) {
            self.opened += 1;
            if self.opened.is_multiple_of(IDLE_LANES_KEPT) {
                let is_recent = |entry: &Entry| self.opened - entry.opened_at_last_use <= IDLE_LANES_KEPT;
                self.entries.retain(|_, entry| is_recent(entry) || Arc::strong_count(&entry.lane) > 1);
            }
        }
        let entry = self.entries.entry(key).or_default();
        entry.opened_at_last_use = self.opened;
        Arc::clone(&entry.lane)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_lanes_are_bounded_and_busy_ones_stay() {
        let mut table = Table::default();
        let busy = table.lane(0);
        for key in 1..5 * IDLE_LANES_KEPT {
            table.lane(key);
            assert!(table.entries.len() as u64 <= 2 * IDLE_LANES_KEPT + 1);
        }
        assert!(Arc::ptr_eq(&busy, &table.lane(0)));
    }
}
