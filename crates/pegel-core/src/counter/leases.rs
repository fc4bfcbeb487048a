//! Places and holds that last until they are given up or expire.

use serde::{Deserialize, Serialize};

use super::HELD_HINT;
use super::packed::{Packed, Unpacker, pack_part};
use crate::{Standing, Terms, Timestamp};

/// What a running request holds its charges under.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// Unique among the leases of a store.
    pub id: u64,
    /// [`Timestamp::NEVER`] where the counter dies with the process that holds the lease.
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Leases {
    /// Leases and what they hold, by id.
    #[serde(serialize_with = "expiring")]
    entries: Vec<(Lease, u64)>,
    total: u64,
    /// No lease expires before this, so most calls scan nothing.
    next_expiry: Timestamp,
}

/// Leases that never expire end with their process, so they are not worth storing.
fn expiring<S: serde::Serializer>(entries: &[(Lease, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    let expiring = entries.iter().filter(|(lease, _)| lease.expires_at != Timestamp::NEVER);
    expiring.collect::<Vec<_>>().serialize(serializer)
}

impl Leases {
    pub(super) fn total(&self) -> u64 {
        self.total
    }

    pub(super) fn look(&mut self, terms: &Terms, now: Timestamp) -> Standing {
        self.expire(now);
        let fits = self.total.saturating_add(terms.cost) <= terms.capacity;
        let ready_at = if fits { Timestamp::EPOCH } else { now + HELD_HINT };
        Standing { used: self.total, held: self.total, resets_at: now + HELD_HINT, ready_at, mark: 0 }
    }

    pub(super) fn charge(&mut self, terms: &Terms, lease: Lease, standing: &mut Standing) {
        self.add(lease, terms.cost);
        (standing.used, standing.held) = (self.total, self.total);
    }

    pub(super) fn add(&mut self, lease: Lease, weight: u64) {
        let index = self.entries.partition_point(|(own, _)| own.id < lease.id);
        self.entries.insert(index, (lease, weight));
        self.total = self.total.saturating_add(weight);
        self.next_expiry = self.next_expiry.min(lease.expires_at);
    }

    /// False if the lease had already ended.
    pub(super) fn remove(&mut self, id: u64) -> bool {
        let Some(index) = self.position(id) else { return false };
        self.total = self.total.saturating_sub(self.entries.remove(index).1);
        true
    }

    pub(super) fn renew(&mut self, id: u64, until: Timestamp) {
        if let Some(index) = self.position(id) {
            self.entries[index].0.expires_at = until;
            self.next_expiry = self.next_expiry.min(until);
        }
    }

    pub(super) fn expire(&mut self, now: Timestamp) {
        if self.next_expiry <= now {
            self.retain(|expires_at| expires_at > now);
        }
    }

    pub(super) fn drop_unexpiring(&mut self) {
        self.retain(|expires_at| expires_at != Timestamp::NEVER);
    }

    pub(super) fn has_live(&self, now: Timestamp) -> bool {
        self.entries.iter().any(|(lease, _)| lease.expires_at > now)
    }

    fn position(&self, id: u64) -> Option<usize> {
        self.entries.binary_search_by_key(&id, |(lease, _)| lease.id).ok()
    }

    fn retain(&mut self, keep: impl Fn(Timestamp) -> bool) {
        self.entries.retain(|(lease, _)| keep(lease.expires_at));
        self.total = self.entries.iter().fold(0, |total, (_, weight)| total.saturating_add(*weight));
        self.next_expiry =
            self.entries.iter().map(|(lease, _)| lease.expires_at).min().unwrap_or(Timestamp::NEVER);
    }
}

impl Packed for Leases {
    fn pack(&self, out: &mut Vec<u8>) {
        [self.total, self.next_expiry.micros()].pack(out);
        pack_part(out, |out| {
            for (lease, weight) in &self.entries {
                out.extend(lease.id.to_le_bytes());
                [lease.expires_at.micros(), *weight].pack(out);
            }
        });
    }

    fn unpack(bytes: &mut Unpacker<'_>) -> Option<Self> {
        let [total, next_expiry] = bytes.numbers()?;
        let mut entries = bytes.part()?.all(|entry| {
            let (id, [expires_at, weight]) = (entry.id()?, entry.numbers()?);
            Some((Lease { id, expires_at: Timestamp::from_micros(expires_at) }, weight))
        })?;
        entries.sort_unstable_by_key(|(lease, _)| lease.id);
        Some(Self { entries, total, next_expiry: Timestamp::from_micros(next_expiry) })
    }
}
