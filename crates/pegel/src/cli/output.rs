//! Standard output, for people and for programs.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Context;
use clap::Args;
use serde::Serialize;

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

/// Prints `data` as indented JSON.
pub(crate) fn json(data: &impl Serialize) -> anyhow::Result<()> {
    text(serde_json::to_string_pretty(data)?)
}
