//! The body of a response on its way to the client.

use std::cell::Cell;
use std::future::{Future, poll_fn};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use pegel_core::Span;
use pin_project_lite::pin_project;

use super::activity::Running;
use crate::net::Stall;

pin_project! {
    /// A response body that keeps its connection busy.
    pub(super) struct Sending<B> {
        #[pin]
        body: Option<B>,
        running: Option<Running>,
    }
}

impl<B: Body<Data = Bytes> + Send + 'static> Sending<B> {
    pub(super) fn new(body: B, running: Running) -> Self {
        Self { body: Some(body), running: Some(running) }
    }

    /// The body of a `101` is not sent. It stands for the tunnel, and lasts as long.
    pub(super) fn tunnel(body: B, running: Running) -> Self {
        tokio::spawn(async move {
            let _running = running;
            let mut body = pin!(body);
            while body.frame().await.is_some_and(|frame| frame.is_ok()) {}
        });
        Self { body: None, running: None }
    }
}

impl<B: Body<Data = Bytes>> Body for Sending<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let Some(body) = self.project().body.as_pin_mut() else { return Poll::Ready(None) };
        let frame = body.poll_frame(context);
        let turn = if frame.is_ready() { Turn::JustHandedOver } else { Turn::Server };
        _ = TURN.try_with(|current| current.set(turn));
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

/// Who an HTTP/2 stream is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Server,
    JustHandedOver,
    Client,
}

tokio::task_local! {
    static TURN: Cell<Turn>;
}

/// Runs the streams of an HTTP/2 connection, and resets one whose client grants no window for too long.
///
/// Such a client blocks no socket, and hyper stops polling the body, so only the stream's task can tell.
#[derive(Clone, Copy)]
pub(super) struct Streams {
    pub(super) send_timeout: Span,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let (mut stream, mut stall) = (Box::pin(stream), Stall::new(self.send_timeout));
        let watched = poll_fn(move |context| {
            if stream.as_mut().poll(context).is_ready() {
                return Poll::Ready(());
            }
            match TURN.with(Cell::get) {
                Turn::Server => return Poll::Pending,
                Turn::JustHandedOver => stall.progress(),
                Turn::Client => {}
            }
            TURN.with(|turn| turn.set(Turn::Client));
            stall.poll_expired(context)
        });
        tokio::spawn(TURN.scope(Cell::new(Turn::Server), watched));
    }
}
