//! What a lane has yet to send, and the leases that it keeps alive.

use std::collections::VecDeque;
use std::sync::Arc;

use hashbrown::HashMap;
use pegel_core::counter::{Ending, Lease};
use pegel_core::{Span, Subject, Timestamp};

use super::operation::{Charges, Operation};
use crate::meters::{Binding, MeterId};
use crate::store::Completion;
use crate::ticket::Charge;

/// The store keeps a lease for 15 s, so two renewals in a row may fail.
const RENEWAL: Span = Span::from_seconds(4);
/// Operations that wait out an outage; a metered request is two. Beyond this, holds that the store knows stay
/// charged in full.
const MOST_QUEUED: usize = 200_000;
/// Counters whose charges wait out an outage.
const MOST_OWED: usize = 1_000_000;

#[derive(Default)]
pub(super) struct Backlog {
    pub(super) queue: VecDeque<Operation>,
    /// Requests and attempts that this node has counted by itself, as one sum for each counter.
    owed: HashMap<(Subject, MeterId), (Arc<Binding>, Charge, Timestamp)>,
    /// The leases in the store that belong to this process.
    held: HashMap<u64, Charges>,
    /// The places that were taken during an outage, and the holds that did not fit the queue. The store does not know
    /// them yet.
    unwritten: HashMap<u64, Charges>,
    renewed_at: Timestamp,
    /// What did not fit.
    pub(super) lost: u64,
}

impl Backlog {
    pub(super) fn len(&self) -> usize {
        self.queue.len() + self.owed.len()
    }

    /// Owed charges go first, so that later decisions see them.
    pub(super) fn take(&mut self, most: usize, taken: &mut VecDeque<Operation>) {
        if !self.owed.is_empty() {
            let owed = self.owed.extract_if(|_, _| true).take(most);
            taken.extend(owed.map(|(_, (binding, charge, now))| {
                Operation::Force(Charges {
                    binding,
                    now,
                    lease: Lease::default(),
                    list: vec![charge],
                    entry: None,
                })
            }));
        }
        taken.extend(self.queue.drain(..self.queue.len().min(most.saturating_sub(taken.len()))));
    }

    /// False if it did not fit.
    pub(super) fn push(&mut self, operation: Operation) -> bool {
        let fits = self.queue.len() < MOST_QUEUED;
        if fits {
            self.queue.push_back(operation);
        } else {
            self.lost += 1;
        }
        fits
    }

    /// `used` is all that the counter holds after the charge. What was owed beyond it has expired.
    pub(super) fn owe(&mut self, binding: &Arc<Binding>, charge: &Charge, used: u64, now: Timestamp) {
        let key = (charge.terms.subject, charge.meter);
        let earlier = self.owed.get(&key).map(|(_, earlier, _)| earlier.terms.cost);
        if earlier.is_none() && self.owed.len() >= MOST_OWED {
            self.lost += 1;
            return;
        }
        let mut sum = charge.clone();
        sum.terms.cost = sum.terms.cost.saturating_add(earlier.unwrap_or(0)).min(used);
        self.owed.insert(key, (Arc::clone(binding), sum, now));
    }

    pub(super) fn hold(&mut self, charges: Charges, is_written: bool) {
        let leases = if is_written { &mut self.held } else { &mut self.unwritten };
        leases
            .entry(charges.lease.id)
            .or_insert_with(|| Charges { list: Vec::new(), ..charges.clone() })
            .list
            .extend(charges.list);
    }

    /// Queues the endings, but for those whose charges the store never saw.
    pub(super) fn finish(&mut self, binding: &Arc<Binding>, mut completion: Completion, now: Timestamp) {
        completion.endings.retain(|(charge, ending)| {
            release(&mut self.held, completion.lease, charge);
            if let Some(charge) = release(&mut self.unwritten, completion.lease, charge) {
                if let Ending::Renew(expires_at) = *ending {
                    let (binding, lease) = (Arc::clone(binding), Lease { id: completion.lease, expires_at });
                    self.push(Operation::Force(Charges {
                        binding,
                        now,
                        lease,
                        list: vec![charge],
                        entry: None,
                    }));
                }
                return false;
            }
            let key = (charge.terms.subject, charge.meter);
            let Some((_, owed, _)) =
                self.owed.get_mut(&key).filter(|(_, owed, _)| owed.terms.cost >= charge.terms.cost)
            else {
                return true;
            };
            owed.terms.cost -= charge.terms.cost;
            if owed.terms.cost == 0 {
                self.owed.remove(&key);
            }
            false
        });
        if !completion.endings.is_empty() || completion.ledger.is_some() {
            self.push(Operation::Finish(Arc::clone(binding), completion, now));
        }
    }

    /// The leases to renew, if that is due.
    pub(super) fn due(&mut self, now: Timestamp) -> impl Iterator<Item = &Charges> {
        let is_due = now >= self.renewed_at + RENEWAL || now < self.renewed_at - RENEWAL;
        if is_due {
            self.renewed_at = now;
        }
        self.held.values().take(if is_due { usize::MAX } else { 0 })
    }

    /// Renewals go first, since a decision would find the leases expired after a pause of this process.
    pub(super) fn renew(&mut self, now: Timestamp) {
        let renewals = self.due(now).map(|charges| {
            Operation::Finish(Arc::clone(&charges.binding), renewal(charges, Timestamp::NEVER), now)
        });
        renewals.collect::<Vec<_>>().into_iter().for_each(|renewal| self.queue.push_front(renewal));
    }

    pub(super) fn end_outage(&mut self, now: Timestamp) {
        self.renewed_at = Timestamp::EPOCH;
        self.renew(now);
        for (_, charges) in std::mem::take(&mut self.unwritten) {
            self.hold(charges.clone(), true);
            self.queue.push_back(Operation::Force(charges));
        }
    }
}

/// The script takes [`Timestamp::NEVER`] for the usual time of a lease.
pub(super) fn renewal(charges: &Charges, until: Timestamp) -> Completion {
    let endings = charges.list.iter().map(|charge| (charge.clone(), Ending::Renew(until)));
    Completion { lease: charges.lease.id, endings: endings.collect(), ledger: None }
}

fn release(leases: &mut HashMap<u64, Charges>, lease: u64, ended: &Charge) -> Option<Charge> {
    let list = &mut leases.get_mut(&lease)?.list;
    let charge = list.swap_remove(
        list.iter()
            .position(|charge| (charge.meter, charge.terms.subject) == (ended.meter, ended.terms.subject))?,
    );
    if list.is_empty() {
        leases.remove(&lease);
    }
    Some(charge)
}
