//! `pegel import`.

mod envoy;

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, Subcommand};
use encoding_rs_io::DecodeReaderBytesBuilder;
use pegel_core::Policy;

use super::Exit;
use super::output::Format;

#[derive(Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    source: Source,
}

#[derive(Subcommand)]
enum Source {
    /// From the YAML files of envoyproxy/ratelimit
    Envoy {
        /// One file for each domain
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let Source::Envoy { files, format } = &arguments.source;
    let mut converter = envoy::Converter::default();
    for file in files {
        let added = read(file).and_then(|text| converter.add(&text));
        added.map_err(|error| Exit::Usage(format!("{}: {error:#}", file.display())))?;
    }
    let import = converter.finish();
    Policy::parse(&import.policy, Path::new("the imported policy"), &())?;
    format.print(&import)
}

fn read(file: &Path) -> anyhow::Result<String> {
    let file = std::fs::File::open(file).context("cannot read it")?;
    Ok(std::io::read_to_string(
        DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(file),
    )?)
}
