//! `pegel docs`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, ValueEnum};
use encoding_rs_io::DecodeReaderBytesBuilder;
use pegel_core::Policy;
use pegel_core::policy::Language;

use super::{Config, output};
use crate::page;

#[derive(Args)]
pub(super) struct Arguments {
    /// The form of the page [default: html for an output that ends in .html, else markdown]
    #[arg(long, ignore_case = true)]
    format: Option<Form>,
    /// The language [default: `docs.language` of the policy, else en]
    #[arg(long, ignore_case = true)]
    lang: Option<Lang>,
    /// Instead of the page, give this OpenAPI file with the 429 response and the limit headers added
    #[arg(long, value_name = "FILE", conflicts_with = "format")]
    openapi: Option<PathBuf>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Form {
    Markdown,
    Html,
}

#[derive(Clone, Copy, ValueEnum)]
enum Lang {
    En,
    De,
}

pub(super) fn run(arguments: &Arguments, config: &Config) -> anyhow::Result<()> {
    // Comments in YAML are not carried over, so a description is never replaced.
    output::check_not_input(
        arguments.output.iter(),
        [config.path()].into_iter().chain(arguments.openapi.as_deref()),
    )?;
    let policy = pegel_limiter::load_policy(config.path())?;
    let language = match arguments.lang {
        Some(Lang::En) => Language::English,
        Some(Lang::De) => Language::German,
        None => policy.docs.language,
    };
    let extension = arguments.output.as_deref().and_then(Path::extension);
    let is_html = arguments
        .format
        .map_or(extension.is_some_and(|one| one.eq_ignore_ascii_case("html")), |form| form == Form::Html);
    let text = match &arguments.openapi {
        Some(file) => {
            extended(file, &policy, language).with_context(|| format!("cannot use {}", file.display()))?
        }
        None if is_html => page::document(&policy, language).html(),
        None => page::document(&policy, language).markdown(),
    };
    match &arguments.output {
        Some(file) => fs::write(file, text).with_context(|| format!("cannot write {}", file.display())),
        None => output::text(text),
    }
}

fn extended(file: &Path, policy: &Policy, language: Language) -> anyhow::Result<String> {
    let text = DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(File::open(file)?);
    page::openapi::extended(&std::io::read_to_string(text)?, policy, language)
}
