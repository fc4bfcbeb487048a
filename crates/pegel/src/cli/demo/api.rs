//! The small API behind the demo's gateway.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use pegel_core::policy::UpstreamUrl;
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Serves it on a free port of this machine, for as long as the runtime lives.
pub(super) async fn start() -> anyhow::Result<UpstreamUrl> {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot start the demo's API")?;
    let url = format!("http://{}", listener.local_addr()?);
    let routes = Router::new().route("/report", get(report)).fallback(hello);
    tokio::spawn(axum::serve(listener, routes).into_future());
    url.parse().map_err(anyhow::Error::msg)
}

/// Greets the caller that the gateway has verified.
async fn hello(headers: HeaderMap) -> impl IntoResponse {
    let verified = |name| headers.get(name).and_then(|value| value.to_str().ok());
    line(&json!({ "hello": verified("pegel-key").unwrap_or("stranger"), "plan": verified("pegel-plan") }))
}

async fn report() -> impl IntoResponse {
    tokio::time::sleep(Duration::from_secs(1)).await;
    line(&json!({ "report": "This took a second." }))
}

/// JSON with a line break after it, so that a shell's prompt starts on its own line.
fn line(body: &Value) -> impl IntoResponse + use<> {
    ([(CONTENT_TYPE, "application/json")], format!("{body}\n"))
}
