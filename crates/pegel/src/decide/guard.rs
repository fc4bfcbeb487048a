//! Who may call. Callers are trusted, since they say who a request comes from.

use std::net::IpAddr;

use http::StatusCode;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::request::Parts;
use pegel_core::policy::{Decide, Door, KeyDigest, key_digest};

use super::Fault;

#[derive(Clone)]
pub(super) struct Guard {
    /// Digests are compared, so the time that takes says nothing of the token.
    token: Option<KeyDigest>,
}

impl Guard {
    pub(super) fn new(settings: &Decide) -> Self {
        Self { token: settings.token.as_ref().map(|token| key_digest(token.reveal().as_bytes())) }
    }

    #[inline]
    pub(super) fn check(
        &self,
        door: Door,
        head: &Parts,
        peer: IpAddr,
        settings: &Decide,
    ) -> Result<(), Fault> {
        let forbidden = |message: &'static str| Err(Fault::new(StatusCode::FORBIDDEN, message));
        if !settings.allows(peer) {
            return forbidden("This address is not in `decide.allow`.");
        }
        if self.token.is_some_and(|token| shown_token(door, head).map(key_digest) != Some(token)) {
            let message = "Send `decide.token` as `Pegel-Token`, or outside forward auth as a bearer token.";
            return Err(Fault::new(StatusCode::UNAUTHORIZED, message));
        }
        match door {
            // Here `Origin` is the client's. A page can set the headers that forward auth needs only on its own
            // origin, which it reaches by pointing its own name at this machine.
            Door::ForwardAuth
                if peer.is_loopback() && !settings.asks_for_proof() && has_public_name(head) =>
            {
                forbidden(
                    "A web page could have sent this. Send Pegel's address as `Host`, or set `decide.token`.",
                )
            }
            // Browsers send it with every POST.
            Door::Check | Door::Envoy if head.headers.contains_key(ORIGIN) => {
                forbidden("Web pages may not call this listener, and this call has an `Origin` header.")
            }
            _ => Ok(()),
        }
    }
}

/// In forward auth, `Authorization` is the client's.
fn shown_token(door: Door, head: &Parts) -> Option<&[u8]> {
    head.headers.get("pegel-token").map(|token| token.as_bytes()).or_else(|| {
        let value = head.headers.get(AUTHORIZATION).filter(|_| door != Door::ForwardAuth)?;
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
    })
}

fn has_public_name(head: &Parts) -> bool {
    let host = head.uri.host().or_else(|| head.headers.get(HOST)?.to_str().ok()).unwrap_or_default();
    let name = host.split(':').next().unwrap_or_default();
    name.contains('.') && name.parse::<IpAddr>().is_err()
}
