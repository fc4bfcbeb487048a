//! `pegel check`.

mod summary;
mod text;
mod warnings;

use std::path::Path;

use clap::Args;
use pegel_core::{Policy, PolicyError};
use pegel_tower::identity::Identifier;
use serde_json::json;
use summary::Summary;

use super::output::{self, Format};
use super::{Config, Exit};
use crate::gateway;

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(arguments: &Arguments, config: &Config) -> anyhow::Result<()> {
    let file = config.path();
    match load(file) {
        Ok(policy) => arguments.format.print(&Summary::of(&policy, file)),
        Err(error) if arguments.format.json => {
            let errors: Vec<_> =
                error.faults().map(|(line, message)| json!({ "line": line, "message": message })).collect();
            let (file, report) = (file.display().to_string(), error.to_string());
            output::json(&json!({ "valid": false, "file": file, "errors": errors, "report": report }))?;
            Err(Exit::Reported(Exit::USAGE).into())
        }
        Err(error) => Err(error.into()),
    }
}

/// Also tries the keys in the policy, which only the code that uses them can read.
fn load(file: &Path) -> Result<Policy, PolicyError> {
    let policy = pegel_limiter::load_policy(file)?;
    Identifier::check(&policy).map_err(|error| PolicyError::whole_file(file, error.to_string()))?;
    gateway::check_network(&policy).map_err(|error| PolicyError::whole_file(file, format!("{error:#}")))?;
    Ok(policy)
}
