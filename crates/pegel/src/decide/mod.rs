//! The decide listener: the decision API, forward auth and Envoy's rate limit service.

mod api;
mod doors;
mod envoy;
mod fault;
mod forward_auth;
mod grpc;
mod guard;
mod stated;

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
pub(crate) use doors::Doors;
use fault::Fault;
use forward_auth::Dialect;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use pegel_core::ByteSize;
use pegel_core::policy::Door;
use pegel_tower::ResponseBody;
use tokio_rustls::TlsAcceptor;

use crate::gateway::Live;
use crate::listener::{Client, ClientBody, Handler};

const LARGEST_BODY: usize = 1 << 20;

type Reply = Response<ResponseBody<Empty<Bytes>>>;

pub(crate) struct Decider;

impl Handler for Decider {
    type Body = ResponseBody<Empty<Bytes>>;

    fn tls(live: &Live) -> Option<&TlsAcceptor> {
        live.doors.tls.as_ref()
    }

    #[inline]
    async fn handle(&self, request: Request<ClientBody>, client: &Client, live: &Arc<Live>) -> Reply {
        // All but the commonest call are boxed, since every request pays for the size of this future.
        // A proxy passes on its client's `Content-Type`, and would read the 200 of a gRPC failure as admission.
        if pegel_tower::grpc::is_call(request.version(), request.headers())
            && !request.uri().path().starts_with("/v1/")
        {
            return Box::pin(envoy::serve(request, client.ip, live)).await;
        }
        route(request, client, live).await.unwrap_or_else(Fault::into_problem).map(ResponseBody::whole)
    }
}

#[inline]
async fn route(request: Request<ClientBody>, client: &Client, live: &Live) -> Result<Response<Bytes>, Fault> {
    let (head, body) = request.into_parts();
    let (gate, path) = (&*live.gate, head.uri.path());
    let enter = |door| live.doors.enter(door, &head, client.ip, live.policy());
    if path == "/v1/check" {
        enter(Door::Check)?;
        expect(&Method::POST, &head.method)?;
        api::check(gate, &read(body).await?).await
    } else if let Some(dialect) = Dialect::at(path) {
        enter(Door::ForwardAuth)?;
        Box::pin(forward_auth::decide(gate, &head.headers, client.ip, dialect)).await
    } else if let Some((id, action)) = api::Action::at(path) {
        enter(Door::Check)?;
        expect(&Method::POST, &head.method)?;
        Box::pin(action.run(gate.limiter(), id, &read(body).await?)).await
    } else if path == "/openapi.json" {
        expect(&Method::GET, &head.method)?;
        Ok(api::openapi())
    } else {
        Err(Fault::new(StatusCode::NOT_FOUND, "Nothing is served at this path; /openapi.json lists what is."))
    }
}

#[inline]
fn expect(wanted: &'static Method, method: &Method) -> Result<(), Fault> {
    if method == wanted { Ok(()) } else { Err(Fault::wrong_method(wanted)) }
}

/// A body usually comes as one frame, which is not copied.
#[inline]
async fn read(mut body: ClientBody) -> Result<Bytes, Fault> {
    let mut whole = Bytes::new();
    while let Some(frame) = body.frame().await {
        let frame =
            frame.map_err(|error| Fault::bad_request(format!("The call cannot be read: {error}.")))?;
        let part = frame.into_data().unwrap_or_default();
        if whole.len() + part.len() > LARGEST_BODY {
            let message = format!("The body is larger than {}.", ByteSize(LARGEST_BODY as u64));
            return Err(Fault::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        whole = if whole.is_empty() {
            part
        } else {
            let mut longer = BytesMut::from(whole);
            longer.extend_from_slice(&part);
            longer.freeze()
        };
    }
    Ok(whole)
}
