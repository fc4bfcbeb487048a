//! Bodies on their way to and from an upstream.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::HeaderName;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use pegel_tower::{BoxError, RequestBody};
use tokio::io::{AsyncWriteExt, copy, split};

use super::{headers, http1, http2};
use crate::listener::ClientBody;

/// A request body without its trailers. It is `None` where there is none.
#[derive(Default)]
pub(super) struct Upload {
    body: Option<Box<RequestBody<ClientBody>>>,
    /// Set with each piece, for HTTP/2, where the socket does not show one request's progress.
    pub(super) has_moved: Option<Arc<AtomicBool>>,
}

impl Upload {
    pub(super) fn new(body: RequestBody<ClientBody>) -> Self {
        Self { body: (!body.is_end_stream()).then(|| Box::new(body)), has_moved: None }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(&mut **body).poll_frame(context).map_err(Into::into));
        if let Some(has_moved) = &self.has_moved {
            has_moved.store(true, Relaxed);
        }
        Poll::Ready(frame.filter(|frame| !frame.as_ref().is_ok_and(Frame::is_trailers)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(|body| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), |body| body.size_hint())
    }
}

/// An upstream's response body.
pub(crate) struct Download {
    incoming: Incoming,
    carrier: Carrier,
    /// The names in the response's `Connection` header.
    pub(super) hop_by_hop: Box<[HeaderName]>,
}

/// What must stay in place until a body has ended.
pub(super) enum Carrier {
    /// The whole body has arrived.
    Done,
    Http1(http1::Lease),
    Http2(Box<http2::Lease>),
    /// After a `101` the body is empty, and ends when the tunnel closes.
    Tunnel(BoxFuture<'static, ()>),
}

impl Download {
    pub(super) fn new(incoming: Incoming, carrier: Carrier) -> Self {
        Self { incoming, carrier, hop_by_hop: Box::default() }
    }

    pub(super) fn carry_tunnel(&mut self, client: OnUpgrade, upstream: OnUpgrade) {
        if let Carrier::Http1(lease) = &mut self.carrier {
            lease.has_ended = true;
        }
        self.carrier = Carrier::Tunnel(Box::pin(tunnel(client, upstream)));
    }
}

/// Ends with the first side that does: WebSocket has no half-closed state, and a place is being held.
async fn tunnel(client: OnUpgrade, upstream: OnUpgrade) {
    let (Ok(client), Ok(upstream)) = (client.await, upstream.await) else { return };
    let (mut from_client, mut to_client) = split(TokioIo::new(client));
    let (mut from_upstream, mut to_upstream) = split(TokioIo::new(upstream));
    _ = tokio::select! {
        _ = copy(&mut from_client, &mut to_upstream) => to_upstream.shutdown().await,
        _ = copy(&mut from_upstream, &mut to_client) => to_client.shutdown().await,
    };
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let mut frame = Pin::new(&mut this.incoming).poll_frame(context).map_err(BoxError::from);
        let mut has_ended = matches!(frame, Poll::Ready(None)) || this.incoming.is_end_stream();
        if let Poll::Ready(Some(Ok(frame))) = &mut frame
            && let Some(trailers) = frame.trailers_mut()
        {
            headers::trailers_for_client(trailers, &this.hop_by_hop);
            has_ended = true;
        }
        match &mut this.carrier {
            Carrier::Done => {}
            Carrier::Http1(lease) => lease.has_ended = has_ended,
            Carrier::Http2(lease) if frame.is_ready() => lease.silence.progress(),
            Carrier::Http2(lease) => {
                ready!(lease.silence.poll_expired(context));
                return Poll::Ready(Some(Err(io::Error::from(io::ErrorKind::TimedOut).into())));
            }
            Carrier::Tunnel(tunnel) => {
                ready!(tunnel.as_mut().poll(context));
                this.carrier = Carrier::Done;
            }
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        !matches!(self.carrier, Carrier::Tunnel(_)) && self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if matches!(self.carrier, Carrier::Tunnel(_)) { SizeHint::new() } else { self.incoming.size_hint() }
    }
}
