//! The trail of all changes that were made through the admin API.

use std::sync::atomic::{AtomicU32, Ordering};

use pegel_limiter::{Expect, Listing};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::operation::Nothing;
use super::page::{Page, Paging};
use super::{Call, Problem};
use crate::monitor::Time;

/// [`Change`]s as JSON, under their time.
const AUDIT: &str = "audit";
const LONGEST_TEXT: usize = 500;

/// One change.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Change {
    pub(crate) time: Time,
    /// Such as `key.create` or `override.set`.
    pub(crate) action: String,
    /// Whose key or counter it was.
    pub(crate) subject: String,
    pub(crate) detail: String,
    pub(crate) reason: Option<String>,
    /// What the client gave as `Pegel-Actor`. It is not verified.
    pub(crate) actor: Option<String>,
    /// The client's address.
    pub(crate) address: String,
}

/// Refuses free text that is too long to keep.
pub(super) fn check_length(what: &str, text: Option<&str>) -> Result<(), Problem> {
    if text.is_some_and(|text| text.len() > LONGEST_TEXT) {
        return Err(Problem::invalid(format!("`{what}` is longer than {LONGEST_TEXT} bytes")));
    }
    Ok(())
}

/// Notes a change that has been made. The log has it too, so it is on record even if the store fails just now.
pub(super) async fn record(call: &Call, action: &str, subject: &str, detail: String, reason: Option<&str>) {
    static SEQUENCE: AtomicU32 = AtomicU32::new(0);
    let (now, actor, address) = (call.limiter.now(), call.actor.clone(), call.peer.to_string());
    tracing::info!(target: "pegel::audit", action, subject, detail, reason, actor, address, "changed");
    let (action, subject, reason) = (action.into(), subject.into(), reason.map(str::to_owned));
    let change = Change { time: Time(now), action, subject, detail, reason, actor, address };
    let key = format!(
        "{:016x}{:08x}{:08x}",
        now.micros(),
        SEQUENCE.fetch_add(1, Ordering::Relaxed),
        fastrand::u32(..)
    );
    let (value, end) =
        (serde_json::to_vec(&change).unwrap_or_default(), now + call.policy().admin.keep_audit);
    if let Err(error) = call.limiter.records().put(AUDIT, &key, value, end, Expect::Any).await {
        tracing::error!(%error, "a change is missing from the audit trail");
    }
}

pub(super) async fn list(call: Call, _: Nothing, paging: Paging) -> Result<Page<Change>, Problem> {
    let records =
        call.limiter.records().list(AUDIT, Listing { is_descending: true, ..paging.listing() }).await?;
    paging.records(records, |change| change)
}
