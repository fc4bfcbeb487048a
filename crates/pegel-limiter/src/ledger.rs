//! The record of every settlement. It holds counts and amounts, never a prompt.

use compact_str::CompactString;
use pegel_core::{Attribute, Money, Request, Timestamp, Usage, Value};

const LONGEST_MODEL_NAME: usize = 200;

/// One metered request.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct LedgerEntry {
    /// When it was admitted, and so which period paid for it.
    pub time: Timestamp,
    /// Its lease's id. With `time` it orders the ledger.
    pub id: u64,
    /// The caller, as `key:k1`, `user:u1` or `ip:203.0.113.7`.
    pub caller: CompactString,
    /// The caller's user, or empty.
    pub user: CompactString,
    /// The model, or empty.
    pub model: CompactString,
    /// The tokens by class.
    pub usage: Usage,
    /// What it cost.
    pub amount: Money,
    /// The currency of `amount`, or empty under a policy without prices.
    pub currency: CompactString,
    /// Whether the upstream reported the usage. Otherwise it is the hold, or a bound.
    pub is_measured: bool,
}

impl LedgerEntry {
    /// What stands in the ledger until the request is settled.
    pub(crate) fn assumed(request: &Request<'_>, currency: Option<&str>, time: Timestamp, id: u64) -> Self {
        let text = |attribute| match request.value(attribute) {
            Some(Value::Text(text)) => text,
            _ => "",
        };
        let model = text(&Attribute::Model);
        Self {
            time,
            id,
            caller: request.caller_name().into(),
            user: text(&Attribute::User).into(),
            model: model[..model.floor_char_boundary(LONGEST_MODEL_NAME)].into(),
            usage: Usage::default(),
            amount: request.spend,
            currency: currency.unwrap_or_default().into(),
            is_measured: false,
        }
    }
}

/// One page of the ledger, oldest first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerQuery {
    /// The first `time` and `id` to include. For the next page, give those of the last entry, with `id` plus one.
    pub from: (Timestamp, u64),
    /// The first time to leave out.
    pub until: Timestamp,
    /// Only this caller's entries.
    pub caller: Option<String>,
    /// The most entries to return. Other work on the store waits for a page, so keep it to a few thousand.
    pub limit: usize,
}

impl Default for LedgerQuery {
    fn default() -> Self {
        Self { from: (Timestamp::EPOCH, 0), until: Timestamp::NEVER, caller: None, limit: 1_000 }
    }
}
