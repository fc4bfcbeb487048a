//! Scenarios: requests and the answers that a policy must give them, on a simulated clock.

mod file;

use std::path::{Path, PathBuf};

use pegel_core::{Policy, PolicyError, Span, Timestamp};

use crate::rehearsal::{Call, Outcome, Rehearsal};

pub(crate) struct Scenario {
    pub(crate) name: String,
    start: Timestamp,
    steps: Vec<Step>,
}

struct Step {
    line: usize,
    action: Action,
}

enum Action {
    Advance(Span),
    Send(Box<Sending>),
}

struct Sending {
    call: Call<'static>,
    times: u64,
    every: Span,
    expectation: Expectation,
}

/// The status and the limit are those of every answer. The rest is asked of the last one.
struct Expectation {
    status: u16,
    limit: Option<String>,
    /// An empty value means that the header is absent.
    headers: Vec<(String, String)>,
    body: Option<String>,
    waits: Option<Span>,
}

/// The first step of a scenario that went otherwise than expected.
pub(crate) struct Failure {
    pub(crate) line: usize,
    pub(crate) message: String,
}

impl Scenario {
    /// The scenario file that goes with a policy file: `pegel.test.toml` for `pegel.toml`.
    pub(crate) fn file_beside(policy: &Path) -> PathBuf {
        policy.with_extension("test.toml")
    }

    pub(crate) fn load(path: &Path, policy: &Policy) -> Result<Vec<Self>, PolicyError> {
        file::load(path, policy)
    }

    /// `rehearsal` is a fresh one.
    pub(crate) fn run(&self, mut rehearsal: Rehearsal) -> Result<(), Failure> {
        rehearsal.stage().set_time(self.start);
        for Step { line, action } in &self.steps {
            match action {
                Action::Advance(span) => rehearsal.advance(*span),
                Action::Send(sending) => {
                    sending.run(&mut rehearsal).map_err(|message| Failure { line: *line, message })?
                }
            }
        }
        Ok(())
    }
}

impl Sending {
    fn run(&self, rehearsal: &mut Rehearsal) -> Result<(), String> {
        let (mut answered, mut verdict) = (0, Ok(()));
        let mut observe = |mut outcome: Outcome<'_>| {
            answered += 1;
            if verdict.is_ok() {
                verdict = self.expectation.check(&mut outcome, answered == self.times).map_err(|message| {
                    let which = if self.times > 1 {
                        format!(", answer {answered} of {}", self.times)
                    } else {
                        String::new()
                    };
                    format!("{} {}{which}: {message}", self.call.method, self.call.path)
                });
            }
        };
        let mut call = Call { time: rehearsal.stage().limiter().now(), ..self.call.clone() };
        for _ in 0..self.times {
            rehearsal.play(&call, &mut observe);
            call.time = call.time + self.every;
        }
        rehearsal.drain(&mut observe);
        verdict
    }
}

impl Expectation {
    fn check(&self, outcome: &mut Outcome<'_>, is_last: bool) -> Result<(), String> {
        let response = outcome.response();
        let refuser = outcome.decision.refuser().map(|check| &check.limit.name);
        if response.status() != self.status || (self.limit.is_some() && self.limit.as_ref() != refuser) {
            let from = |limit: Option<&String>| limit.map_or_default(|name| format!(" from `{name}`"));
            let message = outcome.stage.policy().response.message(outcome.decision);
            let message = message.map_or_default(|text| format!(" ({text})"));
            let got = format!("{}{}{message}", response.status().as_u16(), from(refuser));
            return Err(format!("expected {}{}, got {got}", self.status, from(self.limit.as_ref())));
        }
        if !is_last {
            return Ok(());
        }
        for (name, expected) in &self.headers {
            let got =
                String::from_utf8_lossy(response.headers().get(name).map_or(b"", |value| value.as_bytes()));
            if got != **expected {
                let shown = |value: &str| if value.is_empty() { "none".into() } else { format!("{value:?}") };
                return Err(format!("expected {} as {name}, got {}", shown(expected), shown(&got)));
            }
        }
        let body = String::from_utf8_lossy(response.body());
        if let Some(part) = self.body.as_ref().filter(|part| !body.contains(*part)) {
            return Err(format!("expected {part:?} in the body, got {body:?}"));
        }
        match self.waits.filter(|wait| wait.micros() / 1_000 != outcome.waited().micros() / 1_000) {
            Some(wait) => Err(format!("expected a wait of {wait}, got {}", outcome.waited())),
            None => Ok(()),
        }
    }
}
