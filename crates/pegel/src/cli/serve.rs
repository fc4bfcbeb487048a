//! `pegel serve`.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use clap::Args;
use pegel_limiter::Clock;

use super::{Config, output};
use crate::gateway::{self, Gateway, Overrides, Source};

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    overrides: Overrides,
    /// For tests: a file with the time in RFC 3339, read at each decision
    #[arg(long, hide = true, value_name = "FILE")]
    clock_file: Option<PathBuf>,
}

pub(super) fn run(arguments: Arguments, config: &Config) -> anyhow::Result<()> {
    let Arguments { overrides, clock_file } = arguments;
    // A dangling link or a file that cannot be read is an error, and no reason to run on other limits.
    let is_absent = config.path().symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let uses_default = config.named.is_none() && is_absent && !overrides.upstream.is_empty();
    if uses_default {
        let heading =
            "# There is no pegel.toml, so this policy is in force. `pegel init` writes one to edit.";
        output::text(format!("{heading}\n\n{}", Source::DEFAULT_POLICY))?;
    }
    let source = Source { file: (!uses_default).then(|| config.path().to_owned()), overrides };
    let clock = clock_file.map_or_else(Clock::system, clock_in);
    gateway::runtime()?.block_on(async { Gateway::start(source, clock).await?.serve_until_stopped().await })
}

fn clock_in(file: PathBuf) -> Clock {
    Clock::from_fn(move || {
        fs::read_to_string(&file).ok().and_then(|text| text.trim().parse().ok()).unwrap_or_default()
    })
}
