//! Tests of the real program over real sockets. Each module is one topic, and `harness` shows how to write one.

#![allow(clippy::panic, clippy::unwrap_used)]

mod harness;

mod address;
mod admin;
mod admission;
mod client;
mod commands;
mod contract_buckets;
mod contract_layers;
mod contract_plans;
mod credentials;
mod documentation;
mod doors;
mod first_run;
mod gateway;
mod idempotency;
mod logins;
mod lookup;
mod memory;
mod metering;
mod nodes;
mod reload;
mod responses;
mod routes;
mod sessions;
mod storage;
mod tools;
mod waiting;
mod windows;
