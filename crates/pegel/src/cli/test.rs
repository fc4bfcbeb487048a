//! `pegel test`.

use std::fmt;
use std::path::PathBuf;

use clap::Args;
use pegel_limiter::load_policy;
use serde::Serialize;

use super::output::Format;
use super::{Config, Exit};
use crate::rehearsal::Rehearsal;
use crate::scenario::Scenario;

#[derive(Args)]
pub(super) struct Arguments {
    /// Scenario files [default: pegel.test.toml, beside the policy]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Results {
    passed: usize,
    failed: usize,
    scenarios: Vec<Verdict>,
}

#[derive(Serialize)]
struct Verdict {
    name: String,
    file: String,
    passed: bool,
    /// That of the step that failed.
    line: Option<usize>,
    message: Option<String>,
}

pub(super) fn run(mut arguments: Arguments, config: &Config) -> anyhow::Result<()> {
    if arguments.files.is_empty() {
        arguments.files.push(Scenario::file_beside(config.path()));
    }
    let policy = load_policy(config.path())?;
    let mut scenarios = Vec::new();
    for file in &arguments.files {
        for scenario in Scenario::load(file, &policy)? {
            let failure = scenario.run(Rehearsal::new(load_policy(config.path())?)?).err();
            let (line, message) = failure.map(|failure| (failure.line, failure.message)).unzip();
            scenarios.push(Verdict {
                name: scenario.name,
                file: file.display().to_string(),
                passed: line.is_none(),
                line,
                message,
            });
        }
    }
    let failed = scenarios.iter().filter(|verdict| !verdict.passed).count();
    arguments.format.print(&Results { passed: scenarios.len() - failed, failed, scenarios })?;
    if failed == 0 { Ok(()) } else { Err(Exit::Reported(1).into()) }
}

impl fmt::Display for Results {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let visible = |text: &str| text.replace(char::is_control, " ");
        for Verdict { name, file, passed, line, message } in &self.scenarios {
            writeln!(formatter, "{:8}{}", if *passed { "ok" } else { "FAILED" }, visible(name))?;
            if let (Some(line), Some(message)) = (line, message) {
                writeln!(formatter, "{:8}{file}:{line}: {}", "", visible(message))?;
            }
        }
        writeln!(formatter, "\n{} passed, {} failed", self.passed, self.failed)
    }
}
