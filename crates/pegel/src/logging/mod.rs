//! The log, on standard error: one line for each event, as text or JSON.

mod queue;
mod text;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use anyhow::Context;
use clap::{Args, ValueEnum};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use queue::Queue;
pub(crate) use text::is_visible;

/// How much text may wait for a slow reader.
const QUEUE_BYTES: usize = 1 << 20;
/// How long a reader that is stuck may delay the program's exit.
const LAST_WAIT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub(crate) struct Settings {
    /// The least important events to log
    #[arg(long, global = true, env = "PEGEL_LOG_LEVEL", value_name = "LEVEL")]
    #[arg(default_value = "info", ignore_case = true)]
    log_level: Level,
    /// The form of log lines
    #[arg(long, global = true, env = "PEGEL_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(default_value = "text", ignore_case = true)]
    log_format: Format,
    #[arg(skip)]
    pub(crate) omits_refusals: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    Off,
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// The running log. Dropping it writes out what is still queued.
pub(crate) struct Log(Arc<Queue>);

impl Drop for Log {
    fn drop(&mut self) {
        self.0.wait_until_written(LAST_WAIT);
    }
}

/// Whether standard error is a terminal whose user has not turned colour off.
pub(crate) fn shows_colour() -> bool {
    io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Sends all later `tracing` events to standard error, through a thread of their own.
pub(crate) fn start(settings: &Settings) -> anyhow::Result<Log> {
    let queue = Arc::new(Queue::new(QUEUE_BYTES));
    let lines = tracing_subscriber::fmt::layer().with_writer(Arc::clone(&queue));
    let lines = match settings.log_format {
        Format::Json => {
            lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
        }
        Format::Text => lines.with_ansi(shows_colour()).with_target(false).fmt_fields(text::Fields).boxed(),
    };
    let level = match settings.log_level {
        Level::Off => LevelFilter::OFF,
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    // Libraries may put header values, and so credentials, in their detailed events.
    let filter = Targets::new().with_target("pegel", level).with_default(level.min(LevelFilter::WARN));
    let filter = filter.with_targets(settings.omits_refusals.then_some(("pegel::refusal", LevelFilter::OFF)));
    tracing_subscriber::registry().with(lines).with(filter).try_init()?;

    let log = Log(Arc::clone(&queue));
    let write = move || {
        loop {
            queue.write_next(&mut io::stderr(), |lines| {
                tracing::warn!(lines, "log lines were dropped, as standard error was read too slowly");
            });
        }
    };
    thread::Builder::new().name("log".into()).spawn(write).context("cannot start the log's thread")?;
    Ok(log)
}
