//! The limiter: a policy bound to a store.

use std::sync::Arc;

use pegel_core::counter::{Counter, Lease};
use pegel_core::limit::Limit;
use pegel_core::policy::KeyDigest;
use pegel_core::{
    Attribute, Check, Decision, Money, Policy, Refusal, Request, Secret, Span, Subject, Timestamp, Verified,
};

use crate::clock::in_time;
use crate::meters::Binding;
use crate::queue::Queues;
use crate::store::{Call, Completion, Edit, Mode, Store, Verdict};
use crate::ticket::{Charge, is_hold, stays_open};
use crate::{Clock, Error, LedgerEntry, LedgerQuery, Receipt, Records, Ticket};

/// Decides requests by one policy. Clones are cheap and share everything.
#[derive(Clone)]
pub struct Limiter(Arc<Inner>);

struct Inner {
    binding: Arc<Binding>,
    store: Arc<Store>,
    queues: Arc<Queues>,
    clock: Clock,
    has_waiting_limits: bool,
}

/// The outcome of [`Limiter::admit`].
#[derive(Debug)]
#[must_use = "the decision says whether the request may go on"]
pub struct Admission<'l> {
    /// Whether the request may go on, and where its caller stands.
    pub decision: Decision<'l>,
    /// What it holds. That is nothing if it was refused.
    pub ticket: Ticket,
}

/// Opening, reloading and closing.
impl Limiter {
    /// Opens the store that the policy names. Calls on it have deadlines, so they need a Tokio runtime with timers.
    ///
    /// # Errors
    /// The store cannot be used, or the policy would forget money that it holds.
    pub async fn open(policy: Policy, clock: Clock) -> Result<Self, Error> {
        let store = Arc::new(Store::open(&policy.store, &clock).await?);
        let binding = store.bind(policy, clock.now()).await?;
        Ok(Self::new(binding, store, Arc::default(), clock))
    }

    /// A limiter with counters in memory and nothing else: no thread, records or ledger. `store.url` is not used.
    ///
    /// # Errors
    /// The operating system gives no random numbers.
    pub fn ephemeral(policy: Policy, clock: Clock) -> Result<Self, Error> {
        let (store, binding) = Store::ephemeral(policy)?;
        Ok(Self::new(binding, Arc::new(store), Arc::default(), clock))
    }

    /// A limiter for a new policy on the same store, which keeps all usage. This one goes on working.
    ///
    /// # Errors
    /// The policy names another store, or would forget money that was spent in this period.
    pub async fn with_policy(&self, policy: Policy) -> Result<Self, Error> {
        if policy.store.needs_restart_after(&self.policy().store) {
            return Err(Error::StoreChanged);
        }
        let binding = self.0.store.bind(policy, self.now()).await?;
        Ok(Self::new(binding, Arc::clone(&self.0.store), Arc::clone(&self.0.queues), self.0.clock.clone()))
    }

    fn new(binding: Arc<Binding>, store: Arc<Store>, queues: Arc<Queues>, clock: Clock) -> Self {
        let has_waiting_limits = binding.policy.limits.iter().any(|limit| limit.wait > Span::ZERO);
        Self(Arc::new(Inner { binding, store, queues, clock, has_waiting_limits }))
    }

    /// The same limiter, but a limit with `wait` refuses at once. For a caller who queues on a clock of its own.
    #[must_use]
    pub fn without_queues(&self) -> Self {
        let Inner { binding, store, queues, clock, .. } = &*self.0;
        let (binding, store, queues) = (Arc::clone(binding), Arc::clone(store), Arc::clone(queues));
        Self(Arc::new(Inner { binding, store, queues, clock: clock.clone(), has_waiting_limits: false }))
    }

    /// Writes out what the store still has in memory. Call it when the last request has ended.
    ///
    /// # Errors
    /// Some of it could not be written.
    pub async fn close(&self) -> Result<(), Error> {
        self.0.store.flush().await
    }

    /// The policy.
    #[inline]
    pub fn policy(&self) -> &Policy {
        &self.0.binding.policy
    }

    /// The time by its clock.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    /// Why the store does not work at the moment.
    pub fn fault(&self) -> Option<Error> {
        self.0.store.fault()
    }
}

/// Deciding.
impl Limiter {
    /// Checks every limit that applies, and charges all or none. A limit with `wait` may queue the request first.
    ///
    /// A failing store gives a refusal too. If the future is dropped, nothing stays held.
    #[inline]
    pub async fn admit(&self, request: &Request<'_>) -> Admission<'_> {
        if self.0.has_waiting_limits {
            return Box::pin(self.0.queues.admit(self, request)).await;
        }
        self.run(self.prepare(self.policy().limits_for(request), request), request, Mode::ADMIT).await
    }

    /// Refuses a caller who is already over a limit, before work is spent on the body. It charges nothing else.
    pub async fn precheck(&self, request: &Request<'_>) -> Decision<'_> {
        let mut decision = self.prepare(self.policy().limits_for(request), request);
        for check in
            decision.checks.iter_mut().filter(|check| check.limit.wait > Span::ZERO && !check.is_over)
        {
            check.terms.cost = 0;
        }
        self.run(decision, request, Mode::PRECHECK).await.decision
    }

    /// What [`admit`](Self::admit) would decide. Nothing changes, so standings are those before the request.
    pub async fn dry_run(&self, request: &Request<'_>) -> Decision<'_> {
        self.dry_run_on(self.policy().limits_for(request), request).await
    }

    /// A dry run on `limits` of this limiter's policy, whether they apply to the request or not.
    pub async fn dry_run_on<'l>(
        &'l self,
        limits: impl Iterator<Item = &'l Limit>,
        request: &Request<'_>,
    ) -> Decision<'l> {
        self.run(self.prepare(limits, request), request, Mode::DRY_RUN).await.decision
    }

    /// The decision on a request that is refused for a reason outside the limits. Only `count_refused` charges.
    pub async fn refuse(&self, request: &Request<'_>, refusal: Refusal) -> Decision<'_> {
        let decision = self.prepare(self.policy().limits_for(request), request);
        let decision = self.run(decision, request, Mode::REFUSED).await.decision;
        Decision { refusal: Some(refusal), refused_by: None, ..decision }
    }

    /// The decision on a request that lacks a credential. It counts, so that keys cannot be guessed at full speed,
    /// and gets a 429 in place of `refusal` once its caller is over a limit.
    ///
    /// It takes nothing from a counter that all callers share, or strangers could use up the customers' quota.
    pub async fn turn_away(&self, request: &Request<'_>, refusal: Refusal) -> Decision<'_> {
        let counts_strangers = |limit: &&Limit| {
            !limit.per.attributes().is_empty()
                || limit.counts_refused
                || limit.when.iter().any(|condition| condition.attribute == Attribute::Auth)
        };
        let request = Request { tokens: 0, spend: Money(0), ..request.clone() };
        let decision = self.prepare(self.policy().limits_for(&request).filter(counts_strangers), &request);
        let decision = self.run(decision, &request, Mode::ADMIT).await.decision;
        match &decision.refusal {
            Some(own) if own.reason.status() == 429 => decision,
            _ => Decision { refusal: Some(refusal), refused_by: None, ..decision },
        }
    }

    /// Refuses an admitted request after all, and gives back the charges that are not on its ticket.
    /// [Cancel](Ticket::cancel) that too.
    pub fn revoke(&self, decision: &mut Decision<'_>, refusal: Refusal) {
        let is_undone = |check: &Check<'_>| check.is_charged_on_admission() && !check.limit.counts_refused;
        let call = Call { binding: &self.0.binding, mode: Mode::ADMIT, lease: Lease::default(), entry: None };
        self.ticket(&call, decision, |check| is_undone(check) && !stays_open(check)).cancel();
        for check in decision.checks.iter_mut().filter(|check| is_undone(check)) {
            check.standing.used = check.standing.used.saturating_sub(check.terms.cost);
        }
        decision.refusal = Some(refusal);
    }

    /// Admits a request on one of Pegel's own guards, and on none of the policy's limits.
    pub async fn guard(&self, guard: &str, request: &Request<'_>) -> Admission<'_> {
        let decision = self.prepare(self.policy().guard(guard, request), request);
        self.run(decision, request, Mode::ADMIT).await
    }

    /// Takes back a ticket that was [detached](Ticket::detach), on this node or another.
    pub fn resume(&self, receipt: Receipt) -> Ticket {
        Ticket::new(self, receipt)
    }

    /// The checks of a request, before the store has seen them.
    #[inline]
    pub(crate) fn prepare<'l>(
        &self,
        limits: impl Iterator<Item = &'l Limit>,
        request: &Request<'_>,
    ) -> Decision<'l> {
        let (store, now) = (&self.0.store, self.now());
        let overrides = store.directory().overrides();
        let overridden = |limit: &Limit, subject| overrides.as_ref()?.get(limit, subject, now);
        Decision {
            now,
            checks: self.policy().checks(limits, request, store.secret(), overridden),
            ..Decision::default()
        }
    }

    #[inline]
    pub(crate) async fn run<'l>(
        &self,
        mut decision: Decision<'l>,
        request: &Request<'_>,
        mode: Mode,
    ) -> Admission<'l> {
        let mut call = Call { binding: &self.0.binding, mode, lease: Lease::default(), entry: None };
        let entry;
        let may_stay_open = mode.charges_admitted && decision.checks.iter().any(stays_open);
        if may_stay_open {
            call.lease = self.0.store.new_lease();
            if decision.checks.iter().any(|check| is_hold(check.limit) && check.terms.cost > 0) {
                let currency = self.policy().pricing.currency();
                entry = Box::new(LedgerEntry::assumed(request, currency, decision.now, call.lease.id));
                call.entry = Some(&entry);
            }
        }
        let verdict = self.0.store.decide(&call, &mut decision).await;
        decision.conclude();
        let mut ticket = Ticket::default();
        match verdict {
            Verdict::Decided if may_stay_open && decision.is_admitted() => {
                ticket = self.ticket(&call, &decision, stays_open);
            }
            Verdict::Decided => {}
            Verdict::Failed(error) => _ = decision.refusal.get_or_insert_with(|| error.into()),
            Verdict::Committing(commit) => {
                let mut unsent = Unsent(self.ticket(&call, &decision, Check::is_charged_on_admission));
                match in_time(commit).await {
                    Ok(()) => ticket = std::mem::take(&mut unsent.0),
                    Err(error) => decision.refusal = Some(error.into()),
                }
                ticket.keep_open_charges();
            }
        }
        Admission { decision, ticket }
    }

    fn ticket<'l>(
        &self,
        call: &Call<'_>,
        decision: &Decision<'l>,
        lists: impl Fn(&Check<'l>) -> bool,
    ) -> Ticket {
        let charges = decision.checks.iter().filter(|check| lists(check)).map(|check| Charge {
            meter: call.binding.meter(check.limit),
            terms: check.terms.clone(),
            mark: check.standing.mark,
        });
        Ticket::new(
            self,
            Receipt { lease: call.lease, charges: charges.collect(), entry: call.entry.cloned() },
        )
    }

    pub(crate) fn finish(&self, completion: Completion) {
        if completion.endings.is_empty() && completion.ledger.is_none() {
            return;
        }
        let freed = self
            .0
            .queues
            .lines_of(completion.endings.iter().map(|(charge, _)| (charge.meter, charge.terms.subject)));
        self.0.store.finish(&self.0.binding, completion, self.now());
        freed.wake();
    }

    #[inline]
    pub(crate) fn binding(&self) -> &Binding {
        &self.0.binding
    }
}

/// Looking into the store, and changing it. These fail only if the store does.
impl Limiter {
    /// The caller whose stored key has this SHA-256.
    #[inline]
    pub fn stored_key(&self, digest: &KeyDigest) -> Option<Arc<Verified>> {
        self.0.store.directory().key(digest, || self.now())
    }

    /// The key of the store's hashes, which all nodes share.
    #[inline]
    pub fn secret(&self) -> &Secret {
        self.0.store.secret()
    }

    /// Whether its store keeps [records](Self::records), and not counters alone.
    pub fn has_records(&self) -> bool {
        self.0.store.has_records()
    }

    /// The durable records.
    pub fn records(&self) -> Records<'_> {
        Records { store: &self.0.store, now: self.now() }
    }

    /// One page of the ledger. It includes every settlement that this node has made so far.
    pub async fn ledger(&self, query: LedgerQuery) -> Result<Vec<LedgerEntry>, Error> {
        self.0.store.ledger(query).await
    }

    /// A subject's counter.
    pub async fn counter(&self, limit: &Limit, subject: Subject) -> Result<Option<Counter>, Error> {
        self.0.store.counter(self.binding(), limit, subject).await
    }

    /// Up to `most` of a limit's counters that are locked or have slots taken.
    pub async fn occupied(&self, limit: &Limit, most: usize) -> Result<Vec<(Subject, Counter)>, Error> {
        self.0.store.occupied(self.binding(), limit, most, self.now()).await
    }

    /// Forgives a subject's usage of a limit, and lifts its locks.
    pub async fn reset(&self, limit: &Limit, subject: Subject) -> Result<(), Error> {
        self.0.store.edit(self.binding(), limit, subject, Edit::Reset).await
    }

    /// Takes a slot from its holder.
    pub async fn free_slot(&self, limit: &Limit, subject: Subject, holder: u64) -> Result<(), Error> {
        self.0.store.edit(self.binding(), limit, subject, Edit::FreeSlot(holder)).await
    }
}

/// The ticket of a request that cannot have gone anywhere yet.
struct Unsent(Ticket);

impl Drop for Unsent {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl std::fmt::Debug for Limiter {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Limiter").field("store", &self.policy().store.url).finish_non_exhaustive()
    }
}
