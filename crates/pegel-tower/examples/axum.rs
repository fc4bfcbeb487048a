//! An axum application that knows its own users, behind a policy that is built in code.
//!
//! Run it with `cargo run -p pegel-tower --example axum`, and then, a few times each:
//!
//! ```text
//! curl -i localhost:3000
//! curl -i localhost:3000 -H 'Authorization: Bearer ada'
//! ```

use std::net::SocketAddr;

use axum::extract::Request;
use axum::routing::get;
use axum::{Extension, Router, middleware};
use pegel_tower::{Admitted, Identity, LimitBuilder, PegelLayer, Policy};
use tokio::net::TcpListener;

#[derive(Clone)]
struct User {
    name: &'static str,
    plan: &'static str,
}

/// Stands for the application's own sign-in.
async fn sign_in(mut request: Request) -> Request {
    if request.headers().get("authorization").is_some_and(|value| value == "Bearer ada") {
        request.extensions_mut().insert(User { name: "ada", plan: "pro" });
    }
    request
}

async fn greet(Extension(admitted): Extension<Admitted>) -> String {
    let name = admitted.identity().get("user").unwrap_or("stranger");
    let left = admitted.quota("minute").map_or(0, |quota| quota.remaining);
    format!("Hello, {name}. You have {left} requests left in this minute.\n")
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let policy = Policy::builder().limit("minute", LimitBuilder::requests(3, "1m")).plan("pro", "minute", 10);
    let limits = PegelLayer::open(policy.build()?).await?.identity_from(|extensions| {
        let user = extensions.get::<User>()?;
        Some(Identity::default().with("user", user.name).with("plan", user.plan))
    });
    // The layer that is added last runs first.
    let app = Router::new().route("/", get(greet)).layer(limits).layer(middleware::map_request(sign_in));

    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
