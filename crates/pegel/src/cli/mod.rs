//! The command line. Each command is one file with an `Arguments` type and a `run` function.

mod check;
mod completions;
mod demo;
mod docs;
mod explain;
mod import;
mod init;
mod operate;
pub(crate) mod output;
mod schema;
mod serve;
mod simulate;
mod store;
pub(crate) mod table;
mod test;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use pegel_core::PolicyError;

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
    /// Try the gateway in front of a small built-in API
    Demo(demo::Arguments),
    /// Run the gateway
    Serve(serve::Arguments),
    /// Write a commented policy, with fresh keys
    Init(init::Arguments),
    /// Validate the policy and summarise it
    Check(check::Arguments),
    /// Turn another limiter's configuration into a policy, and list what differs
    Import(import::Arguments),
    /// Show how the policy treats one request
    Explain(explain::Arguments),
    /// Run scenario files against the policy, on a simulated clock
    Test(test::Arguments),
    /// Replay access logs against the policy
    Simulate(simulate::Arguments),
    /// Move a store's content to another, or back it up
    Store(store::Arguments),
    #[command(flatten)]
    Operate(operate::Command),
    /// Write the API's public page on its limits, or add them to an OpenAPI file
    Docs(docs::Arguments),
    /// Print the JSON Schema of the policy file, for editors
    Schema,
    /// Print a completion script for a shell
    Completions(completions::Arguments),
}

impl Command {
    fn run(self, config: &Config) -> anyhow::Result<()> {
        match self {
            Self::Demo(arguments) => demo::run(&arguments),
            Self::Serve(arguments) => serve::run(arguments, config),
            Self::Init(arguments) => init::run(&arguments, config),
            Self::Check(arguments) => check::run(&arguments, config),
            Self::Import(arguments) => import::run(&arguments),
            Self::Explain(arguments) => explain::run(&arguments, config),
            Self::Test(arguments) => test::run(arguments, config),
            Self::Simulate(arguments) => simulate::run(arguments, config),
            Self::Store(arguments) => store::run(arguments, config),
            Self::Operate(command) => command.run(config),
            Self::Docs(arguments) => docs::run(&arguments, config),
            Self::Schema => schema::run(),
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

/// Reads an argument of the form `NAME=VALUE`.
fn name_and_value(argument: &str) -> Result<(String, String), &'static str> {
    let (name, value) = argument.split_once('=').ok_or("write a name and a value with `=` between them")?;
    Ok((name.trim().into(), value.trim().into()))
}

/// The errors that end a command in a way of their own. A `PolicyError` is printed as its report and exits
/// with 2. Any other is printed and exits with 1.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Exit {
    /// Bad usage. Exits with 2.
    #[error("{0}")]
    Usage(String),
    /// The command has already printed why it failed. Exits with this code.
    #[error("the command failed")]
    Reported(u8),
}

impl Exit {
    /// The exit code for bad usage or an invalid policy.
    pub(crate) const USAGE: u8 = 2;
}

/// Runs the command that the program's arguments name.
pub(crate) fn run() -> ExitCode {
    let CommandLine { command, config, mut log } = CommandLine::parse();
    // The demo's own traffic would scroll its instructions away.
    log.omits_refusals = matches!(command, Command::Demo(_));
    // The log is written out when `_log` drops, so an error is the last thing printed.
    let outcome = logging::start(&log).and_then(|_log| command.run(&config));
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let (code, report) = match (error.downcast_ref(), error.downcast_ref::<PolicyError>()) {
        (Some(Exit::Reported(code)), _) => return ExitCode::from(*code),
        (_, Some(error)) => {
            let is_absent = config.path().try_exists().is_ok_and(|exists| !exists);
            let help = if is_absent {
                "\n\n`pegel init` writes a policy, and `--config FILE` names one."
            } else {
                ""
            };
            (Exit::USAGE, error.render(logging::shows_colour()) + help)
        }
        (Some(Exit::Usage(_)), _) => (Exit::USAGE, format!("error: {error:#}")),
        (None, None) => (1, format!("error: {error:#}")),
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
