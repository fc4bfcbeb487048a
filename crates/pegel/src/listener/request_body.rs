//! The body of a client's request.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::EXPECT;
use http::{Request, Version};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use pegel_core::Span;
use pegel_tower::grpc;
use tokio::runtime::Handle;

use super::LINGER;
use super::activity::Running;
use crate::net::Stall;

/// Up to this much of an unwanted body is read and dropped, which is cheaper than a new connection.
const DISCARDED_BYTES: u64 = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BodyError {
    #[error("the request body stalled")]
    Stalled,
    #[error("the request body broke off")]
    Broken(#[source] hyper::Error),
}

/// A request body that fails when the client stalls. It is `None` where nothing is left to read.
pub(crate) struct ClientBody(Option<Box<Unread>>);

struct Unread {
    incoming: Incoming,
    running: Running,
    timeout: Duration,
    /// `None` for gRPC, whose streams may rest between messages.
    stall: Option<Stall>,
    is_http1: bool,
    /// The client sends nothing until the body is first polled.
    awaits_continue: bool,
}

impl ClientBody {
    #[inline]
    pub(super) fn wrap(request: Request<Incoming>, running: &Running, timeout: Span) -> Request<Self> {
        if request.body().is_end_stream() {
            return request.map(|_| Self(None));
        }
        let is_http1 = request.version() < Version::HTTP_2;
        let stall = (!grpc::is_call(request.version(), request.headers())).then(|| Stall::new(timeout));
        let awaits_continue = request.headers().contains_key(EXPECT);
        let (running, timeout) = (Running::new(running.activity()), timeout.into());
        request.map(|incoming| {
            Self(Some(Box::new(Unread { incoming, running, timeout, stall, is_http1, awaits_continue })))
        })
    }
}

impl Body for ClientBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let Some(unread) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(unread.poll_frame(context));
        match &frame {
            Some(Ok(frame)) if frame.is_data() && !unread.incoming.is_end_stream() => {}
            Some(Err(_)) => unread.give_up(),
            _ => self.0 = None,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |unread| unread.incoming.size_hint())
    }
}

impl Drop for ClientBody {
    fn drop(&mut self) {
        if let Some(unread) = self.0.take() {
            unread.discard();
        }
    }
}

impl Unread {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        self.awaits_continue = false;
        let frame = Pin::new(&mut self.incoming).poll_frame(context).map_err(BodyError::Broken);
        let Some(stall) = &mut self.stall else { return frame };
        self.running.activity().awaits_body.store(frame.is_pending(), Relaxed);
        if frame.is_pending() {
            return stall.poll_expired(context).map(|()| Some(Err(BodyError::Stalled)));
        }
        stall.progress();
        frame
    }

    fn give_up(&self) {
        self.running.activity().has_unread_body.store(self.is_http1, Relaxed);
    }

    /// Reads and drops the rest where that is cheap, and else marks an HTTP/1 connection to be closed.
    fn discard(mut self: Box<Self>) {
        let activity = self.running.activity();
        activity.awaits_body.store(false, Relaxed);
        let is_small = self.incoming.size_hint().exact().is_some_and(|length| length <= DISCARDED_BYTES);
        if self.is_http1 && (self.awaits_continue || !is_small || activity.has_unread_body.load(Relaxed)) {
            return self.give_up();
        }
        // Usually the whole body came with the head.
        _ = Pin::new(&mut self.incoming).poll_frame(&mut Context::from_waker(Waker::noop()));
        if !self.incoming.is_end_stream()
            && let Ok(runtime) = Handle::try_current()
        {
            // HTTP/2 could reset the stream at once, but curl and others then lose the answer.
            let timeout = if self.is_http1 { self.timeout } else { LINGER };
            runtime.spawn(async move {
                self.running.activity().awaits_body.store(true, Relaxed);
                let rest = async { while let Some(Ok(_)) = self.incoming.frame().await {} };
                _ = tokio::time::timeout(timeout, rest).await;
                self.running.activity().awaits_body.store(false, Relaxed);
            });
        }
    }
}
