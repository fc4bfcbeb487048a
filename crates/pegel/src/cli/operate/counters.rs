//! `pegel reset`, `pegel slots` and `pegel lockouts`.

use anyhow::ensure;
use clap::{Args, Subcommand};
use serde_json::json;

use super::{Session, Who, or_dash};
use crate::admin::caller::Caller;
use crate::admin::counters::{Cleared, Lockout, Slot};
use crate::cli::Exit;
use crate::cli::table::Table;

#[derive(Args)]
pub(in crate::cli) struct Reset {
    #[command(flatten)]
    who: Who,
    /// Only this limit [default: all rates, quotas and lockouts, and no budget]
    #[arg(long)]
    limit: Option<String>,
    /// For the audit trail
    #[arg(long)]
    reason: Option<String>,
}

#[derive(Args)]
pub(in crate::cli) struct Slots {
    #[command(subcommand)]
    command: Option<SlotsCommand>,
}

#[derive(Subcommand)]
enum SlotsCommand {
    /// List the slots that are taken: everyone's, or one caller's
    List(Who),
    /// Free a caller's slots
    Free {
        #[command(flatten)]
        who: Who,
        /// Only this agent's
        #[arg(long)]
        holder: Option<String>,
    },
}

#[derive(Args)]
pub(in crate::cli) struct Lockouts {
    #[command(subcommand)]
    command: Option<LockoutsCommand>,
}

#[derive(Subcommand)]
enum LockoutsCommand {
    /// List the lockouts in force: everyone's, or one caller's
    List(Who),
    /// Lift a caller's lockouts, as in `pegel lockouts lift account:ada@example.org`
    Lift(Who),
}

/// Without this, a forgotten argument would act on everyone.
fn someone(who: &Who) -> Result<Caller, Exit> {
    Some(who.caller()?)
        .filter(|caller| !caller.0.is_empty())
        .ok_or_else(|| Exit::Usage("name a caller".into()))
}

pub(super) async fn reset(Reset { who, limit, reason }: Reset, session: &Session) -> anyhow::Result<()> {
    let body = json!({ "caller": who.caller()?, "limit": limit, "reason": reason });
    session.print(&session.api.post("/v1/resets", &body).await?, |cleared: &Cleared| {
        let mut table = Table::new(["LIMIT", "SUBJECT"]);
        cleared.counters.iter().for_each(|counter| table.row([&counter.limit, &counter.subject]));
        format!("Reset:\n{table}")
    })
}

pub(super) async fn slots(Slots { command }: Slots, session: &Session) -> anyhow::Result<()> {
    const SLOTS: &str = "/v1/slots";
    match command.unwrap_or(SlotsCommand::List(Who { words: Vec::new() })) {
        SlotsCommand::List(who) => session.list(
            &session.api.list(SLOTS, &who.caller()?, usize::MAX).await?,
            "No slot is taken.",
            slot_table,
        ),
        SlotsCommand::Free { who, holder } => {
            let mut slots: Vec<Slot> = session.api.list(SLOTS, &someone(&who)?, usize::MAX).await?;
            slots.retain(|slot| holder.as_ref().is_none_or(|holder| slot.holder == *holder));
            ensure!(!slots.is_empty(), "no such slot is taken; `pegel slots` shows all");
            for slot in &slots {
                session.api.delete(SLOTS, &slot.id).await?;
            }
            session.print(&slots, |slots| format!("Freed:\n{}", slot_table(slots)))
        }
    }
}

pub(super) async fn lockouts(Lockouts { command }: Lockouts, session: &Session) -> anyhow::Result<()> {
    const LOCKOUTS: &str = "/v1/lockouts";
    match command.unwrap_or(LockoutsCommand::List(Who { words: Vec::new() })) {
        LockoutsCommand::List(who) => {
            let lockouts = session.api.list(LOCKOUTS, &who.caller()?, usize::MAX).await?;
            session.list(&lockouts, "No lockout is in force.", lockout_table)
        }
        LockoutsCommand::Lift(who) => {
            let lockouts: Vec<Lockout> = session.api.list(LOCKOUTS, &someone(&who)?, usize::MAX).await?;
            ensure!(
                !lockouts.is_empty(),
                "this caller is not locked out; `pegel lockouts` shows all that are"
            );
            for lockout in &lockouts {
                session.api.delete(LOCKOUTS, &lockout.id).await?;
            }
            session.print(&lockouts, |lockouts| format!("Lifted:\n{}", lockout_table(lockouts)))
        }
    }
}

fn slot_table(slots: &[Slot]) -> Table {
    let mut table = Table::new(["LIMIT", "SUBJECT", "HOLDER", "RUNNING", "FREE AT"]);
    for Slot { limit, subject, holder, running, idle_until, .. } in slots {
        table.row([limit, subject, holder, &running.to_string(), &or_dash(*idle_until)]);
    }
    table
}

fn lockout_table(lockouts: &[Lockout]) -> Table {
    let mut table = Table::new(["LIMIT", "SUBJECT", "UNTIL"]);
    lockouts.iter().for_each(|it| table.row([&it.limit, &it.subject, &it.locked_until.to_string()]));
    table
}
