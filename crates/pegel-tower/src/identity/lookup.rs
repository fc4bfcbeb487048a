//! Asks the application whose credential this is, and shields it from being asked too often.

use std::net::IpAddr;
use std::sync::{Arc, Once};

use hashbrown::HashMap;
use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use pegel_core::policy::{IdentityPolicy, LookupPolicy};
use pegel_core::{Reason, Refusal, Request, Span, Timestamp, Verified};
use pegel_limiter::Limiter;
use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore};

use super::IdentityError;
use super::cache::{Cache, CacheKey};
use super::claims::Claims;
use super::credentials::{Carrier, Credential};
use super::remote::{Remote, unavailable};

const CACHED_VALID: usize = 100_000;
const CACHED_INVALID: usize = 20_000;
const MOST_CALLS_AT_ONCE: usize = 128;
/// How long an old answer is used after a failed call, so that requests do not each wait for a timeout.
const PAUSE: Span = Span::from_seconds(5);

/// The credential's holder, or `None` if it is not valid.
type Answer = Option<Arc<Verified>>;
type Outcome = OnceCell<Result<Answer, Refusal>>;

pub(super) struct Lookup {
    policy: LookupPolicy,
    claims: Arc<Claims>,
    remote: Remote,
    valid: Cache<Entry>,
    /// Kept apart, so that junk pushes out no real caller.
    invalid: Cache<Entry>,
    flights: Mutex<HashMap<CacheKey, Arc<Outcome>>>,
    calls: Semaphore,
    nameless_hint: Once,
}

#[derive(Clone)]
struct Entry {
    answer: Answer,
    fresh_until: Timestamp,
    /// Until when it serves during an outage.
    usable_until: Timestamp,
}

/// One request's part in the single call that is made for a credential.
struct Flight<'l> {
    lookup: &'l Lookup,
    key: CacheKey,
    outcome: Arc<Outcome>,
}

impl Lookup {
    pub(super) fn new(policy: &LookupPolicy, claims: &Arc<Claims>) -> Result<Self, IdentityError> {
        Ok(Self {
            remote: Remote::new("identity.lookup.url", &policy.url, policy.timeout.into())?,
            policy: policy.clone(),
            claims: Arc::clone(claims),
            valid: Cache::new(CACHED_VALID),
            invalid: Cache::new(CACHED_INVALID),
            flights: Mutex::default(),
            calls: Semaphore::new(MOST_CALLS_AT_ONCE),
            nameless_hint: Once::new(),
        })
    }

    /// The application's answer, if that is fresh.
    pub(super) fn cached(&self, credential: &Credential<'_>, now: Timestamp) -> Option<Answer> {
        self.entry(&CacheKey::of(credential))
            .filter(|entry| now < entry.fresh_until)
            .map(|entry| entry.answer)
    }

    /// Calls the application, or joins the call that is being made for this credential.
    pub(super) async fn ask(
        &self,
        credential: &Credential<'_>,
        ip: IpAddr,
        limiter: &Limiter,
    ) -> Result<Answer, Refusal> {
        let flight = Flight::join(self, CacheKey::of(credential));
        // If this request leaves or its address is refused, the next one that waits takes over.
        let call = async || {
            let now = limiter.now();
            let recent = self.entry(&flight.key).filter(|entry| now < entry.usable_until);
            if let Some(entry) = recent.as_ref().filter(|entry| now < entry.fresh_until) {
                return Ok(Ok(entry.answer.clone()));
            }
            let was_valid = recent.as_ref().is_some_and(|entry| entry.answer.is_some());
            let mut ticket = if was_valid { None } else { Some(self.admit(ip, limiter).await?) };
            let outcome = self.call(credential, &limiter.policy().identity).await;
            if let (Ok(Some(_)), Some(ticket)) = (&outcome, &mut ticket) {
                ticket.answered(200);
            }
            Ok::<_, Refusal>(self.remember(flight.key, outcome, recent, limiter.now()))
        };
        flight.outcome.get_or_try_init(call).await?.clone()
    }

    fn entry(&self, key: &CacheKey) -> Option<Entry> {
        self.valid.get(key).or_else(|| self.invalid.get(key))
    }

    /// Counts the call against its address. A valid credential gives the count back.
    async fn admit(&self, ip: IpAddr, limiter: &Limiter) -> Result<pegel_limiter::Ticket, Refusal> {
        let admission = limiter.guard(LookupPolicy::GUARD, &Request::default().from_address(ip)).await;
        let Some(refusal) = admission.decision.refusal else { return Ok(admission.ticket) };
        let own = if self.remote.is_down() {
            unavailable()
        } else {
            Refusal::new(Reason::Rate, "Too many unknown credentials have come from this address.")
        };
        Err(Refusal { wait: refusal.wait, ..own })
    }

    async fn call(&self, credential: &Credential<'_>, identity: &IdentityPolicy) -> Result<Answer, Refusal> {
        let (name, prefix) = match credential.carrier {
            Carrier::KeyHeader => (identity.key_header.clone(), String::new()),
            Carrier::Bearer => (AUTHORIZATION, "Bearer ".into()),
            Carrier::Authorization => (AUTHORIZATION, String::new()),
            Carrier::LookupCookie(index) => (COOKIE, format!("{}=", self.policy.cookies[index])),
            Carrier::SessionCookie => return Ok(None),
        };
        let Ok(mut value) = HeaderValue::try_from([prefix.as_bytes(), credential.text].concat()) else {
            return Ok(None);
        };
        value.set_sensitive(true);
        let place = tokio::time::timeout(self.policy.timeout.into(), self.calls.acquire()).await;
        let _place = place.map_err(|_| unavailable())?;
        self.remote.get(HeaderMap::from_iter([(name, value)]), |status, body| self.read(status, body)).await
    }

    fn read(&self, status: StatusCode, body: &[u8]) -> Result<Answer, String> {
        match status {
            StatusCode::OK => {
                let object: Value = serde_json::from_slice(body)
                    .map_err(|error| format!("the answer is not JSON: {error}"))?;
                let answer = self.claims.read(&object, &self.policy.claims);
                if answer.is_none() {
                    self.nameless_hint.call_once(|| {
                        tracing::warn!(
                            "a lookup's answer has no attribute such as `user` or `key`, so its caller is \
                             anonymous; `identity.lookup.claims` maps other fields"
                        );
                    });
                }
                Ok(answer)
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Ok(None),
            _ => Err(format!("the answer is {status}, not 200 or 401")),
        }
    }

    /// Keeps an answer, or makes do with the recent one.
    fn remember(
        &self,
        key: CacheKey,
        outcome: Result<Answer, Refusal>,
        recent: Option<Entry>,
        now: Timestamp,
    ) -> Result<Answer, Refusal> {
        let entry = match outcome {
            Ok(answer) => {
                let fresh_until = now + self.policy.cache;
                Entry { answer, fresh_until, usable_until: fresh_until + self.policy.stale }
            }
            Err(refusal) => {
                let recent = recent.ok_or(refusal)?;
                Entry { fresh_until: (now + PAUSE).min(recent.usable_until), ..recent }
            }
        };
        let answer = entry.answer.clone();
        let (own, other) =
            if answer.is_some() { (&self.valid, &self.invalid) } else { (&self.invalid, &self.valid) };
        own.set(key, Some(entry));
        other.set(key, None);
        Ok(answer)
    }
}

impl<'l> Flight<'l> {
    fn join(lookup: &'l Lookup, key: CacheKey) -> Self {
        let outcome = Arc::clone(lookup.flights.lock().entry(key).or_default());
        Self { lookup, key, outcome }
    }
}

/// A flight ends when it has an outcome, or when its last request leaves.
impl Drop for Flight<'_> {
    fn drop(&mut self) {
        let mut flights = self.lookup.flights.lock();
        // Given up under the lock, so that of two who leave at once, one sees that it is the last.
        let outcome = std::mem::take(&mut self.outcome);
        let is_listed = flights.get(&self.key).is_some_and(|listed| Arc::ptr_eq(listed, &outcome));
        if is_listed && (outcome.initialized() || Arc::strong_count(&outcome) == 2) {
            flights.remove(&self.key);
        }
    }
}
