//! `pegel usage`.

use super::{Session, Who, keys, or_dash, reports};
use crate::admin::usage::{Standing, Usage};
use crate::cli::table::Table;

pub(super) async fn run(who: Who, session: &Session) -> anyhow::Result<()> {
    session.print(&session.api.get("/v1/usage", &who.caller()?).await?, |usage: &Usage| {
        let mut parts = Vec::new();
        parts.extend(usage.key.as_ref().map(|key| keys::table(std::slice::from_ref(key)).to_string()));
        if usage.limits.is_empty() {
            parts.push("No limit counts by this alone. Name a caller, as in `pegel usage key:ID`.\n".into());
        } else {
            parts.push(table(&usage.limits).to_string());
        }
        if !usage.refusals.is_empty() {
            parts.push(format!("Latest refusals on this node:\n{}", reports::refusal_table(&usage.refusals)));
        }
        parts.join("\n")
    })
}

pub(super) fn table(standings: &[Standing]) -> Table {
    let mut table = Table::new(["LIMIT", "SUBJECT", "USED", "AMOUNT", "SET BY", "RESETS", "STATE"]);
    for standing in standings {
        let per = standing
            .window
            .as_ref()
            .map_or_else(|| format!(" {}", standing.unit), |window| format!(" / {window}"));
        let source = match (&standing.r#override, &standing.plan) {
            (Some(own), _) => own.expires_at.map_or("override".into(), |end| format!("override until {end}")),
            (None, Some(plan)) => format!("plan {plan}"),
            (None, None) => "policy".into(),
        };
        let Standing { limit, subject, used, amount, .. } = standing;
        table.row([
            limit,
            subject,
            used,
            &format!("{amount}{per}"),
            &source,
            &or_dash(standing.resets_at),
            &state(standing),
        ]);
    }
    table
}

fn state(standing: &Standing) -> String {
    let runs_out_at = standing.burn_down.as_ref().and_then(|burn_down| burn_down.runs_out_at);
    match (standing.is_exhausted, standing.ready_at, runs_out_at) {
        (true, ..) if standing.is_shadow => "would refuse (shadow)".into(),
        (true, Some(time), _) => format!("REFUSING until {time}"),
        (true, None, _) => "REFUSING".into(),
        (false, _, Some(time)) => format!("runs out about {time}"),
        (false, _, None) => "ok".into(),
    }
}
