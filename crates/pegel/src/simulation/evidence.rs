//! What a log tells at all, and so which limits it cannot exercise.

use pegel_core::limit::{Limit, Rule, Unit, Weight};
use pegel_core::{Attribute, Auth, Policy};

use crate::rehearsal::Outcome;

#[derive(Default)]
pub(super) struct Evidence {
    /// The attributes that limits use, and that no request has had so far.
    missing: Vec<Attribute>,
    pub(super) has_identity: bool,
    has_status: bool,
    has_duration: bool,
    has_tokens: bool,
    has_price: bool,
    has_bytes: bool,
    has_characters: bool,
    has_items: bool,
}

fn attributes(limit: &Limit) -> impl Iterator<Item = &Attribute> {
    let holder = if let Rule::Slots { holder, .. } = &limit.rule { Some(holder) } else { None };
    let selecting = limit.when.iter().map(|condition| &condition.attribute);
    limit.per.attributes().iter().chain(holder).chain(selecting)
}

impl Evidence {
    pub(super) fn new(policy: &Policy) -> Self {
        let mut missing: Vec<Attribute> = policy.limits.iter().flat_map(attributes).cloned().collect();
        missing.sort_by(|one, other| one.name().cmp(other.name()));
        missing.dedup();
        Self { missing, ..Self::default() }
    }

    #[inline]
    pub(super) fn add(&mut self, Outcome { call, request, .. }: &Outcome<'_>) {
        self.missing.retain(|attribute| request.value(attribute).is_none());
        self.has_identity |= request.identity.auth() != Auth::Anonymous;
        self.has_status |= call.status.is_some();
        self.has_duration |= call.duration_us.is_some();
        self.has_price |= request.spend.0 > 0;
        if let Some(work) = &call.work {
            self.has_tokens |= work.has_tokens();
            self.has_bytes |= work.size.bytes.is_some();
            self.has_characters |= work.size.characters.is_some();
            self.has_items |= work.size.items.is_some();
        }
    }

    /// Why the figures of a limit say nothing, or less than they seem to.
    pub(super) fn gap(&self, limit: &Limit, has_applied: bool) -> Option<String> {
        let lacks = |what: &str, field: &str| format!("the log has no {what} (`--column {field}=NAME`)");
        let missing = attributes(limit).find(|attribute| self.missing.contains(attribute));
        let counts_items = limit.cost.entries().iter().any(|(_, weight)| matches!(weight, Weight::Items(_)));
        Some(match (&limit.unit, missing) {
            (_, Some(name)) if !has_applied && limit.when.iter().any(|one| one.attribute == *name) => {
                lacks(&format!("`{name}`"), name.name())
            }
            _ if !has_applied => "it applied to no request".into(),
            (Unit::Concurrent, _) if !self.has_duration => lacks("durations", "duration_ms"),
            (Unit::Tokens, _) if !self.has_tokens => lacks("token counts", "input_tokens"),
            (Unit::Spend(_), _) if !self.has_price => {
                "no request had a price; give tokens and a model (`--set model=NAME`), or `--column spend=NAME`".into()
            }
            (Unit::Bytes, _) if !self.has_bytes => lacks("request sizes", "request_bytes"),
            (Unit::Characters, _) if !self.has_characters => lacks("text lengths", "characters"),
            (Unit::Characters | Unit::Bytes, _) => return None,
            (_, Some(Attribute::Caller)) => "the log names no callers, so all requests count as one caller's".into(),
            (_, Some(name)) => format!("{}, so it counted without", lacks(&format!("`{name}`"), name.name())),
            (unit, _) if !self.has_status && (*unit == Unit::Attempts || !limit.refund.is_empty()) => {
                format!("{}, so every answer counted as 200", lacks("statuses", "status"))
            }
            _ if counts_items && !self.has_items => format!("{}, so each counted as 1", lacks("batch sizes", "items")),
            _ => return None,
        })
    }
}
