//! A forwarded request whose holds are settled however it ends, even after its client has left.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::Response;
use http_body::{Body, Frame, SizeHint};
use pegel_limiter::Ticket;
use tokio::time::{Instant, timeout, timeout_at};

use super::meter::{Ending, Meter};
use super::read_on::Allowance;
use crate::Failure;

/// Long enough for what the upstream sent while the client was not reading to arrive and be counted.
const BACKLOG_TIME: Duration = Duration::from_millis(250);

type Answering<R> = Pin<Box<dyn Future<Output = Result<Response<R>, Failure>> + Send>>;

/// The holds of one request, and what is known of its cost.
pub(super) struct Tab {
    meter: Meter,
    /// `None` once it is settled.
    holds: Option<Ticket>,
    allowance: Allowance,
}

impl Tab {
    pub(super) fn new(meter: Meter, holds: Ticket, allowance: Allowance) -> Box<Self> {
        Box::new(Self { meter, holds: Some(holds), allowance })
    }

    /// Awaits the upstream's answer. If this future is dropped, the answer is read on in the background.
    pub(super) fn watch<R: Body + Send + 'static>(
        self: Box<Self>,
        answering: impl Future<Output = Result<Response<R>, Failure>> + Send + 'static,
    ) -> Watched<R> {
        Watched(Some((self, Box::pin(answering))))
    }

    fn receive<R: Body>(
        &mut self,
        answer: Result<Response<R>, Failure>,
    ) -> Result<Response<Pin<Box<R>>>, Failure> {
        let (mut head, body) = answer.inspect_err(|failure| self.fail(failure))?.into_parts();
        self.meter.read_head(&mut head);
        self.holds.iter_mut().for_each(|holds| holds.answered(head.status.as_u16()));
        self.settle_if_known(body.is_end_stream());
        Ok(Response::from_parts(head, Box::pin(body)))
    }

    fn fail(&mut self, failure: &Failure) {
        self.holds.iter_mut().for_each(|holds| holds.answered(failure.refusal.reason.status().as_u16()));
        self.settle(if failure.was_sent { Ending::Unknown } else { Ending::NeverSent });
    }

    /// Settles before the last bytes go on, so that the client's next request finds its budget up to date.
    fn poll_frame<R: Body>(
        &mut self,
        mut body: Pin<&mut R>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, R::Error>>> {
        let frame = ready!(body.as_mut().poll_frame(context));
        let frame = frame.map(|frame| {
            let mut frame = frame.inspect_err(|_| self.settle(Ending::Unknown))?;
            frame.trailers_mut().into_iter().for_each(|trailers| self.meter.read_cost(trailers));
            Ok(frame.map_data(|mut data| self.meter.read_data(data.copy_to_bytes(data.remaining()))))
        });
        let is_last = |frame: &Result<Frame<Bytes>, _>| frame.as_ref().is_ok_and(Frame::is_trailers);
        self.settle_if_known(frame.as_ref().is_none_or(is_last) || body.is_end_stream());
        Poll::Ready(frame)
    }

    fn settle_if_known(&mut self, has_ended: bool) {
        if has_ended || self.meter.knows_charge() {
            self.settle(Ending::Complete);
        }
    }

    fn settle(&mut self, ending: Ending) {
        if let Some(holds) = self.holds.take()
            && let Some(settlement) = self.meter.settlement(ending)
        {
            holds.settle(settlement);
        }
    }

    /// Takes over from a client that has left. Where that is not allowed, the holds are charged in full.
    fn read_on<R: Body + Send + 'static>(mut self: Box<Self>, rest: Rest<R>) {
        let runtime = tokio::runtime::Handle::try_current().ok().filter(|_| self.holds.is_some());
        let Some(runtime) = runtime else { return self.settle(Ending::Unknown) };
        let running = self.allowance.readers.subscribe();
        runtime.spawn(async move {
            let ending = timeout(self.allowance.bounds.timeout.into(), self.read_rest(rest)).await;
            self.settle(ending.ok().flatten().unwrap_or(Ending::Unknown));
            drop(running);
        });
    }

    /// Only a wait for the usage report needs a permit: reading the backlog is over in a moment.
    async fn read_rest<R: Body>(&mut self, rest: Rest<R>) -> Option<Ending> {
        let mut permit = None;
        let mut body = match rest {
            Rest::Body(body) => body,
            Rest::Answer(answering) => {
                permit = Some(self.allowance.permit()?);
                self.receive(answering.await).ok()?.into_body()
            }
        };
        let backlog_end = Instant::now() + BACKLOG_TIME;
        while self.holds.is_some() {
            let may_stop = self.meter.visible_bound().is_some();
            if !may_stop && permit.is_none() {
                permit = Some(self.allowance.permit()?);
            }
            let next = poll_fn(|context| self.poll_frame(body.as_mut(), context).map(drop));
            if !may_stop {
                next.await;
            } else if timeout_at(backlog_end, next).await.is_err() {
                return Some(Ending::Stopped);
            }
        }
        Some(Ending::Complete)
    }
}

enum Rest<R> {
    Answer(Answering<R>),
    Body(Pin<Box<R>>),
}

/// The future of [`Tab::watch`].
pub(crate) struct Watched<R: Body + Send + 'static>(Option<(Box<Tab>, Answering<R>)>);

impl<R: Body + Send + 'static> Future for Watched<R> {
    type Output = Result<Response<MeteredBody<R>>, Failure>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some((_, answering)) = &mut self.0 else { return Poll::Pending };
        let answer = ready!(answering.as_mut().poll(context));
        let Some((mut tab, _)) = self.0.take() else { return Poll::Pending };
        let answer = tab.receive(answer);
        Poll::Ready(answer.map(|answer| answer.map(|body| MeteredBody::new(tab, body))))
    }
}

impl<R: Body + Send + 'static> Drop for Watched<R> {
    fn drop(&mut self) {
        if let Some((tab, answering)) = self.0.take() {
            tab.read_on(Rest::Answer(answering));
        }
    }
}

/// An answer that is metered as it is relayed.
pub(crate) struct MeteredBody<R> {
    /// `None` once the upstream's body has ended.
    running: Option<(Box<Tab>, Pin<Box<R>>)>,
    /// Trailers that wait for the bytes which were held back.
    trailers: Option<Box<Frame<Bytes>>>,
    /// [`Tab::read_on`], which `drop` could not name without passing its bounds on to every holder of a body.
    read_on: fn(Box<Tab>, Rest<R>),
}

impl<R: Body + Send + 'static> MeteredBody<R> {
    fn new(tab: Box<Tab>, body: Pin<Box<R>>) -> Self {
        Self { running: Some((tab, body)), trailers: None, read_on: Tab::read_on }
    }
}

impl<R: Body> Body for MeteredBody<R> {
    type Data = Bytes;
    type Error = R::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, R::Error>>> {
        while let Some((tab, body)) = &mut self.running {
            match ready!(tab.poll_frame(body.as_mut(), context)).transpose()? {
                Some(frame) if frame.data_ref().is_some_and(Bytes::is_empty) => {}
                Some(frame) if frame.is_data() => return Poll::Ready(Some(Ok(frame))),
                last => {
                    let held = tab.meter.take_held();
                    self.running = None;
                    self.trailers = last
                        .filter(|last| last.trailers_ref().is_some_and(|fields| !fields.is_empty()))
                        .map(Box::new);
                    if !held.is_empty() {
                        return Poll::Ready(Some(Ok(Frame::data(held))));
                    }
                }
            }
        }
        Poll::Ready(self.trailers.take().map(|trailers| Ok(*trailers)))
    }

    fn is_end_stream(&self) -> bool {
        match &self.running {
            Some((tab, body)) => body.is_end_stream() && !tab.meter.hides_usage_chunk(),
            None => self.trailers.is_none(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        let unchanged = self.running.as_ref().filter(|(tab, _)| !tab.meter.hides_usage_chunk());
        unchanged.map_or_default(|(_, body)| body.size_hint())
    }
}

impl<R> Drop for MeteredBody<R> {
    fn drop(&mut self) {
        if let Some((tab, body)) = self.running.take() {
            (self.read_on)(tab, Rest::Body(body));
        }
    }
}

impl<R> std::fmt::Debug for MeteredBody<R> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("MeteredBody").finish_non_exhaustive()
    }
}
