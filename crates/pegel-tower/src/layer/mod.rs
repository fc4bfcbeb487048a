//! The gate as a tower layer.

mod service;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::Extensions;
use pegel_limiter::{Clock, Identity, Limiter, Policy, PolicyError};
pub use service::PegelService;

use crate::Gate;
use crate::identity::IdentityError;

/// A layer cannot be set up or reloaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The policy cannot be read, or has faults.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// The store cannot be used.
    #[error(transparent)]
    Store(#[from] pegel_limiter::Error),
    /// The policy's `[identity]` cannot be put to work.
    #[error(transparent)]
    Identity(#[from] IdentityError),
}

type Finder<T> = Arc<dyn Fn(&Extensions) -> Option<T> + Send + Sync>;

/// Enforces a policy in front of a service. Clones share their counters and their policy.
///
/// The [crate's documentation](crate) has an example.
#[derive(Clone)]
pub struct PegelLayer {
    gate: Arc<ArcSwap<Gate>>,
    find_peer: Finder<IpAddr>,
    find_identity: Option<Finder<Identity>>,
}

impl PegelLayer {
    /// Reads a policy file, and opens the store that it names.
    ///
    /// # Errors
    /// The policy has faults, or its store cannot be used.
    pub async fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open(pegel_limiter::load_policy(path)?).await
    }

    /// Opens the store that `policy` names.
    ///
    /// # Errors
    /// The store cannot be used, or the policy needs a cargo feature that is off.
    pub async fn open(policy: Policy) -> Result<Self, Error> {
        Self::new(Limiter::open(policy, Clock::system()).await?)
    }

    /// Enforces the policy of a limiter that is open already, such as one with a clock for tests.
    ///
    /// # Errors
    /// The policy names an unusable key, needs a cargo feature that is off, or has `[idempotency]` and no store.
    pub fn new(limiter: Limiter) -> Result<Self, Error> {
        let gate = gate(limiter, None)?;
        Ok(Self {
            gate: Arc::new(ArcSwap::from_pointee(gate)),
            find_peer: Arc::new(peer),
            find_identity: None,
        })
    }

    /// Takes the caller from what an earlier layer left among the request's extensions. It counts as verified.
    ///
    /// Where `find` gives `None`, the policy's `[identity]` applies.
    #[must_use]
    pub fn identity_from(
        self,
        find: impl Fn(&Extensions) -> Option<Identity> + Send + Sync + 'static,
    ) -> Self {
        Self { find_identity: Some(Arc::new(find)), ..self }
    }

    /// Says where the server keeps the address of a connection's other end.
    ///
    /// By default that is axum's `ConnectInfo<SocketAddr>` or a plain [`SocketAddr`]. A request without one gets
    /// 503, since all anonymous callers would otherwise count as one.
    #[must_use]
    pub fn peer_from(self, find: impl Fn(&Extensions) -> Option<IpAddr> + Send + Sync + 'static) -> Self {
        Self { find_peer: Arc::new(find), ..self }
    }

    /// Puts `policy` in force for this layer, its clones and their services. Usage is kept.
    ///
    /// # Errors
    /// The policy cannot take over, and the old one stays in force.
    pub async fn reload(&self, policy: Policy) -> Result<(), Error> {
        let earlier = self.gate.load_full();
        let limiter = earlier.limiter().with_policy(policy).await?;
        self.gate.store(Arc::new(gate(limiter, Some(&earlier))?));
        Ok(())
    }

    /// The limiter of the policy in force. [Close](Limiter::close) it when the server has stopped.
    pub fn limiter(&self) -> Limiter {
        self.gate.load().limiter().clone()
    }
}

fn gate(limiter: Limiter, earlier: Option<&Gate>) -> Result<Gate, Error> {
    if limiter.policy().idempotency.is_some() && !limiter.has_records() {
        return Err(pegel_limiter::Error::Ephemeral.into());
    }
    Ok(Gate::new(limiter, earlier)?.informing_handlers())
}

fn peer(extensions: &Extensions) -> Option<IpAddr> {
    #[cfg(feature = "axum")]
    if let Some(peer) = extensions.get::<axum::extract::ConnectInfo<SocketAddr>>() {
        return Some(peer.ip());
    }
    extensions.get().map(SocketAddr::ip)
}

impl<S> tower_layer::Layer<S> for PegelLayer {
    type Service = PegelService<S>;

    fn layer(&self, inner: S) -> PegelService<S> {
        PegelService::new(self.clone(), inner)
    }
}

impl fmt::Debug for PegelLayer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PegelLayer").field("gate", &self.gate).finish_non_exhaustive()
    }
}
