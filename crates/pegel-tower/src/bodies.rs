//! The bodies that pass through a gate.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderName, StatusCode};
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use pegel_limiter::Ticket;
use pin_project_lite::pin_project;

use crate::metering::MeteredBody;

/// An upstream's report of what a call cost, in a header or trailer. It is for Pegel alone.
pub(crate) const PEGEL_COST: HeaderName = HeaderName::from_static("pegel-cost");

/// Any error of a body.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

pin_project! {
    /// A request's body: the client's own, or its bytes where a limit had to read them.
    #[derive(Debug)]
    pub struct RequestBody<B> {
        #[pin]
        source: Source<B>,
    }
}

pin_project! {
    /// A response's body. It holds the request's places until its last byte, or until it is dropped.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        source: Source<B>,
        ticket: Ticket,
    }
}

pin_project! {
    #[project = Projected]
    #[derive(Debug)]
    enum Source<B> {
        Original { #[pin] body: B },
        Metered { body: MeteredBody<B> },
        Whole { body: Full<Bytes> },
        Boxed { body: UnsyncBoxBody<Bytes, BoxError> },
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Source<B> {
    #[inline]
    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        match self.project() {
            Projected::Original { body } => body.poll_frame(context).map_err(Into::into),
            Projected::Metered { body } => Pin::new(body).poll_frame(context).map_err(Into::into),
            Projected::Whole { body } => Pin::new(body).poll_frame(context).map_err(Into::into),
            Projected::Boxed { body } => Pin::new(body).poll_frame(context),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match self {
            Self::Original { body } => body.is_end_stream(),
            Self::Metered { body } => body.is_end_stream(),
            Self::Whole { body } => body.is_end_stream(),
            Self::Boxed { body } => body.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Original { body } => body.size_hint(),
            Self::Metered { body } => body.size_hint(),
            Self::Whole { body } => body.size_hint(),
            Self::Boxed { body } => body.size_hint(),
        }
    }
}

impl<B> RequestBody<B> {
    #[inline]
    pub(crate) fn streaming(body: B) -> Self {
        Self { source: Source::Original { body } }
    }

    pub(crate) fn whole(bytes: Bytes) -> Self {
        Self { source: Source::Whole { body: Full::new(bytes) } }
    }
}

impl<B> Default for RequestBody<B> {
    fn default() -> Self {
        Self::whole(Bytes::new())
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for RequestBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        self.project().source.poll_frame(context)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.source.size_hint()
    }
}

impl<B> ResponseBody<B> {
    /// These bytes.
    #[inline]
    pub fn whole(bytes: Bytes) -> Self {
        Self { source: Source::Whole { body: Full::new(bytes) }, ticket: Ticket::default() }
    }

    /// Any other body.
    pub fn boxed(body: impl Body<Data = Bytes, Error = BoxError> + Send + 'static) -> Self {
        Self { source: Source::Boxed { body: body.boxed_unsync() }, ticket: Ticket::default() }
    }
}

impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::whole(Bytes::new())
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> ResponseBody<B> {
    #[inline]
    pub(crate) fn relayed(body: B) -> Self {
        Self { source: Source::Original { body }, ticket: Ticket::default() }
    }

    pub(crate) fn metered(body: MeteredBody<B>) -> Self {
        Self { source: Source::Metered { body }, ticket: Ticket::default() }
    }

    /// The places of an upgraded connection last until the body is dropped, so keep it while the tunnel runs.
    #[inline]
    pub(crate) fn hold(&mut self, ticket: Ticket, status: StatusCode) {
        if !self.is_end_stream() || status == StatusCode::SWITCHING_PROTOCOLS {
            self.ticket = ticket;
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    /// The places are freed before the last byte is handed on, so a client that has it finds them free.
    #[inline]
    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let mut this = self.project();
        let mut frame = ready!(this.source.as_mut().poll_frame(context));
        if let Some(Ok(frame)) = &mut frame
            && let Some(trailers) = frame.trailers_mut()
        {
            trailers.remove(PEGEL_COST);
        }
        if !this.ticket.is_empty() && (!matches!(frame, Some(Ok(_))) || this.source.is_end_stream()) {
            *this.ticket = Ticket::default();
        }
        Poll::Ready(frame)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.source.size_hint()
    }
}
