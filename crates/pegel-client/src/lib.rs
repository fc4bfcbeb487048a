//! A [`reqwest`] middleware that keeps within an API's rate limits.
//!
//! [`Pacer`] reads the limit headers of every response and holds requests back until there is room
//! for them, across all tasks that share the client. It retries what is safe to retry, gives changing
//! requests an `Idempotency-Key`, and fails with [`WaitTooLong`] instead of sleeping past a deadline.
//! It works with any API and needs a Tokio runtime.
//!
//! ```
//! use std::time::Duration;
//!
//! use pegel_client::{Pacer, WaitTooLong};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
//! # let url = format!("http://{}/items", listener.local_addr()?);
//! # let api = axum::Router::new().fallback(async || "[]");
//! # tokio::spawn(async { axum::serve(listener, api).await });
//! let pacer = Pacer::new()
//!     .deadline(Duration::from_secs(90))
//!     .on_low_remaining(|low| eprintln!("{} requests left at {}", low.remaining, low.origin));
//! let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new()).with(pacer).build();
//!
//! match client.get(url).bearer_auth("my-key").send().await {
//!     Ok(response) => println!("{}", response.text().await?),
//!     Err(error) => match WaitTooLong::of(&error) {
//!         Some(limited) => println!("come back in {:?}", limited.wait),
//!         None => return Err(error.into()),
//!     },
//! }
//! # Ok(())
//! # }
//! ```

mod error;
mod headers;
mod idempotency;
mod pacer;
mod pacing;
mod retry;

pub use error::WaitTooLong;
pub use pacer::{LowRemaining, Pacer};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/client.md")]
struct ManualExamples;
