//! The commands that operate a running gateway through its admin API.

mod api;
mod counters;
mod keys;
mod overrides;
mod reports;
mod usage;

use api::{Api, Connection};
use clap::{Args, Subcommand};
use serde::Serialize;

use super::output::{self, Format};
use super::{Config, Exit};
use crate::admin::caller::Caller;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create, list, change, rotate and revoke API keys
    Keys(With<Nested<keys::Command>>),
    /// Show where a caller stands on every limit, and why they were refused
    Usage(With<Who>),
    /// Give one caller another amount, until a time
    Override(With<Nested<overrides::Command>>),
    /// Forgive a caller's usage
    Reset(With<counters::Reset>),
    /// List and free agent slots
    Slots(With<counters::Slots>),
    /// List and lift lockouts
    Lockouts(With<counters::Lockouts>),
    /// List this period's budgets, fullest first
    Budgets(With<reports::Count>),
    /// List recent refusals, or find one by its trace id
    Refusals(With<reports::Refusals>),
    /// List the latest changes
    Audit(With<reports::Count>),
    /// Print the ledger by day, caller and model, as CSV
    Export(With<reports::Export>),
    /// Print a link that signs in to the dashboard
    Dashboard(Connection),
}

// A command's own arguments, with those that all of them have.
#[derive(Args)]
pub(super) struct With<A: Args> {
    #[command(flatten)]
    arguments: A,
    #[command(flatten)]
    connection: Connection,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Args)]
pub(super) struct Nested<C: Subcommand> {
    #[command(subcommand)]
    command: C,
}

// The caller that a command is about.
#[derive(Args)]
pub(super) struct Who {
    /// A key's id, or attributes such as key:ID, user:ID, ip:ADDRESS, account:NAME
    #[arg(value_name = "CALLER")]
    words: Vec<String>,
}

/// What a command works with.
struct Session {
    api: Api,
    format: Format,
}

impl Command {
    pub(super) fn run(self, config: &Config) -> anyhow::Result<()> {
        match self {
            Self::Keys(with) => with.run(config, async |it, session| keys::run(it.command, session).await),
            Self::Usage(with) => with.run(config, usage::run),
            Self::Override(with) => {
                with.run(config, async |it, session| overrides::run(it.command, session).await)
            }
            Self::Reset(with) => with.run(config, counters::reset),
            Self::Slots(with) => with.run(config, counters::slots),
            Self::Lockouts(with) => with.run(config, counters::lockouts),
            Self::Budgets(with) => with.run(config, reports::budgets),
            Self::Refusals(with) => with.run(config, reports::refusals),
            Self::Audit(with) => with.run(config, reports::audit),
            Self::Export(with) => with.run(config, reports::export),
            Self::Dashboard(connection) => output::text(connection.open(config)?.dashboard_link()),
        }
    }
}

impl<A: Args> With<A> {
    fn run(
        self,
        config: &Config,
        work: impl AsyncFnOnce(A, &Session) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let session = Session { api: self.connection.open(config)?, format: Format { json: self.json } };
        crate::gateway::runtime()?.block_on(work(self.arguments, &session))
    }
}

impl Session {
    fn print<T: Serialize>(&self, data: &T, text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        if self.format.json { output::json(data) } else { output::text(text(data)) }
    }

    /// Prints `items` as a table, or else `when_empty`.
    fn list<T: Serialize>(
        &self,
        items: &Vec<T>,
        when_empty: &str,
        table: fn(&[T]) -> super::table::Table,
    ) -> anyhow::Result<()> {
        self.print(items, |items| if items.is_empty() { when_empty.into() } else { table(items).to_string() })
    }
}

impl Who {
    fn caller(&self) -> Result<Caller, Exit> {
        let mut caller = Caller::default();
        for word in self.words.iter().filter(|word| !matches!(word.as_str(), "+" | "global")) {
            let is_name = |name: &str| {
                !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
            };
            let (name, value) = match word.split_once([':', '=']) {
                _ if word.parse::<std::net::IpAddr>().is_ok() => ("ip", word.as_str()),
                Some((name, value)) if is_name(name) => (name, value),
                _ => ("key", word.as_str()),
            };
            if caller.0.insert(name.into(), value.into()).is_some() {
                return Err(Exit::Usage(format!("the caller's `{name}` is given twice")));
            }
        }
        Ok(caller)
    }
}

/// A cell for what may be absent.
fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}
