//! The keys that an issuer publishes as a JSON Web Key Set, followed as they rotate.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::{HeaderMap, StatusCode};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Header};
use pegel_core::{Refusal, Span, Timestamp};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::IdentityError;
use super::remote::{Remote, unavailable};
use super::signing_key::SigningKey;

const TIMEOUT: Duration = Duration::from_secs(5);
/// After this the set is fetched again, while requests go on.
const REFRESH_AFTER: Span = Span::from_seconds(300);
/// After this a request waits for that fetch, unless the issuer is known to be down.
const OUTDATED_AFTER: Span = Span::from_seconds(600);
/// The rest that the issuer gets after a failure, or after a fetch for an unknown key, which anyone can cause.
const PAUSE: Span = Span::from_seconds(10);

pub(super) struct Jwks {
    remote: Remote,
    allowed: Vec<Algorithm>,
    state: ArcSwap<State>,
    fetching: Arc<Mutex<()>>,
}

#[derive(Clone, Default)]
struct State {
    set: Arc<KeySet>,
    /// Rises when the set changes. 0 before the first.
    version: u64,
    fetched_at: Timestamp,
    paused_until: Timestamp,
}

#[derive(Default)]
struct KeySet {
    keys: Vec<SigningKey>,
    published: Vec<Value>,
}

impl Jwks {
    pub(super) fn new(url: &str, allowed: Vec<Algorithm>) -> Result<Self, IdentityError> {
        let remote = Remote::new("identity.sessions.jwks_url", url, TIMEOUT)?;
        Ok(Self { remote, allowed, state: ArcSwap::default(), fetching: Arc::default() })
    }

    /// The version of the set, unless that is too old to rely on. Starts a refresh when one is due.
    pub(super) fn version(self: &Arc<Self>, now: Timestamp) -> Option<u64> {
        let state = self.state.load();
        let age = now - state.fetched_at;
        if state.version == 0 || (age >= OUTDATED_AFTER && !self.remote.is_down()) {
            return None;
        }
        if age >= REFRESH_AFTER
            && now >= state.paused_until
            && let Ok(turn) = Arc::clone(&self.fetching).try_lock_owned()
        {
            tokio::spawn(Arc::clone(self).fetch(turn, now, Span::ZERO));
        }
        Some(state.version)
    }

    /// The token's claims if a published key signed it, and the version of the set that says so.
    pub(super) async fn open(
        self: &Arc<Self>,
        header: &Header,
        token: &[u8],
        now: Timestamp,
    ) -> Result<(Option<Value>, u64), Refusal> {
        if !self.allowed.contains(&header.alg) {
            return Ok((None, 0));
        }
        let state = self.state.load_full();
        let is_current = self.version(now).is_some();
        // Without a key id, a failed signature is the only sign of a new key.
        let is_known =
            |state: &State| header.kid.is_some() && state.set.keys.iter().any(|key| key.fits(header));
        if is_current {
            let claims = SigningKey::open(&state.set.keys, header, token);
            if claims.is_some() || is_known(&state) {
                return Ok((claims, state.version));
            }
        }
        let turn = Arc::clone(&self.fetching).lock_owned().await;
        if Arc::ptr_eq(&state, &self.state.load()) && now >= state.paused_until {
            // In a task of its own, so that a client that leaves cannot cut it short and escape the pause.
            _ = tokio::spawn(Arc::clone(self).fetch(turn, now, if is_current { PAUSE } else { Span::ZERO }))
                .await;
        } else {
            drop(turn);
        }
        let state = self.state.load_full();
        let claims = SigningKey::open(&state.set.keys, header, token);
        if claims.is_none() && !is_known(&state) && self.remote.is_down() {
            return Err(Refusal { wait: Some(state.paused_until - now), ..unavailable() });
        }
        Ok((claims, state.version))
    }

    async fn fetch(self: Arc<Self>, _turn: OwnedMutexGuard<()>, now: Timestamp, pause: Span) {
        let fetched = self.remote.get(HeaderMap::new(), |status, body| self.read(status, body)).await;
        let mut state = State::clone(&self.state.load());
        state.paused_until = now + if fetched.is_ok() { pause } else { PAUSE };
        if let Ok(set) = fetched {
            state.fetched_at = now;
            if set.published != state.set.published {
                state.set = Arc::new(set);
                state.version += 1;
            }
        }
        self.state.store(Arc::new(state));
    }

    fn read(&self, status: StatusCode, body: &[u8]) -> Result<KeySet, String> {
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<Value>,
        }

        if status != StatusCode::OK {
            return Err(format!("the answer is {status}"));
        }
        let Document { keys: published } =
            serde_json::from_slice(body).map_err(|error| format!("the answer is no key set: {error}"))?;
        // One key of an unknown kind must not spoil the others (RFC 7517 §5).
        let keys: Vec<_> = published.iter().filter_map(|key| self.signing_key(key)).collect();
        if keys.is_empty() {
            return Err("the key set has no signing key for an accepted algorithm".into());
        }
        Ok(KeySet { keys, published })
    }

    fn signing_key(&self, published: &Value) -> Option<SigningKey> {
        let jwk = Jwk::deserialize(published).ok()?;
        if jwk.common.public_key_use.as_ref().is_some_and(|purpose| *purpose != PublicKeyUse::Signature) {
            return None;
        }
        let mut allowed = self.allowed.clone();
        if let Some(pinned) = jwk.common.key_algorithm {
            allowed.retain(|&algorithm| pinned == algorithm.into());
        }
        SigningKey::new(DecodingKey::from_jwk(&jwk).ok()?, jwk.common.key_id, &allowed)
    }
}
