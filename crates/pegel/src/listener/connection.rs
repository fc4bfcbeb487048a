//! One client connection, from its handshake to its close.

use std::future::Future;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use pegel_core::Span;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::activity::{Activity, Running, Seat};
use super::response_body::{Sending, Streams};
use super::{Client, ClientBody, Handler, LINGER, proxy_protocol};
use crate::gateway::Worker;
use crate::net::{BUFFER_BYTES, Socket, Stream};

const MOST_STREAMS: u32 = 256;

/// What the requests of one connection share.
struct Session<H> {
    handler: Arc<H>,
    worker: Arc<Worker>,
    client: Client,
    activity: Arc<Activity>,
    max_headers: usize,
    send_timeout: Span,
}

pub(super) async fn serve<H: Handler>(
    tcp: TcpStream,
    peer: IpAddr,
    seat: Seat,
    worker: Arc<Worker>,
    handler: Arc<H>,
) {
    let activity = Arc::clone(&seat.activity);
    let Ok(socket) = Socket::new(tcp, seat) else { return };
    let (tls, has_proxy_header, max_headers, send_timeout) = {
        let live = worker.live();
        let (server, tls) = (&live.policy().server, H::tls(&live).cloned());
        (tls, H::expects_proxy_header(&live, peer), server.max_headers.0 as usize, server.send_timeout)
    };
    let is_tls = tls.is_some();
    let (stream, ip) = if is_tls || has_proxy_header {
        // Boxed, like HTTP/2 below, so that plain connections do not pay for its size.
        let mut greeting = Box::pin(greet(socket, peer, has_proxy_header, tls));
        let Some(Some(greeted)) = activity.obeying(greeting.as_mut(), |_| {}).await else { return };
        greeted
    } else {
        (Stream::Plain(socket), peer)
    };
    let client = Client::new(ip, is_tls);
    let session = Arc::new(Session { handler, worker, client, activity, max_headers, send_timeout });
    let stream = if stream.agreed_on_http2() { Some(stream) } else { serve_http1(stream, &session).await };
    if let Some(stream) = stream {
        Box::pin(serve_http2(stream, &session)).await;
    }
}

/// Gives the stream that carries HTTP, and the address of its sender.
async fn greet(
    mut socket: Socket<Seat>,
    mut peer: IpAddr,
    has_proxy_header: bool,
    tls: Option<TlsAcceptor>,
) -> Option<(Stream<Seat>, IpAddr)> {
    if has_proxy_header {
        peer = proxy_protocol::read(&mut socket, peer).await?;
    }
    let Some(tls) = tls else { return Some((Stream::Plain(socket), peer)) };
    match tls.accept(socket).await {
        Ok(stream) => Some((Stream::Tls(Box::new(stream.into())), peer)),
        Err(error) => {
            tracing::debug!(%peer, %error, "a TLS handshake failed");
            None
        }
    }
}

/// Gives the stream back if the client turns out to speak HTTP/2.
async fn serve_http1<H: Handler>(stream: Stream<Seat>, session: &Arc<Session<H>>) -> Option<Stream<Seat>> {
    let mut connection = http1::Builder::new()
        .max_header_size(session.max_headers)
        .max_buf_size(session.max_headers.max(BUFFER_BYTES))
        .serve_connection(TokioIo::new(stream), service_fn(|request| respond(Arc::clone(session), request)))
        .with_upgrades();
    let activity = &session.activity;
    let outcome = activity.obeying(Pin::new(&mut connection), |it| it.graceful_shutdown()).await?;
    let parts = connection.into_parts()?;
    match (outcome, parts.io.into_inner()) {
        (Err(error), Stream::Plain(mut socket)) if error.is_parse_version_h2() => {
            socket.unread(&parts.read_buf);
            return Some(Stream::Plain(socket));
        }
        (Err(error), stream) if error.is_parse() => linger(stream, activity).await,
        (Ok(()), stream) if activity.has_unread_body.load(Relaxed) => linger(stream, activity).await,
        (Err(error), _) => tracing::debug!(peer = %session.client.ip, ?error, "a connection broke off"),
        (Ok(()), _) => {}
    }
    None
}

async fn linger(mut stream: Stream<Seat>, activity: &Activity) {
    let rest = pin!(tokio::time::timeout(LINGER, async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    }));
    activity.obeying(rest, |_| {}).await;
}

async fn serve_http2<H: Handler>(stream: Stream<Seat>, session: &Arc<Session<H>>) {
    session.activity.is_http2.store(true, Relaxed);
    let connection = http2::Builder::new(Streams { send_timeout: session.send_timeout })
        .max_concurrent_streams(MOST_STREAMS)
        .max_header_list_size(session.max_headers as u32)
        .max_send_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service_fn(|request| respond(Arc::clone(session), request)));
    session.activity.obeying(pin!(connection), |it| it.graceful_shutdown()).await;
}

#[inline]
fn respond<H: Handler>(
    session: Arc<Session<H>>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Sending<H::Body>>, !>> + Send + use<H> {
    let live = session.worker.live();
    let running = Running::new(&session.activity);
    let request = ClientBody::wrap(request, &running, live.policy().server.body_timeout);
    async move {
        let mut response = session.handler.handle(request, &session.client, &live).await;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response.map(|body| Sending::tunnel(body, running)));
        }
        if session.activity.is_last_http1_request() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response.map(|body| Sending::new(body, running)))
    }
}
