//! Everything that Pegel parses itself, on valid samples that are changed at random.
//!
//! `PEGEL_SEEDS=0..5000` picks other seeds. A failure prints its input and its seed, which repeats it.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod addresses;
mod answers;
mod attributes;
mod keys;
mod model_requests;
mod mutation;
mod policies;
mod routes;
mod values;
