//! `pegel budgets`, `pegel refusals`, `pegel audit` and `pegel export`.

use std::io::{self, Write};

use anyhow::Context;
use clap::Args;
use http::Method;

use super::{Session, Who, or_dash, usage};
use crate::admin::audit::Change;
use crate::cli::Exit;
use crate::cli::table::Table;
use crate::monitor::Refused;

#[derive(Args)]
pub(in crate::cli) struct Count {
    /// The most rows to show
    #[arg(short = 'n', long, default_value_t = 50)]
    count: usize,
}

#[derive(Args)]
pub(in crate::cli) struct Refusals {
    /// A trace id, or part of a caller, limit or path
    search: Option<String>,
    #[command(flatten)]
    count: Count,
}

#[derive(Args)]
pub(in crate::cli) struct Export {
    #[command(flatten)]
    who: Who,
    /// The first day, such as 2027-03-01 [default: the first of the month]
    #[arg(long, value_name = "DAY")]
    from: Option<String>,
    /// The last day [default: today]
    #[arg(long, value_name = "DAY")]
    to: Option<String>,
}

pub(super) async fn budgets(Count { count }: Count, session: &Session) -> anyhow::Result<()> {
    let budgets = session.api.list("/v1/budgets", &(), count).await?;
    session.list(&budgets, "No budget has been used in this period.", usage::table)
}

pub(super) async fn refusals(Refusals { search, count }: Refusals, session: &Session) -> anyhow::Result<()> {
    let refusals = session.api.list("/v1/refusals", &[("search", search)], count.count).await?;
    session.list(&refusals, "This node remembers no such refusal.", refusal_table)
}

pub(super) fn refusal_table(refusals: &[Refused]) -> Table {
    let mut table = Table::new(["TIME", "CALLER", "REQUEST", "STATUS", "LIMIT", "TRACE ID"]);
    for refused in refusals {
        table.row([
            refused.time.to_string(),
            refused.caller.clone(),
            format!("{} {}", refused.method, refused.path),
            if refused.is_shadow { "shadow".into() } else { or_dash(refused.status) },
            or_dash(refused.limit.as_ref()),
            or_dash(refused.trace_id.as_ref()),
        ]);
    }
    table
}

pub(super) async fn audit(Count { count }: Count, session: &Session) -> anyhow::Result<()> {
    session.list(&session.api.list("/v1/audit", &(), count).await?, "Nothing has been changed.", |changes| {
        let mut table = Table::new(["TIME", "BY", "ACTION", "SUBJECT", "DETAIL", "REASON"]);
        for Change { time, action, subject, detail, reason, actor, address } in changes {
            let by = actor.as_ref().unwrap_or(address);
            table.row([
                &time.to_string(),
                by,
                action,
                subject,
                detail,
                reason.as_deref().unwrap_or_default(),
            ]);
        }
        table
    })
}

pub(super) async fn export(Export { who, from, to }: Export, session: &Session) -> anyhow::Result<()> {
    let attributes = who.caller()?.0;
    if attributes.len() > 1 || attributes.keys().any(|name| !["key", "user", "ip"].contains(&&**name)) {
        return Err(
            Exit::Usage("the ledger knows a caller by one of key:ID, user:ID and ip:ADDRESS".into()).into()
        );
    }
    let caller = attributes.first_key_value().map(|(name, value)| format!("{name}:{value}"));
    let format = Some(if session.format.json { "json" } else { "csv" }.to_owned());
    let query = [("from", from), ("to", to), ("caller", caller), ("format", format)];
    let mut response = session.api.send(session.api.request(Method::GET, "/v1/export").query(&query)).await?;
    while let Some(chunk) = response.chunk().await.context("the export broke off, and is not complete")? {
        match io::stdout().write_all(&chunk) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.context("cannot write to standard output")?,
        }
    }
    Ok(())
}
