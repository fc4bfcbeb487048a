//! Slots for distinct holders, each kept while a request runs and for an idle time after.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::packed::{Packed, Unpacker, pack_part};
use super::{Ending, HELD_HINT, Lease, Leases};
use crate::{Span, Standing, Terms, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Slots(Vec<Holder>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Holder {
    /// The party's id, or the lease's for a request that names no holder.
    id: u64,
    name: CompactString,
    leases: Leases,
    idle_until: Timestamp,
}

/// A slot that is taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    /// Tells it from the subject's other slots.
    pub id: u64,
    /// The start of the holder's name. It is empty for a request that names none.
    pub name: String,
    /// The holder's requests in flight.
    pub running: u64,
    /// When the slot is free, if no request is in flight.
    pub idle_until: Timestamp,
}

impl Holder {
    fn is_live(&self, now: Timestamp) -> bool {
        self.idle_until > now || self.leases.has_live(now)
    }

    /// A request that names no holder has its slot only while it runs.
    fn touch(&mut self, idle: Span, terms: &Terms, now: Timestamp) {
        if terms.party.is_some() {
            self.idle_until = self.idle_until.max(now + idle);
        }
    }
}

impl Slots {
    pub(super) fn look(&mut self, idle: Span, terms: &Terms, now: Timestamp) -> Standing {
        self.0.iter_mut().for_each(|holder| holder.leases.expire(now));
        self.0.retain(|holder| holder.is_live(now));
        let used = self.0.len() as u64;
        let free_at = |holder: &Holder| match holder.leases.total() {
            0 => holder.idle_until,
            _ if holder.name.is_empty() => now + HELD_HINT,
            _ => now + idle.max(HELD_HINT),
        };
        let has_slot =
            terms.party.as_ref().is_some_and(|party| self.0.iter().any(|holder| holder.id == party.id));
        let mut ready_at = Timestamp::EPOCH;
        if !has_slot && let Some(surplus) = used.checked_sub(terms.capacity) {
            let mut times: Vec<Timestamp> = self.0.iter().map(free_at).collect();
            times.sort_unstable();
            ready_at = times.get(surplus as usize).copied().unwrap_or(Timestamp::NEVER);
        }
        Standing {
            used,
            held: 0,
            resets_at: self.0.iter().map(free_at).min().unwrap_or(now),
            ready_at,
            mark: 0,
        }
    }

    pub(super) fn charge(
        &mut self,
        idle: Span,
        terms: &Terms,
        lease: Lease,
        now: Timestamp,
        standing: &mut Standing,
    ) {
        let id = holder_id(terms, lease.id);
        let index = self.0.iter().position(|holder| holder.id == id).unwrap_or(self.0.len());
        if index == self.0.len() {
            let name = terms.party.as_ref().map_or_default(|party| party.name.clone());
            self.0.push(Holder { id, name, ..Holder::default() });
        }
        self.0[index].leases.add(lease, 1);
        standing.mark = self.0[index].idle_until.micros();
        self.0[index].touch(idle, terms, now);
        standing.used = self.0.len() as u64;
    }

    pub(super) fn finish(
        &mut self,
        idle: Span,
        terms: &Terms,
        lease: u64,
        was_idle_until: Timestamp,
        ending: Ending,
        now: Timestamp,
    ) {
        let Some(holder) = self.0.iter_mut().find(|holder| holder.id == holder_id(terms, lease)) else {
            return;
        };
        match ending {
            Ending::Renew(until) => holder.leases.renew(lease, until),
            Ending::Settle(_) if holder.leases.remove(lease) => holder.touch(idle, terms, now),
            Ending::Cancel if holder.leases.remove(lease) && holder.leases.total() == 0 => {
                holder.idle_until = was_idle_until;
            }
            _ => {}
        }
    }

    pub(super) fn lasts_until(&self) -> Timestamp {
        self.0.iter().map(|holder| holder.idle_until).max().unwrap_or_default()
    }

    pub(super) fn has_leases(&self, now: Timestamp) -> bool {
        self.0.iter().any(|holder| holder.leases.has_live(now))
    }

    pub(super) fn drop_process_leases(&mut self) {
        self.0.iter_mut().for_each(|holder| holder.leases.drop_unexpiring());
    }

    pub(super) fn holdings(&self, now: Timestamp) -> Vec<Holding> {
        let live = self.0.iter().filter(|holder| holder.is_live(now));
        live.map(|Holder { id, name, leases, idle_until }| Holding {
            id: *id,
            name: name.to_string(),
            running: leases.total(),
            idle_until: *idle_until,
        })
        .collect()
    }

    pub(super) fn free(&mut self, id: u64) {
        self.0.retain(|holder| holder.id != id);
    }
}

fn holder_id(terms: &Terms, lease: u64) -> u64 {
    terms.party.as_ref().map_or(lease, |party| party.id)
}

impl Packed for Slots {
    fn pack(&self, out: &mut Vec<u8>) {
        for Holder { id, name, leases, idle_until } in &self.0 {
            out.extend(id.to_le_bytes());
            [idle_until.micros()].pack(out);
            pack_part(out, |out| out.extend(name.as_bytes()));
            leases.pack(out);
        }
    }

    fn unpack(bytes: &mut Unpacker<'_>) -> Option<Self> {
        let holders = bytes.all(|holder| {
            let (id, [idle_until]) = (holder.id()?, holder.numbers()?);
            let name = CompactString::from_utf8_lossy(holder.part()?.0);
            Some(Holder {
                id,
                name,
                leases: Leases::unpack(holder)?,
                idle_until: Timestamp::from_micros(idle_until),
            })
        });
        holders.map(Self)
    }
}
