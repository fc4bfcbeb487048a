//! What an admitted request holds until it ends.

use pegel_core::counter::{Ending, Lease};
use pegel_core::limit::{Limit, Rule, StatusPattern};
use pegel_core::{Check, Money, Terms, Timestamp, Usage};
use serde::{Deserialize, Serialize};

use crate::meters::MeterId;
use crate::store::{Completion, LedgerChange};
use crate::{LedgerEntry, Limiter};

/// The places and holds of an admitted request. Keep it until the work is done.
///
/// Dropping it frees the places. A hold on tokens or money that was not [settled](Self::settle) is then charged
/// in full, since nobody knows what became of the request.
#[derive(Default)]
#[must_use = "dropping a ticket frees its places and charges its holds in full"]
pub struct Ticket(Option<Box<(Limiter, Receipt)>>);

/// A ticket as plain data, for a holder outside this process. [`Limiter::resume`] makes it a ticket again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub(crate) lease: Lease,
    pub(crate) charges: Vec<Charge>,
    pub(crate) entry: Option<LedgerEntry>,
}

/// What one counter was charged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Charge {
    pub(crate) meter: MeterId,
    pub(crate) terms: Terms,
    pub(crate) mark: u64,
}

/// What a request really used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settlement {
    /// The tokens. Their sum is what `tokens` limits count.
    pub usage: Usage,
    /// The money. It may exceed the hold.
    pub spend: Money,
    /// Whether this was reported, or is a bound.
    pub is_measured: bool,
}

impl Settlement {
    /// The request is known to have cost nothing.
    pub fn nothing() -> Self {
        Self { is_measured: true, ..Self::default() }
    }
}

/// Whether something may still happen to a charge after the decision.
#[inline]
pub(crate) fn stays_open(check: &Check<'_>) -> bool {
    (check.limit.rule.takes_lease() || !check.limit.refund.is_empty() || check.terms.can_succeed)
        && check.is_charged_on_admission()
}

pub(crate) fn is_hold(limit: &Limit) -> bool {
    matches!(limit.rule, Rule::Tokens(_) | Rule::Spend(_))
}

/// What gives a charge back.
fn giving_back(limit: &Limit) -> Ending {
    if limit.rule.takes_lease() { Ending::Settle(0) } else { Ending::Refund }
}

impl Receipt {
    /// The model that the request named, by which its usage is priced.
    pub fn model(&self) -> Option<&str> {
        self.entry.as_ref().map(|entry| entry.model.as_str()).filter(|model| !model.is_empty())
    }
}

impl Ticket {
    pub(crate) fn new(limiter: &Limiter, receipt: Receipt) -> Self {
        Self(Some(Box::new((limiter.clone(), receipt))))
    }

    /// Whether there is nothing to keep.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.as_ref().is_none_or(|open| open.1.charges.is_empty() && open.1.entry.is_none())
    }

    /// Whether it holds tokens or money.
    #[inline]
    pub fn has_hold(&self) -> bool {
        self.0.as_ref().is_some_and(|open| open.1.entry.is_some())
    }

    /// Reports the answer's status, for `refund` and `success`. Only the first report counts.
    #[inline]
    pub fn answered(&mut self, status: u16) {
        let Some((limiter, receipt)) = self.0.as_deref_mut() else { return };
        let is_budget = |limit: &Limit| matches!(limit.rule, Rule::Spend(_));
        let has_budget = |receipt: &Receipt| {
            receipt.charges.iter().any(|charge| limiter.binding().limit(charge.meter).is_some_and(is_budget))
        };
        let had_budget = has_budget(receipt);
        let endings = receipt.take(limiter, |limit, _| {
            let statuses =
                if let Rule::Attempts(rule) = &limit.rule { &rule.success_status } else { &limit.refund };
            StatusPattern::any_covers(statuses, status).then(|| giving_back(limit))
        });
        receipt.charges.retain(|charge| limiter.binding().rule(charge.meter).is_some_and(Rule::takes_lease));
        let mut ledger = None;
        if had_budget && !has_budget(receipt) {
            ledger = receipt.entry.take().map(|entry| LedgerEntry {
                amount: Money(0),
                is_measured: true,
                ..entry
            });
        }
        limiter.finish(Completion {
            lease: receipt.lease.id,
            endings,
            ledger: ledger.map(LedgerChange::Write),
        });
    }

    /// Moves the holds on tokens and money into a ticket of their own, which can end before or after the places.
    pub fn split_holds(&mut self) -> Self {
        let Some((limiter, receipt)) = self.0.as_deref_mut() else { return Self::default() };
        let is_held = |charge: &mut Charge| limiter.binding().limit(charge.meter).is_some_and(is_hold);
        if receipt.charges.iter_mut().all(is_held) {
            return std::mem::take(self);
        }
        let charges = receipt.charges.extract_if(.., is_held).collect();
        Self::new(limiter, Receipt { lease: receipt.lease, charges, entry: receipt.entry.take() })
    }

    /// Ends the request with what it really used.
    pub fn settle(mut self, Settlement { usage, spend, is_measured }: Settlement) {
        let entry = self.0.as_mut().and_then(|open| open.1.entry.take());
        let entry = entry.map(|entry| LedgerEntry { usage, amount: spend, is_measured, ..entry });
        self.end(entry.map(LedgerChange::Write), |limit, _| match limit.rule {
            Rule::Tokens(_) => Some(Ending::Settle(usage.tokens())),
            Rule::Spend(_) => Some(Ending::Settle(spend.0)),
            _ => limit.rule.takes_lease().then_some(Ending::Settle(0)),
        });
    }

    /// Hands the ticket to a holder outside this process. Its places and holds last until `expires_at`, unless
    /// it is resumed before. See to it that a receipt is resumed only once.
    pub fn detach(mut self, expires_at: Timestamp) -> Option<Receipt> {
        let (limiter, mut receipt) = *self.0.take()?;
        receipt.lease.expires_at = expires_at;
        let leased = receipt
            .charges
            .iter()
            .filter(|charge| limiter.binding().rule(charge.meter).is_some_and(Rule::takes_lease));
        let endings = leased.map(|charge| (charge.clone(), Ending::Renew(expires_at))).collect();
        limiter.finish(Completion { lease: receipt.lease.id, endings, ledger: None });
        Some(receipt)
    }

    /// Gives back its places, holds and refundable charges, for a request that did not run after all.
    pub fn cancel(&mut self) {
        let entry = self.0.as_mut().and_then(|open| open.1.entry.take());
        self.end(entry.map(LedgerChange::Remove), |_, _| Some(Ending::Cancel));
    }

    /// Gives back its attempts, for a request that never reached whoever would have judged them.
    pub fn cancel_attempts(&mut self) {
        self.end(None, |limit, _| matches!(limit.rule, Rule::Attempts(_)).then_some(Ending::Cancel));
    }

    /// Forgets the charges that nothing but a cancellation would end.
    pub(crate) fn keep_open_charges(&mut self) {
        let Some((limiter, receipt)) = self.0.as_deref_mut() else { return };
        receipt.charges.retain(|charge| {
            let limit = limiter.binding().limit(charge.meter);
            charge.terms.can_succeed
                || limit.is_some_and(|limit| limit.rule.takes_lease() || !limit.refund.is_empty())
        });
    }

    fn end(&mut self, ledger: Option<LedgerChange>, ending: impl Fn(&Limit, &Charge) -> Option<Ending>) {
        let Some((limiter, receipt)) = self.0.as_deref_mut() else { return };
        let endings = receipt.take(limiter, ending);
        limiter.finish(Completion { lease: receipt.lease.id, endings, ledger });
    }
}

impl Receipt {
    /// Takes out the charges that `ending` ends.
    fn take(
        &mut self,
        limiter: &Limiter,
        ending: impl Fn(&Limit, &Charge) -> Option<Ending>,
    ) -> Vec<(Charge, Ending)> {
        let mut endings = Vec::new();
        self.charges.retain_mut(|charge| {
            let Some(ending) = limiter.binding().limit(charge.meter).and_then(|limit| ending(limit, charge))
            else {
                return true;
            };
            endings.push((Charge { terms: std::mem::take(&mut charge.terms), ..*charge }, ending));
            false
        });
        endings
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            self.end(None, |limit, charge| {
                limit.rule.takes_lease().then_some(Ending::Settle(charge.terms.cost))
            });
        }
    }
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Ticket").field(&self.0.as_ref().map(|open| &open.1)).finish()
    }
}
