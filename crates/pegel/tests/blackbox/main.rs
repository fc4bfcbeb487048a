//! Tests of the real program over real sockets. Each module is one topic, and `harness` shows how to write one.

#![allow(clippy::panic, clippy::unwrap_used)]

#[allow(dead_code, unused_imports)]
mod harness;

mod address;
mod commands;
mod credentials;
mod documentation;
mod gateway;
mod idempotency;
mod logins;
mod lookup;
mod sessions;
mod waiting;
