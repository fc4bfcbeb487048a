//! `[decide]`: the listener that decides requests which do not pass through Pegel.

mod descriptors;
mod door;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

pub use descriptors::Descriptors;
pub use door::Door;
use schemars::JsonSchema;
use serde::Deserialize;

use super::address::Network;
use super::{Context, ListenAddress, OneOrMany, Policy, Tls, Token};
use crate::Span;

/// The listener of the decision API, forward auth and Envoy's rate limit service.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Decide {
    /// Its address. Without one it is off.
    pub listen: Option<ListenAddress>,
    /// Serves HTTPS with this certificate. With `client_ca`, callers need a certificate too.
    pub tls: Option<Tls>,
    /// Callers must send this as `Authorization: Bearer` or `Pegel-Token`.
    pub token: Option<Token>,
    /// The addresses and networks that may call. Default: all.
    allow: Option<OneOrMany<Network>>,
    /// The ways in that are served. Default: each that can enforce the whole policy.
    doors: Option<OneOrMany<Door>>,
    /// How long a lease of the decision API lasts unless it is renewed.
    pub lease: Span,
    /// Names for Envoy's descriptors, by domain. Limits select them with `when = { descriptor = "NAME" }`.
    pub descriptors: Descriptors,
}

impl Default for Decide {
    fn default() -> Self {
        Self {
            listen: None,
            tls: None,
            token: None,
            allow: None,
            doors: None,
            lease: Span::from_seconds(15),
            descriptors: Descriptors::default(),
        }
    }
}

impl Decide {
    /// The longest time that a lease can be taken or renewed for.
    pub const LONGEST_LEASE: Span = Span::from_seconds(86_400);

    pub(super) fn compile(mut self, context: &mut Context<'_>) -> Self {
        self.tls = self.tls.map(|tls| tls.compile("decide", context));
        self.descriptors.compile(context);
        if !(Span::from_seconds(1)..=Self::LONGEST_LEASE).contains(&self.lease) {
            context.problem(&["decide", "lease"], "a lease lasts from one second to one day");
        }
        if self.allow.as_ref().is_some_and(|networks| networks.is_empty()) {
            context.problem(&["decide", "allow"], "`allow` is empty, so nobody could call");
        }
        if let Err(message) = self.check_exposure() {
            context.problem(&["decide", "listen"], message);
        }
        self
    }

    /// Whether `doors` lists this one, or is left out.
    pub fn wants(&self, door: Door) -> bool {
        self.doors.as_ref().is_none_or(|doors| doors.contains(&door))
    }

    /// Whether a caller must show a token or a certificate.
    #[inline]
    pub fn asks_for_proof(&self) -> bool {
        self.token.is_some() || self.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some())
    }

    /// Whether `allow` lets this address call.
    #[inline]
    pub fn allows(&self, peer: IpAddr) -> bool {
        self.allow.as_ref().is_none_or(|networks| networks.iter().any(|network| network.0.contains(&peer)))
    }

    /// # Errors
    /// Other machines could call the listener unchecked.
    pub fn check_exposure(&self) -> Result<(), String> {
        match self.listen.filter(|listen| !listen.0.ip().to_canonical().is_loopback()) {
            Some(listen) if !self.asks_for_proof() && self.allow.is_none() => Err(format!(
                "whoever reaches {listen} could claim to be any caller, so `[decide]` needs a `token`, \
                 `tls.client_ca` or `allow`"
            )),
            _ => Ok(()),
        }
    }
}

impl Policy {
    /// Why `door` is not served; `None` if it is.
    pub fn why_closed(&self, door: Door) -> Option<String> {
        if self.decide.wants(door) {
            door.obstacles(self)
        } else {
            Some(format!("`decide.doors` does not list `{door}`"))
        }
    }

    /// Reports what `[decide]` asks for and the rest of the policy rules out.
    pub(super) fn check_doors(&self, context: &mut Context<'_>) {
        for (index, door) in self.decide.doors.iter().flat_map(|doors| doors.iter().enumerate()) {
            if let Some(obstacles) = door.obstacles(self) {
                context
                    .problem(&["decide", "doors", &index.to_string()], obstacles)
                    .help("the gateway and the tower layer enforce everything");
            }
        }
        for attribute in self.decide.descriptors.attributes() {
            if self.identity.verified.iter().chain(self.attributes.all()).any(|other| *other == attribute) {
                let message =
                    format!("named descriptors set the attribute `{attribute}`, which is defined already");
                context.problem(&["decide", "descriptors"], message).blame_key();
            }
        }
        self.decide.descriptors.check_use(&self.limits, context);
    }
}
