//! Callers as an operator sees them. Account names never show in the clear.

use std::net::IpAddr;

use pegel_core::limit::{Limit, Rule};
use pegel_core::{Attribute, Identity, Money, Policy, Request, Subject, Value};
use pegel_limiter::Limiter;
use serde::{Deserialize, Serialize};

/// All that decides a caller's counters and amounts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub(crate) identity: Identity,
    pub(crate) ip: Option<IpAddr>,
    /// The attributes that a client chooses.
    pub(crate) chosen: Identity,
}

impl Profile {
    /// What `limit` knows of a request's caller.
    pub(super) fn for_limit(limit: &Limit, request: &Request<'_>) -> Self {
        let parts = limit.per.parts(request);
        let counts_by = |wanted: &Attribute| parts.iter().any(|(attribute, _)| *attribute == wanted);
        let chosen = request.attributes.iter().filter(|(attribute, _)| counts_by(attribute));
        Self {
            identity: request.identity.clone(),
            ip: request.ip.filter(|_| counts_by(&Attribute::Ip)),
            chosen: chosen.map(|(attribute, value)| (attribute.name(), value)).collect(),
        }
    }

    /// The smallest request that this caller could make.
    pub(crate) fn request(&self) -> Request<'_> {
        let attributes =
            self.chosen.iter().map(|(attribute, value)| (attribute.clone(), value.into())).collect();
        let request = Request::default().by(&self.identity).costing(1);
        Request { ip: self.ip, attributes, tokens: 1, spend: Money(1), ..request }
    }
}

/// Whether an attribute is what people type into a sign-in form. Now and then that is their password.
pub(super) fn is_private(policy: &Policy, attribute: &Attribute) -> bool {
    let guards =
        |limit: &Limit| matches!(limit.rule, Rule::Attempts(_)) && limit.per.attributes().contains(attribute);
    policy.attributes.all().any(|own| own == attribute)
        && (attribute.name() == "account" || policy.limits.iter().any(guards))
}

/// Stands for a subject whose name is private or unknown.
pub(crate) fn hashed_name(subject: Subject) -> String {
    format!("#{:016x}", subject.0[0])
}

/// An attribute's value, hashed if it is private.
pub(super) fn shown(limiter: &Limiter, attribute: &Attribute, value: Value<'_>) -> String {
    if is_private(limiter.policy(), attribute) {
        hashed_name(limiter.secret().subject(attribute, value))
    } else {
        value.to_string()
    }
}

/// Whose counter a request has on a limit: `key:k1`, `household:h1 + user:u1` or `global`.
pub(crate) fn subject_name(limiter: &Limiter, limit: &Limit, request: &Request<'_>) -> String {
    let parts = limit.per.parts(request).into_iter();
    let names: Vec<_> =
        parts.map(|(attribute, value)| format!("{attribute}:{}", shown(limiter, attribute, value))).collect();
    if names.is_empty() { "global".into() } else { names.join(" + ") }
}
