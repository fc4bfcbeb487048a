//! Pegel.

mod bodies;
pub mod body;
mod failure;
mod gate;
pub mod identity;

pub use bodies::{BoxError, RequestBody, ResponseBody};
pub use failure::Failure;
pub use gate::{Event, Exchange, Gate, Observer};
