//! Standard output, for people and for programs.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use serde::Serialize;

use super::Exit;

// The `--json` flag of a command that prints data.
#[derive(Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

impl Format {
    /// Prints `data` in the form that the user chose.
    pub(crate) fn print(&self, data: &(impl Serialize + Display)) -> anyhow::Result<()> {
        if self.json { json(data) } else { text(data) }
    }
}

/// Prints `text`, ended by one line break. A reader that has left, as `head` does, is no fault.
pub(crate) fn text(text: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{}", text.to_string().trim_end_matches('\n')) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Fails if a file that a command would write is one that it reads.
pub(crate) fn check_not_input<'p>(
    mut outputs: impl Iterator<Item = &'p PathBuf>,
    inputs: impl Iterator<Item = &'p Path>,
) -> Result<(), Exit> {
    let inputs: Vec<PathBuf> = inputs.filter_map(|input| input.canonicalize().ok()).collect();
    match outputs.find(|output| output.canonicalize().is_ok_and(|output| inputs.contains(&output))) {
        Some(output) => {
            Err(Exit::Usage(format!("{} is read, so it cannot be written too", output.display())))
        }
        None => Ok(()),
    }
}

/// Prints `data` as indented JSON.
pub(crate) fn json(data: &impl Serialize) -> anyhow::Result<()> {
    text(serde_json::to_string_pretty(data)?)
}
