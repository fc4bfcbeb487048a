//! What the entries of Envoy's descriptors say of a request.

use std::borrow::Cow;
use std::net::IpAddr;

use http::{HeaderMap, HeaderName, HeaderValue};
use pegel_core::limit::Limit;
use pegel_core::policy::Descriptors;
use pegel_core::{Attribute, Policy, Request};
use pegel_tower::Gate;
use smallvec::SmallVec;

use super::messages::Descriptor;
use crate::decide::stated::{NO_PATH, Stated};

/// The keys and values of one descriptor.
pub(super) struct Entries<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

#[derive(Clone, Default)]
pub(super) struct Description<'a> {
    pub(super) stated: Stated<'a>,
    pub(super) peer: Option<IpAddr>,
    method: Option<&'a str>,
    path: Option<&'a str>,
    /// The attributes that the descriptor itself gives.
    own: SmallVec<&'a Attribute, 2>,
}

impl<'a> Entries<'a> {
    pub(super) fn of(descriptor: &'a Descriptor) -> Self {
        let text = String::from_utf8_lossy;
        Self(descriptor.entries.iter().map(|entry| (text(&entry.key), text(&entry.value))).collect())
    }

    fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// The request's headers, from entries such as `header:x-api-key`.
    pub(super) fn headers(all: &[Self]) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (key, value) in all.iter().flat_map(Self::iter) {
            if let Some(Ok(name)) = key.strip_prefix("header:").map(HeaderName::try_from)
                && let Ok(value) = HeaderValue::try_from(value)
            {
                headers.insert(name, value);
            }
        }
        headers
    }

    /// Gives `request` the descriptor's name and values, if the policy has a name for it.
    pub(super) fn name(&self, policy: &Policy, domain: &str, request: &mut Request<'_>) {
        let Some(name) = policy.decide.descriptors.name(domain, self.iter()) else { return };
        // An operator can type this, and no two lists of values read the same.
        let escaped = self.iter().map(|(_, value)| value.replace('\\', r"\\").replace(',', r"\,"));
        let values = escaped.collect::<Vec<_>>().join(",");
        request.attributes.extend([(Descriptors::NAME, name.clone()), (Descriptors::ENTRIES, values.into())]);
    }
}

impl<'a> Description<'a> {
    /// Where descriptors disagree, the first counts.
    pub(super) fn of_all(policy: &'a Policy, all: &'a [Entries<'a>]) -> Self {
        all.iter().rev().fold(Self::default(), |others, entries| others.with(policy, entries))
    }

    /// This description with `entries` on top. Keys that mean nothing to the policy are passed over.
    pub(super) fn with(&self, policy: &'a Policy, entries: &'a Entries<'a>) -> Self {
        let mut next = Self { own: SmallVec::new(), ..self.clone() };
        for (key, value) in entries.iter() {
            match key {
                "method" => next.method = Some(value),
                "path" => next.path = Some(value),
                "remote_address" | "ip" => {
                    next.peer = value.parse().ok();
                    next.own.push(&Attribute::Ip);
                }
                _ => next.own.extend(next.stated.set(policy, key, value)),
            }
        }
        next
    }

    pub(super) fn request(&self, gate: &Gate, headers: &HeaderMap) -> Request<'a> {
        let ip = self.peer.map(|peer| gate.identifier().client(peer, headers));
        Request { ip, ..Request::new(self.method.unwrap_or("GET"), self.path.unwrap_or(NO_PATH)) }
    }

    /// Whether `limit` selects or counts `request` by something that this descriptor itself gives.
    pub(super) fn speaks_of(&self, limit: &Limit, request: &Request<'_>) -> bool {
        let selecting = limit.when.iter().map(|condition| &condition.attribute);
        let counting = limit.per.parts(request).into_iter().map(|(attribute, _)| attribute);
        selecting.chain(counting).any(|attribute| {
            self.own.contains(&attribute) || [Descriptors::NAME, Descriptors::ENTRIES].contains(attribute)
        })
    }
}
