//! What a handler can read of the decision on its request.

use std::net::IpAddr;

use pegel_core::{Check, Decision, Identity, Request, Timestamp};
use pegel_limiter::Limiter;

/// The decision that let a request in. The layer puts it among the request's extensions.
#[derive(Clone, Debug)]
pub struct Admitted {
    limiter: Limiter,
    identity: Identity,
    ip: IpAddr,
    /// Each with its limit's index.
    quotas: Vec<(usize, Quota)>,
}

/// Where a caller stands on one limit, this request counted. Money is in units of 10⁻⁹ of the currency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// The amount in force, after plans and overrides.
    pub amount: u64,
    /// What is left.
    pub remaining: u64,
    /// When the window ends, the oldest request leaves it, or the bucket is full.
    pub resets_at: Timestamp,
    /// The limit would have refused the request, and is a shadow.
    pub is_over: bool,
}

impl Admitted {
    pub(super) fn new(limiter: &Limiter, request: &Request<'_>, ip: IpAddr, decision: &Decision<'_>) -> Self {
        let quota = |check: &Check<'_>| Quota {
            amount: check.terms.amount,
            remaining: check.remaining(),
            resets_at: check.standing.resets_at,
            is_over: check.is_over,
        };
        let quotas = decision.checks.iter().map(|check| (check.limit.index, quota(check))).collect();
        Self { limiter: limiter.clone(), identity: request.identity.clone(), ip, quotas }
    }

    /// The caller's verified attributes. An exempt request has none.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The client's address, as `trusted_proxies` gives it.
    pub fn ip(&self) -> IpAddr {
        self.ip
    }

    /// Where the caller stands on the limit with this name, if it applied.
    pub fn quota(&self, limit: &str) -> Option<Quota> {
        self.quotas().find(|(name, _)| *name == limit).map(|(_, quota)| quota)
    }

    /// Every limit that applied, by name.
    pub fn quotas(&self) -> impl Iterator<Item = (&str, Quota)> {
        let limits = &self.limiter.policy().limits;
        self.quotas.iter().filter_map(|(index, quota)| Some((limits.get(*index)?.name.as_str(), *quota)))
    }
}
