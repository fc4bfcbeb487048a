//! The `pegel` program: the gateway and the commands around it.

// `println!` panics on a closed pipe. Commands print through `cli::output`, and everything else logs.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod admin;
mod cli;
mod decide;
mod document;
mod gateway;
mod http_client;
mod listener;
mod logging;
mod monitor;
mod net;
mod page;
mod proxy;
mod rehearsal;
mod scenario;
mod secret;
mod simulation;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    cli::run()
}
