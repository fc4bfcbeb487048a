//! What a caller is told of a decision.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body::Body;
use pegel_core::limit::StatusPattern;
use pegel_core::style::Ulid;
use pegel_core::{Decision, Refusal, Request};
use pegel_limiter::Ticket;

use super::{Event, Gate};
use crate::bodies::PEGEL_COST;
use crate::idempotency::Outcome;
use crate::{BoxError, ResponseBody, grpc};

/// A decided request. The gate's observer learns of it when it is dropped, even if no answer was ever given.
pub struct Exchange<'a> {
    gate: &'a Gate,
    request: &'a Request<'a>,
    origin: Option<&'a HeaderValue>,
    /// The decision.
    pub decision: Decision<'a>,
    /// The requests that were decided together, where there are several.
    pub parts: &'a [Request<'a>],
    status: Option<StatusCode>,
    trace_id: Option<Ulid>,
    /// Whether Pegel's own answer must be in gRPC's terms.
    pub(super) is_grpc: bool,
}

impl<'a> Exchange<'a> {
    /// `origin` is the request's `Origin` header.
    #[inline]
    pub fn new(
        gate: &'a Gate,
        request: &'a Request<'a>,
        decision: Decision<'a>,
        origin: Option<&'a HeaderValue>,
    ) -> Self {
        Self { gate, request, origin, decision, parts: &[], status: None, trace_id: None, is_grpc: false }
    }

    /// The answer to a refused request.
    pub fn refused(&mut self) -> Response<Bytes> {
        let trace_id = Ulid::from_parts(self.decision.now.micros() / 1_000, fastrand::u128(..));
        let policy = self.gate.policy();
        let mut response = policy.response.refuse(&self.decision, trace_id);
        if let Some(origin) = self.origin {
            policy.cors.allow(origin, response.headers_mut());
        }
        (self.status, self.trace_id) = (Some(response.status()), Some(trace_id));
        self.gate.refusal_log.write(&self.gate.limiter, self.request, &self.decision, trace_id);
        if self.is_grpc {
            grpc::translate(&mut response, &policy.response.message(&self.decision).unwrap_or_default());
        }
        response
    }

    /// Adds the limit headers to the answer of an admitted request, after any refund that its status brings.
    #[inline]
    pub fn answered(&mut self, status: StatusCode, headers: &mut HeaderMap, ticket: &mut Ticket) {
        self.status = Some(status);
        if !ticket.is_empty() {
            ticket.answered(status.as_u16());
            self.show_refunds(status);
        }
        // The request was admitted, so only a shadow limit can be over.
        for check in self.decision.checks.iter().filter(|check| check.is_over) {
            self.gate.refusal_log.write_shadow(
                &self.gate.limiter,
                self.request,
                &check.limit.name,
                self.decision.now,
            );
        }
        if !self.decision.checks.is_empty() {
            let policy = self.gate.policy();
            policy.response.add_headers(&self.decision, status, headers);
            if self.origin.is_some() {
                policy.cors.expose(headers);
            }
        }
    }

    /// What the client gets for a request that was forwarded.
    #[inline]
    pub(super) fn conclude<R: Body<Data = Bytes, Error: Into<BoxError>>>(
        &mut self,
        answer: Outcome<R>,
        mut ticket: Ticket,
    ) -> Response<ResponseBody<R>> {
        let mut response = match answer {
            Ok(response) => response,
            Err(failure) => {
                if !failure.was_sent {
                    ticket.cancel_attempts();
                }
                return self.failed(failure.refusal, &mut ticket).map(ResponseBody::whole);
            }
        };
        let status = response.status();
        // The meter has taken it only where the caller has a budget.
        if self.gate.policy().pricing.currency().is_some() {
            response.headers_mut().remove(PEGEL_COST);
        }
        self.answered(status, response.headers_mut(), &mut ticket);
        if !ticket.is_empty() {
            response.body_mut().hold(ticket, status);
        }
        response
    }

    pub(super) fn show_refunds(&mut self, status: StatusCode) {
        for check in &mut self.decision.checks {
            if StatusPattern::any_covers(&check.limit.refund, status.as_u16()) {
                check.standing.used = check.standing.used.saturating_sub(check.terms.cost);
            }
        }
    }

    /// Adds the limit headers for an admitted request whose answer is not Pegel's to see.
    #[inline]
    pub fn passed(&self, headers: &mut HeaderMap) {
        if !self.decision.checks.is_empty() {
            self.gate.policy().response.add_headers(&self.decision, StatusCode::OK, headers);
        }
    }

    /// Pegel's own answer to a request that was admitted, and has no answer from upstream.
    pub fn failed(&mut self, refusal: Refusal, ticket: &mut Ticket) -> Response<Bytes> {
        let status = refusal.reason.status();
        self.decision.refusal = Some(refusal);
        let mut response = self.refused();
        self.decision.refusal = None;
        self.origin = None;
        self.answered(status, response.headers_mut(), ticket);
        response
    }
}

impl Drop for Exchange<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(observer) = &self.gate.observer {
            let Self { request, decision, parts, status, trace_id, .. } = self;
            observer.observe(&Event {
                limiter: &self.gate.limiter,
                request,
                parts,
                decision,
                status: *status,
                trace_id: *trace_id,
            });
        }
    }
}
