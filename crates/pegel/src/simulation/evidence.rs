//! What a log tells at all, and so which limits it cannot exercise.

use pegel_core::limit::{Limit, Rule, Unit, Weight};
use pegel_core::{Attribute, Auth, Policy};

use crate::rehearsal::Outcome;

#[derive(Default)]
pub(super) struct Evidence {
    /// The attributes that limits use, and that no request has had so far.
    missing: Vec<Attribute>,
    /// The first that the policy does not have.
    pub(super) unknown_plan: Option<String>,
    /// The first that the keys file does not have, if there is such a file.
    pub(super) unknown_key: Option<String>,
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
    let selecting = limit.when.iter().chain(&limit.unless).map(|condition| &condition.attribute);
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
    pub(super) fn add(&mut self, Outcome { call, request, stage, cost, .. }: &Outcome<'_>) {
        self.missing.retain(|attribute| request.value(attribute).is_none());
        self.has_identity |= request.identity.auth() != Auth::Anonymous;
        if let Some(plan) = request.identity.value(&Attribute::Plan)
            && stage.policy().plan_index(plan).is_none()
        {
            self.unknown_plan.get_or_insert_with(|| plan.into());
        }
        if self.unknown_key.is_none() && stage.policy().identity.keys.identities().len() > 0 {
            self.unknown_key =
                request.identity.value(&Attribute::Key).filter(|id| !stage.has_key(id)).map(Into::into);
        }
        self.has_status |= call.status.is_some();
        self.has_duration |= call.duration_us.is_some();
        self.has_price |= cost.0 > 0;
        if let Some(work) = &call.work {
            self.has_tokens |= work.has_tokens();
            self.has_bytes |= work.size.bytes.is_some();
            self.has_characters |= work.size.characters.is_some();
            self.has_items |= work.size.items.is_some();
        }
    }

    /// Why nothing is known of what a limit counts.
    pub(super) fn unmeasured(&self, limit: &Limit) -> Option<String> {
        Some(match limit.unit {
            Unit::Concurrent if !self.has_duration => lacks("durations", "duration_ms"),
            Unit::Tokens if !self.has_tokens => lacks("token counts", "input_tokens"),
            Unit::Spend(_) if !self.has_price => {
                "no request had a price; that takes a priced route, or a model call with `spend`, or with tokens and a model (`--set model=NAME`)".into()
            }
            Unit::Bytes if !self.has_bytes => lacks("request sizes", "request_bytes"),
            Unit::Characters if !self.has_characters => lacks("text lengths", "characters"),
            _ => return None,
        })
    }

    /// Why the figures of a limit say nothing, or less than they seem to.
    pub(super) fn gap(&self, limit: &Limit, has_applied: bool) -> Option<String> {
        let is_missing = |attribute: &&Attribute| self.missing.contains(attribute);
        let lacks_attribute = |name: &Attribute| lacks(&format!("`{name}`"), name.name());
        if !has_applied {
            let selecting = limit.when.iter().map(|condition| &condition.attribute).find(is_missing);
            return Some(selecting.map_or_else(|| "it applied to no request".into(), lacks_attribute));
        }
        let counts_items = limit.cost.entries().iter().any(|(_, weight)| matches!(weight, Weight::Items(_)));
        let reads_status = limit.unit == Unit::Attempts || !limit.refund.is_empty();
        self.unmeasured(limit).or_else(|| match attributes(limit).find(is_missing) {
            _ if matches!(limit.rule, Rule::Size) => None,
            Some(Attribute::Caller) => {
                Some("the log names no callers, so all requests count as one caller's".into())
            }
            Some(name) => Some(lacks_attribute(name) + ", so it counted without"),
            None if reads_status && !self.has_status => {
                Some(lacks("statuses", "status") + ", so every answer counted as 200")
            }
            None => (counts_items && !self.has_items)
                .then(|| lacks("batch sizes", "items") + ", so each counted as 1"),
        })
    }
}

fn lacks(what: &str, field: &str) -> String {
    format!("the log has no {what} (`--column {field}=NAME`)")
}
