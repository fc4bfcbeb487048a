//! Watching what a gate decides.

use http::StatusCode;
use pegel_core::style::Ulid;
use pegel_core::{Check, Decision, Request};
use pegel_limiter::Limiter;

/// Learns of every request, for metrics and logs. It runs on the request's thread and must not block.
pub trait Observer: Send + Sync {
    /// A request has got the head of its answer, or its client has left.
    fn observe(&self, event: &Event<'_>);
}

/// One request and what became of it.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// The limiter that decided it.
    pub limiter: &'a Limiter,
    /// What the limits knew of it.
    pub request: &'a Request<'a>,
    /// The requests that were decided together, where there are several.
    pub parts: &'a [Request<'a>],
    /// The decision. For an exempt request it has no checks.
    pub decision: &'a Decision<'a>,
    /// The answer's status, unless the client left before it or the answer is not Pegel's to see.
    pub status: Option<StatusCode>,
    /// The id of an answer of Pegel's own.
    pub trace_id: Option<Ulid>,
}

impl<'a> Event<'a> {
    /// The request whose counter a check is about.
    pub fn request_of(&self, check: &Check<'_>) -> &'a Request<'a> {
        let is_it = |part: &&Request<'_>| {
            check.limit.per.subject(part, self.limiter.secret()).0 == check.terms.subject
        };
        self.parts.iter().find(is_it).unwrap_or(self.request)
    }
}
