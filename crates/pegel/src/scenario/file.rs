//! A scenario file as it is written, and its checks.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use pegel_core::policy::{Problem, closest, suggestion};
use pegel_core::{Attribute, Money, Policy, PolicyError, Span, Timestamp};
use serde::Deserialize;
use toml::Spanned;

use super::{Action, Expectation, Scenario, Sending, Step};
use crate::rehearsal::{Call, Size, Work};

const MOST_TIMES: u64 = 10_000_000;
/// A Monday and the first of a month, so that every window starts with the scenario.
const START: jiff::civil::DateTime = jiff::civil::datetime(2029, 1, 1, 0, 0, 0, 0);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    scenario: Vec<ScenarioForm>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScenarioForm {
    name: String,
    start: Option<Plain>,
    #[serde(default, rename = "as")]
    caller: BTreeMap<String, Plain>,
    steps: Vec<Spanned<StepForm>>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct StepForm {
    advance: Option<Span>,
    send: Option<String>,
    #[serde(rename = "as")]
    caller: Option<BTreeMap<String, Plain>>,
    times: Option<u64>,
    every: Span,
    upstream: Option<u16>,
    takes: Span,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    max_tokens: Option<u64>,
    spend: Option<Money>,
    bytes: Option<u64>,
    characters: Option<u64>,
    items: Option<u64>,
    expect: Option<u16>,
    limit: Option<String>,
    headers: BTreeMap<String, Plain>,
    body: Option<String>,
    waits: Option<Span>,
}

/// A value that may be written with or without quotes.
#[derive(Deserialize, PartialEq)]
#[serde(transparent)]
struct Plain(toml::Value);

impl fmt::Display for Plain {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            toml::Value::String(text) => formatter.write_str(text),
            other => other.fmt(formatter),
        }
    }
}

/// The field at fault, and what is wrong with it.
type Fault = (&'static str, String);

pub(super) fn load(path: &Path, policy: &Policy) -> Result<Vec<Scenario>, PolicyError> {
    let text = std::fs::File::open(path).and_then(|file| {
        std::io::read_to_string(
            encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(file),
        )
    });
    let text =
        text.map_err(|error| PolicyError::whole_file(path, format!("cannot read the scenarios: {error}")))?;
    let file: File = toml::from_str(&text).map_err(|error| PolicyError::from_toml(path, &text, &error))?;
    if file.scenario.is_empty() {
        return Err(PolicyError::whole_file(path, "there is no [[scenario]] in it"));
    }
    let line_ends: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let (mut scenarios, mut problems) = (Vec::new(), Vec::new());
    for (index, form) in file.scenario.into_iter().enumerate() {
        let index = index.to_string();
        let mut report = |path: &[&str], message| {
            problems.push(Problem::at(&[&["scenario", &index], path].concat(), message))
        };
        let start = start(form.start.as_ref(), policy).map_err(|message| report(&["start"], message));
        if let Err(message) = call("/", &form.caller, policy) {
            report(&["as"], message.1);
            continue;
        }
        if form.steps.iter().all(|step| step.get_ref().send.is_none()) {
            report(&["steps"], "this scenario sends no request".into());
        }
        let steps = form.steps.iter().enumerate().filter_map(|(number, step)| {
            let action = step.get_ref().action(&form.caller, policy);
            let action =
                action.map_err(|(field, message)| report(&["steps", &number.to_string(), field], message));
            Some(Step {
                line: line_ends.partition_point(|end| *end < step.span().start) + 1,
                action: action.ok()?,
            })
        });
        scenarios.push(Scenario {
            steps: steps.collect(),
            name: form.name,
            start: start.unwrap_or_default(),
        });
    }
    if problems.is_empty() { Ok(scenarios) } else { Err(PolicyError::from_problems(path, &text, problems)) }
}

fn start(given: Option<&Plain>, policy: &Policy) -> Result<Timestamp, String> {
    let text = given.map_or_else(|| START.to_string(), Plain::to_string);
    (text.parse().or_else(|_| policy.time_zone.to_timestamp(text.parse()?).map(Timestamp::from)))
        .map_err(|_| format!("{text:?} is not a time such as \"2029-01-31T23:59:00Z\""))
}

fn call(target: &str, caller: &BTreeMap<String, Plain>, policy: &Policy) -> Result<Call<'static>, Fault> {
    let mut call = Call::to(target).map_err(|message| ("send", message))?;
    for (name, value) in caller {
        call.set(name, &value.to_string(), policy).map_err(|message| ("as", message))?;
    }
    // A mistyped id would pass as a valid key without its plan.
    let is_described =
        |name: &String| name != "key" && policy.identity.verified.contains(&Attribute::named(name));
    let ids = || policy.identity.keys.identities().filter_map(|holder| holder.get("key"));
    if let Some(id) = call.attribute("key").filter(|id| !ids().any(|own| own == *id))
        && ids().next().is_some()
        && !caller.keys().any(is_described)
    {
        let help = closest(id, ids()).map_or("give one from elsewhere its `plan` or `user`".into(), |own| {
            format!("did you mean `{own}`?")
        });
        let message = format!("the keys file has no key `{id}`; {help}");
        return Err(("as", message));
    }
    Ok(call)
}

impl StepForm {
    fn action(&self, caller: &BTreeMap<String, Plain>, policy: &Policy) -> Result<Action, Fault> {
        let target = match (self.advance, &self.send) {
            (Some(span), None) if *self == (Self { advance: self.advance, ..Self::default() }) => {
                return Ok(Action::Advance(span));
            }
            (Some(_), _) => return Err(("advance", "`advance` is a step by itself".into())),
            (None, None) => return Err(("send", "a step has `send` or `advance`".into())),
            (None, Some(target)) => target,
        };
        let status = self.expect.ok_or(("send", "say which status to `expect`".into()))?;
        for (field, status) in [("expect", self.expect), ("upstream", self.upstream)] {
            if status.is_some_and(|status| !(100..600).contains(&status)) {
                return Err((field, "this is no HTTP status".into()));
            }
        }
        let times = self.times.unwrap_or(1);
        if !(1..=MOST_TIMES).contains(&times) {
            return Err(("times", format!("`times` is from 1 to {MOST_TIMES}")));
        }
        if let Some(name) = self.limit.as_ref().filter(|name| policy.limit(name).is_none()) {
            let help = suggestion(name, policy.limits.iter().map(|limit| &*limit.name));
            return Err(("limit", format!("there is no limit `{name}`; {}", help.unwrap_or_default())));
        }
        let Self { input_tokens, output_tokens, max_tokens, bytes, characters, items, .. } = *self;
        let (spend, size) = (self.spend.map(|Money(nanos)| nanos), Size { bytes, characters, items });
        let call = Call {
            status: self.upstream,
            duration_us: Some(self.takes.micros()),
            work: Some(Box::new(Work {
                input_tokens,
                output_tokens,
                max_tokens,
                spend,
                size,
                may_lack_model: false,
            })),
            ..call(target, self.caller.as_ref().unwrap_or(caller), policy)?
        };
        let headers = self.headers.iter().map(|(name, value)| (name.clone(), value.to_string())).collect();
        let expectation = Expectation {
            status,
            limit: self.limit.clone(),
            headers,
            body: self.body.clone(),
            waits: self.waits,
        };
        Ok(Action::Send(Box::new(Sending { call, times, every: self.every, expectation })))
    }
}
