//! The records: in each partition a hash of them, and a sorted set of their names.

use std::sync::Arc;

use futures_util::future::try_join_all;
use pegel_core::Timestamp;
use pegel_core::counter::{LARGEST_EXACT, Packed, Unpacker, pack_part};
use pegel_core::limit::UNLIMITED;
use redis::cmd;

use super::Shared;
use super::lane::Lane;
use super::names::{RECORD_ORDER, RECORDS};
use super::wire::{WRITE_RECORD, start_body};
use crate::directory::Directory;
use crate::{Error, Expect, Listing, OVERRIDES, Override, Record};

const PAGE: usize = 1_000;

/// A record's table and key in one. The separator sorts before all else.
pub(super) fn name(table: &str, key: &str) -> String {
    format!("{table}\0{key}")
}

impl Shared {
    /// What nodes mirror lies in the first partition, beside the log of its changes.
    fn lanes_of(&self, table: &str) -> &[Arc<Lane>] {
        if Directory::TABLES.contains(&table) { &self.lanes[..1] } else { &self.lanes }
    }

    fn lane_of(&self, table: &str, key: &str) -> &Lane {
        let lanes = self.lanes_of(table);
        &lanes[self.partition_of(self.secret.hash(table, key.as_bytes())) % lanes.len()]
    }

    pub(in crate::store) async fn get(
        &self,
        table: &str,
        key: &str,
        now: Timestamp,
    ) -> Result<Option<Record>, Error> {
        let found = self.records(self.lane_of(table, key), &[name(table, key)], now).await?;
        Ok(found.into_iter().next().flatten())
    }

    /// The records with these names, unless they have expired.
    pub(super) async fn records(
        &self,
        lane: &Lane,
        names: &[String],
        now: Timestamp,
    ) -> Result<Vec<Option<Record>>, Error> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let stored: Vec<Option<Vec<u8>>> =
            self.read(lane, cmd("HMGET").arg(lane.names.key(RECORDS)).arg(names).take()).await?;
        let records = names.iter().zip(stored).map(|(name, stored)| {
            let mut bytes = Unpacker(stored.as_ref()?);
            let (version, [expires_at]) = (u64::from_le_bytes(bytes.array()?), bytes.numbers()?);
            let (key, expires_at) = (name.split_once('\0')?.1.into(), Timestamp::from_micros(expires_at));
            (expires_at > now).then(|| Record { key, value: bytes.0.into(), version, expires_at })
        });
        Ok(records.collect())
    }

    pub(in crate::store) async fn put(
        &self,
        table: &str,
        record: &Record,
        expect: Expect,
        now: Timestamp,
    ) -> Result<bool, Error> {
        if Directory::TABLES.contains(&table) {
            self.require_persistence("keys or overrides").await?;
        }
        if table == OVERRIDES
            && let Ok(Override { limit, allowance, .. }) = serde_json::from_slice(&record.value)
            && (LARGEST_EXACT..UNLIMITED).contains(&allowance.amount)
        {
            return Err(super::too_large(&limit));
        }
        self.write(table, &record.key, Some(record), expect, now).await
    }

    /// Without a record it deletes. Records expire by the clocks of the nodes, as they set the times.
    pub(in crate::store) async fn write(
        &self,
        table: &str,
        key: &str,
        record: Option<&Record>,
        expect: Expect,
        now: Timestamp,
    ) -> Result<bool, Error> {
        let (mut body, is_mirrored) = (Vec::new(), Directory::TABLES.contains(&table));
        start_body(&mut body, WRITE_RECORD, Some(now));
        let (expectation, version) = match expect {
            Expect::Any => (0, 0),
            Expect::Absent => (1, 0),
            Expect::Version(version) => (2, version),
        };
        body.push(expectation);
        body.extend(version.to_le_bytes());
        let token = if is_mirrored { &fastrand::u64(..).to_le_bytes()[..] } else { &[] };
        body.push(token.len() as u8);
        body.extend(token);
        pack_part(&mut body, |out| out.extend(name(table, key).as_bytes()));
        pack_part(&mut body, |out| {
            if let Some(record) = record {
                out.extend(record.version.to_le_bytes());
                [record.expires_at.micros()].pack(out);
                out.extend(&record.value);
            }
        });
        let is_written = self.lane_of(table, key).command(body, None, true).await?;
        if is_mirrored {
            self.update_directory().await?;
        }
        Ok(is_written)
    }

    pub(in crate::store) async fn list(
        &self,
        table: &str,
        listing: &Listing,
        now: Timestamp,
    ) -> Result<Vec<Record>, Error> {
        let pages = self.lanes_of(table).iter().map(|lane| self.list_in(lane, table, listing, now));
        let mut records = try_join_all(pages).await?.concat();
        records.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        if listing.is_descending {
            records.reverse();
        }
        records.truncate(listing.limit);
        Ok(records)
    }

    async fn list_in(
        &self,
        lane: &Lane,
        table: &str,
        listing: &Listing,
        now: Timestamp,
    ) -> Result<Vec<Record>, Error> {
        let (mut records, mut after) = (Vec::new(), listing.after.as_ref().map(|key| name(table, key)));
        while records.len() < listing.limit {
            // No UTF-8 has the byte 255.
            let mut low = name(table, &listing.prefix).into_bytes();
            let mut high = [&low[..], &[255]].concat();
            match after.map(String::into_bytes) {
                Some(after) if listing.is_descending => high = high.min(after),
                Some(after) => low = low.max([&after[..], &[0]].concat()),
                None => {}
            }
            let (low, high) = ([b"[", &low[..]].concat(), [b"(", &high[..]].concat());
            let (command, from, to) = if listing.is_descending {
                ("ZREVRANGEBYLEX", high, low)
            } else {
                ("ZRANGEBYLEX", low, high)
            };
            let (order, most) = (lane.names.key(RECORD_ORDER), listing.limit.min(PAGE));
            let command = cmd(command).arg(order).arg(from).arg(to).arg("LIMIT").arg(0).arg(most).take();
            let mut names: Vec<String> = self.read(lane, command).await?;
            records.extend(self.records(lane, &names, now).await?.into_iter().flatten());
            if names.len() < most {
                break;
            }
            after = names.pop();
        }
        Ok(records)
    }
}
