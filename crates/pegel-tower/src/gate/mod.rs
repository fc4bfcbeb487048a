//! The way of one HTTP request through a policy. The layer and the gateway both take it.

mod admitted;
mod answer;
mod inspect;
mod keyed;
mod observer;
mod question;
mod refusal_log;

use std::net::IpAddr;
use std::sync::Arc;

pub use admitted::Admitted;
pub use answer::Exchange;
use bytes::Bytes;
use compact_str::CompactString;
use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Response};
use http_body::Body;
pub use observer::{Event, Observer};
use pegel_core::policy::PREFLIGHT_GUARD;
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
            refusal_log: earlier.map(|earlier| Arc::clone(&earlier.refusal_log)).unwrap_or_default(),
            metering: earlier.map(|earlier| earlier.metering.clone()).unwrap_or_default(),
            runs: earlier.map(|earlier| earlier.runs.clone()).unwrap_or_default(),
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
    /// places until it ends.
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
        let is_preflight = origin.is_some() && is_preflight(method.as_str(), &head.headers);
        let is_exempt = self.policy().is_exempt(&request.target);
        let (mut caller, mut problem) = (Caller::anonymous(), None);
        if !is_exempt && !is_preflight {
            match self.identify(&mut head, peer, ip).await {
                Ok(identified) => caller = identified,
                Err(refusal) => problem = Some(refusal),
            }
        }
        request.identity = caller.identity();

        let (mut upstream, mut quote, mut course) = (None, None, None);
        let admission = match problem
            .map_or_else(|| self.screen(&head, &mut request, is_exempt || is_preflight), Err)
        {
            Err(refusal) if is_exempt || is_preflight => unlimited(&self.limiter, Some(refusal)),
            Err(refusal) => Box::pin(self.refuse_early(&mut request, refusal)).await,
            Ok(chosen) => {
                upstream = chosen;
                request.is_body_pending = true;
                let needs = self.policy().needs(&request);
                request.is_body_pending = false;
                if is_exempt {
                    unlimited(&self.limiter, None)
                } else if is_preflight {
                    Box::pin(self.limiter.guard(PREFLIGHT_GUARD, &request)).await
                } else if let Some(keys) = idempotency::applying(self.policy(), &request, &head.headers) {
                    Box::pin(self.admit_keyed(keys, &mut head, &mut body, &mut request, &needs, &mut course))
                        .await
                } else if needs.is_empty() {
                    self.limiter.admit(&request).await
                } else {
                    Box::pin(self.admit_with_body(&mut head, &mut body, &mut request, &needs, &mut quote))
                        .await
                }
            }
        };
        let Admission { decision, mut ticket } = admission;
        let mut exchange = Exchange::new(self, &request, decision, origin.as_ref());
        exchange.is_grpc = grpc::is_call(head.version, &head.headers);
        if !exchange.decision.is_admitted() {
            return exchange.refused().map(ResponseBody::whole);
        }
        if is_preflight {
            exchange.decision.checks.clear();
        }

        if self.informs_handlers {
            head.extensions.insert(Admitted::new(&self.limiter, &request, ip, &exchange.decision));
        }
        self.identifier.strip_unverified(&mut head.headers, peer);
        replace_identity_headers(&mut head.headers, &caller);
        let forward = || forward(http::Request::from_parts(head, body), upstream);
        if let Some(course) = course {
            return Box::pin(self.answer_keyed(*course, &request, exchange, ticket, forward)).await;
        }
        let answer = match quote {
            None => forward().await.map(|response| response.map(ResponseBody::relayed)),
            Some(quote) => {
                let read_on = self.policy().pricing.read_on;
                let watched =
                    self.metering.watch(*quote, request.caller_name(), read_on, &mut ticket, forward());
                watched.await.map(|response| response.map(ResponseBody::metered))
            }
        };
        match answer {
            Ok(mut response) => {
                let status = response.status();
                exchange.answered(status, response.headers_mut(), &mut ticket);
                response.map(|body| body.holding(ticket, status))
            }
            Err(failure) => exchange.failed(failure.refusal, &mut ticket).map(ResponseBody::whole),
        }
    }

    /// Answers a request that is too malformed to be decided.
    pub fn refuse<B, R>(&self, request: &http::Request<B>, refusal: &Refusal) -> Response<ResponseBody<R>> {
        let decision = Decision::without_limits(self.limiter.now(), Some(refusal.clone()));
        let facts = Request::new(request.method().as_str(), request.uri().path());
        Exchange::new(self, &facts, decision, request.headers().get(ORIGIN))
            .refused()
            .map(ResponseBody::whole)
    }

    #[inline]
    async fn identify(&self, head: &mut Parts, peer: IpAddr, ip: IpAddr) -> Result<Caller<'_>, Refusal> {
        match head.extensions.get::<Identity>() {
            Some(identity) => Ok(Caller::Found(Arc::new(identity.clone().into()))),
            None => self.identifier.identify(&head.headers, peer, ip).await,
        }
    }

    /// All that can refuse a request by its head alone, before any limit. Gives the upstream's index.
    #[inline]
    fn screen(
        &self,
        head: &Parts,
        request: &mut Request<'_>,
        needs_no_credential: bool,
    ) -> Result<Option<usize>, Refusal> {
        if !needs_no_credential {
            self.screen_caller(&head.headers, request.identity, &mut request.attributes)?;
        }
        let is_identified = request.identity.auth() != Auth::Anonymous;
        self.policy().upstreams.choose(&request.target, is_identified, needs_no_credential)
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
        if refusal.reason != Reason::Unauthorized {
            return Admission {
                decision: self.limiter.refuse(request, refusal).await,
                ticket: Ticket::default(),
            };
        }
        let Admission { mut decision, .. } = self.limiter.admit(request).await;
        if decision.refusal.as_ref().is_none_or(|own| own.reason.status() != 429) {
            (decision.refusal, decision.refused_by) = (Some(refusal), None);
        }
        Admission { decision, ticket: Ticket::default() }
    }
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
