//! `pegel check`.

mod summary;
mod text;

use clap::Args;
use serde_json::json;
use summary::Summary;

use super::output::{self, Format};
use super::{Config, Exit};

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(arguments: &Arguments, config: &Config) -> anyhow::Result<()> {
    let file = config.path();
    match pegel_limiter::load_policy(file) {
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
