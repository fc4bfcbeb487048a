//! The gateway's own listener: the gate, with the proxy behind it.

use std::future::ready;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::Either::{Left, Right};
use http::{Request, Response};
use pegel_core::{Reason, Refusal};
use pegel_tower::ResponseBody;
use tokio_rustls::TlsAcceptor;

use super::Live;
use super::own_paths::OwnPath;
use crate::listener::{Client, ClientBody, Handler};
use crate::proxy::{self, Download, Passage};

pub(super) struct Relay;

impl Handler for Relay {
    type Body = ResponseBody<Download>;

    fn tls(live: &Live) -> Option<&TlsAcceptor> {
        live.tls.as_ref()
    }

    fn expects_proxy_header(live: &Live, peer: IpAddr) -> bool {
        live.policy().server.proxy_protocol && live.policy().address.trusts(peer)
    }

    // Not an `async fn`, which would copy the request and the gate's future once more.
    #[inline]
    fn handle(
        &self,
        mut request: Request<ClientBody>,
        client: &Client,
        live: &Arc<Live>,
    ) -> impl Future<Output = Response<Self::Body>> + Send {
        if let Err(problem) = proxy::normalise(&mut request, live.policy().address.trusts(client.ip)) {
            return Right(Left(ready(
                live.gate.refuse(&request, &Refusal::new(Reason::BadRequest, problem)),
            )));
        }
        if let Some(path) = OwnPath::of(&request, &live.policy().docs) {
            let answer = path.answer(request.into_parts().0, client.ip, live);
            return Right(Right(Box::pin(async { answer.await.map(ResponseBody::whole) })));
        }
        let websocket = proxy::take_websocket(&mut request);
        let forward = move |request, upstream| {
            live.proxy.forward(request, upstream, Passage { policy: live.policy(), client, websocket })
        };
        Left(live.gate.handle(request, client.ip, forward))
    }
}
