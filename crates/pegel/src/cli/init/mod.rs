//! `pegel init`.

mod keys;

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};
pub(super) use keys::KeysFile;
use pegel_core::policy::UpstreamUrl;
use serde::Serialize;

use super::Config;
use super::output::Format;
use crate::scenario::Scenario;
use crate::secret;

#[derive(Args)]
pub(super) struct Arguments {
    /// What to start from
    #[arg(default_value = "starter", ignore_case = true)]
    template: Template,
    /// The address of your API
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:3000")]
    upstream: UpstreamUrl,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Template {
    /// Keys on two plans, and a limit for callers without a key
    Starter,
    /// Buckets for keys, sessions and anonymous callers, a login guard and idempotency keys
    Buckets,
    /// Subscription plans with quotas for a minute, an hour and a day
    Plans,
    /// A model API with concurrency, agent slots, a monthly budget and a context size
    Layers,
}

impl Template {
    /// The policy, with `@UPSTREAM@` and `@SECRET@` to fill in.
    fn policy(self) -> &'static str {
        match self {
            Self::Starter => include_str!("starter.toml"),
            Self::Buckets => include_str!("buckets.toml"),
            Self::Plans => include_str!("plans.toml"),
            Self::Layers => include_str!("layers.toml"),
        }
    }

    fn scenarios(self) -> &'static str {
        match self {
            Self::Starter => include_str!("starter.test.toml"),
            Self::Buckets => include_str!("buckets.test.toml"),
            Self::Plans => include_str!("plans.test.toml"),
            Self::Layers => include_str!("layers.test.toml"),
        }
    }

    fn keys(self) -> anyhow::Result<KeysFile> {
        match self {
            Self::Starter => KeysFile::new("plan", &[("alice", ""), ("bob", "pro")]),
            Self::Buckets => KeysFile::new("user,household", &[("alice", "u1,h1"), ("bob", "u2,h1")]),
            Self::Plans => KeysFile::new("user,plan", &[("alice", "u1,free"), ("bob", "u2,starter")]),
            Self::Layers => KeysFile::new("kind,plan", &[("alice", "api,"), ("bob", "subscription,")]),
        }
    }
}

struct NewFile {
    path: PathBuf,
    text: String,
    is_secret: bool,
}

pub(super) fn run(arguments: &Arguments, config: &Config) -> anyhow::Result<()> {
    let (template, keys) = (arguments.template.policy(), arguments.template.keys()?);
    let quoted = |text: String| toml::Value::String(text).to_string();
    let policy = template
        .replace("@SECRET@", &quoted(secret::new_secret()?))
        .replace("@UPSTREAM@", &quoted(arguments.upstream.to_string()));
    let files = [
        NewFile { path: config.path().into(), text: policy, is_secret: template.contains("@SECRET@") },
        NewFile { path: config.path().with_file_name(KeysFile::NAME), text: keys.csv, is_secret: true },
        NewFile {
            path: Scenario::file_beside(config.path()),
            text: arguments.template.scenarios().into(),
            is_secret: false,
        },
    ];
    create_all(&files)?;
    let files = files.map(|file| file.path).into();
    arguments.format.print(&Written { files, keys: keys.keys, named: config.named.as_deref() })
}

/// Creates all of the files or none.
fn create_all(files: &[NewFile]) -> anyhow::Result<()> {
    if let Some(file) = files.iter().find(|file| file.path.symlink_metadata().is_ok()) {
        let help = "to start afresh in another folder, pass `--config FOLDER/pegel.toml`";
        bail!("{} already exists, so nothing was written; {help}", file.path.display());
    }
    for (index, NewFile { path, text, is_secret }) in files.iter().enumerate() {
        fs::create_dir_all(path.parent().unwrap_or(Path::new("")))
            .and_then(|()| secret::create_file(path, text, *is_secret))
            .inspect_err(|_| files[..index].iter().for_each(|created| _ = fs::remove_file(&created.path)))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

#[derive(Serialize)]
struct Written<'a> {
    files: Vec<PathBuf>,
    keys: Vec<keys::Key>,
    #[serde(skip)]
    named: Option<&'a Path>,
}

impl fmt::Display for Written<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for file in &self.files {
            writeln!(formatter, "Wrote {}", file.display())?;
        }
        let config = self.named.map_or_default(|file| format!(" --config {file:?}"));
        writeln!(formatter, "\nKeep {} out of version control: it holds the keys.", KeysFile::NAME)?;
        writeln!(
            formatter,
            "Start the gateway, and call it from another terminal:\n\n  pegel serve{config}"
        )?;
        for key in self.keys.iter().take(1) {
            writeln!(formatter, "  curl -i -H 'X-API-Key: {}' http://127.0.0.1:8080/", key.key)?;
        }
        Ok(())
    }
}
