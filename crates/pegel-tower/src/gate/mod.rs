//! The way of one HTTP request through a policy. The layer and the gateway both take it.

mod admitted;
mod answer;
mod course;
mod inspect;
mod keyed;
mod measure;
mod observer;
mod question;
mod refusal_log;

use std::net::IpAddr;
use std::sync::Arc;

pub use admitted::Admitted;
pub use answer::Exchange;
use bytes::Bytes;
use compact_str::CompactString;
use http::header::{ACCESS_CONTROL_REQUEST_METHOD, CONTENT_LENGTH, ORIGIN, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, Response};
use http_body::Body;
pub use observer::{Event, Observer};
use pegel_core::policy::IdempotencyPolicy;
use pegel_core::{Attribute, Auth, Decision, Identity, Policy, Reason, Refusal, Request, Verified};
use pegel_limiter::{Admission, Limiter, Ticket};
pub use question::Passage;
use refusal_log::RefusalLog;

use crate::body::BodyBuffers;
use crate::idempotency::{self, Runs};
use crate::identity::{Caller, Identifier, IdentityError};
use crate::metering::Metering;
use crate::{BoxError, Failure, RequestBody, ResponseBody, grpc};

/// Applies one policy to HTTP requests. A reload makes a new gate.
pub struct Gate {
    limiter: Limiter,
    identifier: Identifier,
    buffers: BodyBuffers,
    metering: Metering,
    runs: Runs,
    refusal_log: Arc<RefusalLog>,
    observer: Option<Arc<dyn Observer>>,
    informs_handlers: bool,
}

impl Gate {
    /// Takes over the caches, buffers and observer of `earlier`.
    ///
    /// # Errors
    /// The policy's `[identity]` cannot be put to work.
    pub fn new(limiter: Limiter, earlier: Option<&Self>) -> Result<Self, IdentityError> {
        let server = &limiter.policy().server;
        let mut buffers = BodyBuffers::new(server.max_body, server.max_buffered, server.body_timeout.into());
        if let Some(earlier) = earlier {
            buffers = buffers.sharing(&earlier.buffers);
        }
        Ok(Self {
            identifier: Identifier::new(&limiter, earlier.map(|earlier| &earlier.identifier))?,
            refusal_log: earlier.map_or_default(|earlier| Arc::clone(&earlier.refusal_log)),
            metering: earlier.map_or_default(|earlier| earlier.metering.clone()),
            runs: earlier.map_or_default(|earlier| earlier.runs.clone()),
            observer: earlier.and_then(|earlier| earlier.observer.clone()),
            informs_handlers: false,
            buffers,
            limiter,
        })
    }

    /// Tells `observer` of every request.
    #[must_use]
    pub fn observed_by(self, observer: Arc<dyn Observer>) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// Puts an [`Admitted`] into each request that it forwards.
    pub(crate) fn informing_handlers(self) -> Self {
        Self { informs_handlers: true, ..self }
    }

    /// The limiter.
    #[inline]
    pub fn limiter(&self) -> &Limiter {
        &self.limiter
    }

    /// The policy.
    #[inline]
    pub fn policy(&self) -> &Policy {
        self.limiter.policy()
    }

    /// What works out addresses and callers.
    #[inline]
    pub fn identifier(&self) -> &Identifier {
        &self.identifier
    }

    /// Decides a request from `peer`, and passes it to `forward` with its upstream's index if it is admitted.
    ///
    /// An [`Identity`] among the request's extensions counts as verified. The response's body holds the request's
    /// places until it ends. `forward` must do nothing until its future is polled: a request that loses the race
    /// for its idempotency key only drops it.
    pub async fn handle<B, R, F, Forwarded>(
        &self,
        request: http::Request<B>,
        peer: IpAddr,
        forward: F,
    ) -> Response<ResponseBody<R>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>>,
        R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
        F: FnOnce(http::Request<RequestBody<B>>, Option<usize>) -> Forwarded,
        Forwarded: Future<Output = Result<Response<R>, Failure>> + Send + 'static,
    {
        let (mut head, body) = request.into_parts();
        let mut body = RequestBody::streaming(body);
        // The head goes upstream, and these are still needed when the answer comes.
        let (method, uri, origin) =
            (head.method.clone(), head.uri.clone(), head.headers.get(ORIGIN).cloned());
        let ip = self.identifier.client(peer, &head.headers);
        let mut request = Request::new(method.as_str(), uri.path()).from_address(ip);
        let stated = head.extensions.get::<Identity>().map(|own| Caller::Found(Arc::new(own.clone().into())));
        let (caller, passage) = self.recognise(&mut request, &head.headers, Some(peer), stated).await;
        request.identity = caller.identity();

        let (mut upstream, mut course) = (None, None);
        let Admission { decision, ticket } =
            match self.way(&head.headers, &mut request, passage, &mut upstream) {
                Way::Plain => self.limiter.admit(&request).await,
                Way::Unlimited(refusal) => unlimited(&self.limiter, refusal.map(|refusal| *refusal)),
                Way::Refused(refusal) => Box::pin(self.refuse_early(&mut request, *refusal)).await,
                Way::Preflight => {
                    self.strip_preflight(&mut head.headers, &mut body);
                    Box::pin(self.decide(&mut request, Passage::Preflight)).await
                }
                Way::Inspected => {
                    Box::pin(self.admit_inspected(&mut head, &mut body, &mut request, &mut course)).await
                }
                Way::Keyed(keys) => {
                    Box::pin(self.admit_keyed(keys, &mut head, &mut body, &mut request, &mut course)).await
                }
            };
        let mut exchange = Exchange::new(self, &request, decision, origin.as_ref());
        exchange.is_grpc = grpc::is_call(head.version, &head.headers);
        if !exchange.decision.is_admitted() {
            return exchange.refused().map(ResponseBody::whole);
        }

        if self.informs_handlers {
            head.extensions.insert(Admitted::new(&self.limiter, &request, ip, &exchange.decision));
        }
        self.identifier.strip_unverified(&mut head.headers, peer);
        replace_identity_headers(&mut head.headers, &caller);
        let forward = || forward(http::Request::from_parts(head, body), upstream);
        if let Some(course) = course {
            return Box::pin(self.follow(*course, &request, &mut exchange, ticket, forward)).await;
        }
        let answer = forward().await.map(|response| response.map(ResponseBody::relayed));
        exchange.conclude(answer, ticket)
    }

    /// Answers a request that is too malformed to be decided.
    pub fn refuse<B, R>(&self, request: &http::Request<B>, refusal: &Refusal) -> Response<ResponseBody<R>> {
        let decision = Decision::without_limits(self.limiter.now(), Some(refusal.clone()));
        let facts = Request::new(request.method().as_str(), request.uri().path());
        Exchange::new(self, &facts, decision, request.headers().get(ORIGIN))
            .refused()
            .map(ResponseBody::whole)
    }

    /// Sets the index of the request's `upstream`, and says how the request is decided.
    #[inline]
    fn way(
        &self,
        headers: &HeaderMap,
        request: &mut Request<'_>,
        passage: Passage,
        upstream: &mut Option<usize>,
    ) -> Way<'_> {
        let (policy, is_spared) = (self.policy(), !matches!(passage, Passage::Limited));
        if let Passage::Refused(refusal) = passage {
            return Way::Refused(refusal);
        }
        match policy.upstreams.choose(&request.target, request.identity.auth() != Auth::Anonymous, is_spared)
        {
            Ok(chosen) => *upstream = chosen,
            Err(refusal) if is_spared => return Way::Unlimited(Some(Box::new(refusal))),
            Err(refusal) => return Way::Refused(Box::new(refusal)),
        }
        match passage {
            Passage::Exempt => Way::Unlimited(None),
            Passage::Preflight => Way::Preflight,
            _ if let Some(keys) = idempotency::applying(policy, request, headers) => Way::Keyed(keys),
            _ if policy.reads_bodies() && !self.needs(request, |_| true).is_empty() => Way::Inspected,
            _ => Way::Plain,
        }
    }

    /// A browser's preflight has neither a body nor credentials. With them, it would be a way around every limit.
    fn strip_preflight<B>(&self, headers: &mut HeaderMap, body: &mut RequestBody<B>) {
        *body = RequestBody::default();
        for name in [CONTENT_LENGTH, TRANSFER_ENCODING] {
            headers.remove(name);
        }
        for name in self.policy().identity.credential_headers() {
            headers.remove(name);
        }
    }

    /// Insists on a credential where the policy does, and reads the attributes that headers give.
    #[inline]
    fn screen_caller(
        &self,
        headers: &HeaderMap,
        identity: &Identity,
        attributes: &mut Vec<(Attribute, CompactString)>,
    ) -> Result<(), Refusal> {
        let policy = self.policy();
        if policy.identity.required && identity.auth() == Auth::Anonymous {
            return Err(Reason::Unauthorized.into());
        }
        policy.attributes.from_headers(headers, attributes)
    }

    /// The decision on a request that is refused before its body is read.
    ///
    /// A 401 counts against the limits that an anonymous caller has, so that keys cannot be guessed at full speed.
    pub async fn refuse_early(&self, request: &mut Request<'_>, refusal: Refusal) -> Admission<'_> {
        request.is_body_pending = true;
        let decision = match refusal.reason {
            Reason::Unauthorized => self.limiter.turn_away(request, refusal).await,
            _ => self.limiter.refuse(request, refusal).await,
        };
        Admission { decision, ticket: Ticket::default() }
    }
}

/// How a request is decided. Every request's future holds one, so it stays small.
enum Way<'p> {
    /// By the limits, on its head alone.
    Plain,
    /// By the limits, once they know its body or price.
    Inspected,
    /// The same, unless its idempotency key has an answer.
    Keyed(&'p IdempotencyPolicy),
    Preflight,
    /// No limit takes part.
    Unlimited(Option<Box<Refusal>>),
    Refused(Box<Refusal>),
}

fn unlimited(limiter: &Limiter, refusal: Option<Refusal>) -> Admission<'_> {
    Admission { decision: Decision::without_limits(limiter.now(), refusal), ticket: Ticket::default() }
}

fn is_preflight(method: &str, headers: &HeaderMap) -> bool {
    method == "OPTIONS" && headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
}

/// Some backends read `Pegel_User` as `Pegel-User`, so both spellings go.
#[inline]
fn replace_identity_headers(headers: &mut HeaderMap, caller: &Verified) {
    let is_ours = |name: &&HeaderName| {
        matches!(name.as_str().as_bytes(), [b'p', b'e', b'g', b'e', b'l', b'-' | b'_', ..])
    };
    let forged: Vec<HeaderName> = headers.keys().filter(is_ours).cloned().collect();
    for name in forged {
        headers.remove(name);
    }
    for (name, value) in caller.headers() {
        // A client may have filled the map.
        _ = headers.try_insert(name.clone(), value.clone());
    }
}

impl std::fmt::Debug for Gate {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Gate").field("limiter", &self.limiter).finish_non_exhaustive()
    }
}
