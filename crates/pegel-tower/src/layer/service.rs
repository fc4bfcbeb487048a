//! The service that the layer makes.

use std::future::ready;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use pegel_core::{Reason, Refusal};
use tokio::sync::oneshot;
use tower_service::Service;

use super::PegelLayer;
use crate::{BoxError, Failure, RequestBody, ResponseBody};

const NO_PEER: &str = "The server gives no client address. Serve axum with \
    `into_make_service_with_connect_info::<SocketAddr>()`, or call `PegelLayer::peer_from`.";

/// A service behind a [`PegelLayer`]. A refusal is a response, and the inner service's errors pass through.
#[derive(Clone, Debug)]
pub struct PegelService<S> {
    /// axum clones the service for each request.
    layer: Arc<PegelLayer>,
    inner: S,
}

impl<S> PegelService<S> {
    pub(super) fn new(layer: PegelLayer, inner: S) -> Self {
        Self { layer: Arc::new(layer), inner }
    }
}

impl<S, B, R> Service<Request<B>> for PegelService<S>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Send + 'static,
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError> + Send,
    R: Body<Data = Bytes> + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let gate = self.layer.gate.load_full();
        let Some(peer) = (self.layer.find_peer)(request.extensions()) else {
            let refusal = Refusal::new(Reason::Unavailable, NO_PEER).with_code("no_client_address");
            return Box::pin(ready(Ok(gate.refuse(&request, &Refusal { is_final: true, ..refusal }))));
        };
        if let Some(identity) = self.layer.find_identity.as_ref().and_then(|find| find(request.extensions()))
        {
            request.extensions_mut().insert(identity);
        }
        // Readiness belongs to the instance that was polled, so the clone stays behind.
        let spare = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, spare);
        let (report, mut reported) = oneshot::channel();
        // Some services, such as a buffer, set to work when they are called, and the gate may still drop this.
        let forward = move |request, _| async move {
            inner.call(request).await.map_err(|error| {
                _ = report.send(error);
                Failure { refusal: Reason::BadGateway.into(), was_sent: true }
            })
        };
        Box::pin(async move {
            let response = gate.handle(request, peer, forward).await;
            reported.try_recv().map_or(Ok(response), Err)
        })
    }
}
