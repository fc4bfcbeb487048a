//! Stand-ins for what a cargo feature leaves out. None can be made, so a policy that needs one is refused.

use std::sync::Arc;

use pegel_core::{Refusal, Timestamp, Verified};

use super::IdentityError;
use super::claims::Claims;
use super::credentials::Credential;

type Answer = Option<Arc<Verified>>;

#[cfg(not(feature = "jwt"))]
pub(super) enum Sessions {}

#[cfg(not(feature = "jwt"))]
impl Sessions {
    pub(super) fn new(_: &pegel_core::policy::SessionPolicy, _: &Arc<Claims>) -> Result<Self, IdentityError> {
        Err(IdentityError::MissingFeature { setting: "identity.sessions", feature: "jwt" })
    }

    pub(super) async fn verify(&self, _: &Credential<'_>, _: Timestamp) -> Result<Answer, Refusal> {
        match *self {}
    }
}

#[cfg(not(feature = "remote-identity"))]
pub(super) enum Lookup {}

#[cfg(not(feature = "remote-identity"))]
impl Lookup {
    pub(super) fn new(_: &pegel_core::policy::LookupPolicy, _: &Arc<Claims>) -> Result<Self, IdentityError> {
        Err(IdentityError::MissingFeature { setting: "identity.lookup", feature: "remote-identity" })
    }

    pub(super) fn cached(&self, _: &Credential<'_>, _: Timestamp) -> Option<Answer> {
        match *self {}
    }

    pub(super) async fn ask(
        &self,
        _: &Credential<'_>,
        _: std::net::IpAddr,
        _: &pegel_limiter::Limiter,
    ) -> Result<Answer, Refusal> {
        match *self {}
    }
}

#[cfg(feature = "jwt")]
pub(super) enum Jwks {}

#[cfg(feature = "jwt")]
impl Jwks {
    pub(super) fn new(_: &str, _: Vec<jsonwebtoken::Algorithm>) -> Result<Self, IdentityError> {
        Err(IdentityError::MissingFeature {
            setting: "identity.sessions.jwks_url",
            feature: "remote-identity",
        })
    }

    pub(super) fn version(&self, _: Timestamp) -> Option<u64> {
        match *self {}
    }

    pub(super) async fn open(
        &self,
        _: &jsonwebtoken::Header,
        _: &[u8],
        _: Timestamp,
    ) -> Result<(Option<serde_json::Value>, u64), Refusal> {
        match *self {}
    }
}
