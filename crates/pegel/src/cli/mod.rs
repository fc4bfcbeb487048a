//! The command line. Each command is one file with an `Arguments` type and a `run` function.

mod completions;
pub(crate) mod output;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::logging;

#[derive(Parser)]
#[command(name = "pegel", version, about)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Global options")]
    config: Config,
    #[command(flatten)]
    log: logging::Settings,
}

#[derive(Subcommand)]
enum Command {
    /// Print a completion script for a shell
    Completions(completions::Arguments),
}

impl Command {
    fn run(self, _config: &Config) -> anyhow::Result<()> {
        match self {
            Self::Completions(arguments) => completions::run(&arguments),
        }
    }
}

// Which policy file a command works on.
#[derive(Args)]
pub(crate) struct Config {
    /// The policy file [default: pegel.toml]
    #[arg(short = 'c', long = "config", global = true, env = "PEGEL_CONFIG", value_name = "FILE")]
    pub(crate) named: Option<PathBuf>,
}

impl Config {
    /// The file that the user named, or else the default.
    pub(crate) fn path(&self) -> &Path {
        self.named.as_deref().unwrap_or(Path::new("pegel.toml"))
    }
}

/// The errors that end a command in a way of their own. Any other is printed and exits with 1.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Exit {
    /// Bad usage. Exits with 2.
    #[error("{0}")]
    Usage(String),
    /// An invalid policy, as a finished report that is printed as it is. Exits with 2.
    #[error("{0}")]
    InvalidPolicy(String),
    /// The command has already printed why it failed. Exits with this code.
    #[error("the command failed")]
    Reported(u8),
}

/// Runs the command that the program's arguments name.
pub(crate) fn run() -> ExitCode {
    let CommandLine { command, config, log } = CommandLine::parse();
    // The log is written out when `_log` drops, so an error is the last thing printed.
    let outcome = logging::start(&log).and_then(|_log| command.run(&config));
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let (code, report) = match error.downcast_ref() {
        Some(Exit::Reported(code)) => return ExitCode::from(*code),
        Some(Exit::InvalidPolicy(report)) => (2, report.trim_end().to_owned()),
        Some(Exit::Usage(_)) => (2, format!("error: {error:#}")),
        None => (1, format!("error: {error:#}")),
    };
    _ = writeln!(io::stderr(), "{report}");
    ExitCode::from(code)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_arguments_are_consistent() {
        super::CommandLine::command().debug_assert();
    }
}
