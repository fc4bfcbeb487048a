//! What becomes of an admitted request that is metered, or has an idempotency key.

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::{Body, Frame};
use http_body_util::StreamBody;
use pegel_core::Request;
use pegel_limiter::Ticket;

use super::{Exchange, Gate};
use crate::idempotency::{Keyed, Outcome, Replay};
use crate::metering::Quote;
use crate::{BoxError, Failure, ResponseBody};

pub(super) enum Course {
    /// It is forwarded. With a key its answer is recorded, and with a quote it is metered.
    Run(Option<Keyed>, Option<Box<Quote>>),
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

    pub(super) async fn follow<R, Forwarded>(
        &self,
        course: Course,
        request: &Request<'_>,
        exchange: &mut Exchange<'_>,
        ticket: Ticket,
        forward: impl FnOnce() -> Forwarded,
    ) -> Response<ResponseBody<R>>
    where
        R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
        Forwarded: Future<Output = Result<Response<R>, Failure>> + Send + 'static,
    {
        let (keyed, quote) = match course {
            Course::Run(keyed, quote) => (keyed, quote),
            Course::Replay(response) => return exchange.conclude(Ok(response.map(replayed)), ticket),
        };
        let (forwarded, read_on) = (forward(), self.policy().pricing.read_on);
        let metered = quote.map(|quote| (self.metering.clone(), quote, request.caller_name()));
        // The run takes the ticket, so that a client with a key cannot free its places by leaving.
        let run = move |mut ticket: Ticket| async move {
            let answer = match metered {
                None => forwarded.await.map(|response| response.map(ResponseBody::relayed)),
                Some((metering, quote, caller)) => {
                    let watched = metering.watch(*quote, caller, read_on, &mut ticket, forwarded);
                    watched.await.map(|response| response.map(ResponseBody::metered))
                }
            };
            if answer.as_ref().is_err_and(|failure| !failure.was_sent) {
                ticket.cancel_attempts();
            }
            let status = status_of(&answer);
            ticket.answered(status.as_u16());
            answer.map(|mut response| {
                response.body_mut().hold(ticket, status);
                response
            })
        };
        let outcome = match keyed {
            None => Ok(run(ticket).await),
            Some(keyed) => self.runs.run(keyed, ticket, run).await,
        };
        match outcome {
            Ok(answer) => {
                exchange.show_refunds(status_of(&answer));
                exchange.conclude(answer, Ticket::default())
            }
            Err(refusal) => {
                self.limiter.revoke(&mut exchange.decision, refusal);
                exchange.refused().map(ResponseBody::whole)
            }
        }
    }
}

fn status_of<R>(answer: &Outcome<R>) -> http::StatusCode {
    answer.as_ref().map_or_else(|failure| failure.refusal.reason.status(), Response::status)
}

fn replayed<R>((body, trailers): (Bytes, HeaderMap)) -> ResponseBody<R> {
    if trailers.is_empty() {
        return ResponseBody::whole(body);
    }
    let frames = [Frame::data(body), Frame::trailers(trailers)];
    ResponseBody::boxed(StreamBody::new(futures_util::stream::iter(frames.map(Ok))))
}
