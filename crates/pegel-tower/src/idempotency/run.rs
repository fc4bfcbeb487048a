//! The first run of a key. It has a task of its own, so that it goes on when its client leaves.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use pegel_core::{Reason, Refusal};
use pegel_limiter::Ticket;
use tokio::sync::{mpsc, oneshot, watch};

use super::Keyed;
use super::claim::Claim;
use super::record::{Answer, State};
use crate::{BoxError, Failure, ResponseBody};

/// With these the upstream says that it did nothing, and that a retry may succeed.
const NOT_RUN: [StatusCode; 3] =
    [StatusCode::UNAUTHORIZED, StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE];

/// The next frame of a body, or its end.
type Piece = Option<Result<Frame<Bytes>, BoxError>>;
/// What comes of forwarding a request.
pub(crate) type Outcome<R> = Result<Response<ResponseBody<R>>, Failure>;
type Client<R> = oneshot::Sender<Result<Outcome<R>, Refusal>>;

/// The runs that are under way. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Runs(watch::Sender<()>);

impl Runs {
    /// Claims the key, calls `forward`, and records the answer while it is relayed.
    ///
    /// # Errors
    /// The key could not be claimed. Nothing was forwarded, and the ticket is cancelled.
    pub(crate) async fn run<R, Forwarded>(
        &self,
        keyed: Keyed,
        mut ticket: Ticket,
        forward: impl FnOnce(Ticket) -> Forwarded + Send + 'static,
    ) -> Result<Outcome<R>, Refusal>
    where
        R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
        Forwarded: Future<Output = Outcome<R>> + Send,
    {
        let (client, outcome) = oneshot::channel();
        let under_way = self.0.subscribe();
        tokio::spawn(async move {
            match Claim::take(keyed).await {
                Ok(claim) => run_claimed(claim, forward(ticket), client).await,
                Err(refusal) => {
                    ticket.cancel();
                    _ = client.send(Err(refusal));
                }
            }
            drop(under_way);
        });
        outcome
            .await
            .unwrap_or_else(|_| Ok(Err(Failure { refusal: Reason::BadGateway.into(), was_sent: true })))
    }

    /// Waits until none is under way.
    pub(crate) async fn ended(&self) {
        self.0.closed().await;
    }
}

/// The record is always written before the client can tell that its request has ended.
async fn run_claimed<R: Body<Data = Bytes, Error: Into<BoxError>>>(
    mut claim: Claim,
    forwarded: impl Future<Output = Outcome<R>>,
    client: Client<R>,
) {
    let (ending, outcome) = match claim.during(forwarded).await {
        Err(failure) => (failure.was_sent.then_some(State::Unknown), Err(failure)),
        Ok(response) if NOT_RUN.contains(&response.status()) => (None, Ok(response)),
        Ok(response) if response.status().is_informational() => (Some(State::NotKept), Ok(response)),
        Ok(response) => return record(claim, response, client).await,
    };
    match ending {
        Some(state) => claim.finish(state).await,
        None => claim.release().await,
    }
    _ = client.send(Ok(outcome));
}

async fn record<R: Body<Data = Bytes, Error: Into<BoxError>>>(
    mut claim: Claim,
    response: Response<ResponseBody<R>>,
    client: Client<R>,
) {
    let (head, body) = response.into_parts();
    let room = claim.keyed.max_answer;
    let recording =
        Recording { answer: Some(Answer::new(&head)).filter(|answer| answer.size() <= room), room };
    if body.is_end_stream() {
        claim.finish(recording.complete()).await;
        _ = client.send(Ok(Ok(Response::from_parts(head, body))));
        return;
    }
    let (sender, pieces) = mpsc::channel(2);
    let relay = Relay { pieces, length: body.size_hint().exact(), has_ended: false };
    _ = client.send(Ok(Ok(Response::from_parts(head, ResponseBody::boxed(relay)))));
    let (state, last) = claim.during(recording.relay(body, &sender)).await;
    claim.finish(state).await;
    if last.is_some() {
        _ = sender.send(last).await;
    }
    _ = sender.send(None).await;
}

struct Recording {
    /// `None` once it has outgrown its room.
    answer: Option<Answer>,
    room: u64,
}

impl Recording {
    fn add(&mut self, frame: &Frame<Bytes>) {
        self.answer.iter_mut().for_each(|answer| answer.add(frame));
        self.answer.take_if(|answer| answer.size() > self.room);
    }

    fn complete(self) -> State {
        self.answer.map_or(State::NotKept, State::Answered)
    }

    /// Passes on all of `body` but the piece that ends it, which it gives back.
    async fn relay(
        mut self,
        body: impl Body<Data = Bytes, Error = BoxError>,
        client: &mpsc::Sender<Piece>,
    ) -> (State, Piece) {
        let mut body = pin!(body);
        loop {
            let frame = match body.frame().await {
                Some(Ok(frame)) => frame,
                Some(Err(error)) => return (State::Unknown, Some(Err(error))),
                None => return (self.complete(), None),
            };
            self.add(&frame);
            if frame.is_trailers() || body.is_end_stream() {
                return (self.complete(), Some(Ok(frame)));
            }
            // With neither a client nor a record, nobody is left to read it for.
            if client.send(Some(Ok(frame))).await.is_err() && self.answer.is_none() {
                return (State::NotKept, None);
            }
        }
    }
}

/// The client's end of a body that is being recorded.
struct Relay {
    pieces: mpsc::Receiver<Piece>,
    length: Option<u64>,
    has_ended: bool,
}

impl Body for Relay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Piece> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let piece = ready!(self.pieces.poll_recv(context));
        let piece = piece.unwrap_or_else(|| Some(Err("the answer was cut off".into())));
        self.has_ended = !matches!(piece, Some(Ok(_)));
        if let Some(data) = piece.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            self.length = self.length.map(|length| length.saturating_sub(data.len() as u64));
        }
        Poll::Ready(piece)
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map_or_default(SizeHint::with_exact)
    }
}
