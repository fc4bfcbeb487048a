//! The middleware as its users see it.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

#[path = "../../examples/three_windows/job.rs"]
mod job;
mod mock;
mod model;
mod pacing;
mod retries;
mod sockets;
