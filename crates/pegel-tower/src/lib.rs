//! Rate limits, quotas and money budgets as a tower layer, from the same policy as Pegel's gateway.
//!
//! ```no_run
//! use std::net::SocketAddr;
//!
//! use axum::{Router, routing::get};
//! use pegel_tower::PegelLayer;
//!
//! # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
//! let limits = PegelLayer::load("pegel.toml").await?;
//! let app = Router::new().route("/", get(async || "Hello")).layer(limits);
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
//! axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
//! # Ok(())
//! # }
//! ```
//!
//! - [`PegelLayer::identity_from`] takes the caller from the application's own request extensions.
//! - Handlers find the decision among the extensions, as an [`Admitted`].
//! - [`Policy::builder`] builds a policy in code.
//! - A gRPC call is refused with a gRPC status, so the layer fits tonic too.
//! - [`Gate`] is the same without tower, for proxies and decision services.
//!
//! | Cargo feature | Default | Adds |
//! |---|---|---|
//! | `axum` | yes | Reading the client's address from axum's `ConnectInfo` |
//! | `jwt` | yes | `[identity.sessions]` |
//! | `sqlite` | yes | The store in a file |
//! | `redis` | no | The store that several nodes share |
//! | `remote-identity` | no | `[identity.lookup]` and `jwks_url` |

mod bodies;
pub mod body;
mod failure;
mod gate;
pub mod grpc;
mod idempotency;
pub mod identity;
mod layer;
mod metering;

pub use bodies::{BoxError, RequestBody, ResponseBody};
pub use failure::Failure;
pub use gate::{Admitted, Event, Exchange, Gate, Observer, Passage};
pub use layer::{Error, PegelLayer, PegelService};
pub use metering::{Quote, explain_budget};
pub use pegel_limiter::{Clock, Identity, LimitBuilder, Limiter, Policy, PolicyBuilder, load_policy};
