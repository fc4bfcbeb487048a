//! Sessions as JSON Web Tokens. A signature is checked once, and the result kept until the token expires.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use jsonwebtoken::Algorithm;
use pegel_core::policy::{SessionPolicy, SigningKeys};
use pegel_core::{Refusal, Span, Timestamp, Verified};
use serde_json::Value;

use super::IdentityError;
#[cfg(not(feature = "remote-identity"))]
use super::absent::Jwks;
use super::cache::{Cache, CacheKey};
use super::claims::Claims;
use super::credentials::Credential;
#[cfg(feature = "remote-identity")]
use super::jwks::Jwks;
use super::signing_key::SigningKey;

const CACHED_TOKENS: usize = 100_000;
/// How far the issuer's clock may be ahead, so that a new token works at once.
const CLOCK_SKEW: Span = Span::from_seconds(60);

pub(super) struct Sessions {
    policy: SessionPolicy,
    claims: Arc<Claims>,
    keys: Keys,
    cache: Cache<Session>,
    /// One bit for each [`Rejection`].
    logged: AtomicU8,
}

enum Keys {
    Fixed(Vec<SigningKey>),
    Published(Arc<Jwks>),
}

#[derive(Clone)]
struct Session {
    caller: Arc<Verified>,
    expires_at: Timestamp,
    /// Of the key set that verified it, so that a withdrawn key takes its tokens with it.
    keys_version: u64,
}

#[derive(Clone, Copy)]
enum Rejection {
    Signature,
    Expired,
    Early,
    Issuer,
    Audience,
    Nameless,
}

impl Sessions {
    pub(super) fn new(policy: &SessionPolicy, claims: &Arc<Claims>) -> Result<Self, IdentityError> {
        let allowed: Vec<Algorithm> = policy.algorithms.iter().filter_map(|name| name.parse().ok()).collect();
        let keys = match &policy.keys {
            SigningKeys::Secrets(secrets) => Keys::Fixed(
                secrets
                    .iter()
                    .map(|secret| SigningKey::from_secret(secret, &allowed))
                    .collect::<Result<_, _>>()?,
            ),
            SigningKeys::Public(pems) => Keys::Fixed(
                pems.iter().map(|pem| SigningKey::from_pem(pem, &allowed)).collect::<Result<_, _>>()?,
            ),
            SigningKeys::Published(url) => Keys::Published(Arc::new(Jwks::new(url, allowed)?)),
        };
        let cache = Cache::new(CACHED_TOKENS);
        Ok(Self { policy: policy.clone(), claims: Arc::clone(claims), keys, cache, logged: 0.into() })
    }

    /// The token's holder, if it is valid.
    pub(super) async fn verify(
        &self,
        token: &Credential<'_>,
        now: Timestamp,
    ) -> Result<Option<Arc<Verified>>, Refusal> {
        let key = CacheKey::of(token);
        let keys_version = match &self.keys {
            Keys::Fixed(_) => Some(0),
            Keys::Published(jwks) => jwks.version(now),
        };
        let session = match self.cache.get(&key).filter(|session| Some(session.keys_version) == keys_version)
        {
            Some(session) => Some(session),
            None => {
                let session = Box::pin(self.open(token.text, now)).await?;
                self.cache.set(key, session.clone());
                session
            }
        };
        Ok(session.filter(|session| now < session.expires_at).map(|session| session.caller))
    }

    async fn open(&self, token: &[u8], now: Timestamp) -> Result<Option<Session>, Refusal> {
        let Ok(header) = jsonwebtoken::decode_header(token) else { return Ok(None) };
        let (claims, keys_version) = match &self.keys {
            Keys::Fixed(keys) => (SigningKey::open(keys, &header, token), 0),
            Keys::Published(jwks) => jwks.open(&header, token, now).await?,
        };
        let session = claims.ok_or(Rejection::Signature).and_then(|claims| {
            let expires_at = self.check(&claims, now)?;
            let caller = self.claims.read(&claims, &self.policy.claims).ok_or(Rejection::Nameless)?;
            Ok(Session { caller, expires_at, keys_version })
        });
        Ok(session.inspect_err(|&rejection| self.log_once(rejection)).ok())
    }

    /// Gives the token's expiry.
    fn check(&self, claims: &Value, now: Timestamp) -> Result<Timestamp, Rejection> {
        let time = |name, absent| match claims.get(name) {
            None => Some(absent),
            Some(seconds) => seconds.as_f64().map(|seconds| Timestamp::from_micros((seconds * 1e6) as u64)),
        };
        let expires_at = time("exp", Timestamp::NEVER).filter(|&end| now < end).ok_or(Rejection::Expired)?;
        time("nbf", Timestamp::EPOCH).filter(|&start| start <= now + CLOCK_SKEW).ok_or(Rejection::Early)?;
        let SessionPolicy { issuers, audiences, .. } = &self.policy;
        if !issuers.is_empty() && !issuers.iter().any(|issuer| claims["iss"] == *issuer) {
            return Err(Rejection::Issuer);
        }
        let named = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
        let is_for_us = match &self.keys {
            _ if !audiences.is_empty() => audiences.iter().any(|own| named.iter().any(|name| name == own)),
            Keys::Fixed(_) => true,
            // An issuer that publishes its keys signs tokens for other applications too (RFC 7519 §4.1.3).
            Keys::Published(_) => claims["aud"].is_null(),
        };
        is_for_us.then_some(expires_at).ok_or(Rejection::Audience)
    }

    fn log_once(&self, rejection: Rejection) {
        let reason = match rejection {
            Rejection::Signature => "no key and algorithm of the policy verifies its signature",
            Rejection::Expired => "it has expired",
            Rejection::Early => "its `nbf` is still to come",
            Rejection::Issuer => "its `iss` is not in `identity.sessions.issuer`",
            Rejection::Audience => "its `aud` is not in `identity.sessions.audience`",
            Rejection::Nameless => "it has none of the claims in `identity.sessions.claims`",
        };
        let bit = 1 << rejection as u8;
        if self.logged.fetch_or(bit, Ordering::Relaxed) & bit == 0 {
            tracing::info!(reason, "a session token was not accepted; each reason is logged once");
        }
    }
}
