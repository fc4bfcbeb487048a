//! `pegel completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{CommandLine, output};

#[derive(Args)]
pub(super) struct Arguments {
    /// The shell that will read the script
    shell: Shell,
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut CommandLine::command(), "pegel", &mut script);
    output::text(String::from_utf8(script)?)
}
