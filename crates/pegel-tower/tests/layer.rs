//! The layer around real services.

#![allow(clippy::unwrap_used)]

use std::future::{Ready, poll_fn, ready};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use axum::body::Body;
use axum::routing::{get, post};
use axum::{Extension, Router};
use http::{Request, Response, Version};
use http_body_util::BodyExt;
use pegel_core::Timestamp;
use pegel_tower::{Admitted, Clock, Identity, LimitBuilder, Limiter, PegelLayer, Policy, PolicyBuilder};
use tower_layer::Layer;
use tower_service::Service;

#[derive(Clone)]
struct User(&'static str);

fn per_minute(amount: u32) -> PolicyBuilder {
    Policy::builder().limit("minute", LimitBuilder::requests(amount, "1m"))
}

fn layer(policy: &PolicyBuilder) -> PegelLayer {
    let clock = Clock::from_fn(|| Timestamp::from_seconds(1_800_000_000));
    PegelLayer::new(Limiter::ephemeral(policy.build().unwrap(), clock).unwrap()).unwrap()
}

fn app(layer: PegelLayer) -> Router {
    let left = async |Extension(admitted): Extension<Admitted>| {
        format!("{} {:?}", admitted.quota("minute").unwrap().remaining, admitted.identity().get("user"))
    };
    Router::new().route("/", get(left)).route("/echo", post(async |body: String| body)).layer(layer)
}

fn from_peer() -> http::request::Builder {
    Request::builder().extension(SocketAddr::from(([203, 0, 113, 7], 1)))
}

async fn call<S: Service<Request<Body>>>(
    service: &mut S,
    request: http::request::Builder,
    body: &'static str,
) -> Result<S::Response, S::Error> {
    poll_fn(|context| service.poll_ready(context)).await?;
    service.call(request.body(body.into()).unwrap()).await
}

async fn read(answer: Result<Response<Body>, !>) -> (u16, String) {
    let (head, body) = answer.unwrap().into_parts();
    (head.status.as_u16(), String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
}

#[tokio::test]
async fn the_application_names_the_caller_and_handlers_read_the_decision() {
    let layer = layer(&per_minute(1).plan("pro", "minute", 5)).identity_from(|extensions| {
        Some(Identity::default().with("user", extensions.get::<User>()?.0).with("plan", "pro"))
    });
    let mut app = app(layer);
    assert_eq!(read(call(&mut app, from_peer(), "").await).await, (200, "0 None".into()));
    let refusal = call(&mut app, from_peer(), "").await.unwrap();
    assert_eq!((refusal.status().as_u16(), refusal.headers()["retry-after"].as_bytes()), (429, &b"60"[..]));
    let answer = call(&mut app, from_peer().extension(User("ada")), "").await;
    assert_eq!(read(answer).await, (200, r#"4 Some("ada")"#.into()));
}

#[tokio::test]
async fn a_place_is_held_until_the_body_ends_and_a_read_body_arrives_whole() {
    let size = LimitBuilder::default().set("characters", 5);
    let mut app = app(layer(&per_minute(9).limit("open", LimitBuilder::concurrent(1)).limit("size", size)));
    let echo = || from_peer().method("POST").uri("/echo");
    let unread = call(&mut app, echo(), "hello").await;
    assert_eq!(read(call(&mut app, echo(), "hello").await).await.0, 429);
    assert_eq!(read(unread).await, (200, "hello".into()));
    assert_eq!(read(call(&mut app, echo(), "hello!").await).await.0, 413);
}

#[tokio::test]
async fn a_reload_reaches_running_services_and_keeps_usage() {
    let layer = layer(&per_minute(1));
    let mut app = app(layer.clone());
    assert_eq!(read(call(&mut app, from_peer(), "").await).await.0, 200);
    layer.reload(per_minute(10).build().unwrap()).await.unwrap();
    assert_eq!(read(call(&mut app, from_peer(), "").await).await, (200, "8 None".into()));
}

#[tokio::test]
async fn a_server_without_client_addresses_is_told_what_to_do() {
    let layer = layer(&per_minute(1));
    let (status, body) = read(call(&mut app(layer.clone()), Request::builder(), "").await).await;
    assert!(status == 503 && body.contains("peer_from"), "{body}");
    let mut app = app(layer.peer_from(|_| Some([127, 0, 0, 1].into())));
    assert_eq!(read(call(&mut app, Request::builder(), "").await).await.0, 200);
}

#[cfg(feature = "axum")]
#[tokio::test]
async fn axums_connect_info_gives_the_address() {
    let mut app = app(layer(&per_minute(1)));
    for (host, status) in [(1, 200), (2, 200), (1, 429)] {
        let peer = axum::extract::ConnectInfo(SocketAddr::from(([203, 0, 113, host], 1)));
        assert_eq!(read(call(&mut app, Request::builder().extension(peer), "").await).await.0, status);
    }
}

#[tokio::test]
async fn a_grpc_call_is_refused_with_a_grpc_status() {
    let request = from_peer().version(Version::HTTP_2).header("content-type", "application/grpc");
    let mut app = app(layer(&per_minute(1)));
    call(&mut app, from_peer(), "").await.unwrap();
    assert_eq!(call(&mut app, request, "").await.unwrap().headers()["grpc-status"], "8");
}

/// Fails every call, and insists on being polled first.
#[derive(Default)]
struct Failing {
    is_ready: bool,
}

impl Clone for Failing {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<B> Service<Request<B>> for Failing {
    type Response = Response<Body>;
    type Error = &'static str;
    type Future = Ready<Result<Response<Body>, &'static str>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        self.is_ready = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<B>) -> Self::Future {
        ready(Err(if self.is_ready { "broken" } else { "not polled" }))
    }
}

#[tokio::test]
async fn errors_of_the_inner_service_pass_through_and_free_the_place() {
    let policy = Policy::builder().limit("open", LimitBuilder::concurrent(1));
    let mut service = layer(&policy).layer(Failing::default());
    for _ in 0..2 {
        assert_eq!(call(&mut service, from_peer(), "").await.err(), Some("broken"));
    }
}

/// Does its work when it is called, not when its future is polled.
#[derive(Clone, Default)]
struct Eager(Arc<AtomicUsize>);

impl<B> Service<Request<B>> for Eager {
    type Response = Response<Body>;
    type Error = !;
    type Future = Ready<Result<Response<Body>, !>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), !>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<B>) -> Self::Future {
        self.0.fetch_add(1, Ordering::Relaxed);
        ready(Ok(Response::default()))
    }
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn parallel_requests_with_one_key_call_the_inner_service_once() {
    let policy = "store.url = 'memory'\n[idempotency]".parse().unwrap();
    let (limiter, inner) = (Limiter::open(policy, Clock::system()).await.unwrap(), Eager::default());
    let service = PegelLayer::new(limiter).unwrap().layer(inner.clone());
    let post = async || {
        call(&mut service.clone(), from_peer().method("POST").header("idempotency-key", "a"), "").await
    };
    futures_util::future::join_all((0..20).map(|_| post())).await;
    assert_eq!(inner.0.load(Ordering::Relaxed), 1);
}

#[test]
fn idempotency_is_refused_without_a_store_for_its_records() {
    let limiter = Limiter::ephemeral("[idempotency]".parse().unwrap(), Clock::system()).unwrap();
    assert!(PegelLayer::new(limiter).unwrap_err().to_string().contains("no store for"));
}
