//! HTTP/2 on both sides, and gRPC.

use bytes::Bytes;
use futures_util::future::{join_all, poll_fn};
use h2::client::SendRequest;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::{HeaderMap, Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;

use super::tls::{Authority, SERVER_TLS};
use super::{ONE_AT_A_TIME, Puppet, TWO_A_MINUTE};
use crate::harness::{Gateway, Latch, Reply, Setup, eventually, in_time};

type Exchange = (Request<RecvStream>, SendResponse<Bytes>);

async fn client(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> SendRequest<Bytes> {
    let (sender, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn send(client: &mut SendRequest<Bytes>, request: http::request::Builder) -> Response<RecvStream> {
    poll_fn(|context| client.poll_ready(context)).await.unwrap();
    in_time("an answer", client.send_request(request.body(()).unwrap(), true).unwrap().0).await.unwrap()
}

/// An HTTP/2 upstream that takes two requests at a time on each connection, and hands them to the test.
fn serve(puppet: Puppet, tls: Option<TlsAcceptor>) -> mpsc::UnboundedReceiver<Exchange> {
    async fn pass_on(stream: impl AsyncRead + AsyncWrite + Unpin, to: mpsc::UnboundedSender<Exchange>) {
        let handshake = h2::server::Builder::new().max_concurrent_streams(2).handshake(stream);
        let mut connection = handshake.await.unwrap();
        while let Some(Ok(exchange)) = connection.accept().await {
            _ = to.send(exchange);
        }
    }
    let (sender, exchanges) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        loop {
            let (stream, _) = puppet.0.accept().await.unwrap();
            match &tls {
                Some(tls) => tokio::spawn(pass_on(tls.accept(stream).await.unwrap(), sender.clone())),
                None => tokio::spawn(pass_on(stream, sender.clone())),
            };
        }
    });
    exchanges
}

async fn next(exchanges: &mut mpsc::UnboundedReceiver<Exchange>) -> Exchange {
    in_time("a request", exchanges.recv()).await.unwrap()
}

async fn data(stream: &mut RecvStream) -> Bytes {
    in_time("data", stream.data()).await.unwrap().unwrap()
}

#[tokio::test]
async fn http2_over_tls_becomes_http1() {
    let authority = Authority::new();
    let gateway = authority.setup(SERVER_TLS).start().await;
    let mut client = client(authority.connect(&gateway, "h2", None).await.unwrap()).await;
    let request = Request::get("https://api/a?b").header("cookie", "a=1").header("cookie", "b=2");
    assert_eq!(data(send(&mut client, request).await.body_mut()).await, "ok");
    let seen = gateway.upstream.last();
    assert_eq!(seen.path, "/a?b");
    assert_eq!(
        ["host", "cookie", "via"].map(|name| seen.header(name).unwrap()),
        ["api", "a=1; b=2", "2 pegel"]
    );
    assert_eq!(send(&mut client, Request::get("https://api/").header("host", "other")).await.status(), 400);
}

#[tokio::test]
async fn grpc_streams_both_ways_with_trailers_and_is_refused_in_its_own_terms() {
    let (gateway, puppet) = Puppet::behind(&TWO_A_MINUTE.replace('2', "1")).await;
    let (mut exchanges, mut client) = (serve(puppet, None), client(gateway.raw().await.0).await);
    let call = || {
        Request::post("http://api/a.B/C").header("content-type", "application/grpc").header("te", "trailers")
    };
    let (answer, mut upload) = client.send_request(call().body(()).unwrap(), false).unwrap();
    let (mut request, mut respond) = next(&mut exchanges).await;
    assert_eq!(request.uri(), "http://api/a.B/C");
    assert_eq!(request.headers()["te"], "trailers");
    let head = Response::builder().header("content-type", "application/grpc").body(()).unwrap();
    let mut download = respond.send_response(head, false).unwrap();
    let mut answer = in_time("an answer", answer).await.unwrap().into_body();
    for message in ["one", "two"] {
        upload.send_data(message.into(), false).unwrap();
        download.send_data(data(request.body_mut()).await, false).unwrap();
        assert_eq!(data(&mut answer).await, message);
    }
    download.send_trailers(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())])).unwrap();
    assert_eq!(in_time("trailers", answer.trailers()).await.unwrap().unwrap()["grpc-status"], "0");

    let refusal = send(&mut client, call()).await;
    assert!(refusal.status() == 200 && refusal.body().is_end_stream());
    assert_eq!(refusal.headers()["grpc-status"], "8");
    assert_eq!(refusal.headers()["grpc-retry-pushback-ms"], "60000");
}

#[tokio::test]
async fn an_http2_upstream_gets_more_connections_when_it_is_full() {
    let (authority, puppet) = (Authority::new(), Puppet::listen());
    let policy = "[upstreams]\napp = { url = 'https://${PUPPET}/base', ca = 'ca.pem', http2 = true }";
    let setup = authority.setup(policy).env("PUPPET", puppet.0.local_addr().unwrap());
    let gateway = setup.args(&["--workers", "1"]).start().await;
    let mut exchanges = serve(puppet, Some(authority.issue("127.0.0.1").acceptor()));
    let (mut streams, mut answers) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        let answer = tokio::spawn(gateway.get("/a").header("connection", "keep-alive").open());
        let (request, mut respond) = next(&mut exchanges).await;
        assert_eq!((request.uri().path(), request.headers().get("host")), ("/base/a", None));
        streams.push(respond.send_response(Response::new(()), false).unwrap());
        answers.push(answer.await.unwrap().finish());
    }
    streams.iter_mut().for_each(|stream| stream.send_data("ok".into(), true).unwrap());
    assert!(join_all(answers).await.iter().all(|answer| answer.body == "ok"));
}

#[tokio::test]
async fn a_refused_stream_is_sent_again_and_a_silent_one_times_out() {
    let policy = "[upstreams]\napp = { url = '${UPSTREAM}', http2 = true, read_timeout = '1s' }";
    let (gateway, puppet) = Puppet::behind(policy).await;
    let mut exchanges = serve(puppet, None);
    let call = gateway.get("/").header("host", "api").spawn();
    next(&mut exchanges).await.1.send_reset(Reason::REFUSED_STREAM);
    let (again, _unanswered) = next(&mut exchanges).await;
    assert_eq!(again.uri(), "http://api/");
    call.await.unwrap().expect(504);
}

#[tokio::test]
async fn a_stream_that_is_not_read_is_reset_alone() {
    let gateway = Gateway::start(&format!("server.send_timeout = '300ms'\n{ONE_AT_A_TIME}")).await;
    let endless = (0..8).fold(Reply::ok(), |reply, _| reply.chunk(vec![0; 1 << 16])).wait(&Latch::closed());
    gateway.upstream.on("/large", endless);
    let handshake = h2::client::Builder::new().initial_window_size(1000).handshake(gateway.raw().await.0);
    let (mut client, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let unread = send(&mut client, Request::get("http://api/large")).await;
    assert_eq!(unread.status(), 200);
    eventually("a free place", async || send(&mut client, Request::get("http://api/")).await.status() == 200)
        .await;
}

#[tokio::test]
async fn an_idle_connection_is_sent_away() {
    let gateway = Setup::policy("server.idle_timeout = '200ms'").start().await;
    let (_client, connection) = h2::client::handshake(gateway.raw().await.0).await.unwrap();
    in_time("the close", connection).await.unwrap();
}
