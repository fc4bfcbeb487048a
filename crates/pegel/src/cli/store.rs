//! `pegel store`.

use std::fmt;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use pegel_core::policy::StoreUrl;
use pegel_limiter::{Clock, Migrated, load_policy};
use serde::Serialize;

use super::output::{self, Format};
use super::{Config, Exit};
use crate::gateway;

#[derive(Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Copy keys, overrides, counters and the ledger into an empty store; stop all gateways first
    Migrate {
        /// A SQLite file or a Redis URL. It keeps its content
        from: String,
        /// A new SQLite file, or a Redis URL with nothing under its prefix
        to: String,
        #[command(flatten)]
        format: Format,
    },
    /// Copy a SQLite store, while its gateway runs or not
    Backup {
        /// The new file
        file: PathBuf,
        /// The store [default: the policy's]
        #[arg(long, env = "PEGEL_STORE", value_name = "FILE", hide_env_values = true)]
        store: Option<String>,
    },
}

#[derive(Serialize)]
struct Report {
    from: String,
    to: String,
    #[serde(flatten)]
    moved: Migrated,
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, moved: Migrated { counters, records, ledger } } = self;
        writeln!(formatter, "Copied {from} to {to}.")?;
        writeln!(
            formatter,
            "Counters: {counters}. Keys, overrides and other records: {records}. Ledger entries: {ledger}."
        )?;
        write!(formatter, "Now name the new store in `store.url`, and start the gateway.")
    }
}

pub(super) fn run(arguments: Arguments, config: &Config) -> anyhow::Result<()> {
    let parse = |text: &str| StoreUrl::parse(text, Path::new("")).map_err(Exit::Usage);
    match arguments.action {
        Action::Migrate { from, to, format } => {
            let (from, to) = (parse(&from)?, parse(&to)?);
            let moved = gateway::runtime()?.block_on(pegel_limiter::migrate(&from, &to, &Clock::system()))?;
            format.print(&Report { from: from.to_string(), to: to.to_string(), moved })
        }
        Action::Backup { file, store } => {
            let store = match store {
                Some(text) => parse(&text)?,
                None => load_policy(config.path())?.store.url,
            };
            let StoreUrl::File(path) = &store else {
                let why =
                    format!("{store} is no SQLite file; back up Redis with its own tools, such as BGSAVE");
                return Err(Exit::Usage(why).into());
            };
            pegel_limiter::backup(path, &file)?;
            output::text(format!("Copied {store} to {}.", file.display()))
        }
    }
}
