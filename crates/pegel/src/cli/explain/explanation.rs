//! How a policy treats one request. This is the form that `--json` prints.

use std::collections::BTreeMap;
use std::fmt;

use pegel_core::limit::{Limit, Mismatch, Rule, UNLIMITED};
use pegel_core::{Attribute, Auth, Check, Request, Span};
use serde::Serialize;

use crate::document::{Document, literal};
use crate::rehearsal::{Outcome, http_text};

#[derive(Serialize)]
pub(super) struct Explanation {
    caller: String,
    attributes: BTreeMap<String, String>,
    notes: Vec<String>,
    applied: Vec<Applied>,
    not_applied: Vec<NotApplied>,
    admitted: bool,
    refused_by: Option<String>,
    status: u16,
    headers: BTreeMap<String, String>,
    body: String,
    #[serde(skip)]
    response: String,
}

/// Amounts are written as a policy writes them.
#[derive(Serialize)]
struct Applied {
    limit: String,
    amount: String,
    burst: Option<u64>,
    window: Option<String>,
    /// `limit`, or the plan that gives the amount.
    amount_from: String,
    counter: String,
    cost: String,
    remaining: Option<String>,
    verdict: &'static str,
}

#[derive(Serialize)]
struct NotApplied {
    limit: String,
    because: String,
}

impl Explanation {
    pub(super) fn of(mut outcome: Outcome<'_>, has_headers: bool) -> Self {
        let response = outcome.response();
        let Outcome { request, decision, stage, .. } = outcome;
        let policy = stage.policy();
        let known = policy.identity.verified.iter().chain(policy.attributes.all());
        let attributes = known.chain(&[Attribute::Model, Attribute::Ip, Attribute::Auth]);
        let plan =
            request.identity.value(&Attribute::Plan).and_then(|name| Some((name, policy.plan_index(name)?)));
        let left_out = policy.limits.iter().filter(|limit| decision.check(&limit.name).is_none());
        let is_exempt = policy.is_exempt(&request.target);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            caller: request.caller_name(),
            attributes: attributes
                .filter_map(|one| Some((one.to_string(), request.value(one)?.to_string())))
                .collect(),
            notes: notes(&outcome, has_headers),
            applied: decision.checks.iter().map(|check| Applied::of(check, request, plan)).collect(),
            not_applied: left_out
                .map(|limit| NotApplied {
                    limit: limit.name.clone(),
                    because: because(limit, request, is_exempt),
                })
                .collect(),
            admitted: decision.is_admitted(),
            refused_by: decision.refuser().map(|check| check.limit.name.clone()),
            status: response.status().as_u16(),
            headers: response
                .headers()
                .iter()
                .map(|(name, value)| (name.to_string(), text(value.as_bytes())))
                .collect(),
            body: text(response.body()),
            response: http_text(&response, policy),
        }
    }
}

fn notes(outcome: &Outcome<'_>, has_headers: bool) -> Vec<String> {
    let identity = outcome.request.identity;
    let unknown_key = identity.get("key").filter(|id| !outcome.stage.has_key(id));
    let notes = [
        unknown_key.map(|id| {
            format!("The keys file has no key {id}, so it has only the attributes that are given.")
        }),
        (has_headers && identity.auth() == Auth::Anonymous).then(|| {
            "The headers have no valid credential. Keys in the store are not looked up here.".into()
        }),
        (outcome.waited() > Span::ZERO).then(|| format!("It queues for {}.", outcome.waited())),
    ];
    notes.into_iter().flatten().collect()
}

fn because(limit: &Limit, request: &Request<'_>, is_exempt: bool) -> String {
    let joined = |items: Vec<String>, word| items.join(word);
    match limit.mismatch(request) {
        _ if is_exempt => "the route is exempt".into(),
        Some(Mismatch::Route) => {
            format!("it is for {}", joined(limit.routes.iter().map(ToString::to_string).collect(), ", "))
        }
        Some(Mismatch::When(condition)) => {
            let value = request.value(&condition.attribute).map_or("none".into(), |value| value.to_string());
            format!("it is for {condition}, and the request has {value}")
        }
        Some(Mismatch::Unless) => {
            format!("it spares {}", joined(limit.unless.iter().map(ToString::to_string).collect(), " and "))
        }
        None => "the request is refused before its body is read".into(),
    }
}

impl Applied {
    fn of(check: &Check<'_>, request: &Request<'_>, plan: Option<(&str, usize)>) -> Self {
        let Check { limit, terms, .. } = check;
        let plan = plan.filter(|(_, index)| matches!(limit.by_plan.get(*index), Some(Some(_))));
        let parts: Vec<String> =
            limit.per.parts(request).iter().map(|(name, value)| format!("{name}:{value}")).collect();
        let remaining = if terms.capacity == UNLIMITED { UNLIMITED } else { check.remaining() };
        Self {
            limit: limit.name.clone(),
            amount: limit.unit.format(terms.amount),
            burst: matches!(limit.rule, Rule::Bucket(_)).then_some(terms.capacity),
            window: limit.rule.window().map(|window| window.to_string()),
            amount_from: plan.map_or("limit".into(), |(name, _)| format!("plan {name}")),
            counter: match &parts[..] {
                _ if !check.has_counter() => "none".into(),
                [] => "global".into(),
                parts => parts.join(" + "),
            },
            cost: limit.unit.format(terms.cost),
            remaining: check.has_counter().then(|| limit.unit.format(remaining)),
            verdict: match (check.is_over, limit.is_shadow) {
                (false, _) => "fits",
                (true, false) => "refuses",
                (true, true) => "would refuse",
            },
        }
    }

    fn row(&self) -> Vec<String> {
        let window = self.window.as_ref().map_or_default(|window| format!(" / {window}"));
        let burst = self.burst.filter(|burst| *burst != UNLIMITED).map(|burst| format!(", burst {burst}"));
        let amount = format!("{}{window}{}", self.amount, burst.unwrap_or_default());
        let remaining = self.remaining.as_deref().unwrap_or("");
        [&self.limit, &amount, &self.amount_from, &self.counter, &self.cost, remaining, self.verdict]
            .map(literal)
            .into()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut document = Document::new("", "en");
        let attributes: Vec<String> =
            self.attributes.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        document.figures([("Caller", literal(&self.caller)), ("Known", literal(attributes.join(", ")))]);
        document.list(self.notes.iter().map(literal));
        let titles = ["Limit", "Amount", "From", "Counter", "Cost", "Left", "Verdict"];
        document.table(titles, self.applied.iter().map(Applied::row));
        let rows = self.not_applied.iter().map(|one| vec![literal(&one.limit), literal(&one.because)]);
        document.table(["Not applied", "Because"], rows);
        document.heading(if self.admitted {
            "Admitted; the upstream's answer gets these headers"
        } else {
            "Refused"
        });
        document.code("http", &self.response);
        formatter.write_str(&document.terminal())
    }
}
