//! Works out who sent a request. Only what can be verified counts, and all else is anonymous.

#[cfg(not(all(feature = "jwt", feature = "remote-identity")))]
mod absent;
#[cfg(any(feature = "jwt", feature = "remote-identity"))]
mod cache;
mod claims;
mod credentials;
#[cfg(all(feature = "jwt", feature = "remote-identity"))]
mod jwks;
#[cfg(feature = "remote-identity")]
mod lookup;
#[cfg(feature = "remote-identity")]
mod remote;
#[cfg(feature = "jwt")]
mod sessions;
#[cfg(feature = "jwt")]
mod signing_key;

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[cfg(not(feature = "remote-identity"))]
use absent::Lookup;
#[cfg(not(feature = "jwt"))]
use absent::Sessions;
use claims::Claims;
use credentials::{Carrier, Credential, Credentials};
use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};
#[cfg(feature = "remote-identity")]
use lookup::Lookup;
use pegel_core::policy::{KeyDigest, Policy, key_digest};
use pegel_core::{Attribute, Auth, Reason, Refusal, Verified};
use pegel_limiter::Limiter;
#[cfg(feature = "jwt")]
use sessions::Sessions;
use smallvec::SmallVec;

static ANONYMOUS: Verified = Verified::anonymous();

/// The policy's `[identity]` cannot be put to work.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum IdentityError {
    /// The build lacks a cargo feature.
    #[error("`{setting}` needs the cargo feature `{feature}` of pegel-tower")]
    MissingFeature {
        /// What the policy has.
        setting: &'static str,
        /// What the build lacks.
        feature: &'static str,
    },
    /// A key cannot verify tokens.
    #[error("`identity.sessions` has a key that cannot be used: {0}")]
    UnusableKey(&'static str),
    /// No HTTP client could be set up.
    #[error("`{setting}` cannot be called: {cause}")]
    Client {
        /// The URL's place in the policy.
        setting: &'static str,
        /// What went wrong.
        cause: String,
    },
}

/// Who sent a request.
#[derive(Clone, Debug)]
pub enum Caller<'p> {
    /// One whom the policy itself knows, or nobody.
    Listed(&'p Verified),
    /// One from the store, a token, the application or an auth proxy.
    Found(Arc<Verified>),
}

impl Caller<'_> {
    /// A caller without a valid credential.
    pub fn anonymous() -> Self {
        Self::Listed(&ANONYMOUS)
    }
}

impl Deref for Caller<'_> {
    type Target = Verified;

    #[inline]
    fn deref(&self) -> &Verified {
        match self {
            Self::Listed(verified) => verified,
            Self::Found(verified) => verified,
        }
    }
}

/// Identifies callers under one policy.
pub struct Identifier {
    limiter: Limiter,
    claims: Arc<Claims>,
    sessions: Option<Arc<Sessions>>,
    lookup: Option<Arc<Lookup>>,
    /// The cookies that sessions or lookups read.
    cookies: Vec<(String, Carrier)>,
    has_hinted: AtomicBool,
}

impl Identifier {
    /// Keeps the caches of `earlier` where the new policy would fill them alike.
    ///
    /// # Errors
    /// The policy names an unusable key, or needs a cargo feature that is off.
    pub fn new(limiter: &Limiter, earlier: Option<&Self>) -> Result<Self, IdentityError> {
        let policy = limiter.policy();
        let has_hinted = earlier.is_some_and(|earlier| earlier.has_hinted.load(Ordering::Relaxed));
        let claims = Arc::new(Claims::new(policy));
        let earlier = earlier.filter(|earlier| earlier.claims.reads_like(&claims));
        let before = earlier.map(|earlier| &earlier.limiter.policy().identity);
        let sessions = match &policy.identity.sessions {
            own if before.is_some_and(|before| before.sessions == *own) => {
                earlier.and_then(|earlier| earlier.sessions.clone())
            }
            own => own.as_ref().map(|own| Sessions::new(own, &claims)).transpose()?.map(Arc::new),
        };
        let lookup = match &policy.identity.lookup {
            own if before.is_some_and(|before| before.lookup == *own) => {
                earlier.and_then(|earlier| earlier.lookup.clone())
            }
            own => own.as_ref().map(|own| Lookup::new(own, &claims)).transpose()?.map(Arc::new),
        };
        let cookies = credentials::cookies(&policy.identity);
        Ok(Self {
            limiter: limiter.clone(),
            claims,
            sessions,
            lookup,
            cookies,
            has_hinted: has_hinted.into(),
        })
    }

    /// Finds what [`Identifier::new`] would refuse, without a store.
    ///
    /// # Errors
    /// As for [`Identifier::new`].
    pub fn check(policy: &Policy) -> Result<(), IdentityError> {
        let claims = Arc::new(Claims::new(policy));
        policy.identity.sessions.iter().try_for_each(|own| Sessions::new(own, &claims).map(drop))?;
        policy.identity.lookup.iter().try_for_each(|own| Lookup::new(own, &claims).map(drop))
    }

    /// The client's address. Says once if the peer looks like a proxy that the policy should list.
    #[inline]
    pub fn client(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let address = &self.limiter.policy().address;
        let client = address.client(peer, headers);
        let looks_proxied = !self.has_hinted.load(Ordering::Relaxed)
            && is_private(client)
            && (headers.contains_key(address.header()) || headers.contains_key(FORWARDED))
            && !address.trusts(peer);
        if looks_proxied && !self.has_hinted.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                peer = %client,
                "ignoring forwarding headers from a private address; if it is your proxy, add it to \
                 `trusted_proxies`, or all its clients count as one"
            );
        }
        client
    }

    /// The caller: a valid key, else what a trusted auth proxy says, else a valid session, else anonymous.
    ///
    /// # Errors
    /// The request has too many credentials (400), its address has had too many looked up (429), or what
    /// would verify one is down (503).
    #[inline]
    pub async fn identify(
        &self,
        headers: &HeaderMap,
        peer: IpAddr,
        ip: IpAddr,
    ) -> Result<Caller<'_>, Refusal> {
        let policy = &self.limiter.policy().identity;
        if self.sessions.is_none() && self.lookup.is_none() && policy.proxy_headers.is_empty() {
            let mut keys = credentials::keys(headers, &policy.key_header);
            return Ok(keys.find_map(|key| self.holder(&key_digest(key))).unwrap_or_else(Caller::anonymous));
        }
        let found = {
            let credentials = Credentials::of(headers, self.limiter.policy(), &self.cookies)?;
            let mut keys = credentials.iter().filter(|credential| credential.may_be_key());
            if let Some(holder) = keys.find_map(|key| self.holder(&key.digest)) {
                return Ok(holder);
            }
            // Boxed, so that the state of these steps does not enlarge the future of every request.
            Box::pin(self.best_of(self.vouched_for(headers, peer)?, credentials, ip))
        }
        .await?;
        Ok(found.map_or_else(Caller::anonymous, Caller::Found))
    }

    /// The caller with these attributes, for which the application vouches. `None` if none has a value.
    #[inline]
    pub fn stated<'a>(
        &self,
        values: impl Iterator<Item = (&'a Attribute, &'a str)>,
    ) -> Option<Caller<'static>> {
        self.claims.verified(values.map(|(attribute, value)| (attribute, value.into()))).map(Caller::Found)
    }

    /// Removes the headers that the upstream could take for an auth proxy's, though none has set them.
    #[inline]
    pub fn strip_unverified(&self, headers: &mut HeaderMap, peer: IpAddr) {
        let policy = self.limiter.policy();
        for (_, header) in &policy.identity.proxy_headers {
            let is_trusted = policy.address.trusts(peer);
            let is_forged =
                |name: &&HeaderName| reads_alike(name, header) && !(is_trusted && *name == header);
            let forged: Vec<HeaderName> = headers.keys().filter(is_forged).cloned().collect();
            for name in forged {
                headers.remove(name);
            }
        }
    }

    #[inline]
    fn holder(&self, digest: &KeyDigest) -> Option<Caller<'_>> {
        let listed = self.limiter.policy().identity.keys.get(digest).map(Caller::Listed);
        listed.or_else(|| self.limiter.stored_key(digest).map(Caller::Found))
    }

    /// The highest in rank of `best` and the holders of tokens and of the application's own credentials.
    async fn best_of(
        &self,
        mut best: Option<Arc<Verified>>,
        credentials: Credentials<'_>,
        ip: IpAddr,
    ) -> Result<Option<Arc<Verified>>, Refusal> {
        let now = self.limiter.now();
        let mut unknown = SmallVec::<&Credential<'_>, 2>::new();
        for credential in credentials.iter() {
            let mut found = match &self.sessions {
                Some(sessions) if credential.may_be_token() => sessions.verify(credential, now).await?,
                _ => None,
            };
            if let (None, Some(lookup)) = (&found, &self.lookup)
                && credential.may_be_looked_up()
            {
                match lookup.cached(credential, now) {
                    Some(answer) => found = answer,
                    None => unknown.push(credential),
                }
            }
            if is_key(found.as_deref()) {
                return Ok(found);
            }
            best = best.or(found);
        }
        for credential in unknown {
            // Only a key would outrank what is known, and a cookie holds none.
            let Some(lookup) = self.lookup.as_ref().filter(|_| best.is_none() || !credential.is_cookie())
            else {
                continue;
            };
            let found = Box::pin(lookup.ask(credential, ip, &self.limiter)).await?;
            if is_key(found.as_deref()) {
                return Ok(found);
            }
            best = best.or(found);
        }
        Ok(best)
    }

    fn vouched_for(&self, headers: &HeaderMap, peer: IpAddr) -> Result<Option<Arc<Verified>>, Refusal> {
        let policy = self.limiter.policy();
        let sources = &policy.identity.proxy_headers;
        if sources.is_empty() || !policy.address.trusts(peer) {
            return Ok(None);
        }
        // A proxy that adds its line to the client's leaves no way to tell whose is whose.
        if let Some((_, name)) = sources.iter().find(|(_, name)| headers.get_all(name).iter().count() > 1) {
            return Err(Refusal::new(
                Reason::BadRequest,
                format!("The header {name} is sent more than once."),
            ));
        }
        let values = sources.iter().filter_map(|(attribute, name)| {
            Some((attribute, String::from_utf8_lossy(headers.get(name)?.as_bytes())))
        });
        Ok(self.claims.verified(values))
    }
}

fn is_key(caller: Option<&Verified>) -> bool {
    caller.is_some_and(|caller| caller.identity().auth() == Auth::ApiKey)
}

/// Some backends read `Remote_User` as `Remote-User`.
fn reads_alike(one: &HeaderName, other: &HeaderName) -> bool {
    one.as_str().split(['-', '_']).eq(other.as_str().split(['-', '_']))
}

fn is_private(address: IpAddr) -> bool {
    match address {
        // The last range is that of carrier-grade NAT, which cloud networks use too.
        IpAddr::V4(ip) => ip.is_private() || ip.is_loopback() || matches!(ip.octets(), [100, 64..128, ..]),
        IpAddr::V6(ip) => ip.is_unique_local() || ip.is_loopback(),
    }
}
