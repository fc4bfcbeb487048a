//! The admin listener: its API, the metrics, the health checks and the dashboard.
//!
//! It sets no cookie. A request proves itself by its `Authorization` header alone, which a browser never adds for
//! another origin.

pub(crate) mod audit;
pub(crate) mod budgets;
pub(crate) mod caller;
pub(crate) mod counters;
mod dashboard;
mod expiry;
mod export;
pub(crate) mod keys;
mod openapi;
mod operation;
pub(crate) mod overrides;
mod overview;
pub(crate) mod page;
pub(crate) mod problem;
mod routes;
pub(crate) mod token;
pub(crate) mod usage;

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use operation::{Call, Operation};
use pegel_core::policy::{KeyDigest, Token, key_digest};
use problem::Problem;
use serde_json::json;
use tokio::runtime::Handle;
use tokio_rustls::TlsAcceptor;

use crate::gateway::{Live, Node};
use crate::listener::{Client, ClientBody, Handler};
use crate::monitor::metrics;

const LARGEST_BODY: usize = 64 << 10;

type Response = http::Response<UnsyncBoxBody<Bytes, pegel_limiter::Error>>;

/// Answers the admin listener.
pub(crate) struct Service(Arc<Shared>);

struct Shared {
    node: Arc<Node>,
    /// Comparing digests tells nobody how much of a guess was right.
    token: KeyDigest,
    operations: Vec<Operation>,
    /// The work is done here, so that no export or long list stalls a worker.
    control: Handle,
}

impl Service {
    /// Call it on the control runtime.
    pub(crate) fn new(node: &Arc<Node>, token: &Token) -> Self {
        let token = key_digest(token.reveal().as_bytes());
        Self(Arc::new(Shared {
            node: Arc::clone(node),
            token,
            operations: routes::all(),
            control: Handle::current(),
        }))
    }

    async fn answer(
        &self,
        request: Request<ClientBody>,
        peer: IpAddr,
        live: &Live,
    ) -> Result<Response, Problem> {
        let (head, body) = request.into_parts();
        let is_reading = matches!(head.method, Method::GET | Method::HEAD);
        let (path, presented) = (if is_reading { head.uri.path() } else { "" }, bearer_digest(&head));
        let scraper = live.policy().admin.metrics_token.as_ref().filter(|_| path == "/metrics");
        let scraper = scraper.map(|token| key_digest(token.reveal().as_bytes()));
        let is_allowed = presented.is_some_and(|digest| digest == self.0.token || Some(digest) == scraper);
        match path {
            "/healthz" => return Ok(json_response(StatusCode::OK, &json!({ "status": "ok" }))),
            "/readyz" => return Ok(readiness(live, head.uri.query())),
            "/" => return Ok(dashboard::page(is_allowed)),
            _ if !is_allowed => return Err(Problem::unauthorized()),
            _ => {}
        }
        let body = Limited::new(body, LARGEST_BODY).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 64 KiB")
            } else {
                Problem::invalid("the body did not arrive")
            }
        })?;
        let work = self.0.control.spawn(Arc::clone(&self.0).dispatch(head, body.to_bytes(), peer));
        work.await
            .map_err(|_| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the operation was cut short"))?
    }
}

impl Handler for Service {
    type Body = UnsyncBoxBody<Bytes, pegel_limiter::Error>;

    fn tls(live: &Live) -> Option<&TlsAcceptor> {
        live.admin_tls.as_ref()
    }

    async fn handle(&self, request: Request<ClientBody>, client: &Client, live: &Arc<Live>) -> Response {
        let mut response = self.answer(request, client.ip, live).await.unwrap_or_else(Problem::into_response);
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }
}

impl Shared {
    async fn dispatch(self: Arc<Self>, head: Parts, body: Bytes, peer: IpAddr) -> Result<Response, Problem> {
        let method = if head.method == Method::HEAD { &Method::GET } else { &head.method };
        match (method, head.uri.path()) {
            (&Method::GET, "/metrics") => {
                return Ok(response(
                    StatusCode::OK,
                    "text/plain; version=0.0.4",
                    metrics::render(&self.node),
                ));
            }
            (&Method::GET, "/openapi.json") => {
                return Ok(json_response(StatusCode::OK, &openapi::document(&self.operations)));
            }
            _ => {}
        }
        let (operation, id) = operation::find(&self.operations, method, head.uri.path())?;
        operation.run(Call::new(&self.node, &head, id, peer), &head, &body).await
    }
}

/// The link that signs in to the dashboard at `url`. A browser sends its fragment to no server.
pub(crate) fn dashboard_link(url: &str, token: &Token) -> String {
    format!("{url}/#token={}", form_urlencoded::byte_serialize(token.reveal().as_bytes()).collect::<String>())
}

fn bearer_digest(head: &Parts) -> Option<KeyDigest> {
    let (scheme, token) = head.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| key_digest(token.trim().as_bytes()))
}

/// A node goes on serving without its store. Were it not ready then, one outage would take all nodes away.
fn readiness(live: &Live, query: Option<&str>) -> Response {
    let is_store_up = live.limiter().fault().is_none();
    let is_ready = is_store_up || query != Some("store=required");
    let status = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    json_response(status, &json!({ "status": if is_store_up { "ok" } else { "degraded" } }))
}

fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    with_body(status, content_type, Full::new(body.into()).map_err(|never| match never {}).boxed_unsync())
}

fn json_response(status: StatusCode, body: &impl serde::Serialize) -> Response {
    response(status, "application/json", serde_json::to_vec(body).unwrap_or_default())
}

fn with_body<B>(status: StatusCode, content_type: &'static str, body: B) -> http::Response<B> {
    let mut response = http::Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
