//! Deciding a request that does not pass through the gate: an application or a proxy describes it.

use std::net::{IpAddr, Ipv4Addr};

use http::HeaderMap;
use http::header::ORIGIN;
use pegel_core::policy::PREFLIGHT_GUARD;
use pegel_core::{Decision, Refusal, Request};
use pegel_limiter::{Admission, Ticket};

use super::{Gate, is_preflight, unlimited};
use crate::identity::Caller;

/// The address of a client that nobody named.
const UNKNOWN: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// What a request's head says about its way through the limits.
#[derive(Clone, Debug)]
pub enum Passage {
    /// The limits decide it.
    Limited,
    /// It is spared all limits.
    Exempt,
    /// It is a CORS preflight, which has a limit of its own.
    Preflight,
    /// It is refused before any limit.
    Refused(Box<Refusal>),
}

impl Gate {
    /// The first step: finds the caller, and adds the attributes that `headers` give to `request`.
    ///
    /// `peer` sent the headers. A `stated` caller counts as verified, and no credential is read then.
    #[inline]
    pub async fn recognise<'g>(
        &'g self,
        request: &mut Request<'_>,
        headers: &HeaderMap,
        peer: Option<IpAddr>,
        stated: Option<Caller<'g>>,
    ) -> (Caller<'g>, Passage) {
        if self.policy().is_exempt(&request.target) {
            return (Caller::anonymous(), Passage::Exempt);
        }
        if is_preflight(request.target.method(), headers) && headers.contains_key(ORIGIN) {
            request.is_preflight = true;
            return (Caller::anonymous(), Passage::Preflight);
        }
        let caller = match stated {
            Some(caller) => Ok(caller),
            None => {
                self.identifier
                    .identify(headers, peer.unwrap_or(UNKNOWN), request.ip.unwrap_or(UNKNOWN))
                    .await
            }
        };
        let refused = |refusal| Passage::Refused(Box::new(refusal));
        match caller {
            Ok(caller) => {
                let screened = self.screen_caller(headers, caller.identity(), &mut request.attributes);
                (caller, screened.map_or_else(refused, |()| Passage::Limited))
            }
            Err(refusal) => (Caller::anonymous(), refused(refusal)),
        }
    }

    /// The second step, once `request` has its caller's identity. An [`Exchange`](super::Exchange) words the outcome.
    #[inline]
    pub async fn decide(&self, request: &mut Request<'_>, passage: Passage) -> Admission<'_> {
        match passage {
            Passage::Limited => self.limiter.admit(request).await,
            Passage::Exempt => unlimited(&self.limiter, None),
            Passage::Refused(refusal) => Box::pin(self.refuse_early(request, *refusal)).await,
            Passage::Preflight => {
                let Admission { mut decision, .. } =
                    Box::pin(self.limiter.guard(PREFLIGHT_GUARD, request)).await;
                if decision.is_admitted() {
                    decision.checks.clear();
                }
                Admission { decision, ticket: Ticket::default() }
            }
        }
    }

    /// The second step without charging anything.
    pub async fn try_out(&self, request: &Request<'_>, passage: Passage) -> Decision<'_> {
        match passage {
            Passage::Limited => self.limiter.dry_run(request).await,
            Passage::Exempt | Passage::Preflight => unlimited(&self.limiter, None).decision,
            Passage::Refused(refusal) => unlimited(&self.limiter, Some(*refusal)).decision,
        }
    }
}
