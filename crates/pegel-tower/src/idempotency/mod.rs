//! Idempotency keys: a request with a key runs once, and its repeats get the first answer.

mod claim;
mod key;
mod record;
mod run;

use std::net::IpAddr;

use http::HeaderMap;
use http::request::Parts;
pub(crate) use key::{applying, key_of};
use pegel_core::policy::IdempotencyPolicy;
use pegel_core::{Identity, Reason, Refusal, Request, Span, Subject};
use pegel_limiter::Limiter;
pub(crate) use record::Replay;
use record::{Entry, TABLE};
pub(crate) use run::{Outcome, Runs};

/// Whether the caller is known to have no record under this key.
pub(crate) async fn is_new(
    limiter: &Limiter,
    key: &[u8],
    request: &Request<'_>,
    headers: &HeaderMap,
) -> bool {
    let record_key = key::record_key(limiter, key, request, headers).to_string();
    matches!(limiter.records().get(TABLE, &record_key).await, Ok(None))
}

/// A request that has a key.
pub(crate) struct Keyed {
    limiter: Limiter,
    /// A hash of the caller and the key.
    record_key: String,
    /// A hash of what a repeat must have in common with the first request.
    fingerprint: Subject,
    identity: Identity,
    ip: Option<IpAddr>,
    keep: Span,
    max_answer: u64,
}

impl Keyed {
    pub(crate) fn new(
        limiter: &Limiter,
        policy: &IdempotencyPolicy,
        key: &[u8],
        request: &Request<'_>,
        head: &Parts,
        body: &[u8],
    ) -> Self {
        Self {
            record_key: key::record_key(limiter, key, request, &head.headers).to_string(),
            fingerprint: key::fingerprint(limiter.secret(), head, body),
            limiter: limiter.clone(),
            identity: request.identity.clone(),
            ip: request.ip,
            keep: policy.keep,
            max_answer: policy.max_answer.0,
        }
    }

    /// The answer to replay, or `None` if the key is new and there is room for its record.
    pub(crate) async fn look_up(&self) -> Result<Option<Replay>, Refusal> {
        match self.limiter.records().get(TABLE, &self.record_key).await? {
            Some(record) => {
                Entry::decode(&record.value)?.answer(self.fingerprint, self.limiter.now()).map(Some)
            }
            None => self.check_room().await.map(|()| None),
        }
    }

    async fn check_room(&self) -> Result<(), Refusal> {
        let largest = self.storing(self.max_answer);
        let guards = self.limiter.policy().guard(IdempotencyPolicy::GUARD, &largest);
        let decision = self.limiter.dry_run_on(guards, &largest).await;
        let Some(full) = decision.refuser() else { return decision.refusal.map_or(Ok(()), Err) };
        let refusal = if full.limit.per.attributes().is_empty() {
            Refusal::new(Reason::Unavailable, "There is no room for new idempotency keys at the moment.")
        } else {
            Refusal::new(Reason::Rate, "This caller's stored answers leave no room for new idempotency keys.")
        };
        Err(Refusal { wait: decision.wait(), ..refusal.with_code("idempotency_store_full") })
    }

    /// What the storage guard is asked for a record with an answer of this size.
    fn storing(&self, answer_size: u64) -> Request<'_> {
        let cost = answer_size.saturating_add(IdempotencyPolicy::RECORD_OVERHEAD);
        Request { ip: self.ip, ..Request::default().by(&self.identity).costing(cost) }
    }
}
