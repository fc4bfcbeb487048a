//! Pegel.

mod bodies;
pub mod body;
mod failure;
mod gate;
pub mod grpc;
mod idempotency;
pub mod identity;
mod metering;

pub use bodies::{BoxError, RequestBody, ResponseBody};
pub use failure::Failure;
pub use gate::{Event, Exchange, Gate, Observer};
