//! The right to run a key's request: a lease in the store, which only its owner can end.

use std::pin::pin;
use std::time::Duration;

use pegel_core::policy::IdempotencyPolicy;
use pegel_core::{Refusal, Span};
use pegel_limiter::{Error, Expect};
use tokio::time::{Instant, sleep, timeout_at};

use super::Keyed;
use super::record::{Entry, State, TABLE, in_use};

const LEASE: Span = Span::from_seconds(15);
const RENEW_EVERY: Duration = Duration::from_secs(4);
/// An ending that the store did not take is tried again this often, a second apart.
const LATE_TRIES: u32 = 120;

pub(super) struct Claim {
    pub(super) keyed: Keyed,
    owner: u64,
    /// The record as this owner last saw it.
    expect: Expect,
    renew_at: Instant,
}

impl Claim {
    /// The claim is durable when this returns.
    pub(super) async fn take(keyed: Keyed) -> Result<Self, Refusal> {
        let renew_at = Instant::now() + RENEW_EVERY;
        let mut claim = Self { keyed, owner: fastrand::u64(..), expect: Expect::Absent, renew_at };
        match claim.renew().await {
            Ok(true) => Ok(claim),
            Ok(false) => Err(claim.keyed.look_up().await.err().unwrap_or_else(in_use)),
            Err(error) => {
                // The write may have arrived, and would then block a request that was never sent.
                tokio::spawn(claim.end_later(None));
                Err(error.into())
            }
        }
    }

    /// Keeps the lease alive until `work` is done.
    pub(super) async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            if let Ok(outcome) = timeout_at(self.renew_at, &mut work).await {
                return outcome;
            }
            self.renew_at = Instant::now() + RENEW_EVERY;
            // A lapsed lease lets nobody else run, so the work goes on.
            _ = self.renew().await;
        }
    }

    /// Records how the run ended.
    pub(super) async fn finish(self, mut state: State) {
        if let State::Answered(answer) = &state
            && !self.take_room(answer.size()).await
        {
            state = State::NotKept;
        }
        if !matches!(state, State::Answered(_)) {
            // Written even without room, since it only replaces the claim.
            self.take_room(0).await;
        }
        self.end(Some(state)).await;
    }

    /// Lets the next request with this key run.
    pub(super) async fn release(self) {
        self.end(None).await;
    }

    async fn take_room(&self, answer_size: u64) -> bool {
        let storing = self.keyed.storing(answer_size);
        self.keyed.limiter.guard(IdempotencyPolicy::GUARD, &storing).await.decision.is_admitted()
    }

    async fn renew(&mut self) -> Result<bool, Error> {
        let running = self.encode(State::Running { lease_until: self.keyed.limiter.now() + LEASE });
        self.write(Some(&running), LEASE).await
    }

    async fn end(mut self, state: Option<State>) {
        let value = state.map(|state| self.encode(state));
        if self.write(value.as_deref(), Span::ZERO).await.is_err() {
            tokio::spawn(self.end_later(value));
        }
    }

    async fn end_later(mut self, value: Option<Vec<u8>>) {
        for _ in 0..LATE_TRIES {
            sleep(Duration::from_secs(1)).await;
            if self.write(value.as_deref(), Span::ZERO).await.is_ok() {
                return;
            }
        }
    }

    fn encode(&self, state: State) -> Vec<u8> {
        Entry { fingerprint: self.keyed.fingerprint, owner: self.owner, state }.encode()
    }

    /// Replaces or removes the record. False if it is another's, or gone.
    async fn write(&mut self, value: Option<&[u8]>, lease: Span) -> Result<bool, Error> {
        if self.write_as_expected(value, lease).await? {
            return Ok(true);
        }
        // An earlier write of this owner may have arrived although its reply did not.
        let record = self.keyed.limiter.records().get(TABLE, &self.keyed.record_key).await?;
        let own =
            record.filter(|record| Entry::decode(&record.value).is_ok_and(|entry| entry.owner == self.owner));
        let Some(own) = own else { return Ok(false) };
        self.expect = Expect::Version(own.version);
        self.write_as_expected(value, lease).await
    }

    async fn write_as_expected(&mut self, value: Option<&[u8]>, lease: Span) -> Result<bool, Error> {
        let Keyed { limiter, record_key, keep, .. } = &self.keyed;
        let Some(value) = value else {
            return Ok(self.expect != Expect::Absent
                && limiter.records().delete(TABLE, record_key, self.expect).await?);
        };
        let expires_at = limiter.now() + lease + *keep;
        let version = limiter.records().put(TABLE, record_key, value.into(), expires_at, self.expect).await?;
        self.expect = version.map_or(self.expect, Expect::Version);
        Ok(version.is_some())
    }
}
