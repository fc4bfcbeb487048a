//! `pegel override`.

use anyhow::Context;
use clap::Subcommand;
use serde_json::json;

use super::{Session, Who};
use crate::admin::overrides::Override;
use crate::admin::usage::Usage;
use crate::cli::table::Table;

const OVERRIDES: &str = "/v1/overrides";

#[derive(Subcommand)]
pub(in crate::cli) enum Command {
    /// Set a caller's amount on a limit; it holds at once
    #[command(
        after_help = "Example:\n  pegel override set minute 500 key:acme --until friday --reason 'data import'"
    )]
    Set {
        /// The limit's name
        limit: String,
        /// As in a policy: 500, "80 EUR" or unlimited
        amount: String,
        #[command(flatten)]
        who: Who,
        /// A duration (3d), a day (friday, 2027-03-05), an RFC 3339 time, or never
        #[arg(long, visible_alias = "for", value_name = "WHEN")]
        until: String,
        /// Why, for whoever finds it later
        #[arg(long)]
        reason: String,
        /// The size of a token bucket
        #[arg(long)]
        burst: Option<u32>,
    },
    /// List the overrides in force
    List,
    /// End a caller's override now
    Remove {
        /// The limit's name, or the override's id
        limit: String,
        #[command(flatten)]
        who: Who,
    },
}

pub(super) async fn run(command: Command, session: &Session) -> anyhow::Result<()> {
    let api = &session.api;
    match command {
        Command::Set { limit, amount, who, until, reason, burst } => {
            let caller = who.caller()?;
            let body = json!({ "caller": caller, "limit": limit, "amount": amount, "burst": burst, "expires_at": until, "reason": reason });
            session
                .print(&api.post(OVERRIDES, &body).await?, |set| table(std::slice::from_ref(set)).to_string())
        }
        Command::List => {
            session.list(&api.list(OVERRIDES, &(), usize::MAX).await?, "There are no overrides.", table)
        }
        Command::Remove { limit, who } => {
            let found = if who.words.is_empty() {
                let all: Vec<Override> = api.list(OVERRIDES, &(), usize::MAX).await?;
                all.into_iter().find(|own| own.id == limit || (own.limit == limit && own.subject == "global"))
            } else {
                let usage: Usage = api.get("/v1/usage", &who.caller()?).await?;
                let own = usage.limits.into_iter().find(|it| it.limit == limit && it.subject != "global");
                own.and_then(|standing| standing.r#override)
            };
            let found = found.context("there is no such override; `pegel override list` shows all")?;
            api.delete(OVERRIDES, &found.id).await?;
            session.print(&found, |found| format!("Removed:\n{}", table(std::slice::from_ref(found))))
        }
    }
}

fn table(overrides: &[Override]) -> Table {
    let mut table = Table::new(["LIMIT", "SUBJECT", "AMOUNT", "UNTIL", "REASON"]);
    for Override { limit, subject, amount, burst, reason, expires_at, .. } in overrides {
        let amount = burst.map_or_else(|| amount.clone(), |burst| format!("{amount}, burst {burst}"));
        table.row([
            limit,
            subject,
            &amount,
            &expires_at.map_or("never".into(), |end| end.to_string()),
            reason,
        ]);
    }
    table
}
