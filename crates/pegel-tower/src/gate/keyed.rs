//! The way of a request with an idempotency key through the gate.

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Response};
use http_body::{Body, Frame};
use http_body_util::StreamBody;
use pegel_core::policy::IdempotencyPolicy;
use pegel_core::{Needs, Request};
use pegel_limiter::{Admission, Ticket};

use super::{Exchange, Gate};
use crate::idempotency::{Keyed, Replay, key_of};
use crate::metering::Quote;
use crate::{BoxError, Failure, RequestBody, ResponseBody};

/// What becomes of an admitted request that has a key.
pub(super) enum Course {
    First(Keyed, Option<Box<Quote>>),
    Replay(Replay),
}

impl Gate {
    /// Waits for the requests that still run without their clients: keyed ones, and metered ones being read on.
    ///
    /// Call it before shutting down, or their outcomes will be unknown.
    pub async fn idle(&self) {
        self.runs.ended().await;
        self.metering.idle().await;
    }

    /// Sets `course`, unless the request is refused.
    pub(super) async fn admit_keyed<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &self,
        policy: &IdempotencyPolicy,
        head: &mut Parts,
        body: &mut RequestBody<B>,
        request: &mut Request<'_>,
        needs: &Needs<'_>,
        course: &mut Option<Box<Course>>,
    ) -> Admission<'_> {
        let key = match key_of(&head.headers) {
            Ok(key) => key,
            Err(refusal) => return self.refuse_early(request, refusal).await,
        };
        (request.is_body_pending, request.bytes) = (true, body.size_hint().lower());
        if !body.is_end_stream() {
            let decision = self.limiter.precheck(request).await;
            if !decision.is_admitted() {
                return Admission { decision, ticket: Ticket::default() };
            }
        }
        let look_up = async {
            // Without its headers the body is not decoded: only its bytes are compared.
            let raw = self.buffers.read(&HeaderMap::new(), std::mem::take(body)).await?.raw;
            let keyed = Keyed::new(&self.limiter, policy, &key, request, head, &raw);
            *body = RequestBody::whole(raw);
            keyed.look_up().await.map(|answer| (keyed, answer))
        };
        match look_up.await {
            Err(refusal) => self.refuse_early(request, refusal).await,
            Ok((_, Some(answer))) => {
                *course = Some(Box::new(Course::Replay(answer)));
                self.limiter.admit(request).await
            }
            Ok((keyed, None)) => {
                request.is_body_pending = false;
                let mut quote = None;
                let admission = self.admit_with_body(head, body, request, needs, &mut quote).await;
                *course = Some(Box::new(Course::First(keyed, quote)));
                admission
            }
        }
    }

    pub(super) async fn answer_keyed<R, Forwarded>(
        &self,
        course: Course,
        request: &Request<'_>,
        mut exchange: Exchange<'_>,
        mut ticket: Ticket,
        forward: impl FnOnce() -> Forwarded,
    ) -> Response<ResponseBody<R>>
    where
        R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
        Forwarded: Future<Output = Result<Response<R>, Failure>> + Send + 'static,
    {
        let (keyed, quote) = match course {
            Course::First(keyed, quote) => (keyed, quote),
            Course::Replay(mut response) => {
                exchange.answered(response.status(), response.headers_mut(), &mut ticket);
                return response.map(replayed);
            }
        };
        let (forwarded, metering) = (forward(), self.metering.clone());
        let (caller, read_on) = (request.caller_name(), self.policy().pricing.read_on);
        // The run takes the ticket, so that a client cannot free its places by leaving.
        let run = move |mut ticket: Ticket| async move {
            let answer = match quote {
                None => forwarded.await.map(|response| response.map(ResponseBody::relayed)),
                Some(quote) => {
                    let watched = metering.watch(*quote, caller, read_on, &mut ticket, forwarded);
                    watched.await.map(|response| response.map(ResponseBody::metered))
                }
            };
            let status =
                answer.as_ref().map_or_else(|failure| failure.refusal.reason.status(), Response::status);
            ticket.answered(status.as_u16());
            answer.map(|response| response.map(|body| body.holding(ticket, status)))
        };
        match self.runs.run(keyed, ticket, run).await {
            Ok(mut response) => {
                exchange.show_refunds(response.status());
                exchange.answered(response.status(), response.headers_mut(), &mut Ticket::default());
                response
            }
            Err(Failure { refusal, .. }) => {
                exchange.show_refunds(refusal.reason.status());
                exchange.failed(refusal, &mut Ticket::default()).map(ResponseBody::whole)
            }
        }
    }
}

fn replayed<R>((body, trailers): (Bytes, HeaderMap)) -> ResponseBody<R> {
    if trailers.is_empty() {
        return ResponseBody::whole(body);
    }
    let frames = [Frame::data(body), Frame::trailers(trailers)];
    ResponseBody::boxed(StreamBody::new(futures_util::stream::iter(frames.map(Ok))))
}
