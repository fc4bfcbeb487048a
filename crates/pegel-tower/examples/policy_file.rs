//! An axum application behind a policy file. Without a file it runs bare, for comparison.
//!
//! Run it with `cargo run -p pegel-tower --example policy_file -- 127.0.0.1:3000 pegel.toml`.

use std::net::SocketAddr;

use axum::Router;
use pegel_tower::PegelLayer;
use tokio::net::TcpListener;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let address = arguments.next().ok_or("usage: policy_file ADDRESS [POLICY]")?;

    let mut app = Router::new().fallback(async || "Hello.\n");
    if let Some(file) = arguments.next() {
        app = app.layer(PegelLayer::load(file).await?);
    }
    let listener = TcpListener::bind(address).await?;
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
