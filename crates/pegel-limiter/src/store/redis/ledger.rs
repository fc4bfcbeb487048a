//! The ledger: in each partition one sorted set of entries, and one of their callers.

use futures_util::future::try_join_all;
use pegel_core::{Secret, Timestamp};
use redis::cmd;

use super::Shared;
use super::lane::Lane;
use super::names::{CALLERS, LEDGER};
use crate::{Error, LedgerEntry, LedgerQuery};

const CONTENT: usize = 25;

/// Finds the entries that a range of the callers' set points to.
const OF_CALLER: &str = "local entries = {}
    for index, member in ipairs(redis.call('ZRANGEBYLEX', KEYS[2], ARGV[1], ARGV[2], 'LIMIT', 0, ARGV[3])) do
        entries[index] = redis.call('ZRANGEBYLEX', KEYS[1], '[' .. string.sub(member, 9), '+', 'LIMIT', 0, 1)[1]
    end
    return entries";

/// Bytes that sort as the ledger does.
pub(super) fn place(time: Timestamp, id: u64) -> Vec<u8> {
    [time.micros().to_be_bytes(), id.to_be_bytes()].concat()
}

fn caller_hash(caller: &str, secret: &Secret) -> [u8; 8] {
    secret.hash("ledger", caller.as_bytes()).0[0].to_be_bytes()
}

/// The entry's place, its caller's hash, a zero that the script can search up to, and the entry in postcard.
pub(super) fn member(entry: &LedgerEntry, secret: &Secret) -> Vec<u8> {
    let mut member = [&place(entry.time, entry.id)[..], &caller_hash(&entry.caller, secret), &[0]].concat();
    postcard::to_extend(entry, &mut member).expect("this type always encodes");
    member
}

impl Shared {
    pub(in crate::store) async fn ledger(&self, query: LedgerQuery) -> Result<Vec<LedgerEntry>, Error> {
        self.flush().await?;
        let mut members =
            try_join_all(self.lanes.iter().map(|lane| self.members(lane, &query))).await?.concat();
        members.sort_unstable();
        let entries = members.iter().take(query.limit).map(|member| {
            postcard::from_bytes(member.get(CONTENT..).unwrap_or_default())
                .map_err(|_| Error::unavailable("a ledger entry cannot be read"))
        });
        entries.collect()
    }

    async fn members(&self, lane: &Lane, query: &LedgerQuery) -> Result<Vec<Vec<u8>>, Error> {
        let caller = query.caller.as_ref().map(|caller| caller_hash(caller, &self.secret));
        let caller = caller.as_ref().map_or(&[][..], |hash| hash);
        let from = [b"[", caller, &place(query.from.0, query.from.1)].concat();
        let until = [b"(", caller, &place(query.until, 0)].concat();
        let (entries, most) = (lane.names.key(LEDGER), query.limit.min(i32::MAX as usize));
        let command = if caller.is_empty() {
            cmd("ZRANGEBYLEX").arg(entries).arg(from).arg(until).arg("LIMIT").arg(0).arg(most).take()
        } else {
            let keys = [entries, lane.names.key(CALLERS)];
            cmd("EVAL").arg(OF_CALLER).arg(2).arg(&keys).arg(from).arg(until).arg(most).take()
        };
        self.read(lane, command).await
    }
}
