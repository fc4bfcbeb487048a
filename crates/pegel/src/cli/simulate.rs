//! `pegel simulate`.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use jiff::tz::TimeZone;
use pegel_limiter::load_policy;

use super::output::Format;
use super::{Config, Exit, name_and_value};
use crate::simulation::{Naming, Simulation};

#[derive(Args)]
pub(super) struct Arguments {
    /// Access logs in the common or combined format, as JSON lines or as CSV, plain or gzip; - is standard input
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// Show who gains and who loses compared with this policy
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Give the amounts that would have left 99% and 99.9% of callers untouched
    #[arg(long)]
    suggest: bool,
    /// Also write the report as one HTML page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write each refused request as a JSON line
    #[arg(long, value_name = "FILE")]
    refusals: Option<PathBuf>,
    /// How many callers each list names
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    top: usize,
    /// Read a field from this column or JSON key, as in input_tokens=ContextTokens
    #[arg(long = "column", value_name = "FIELD=NAME", value_parser = name_and_value)]
    columns: Vec<(String, String)>,
    /// The value of a field in lines that lack it, as in model=small
    #[arg(long = "set", value_name = "FIELD=VALUE", value_parser = name_and_value)]
    constants: Vec<(String, String)>,
    /// How times are written, as in '%m/%d/%Y %H:%M:%S'
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<String>,
    /// The zone of times that name none [default: the policy's]
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    time_zone: Option<TimeZone>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(arguments: Arguments, config: &Config) -> anyhow::Result<()> {
    let Arguments { logs, against, html, refusals, columns, constants, time_format, time_zone, top, .. } =
        arguments;
    let inputs = logs.iter().chain(&against).map(PathBuf::as_path).chain([config.path()]);
    super::output::check_not_input(html.iter().chain(&refusals), inputs)?;
    let policy = load_policy(config.path())?;
    let earlier = against.map(load_policy).transpose()?;
    let probe = arguments.suggest.then(|| load_policy(config.path())).transpose()?;
    let naming =
        Naming::new([&policy].into_iter().chain(&earlier), &columns, &constants).map_err(Exit::Usage)?;
    let refusals = refusals.as_deref();
    let report =
        Simulation { policy, earlier, probe, logs: &logs, naming, time_format, time_zone, refusals, top }
            .run()?;
    arguments.format.print(&report)?;
    let Some(path) = html else { return Ok(()) };
    std::fs::write(&path, report.document().html())
        .with_context(|| format!("cannot write {}", path.display()))
}
