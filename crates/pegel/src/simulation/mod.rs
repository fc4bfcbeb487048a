//! Replays access logs against a policy.

mod evidence;
mod log;
mod order;
mod peaks;
mod report;
mod tally;
mod text;

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::tz::TimeZone;
pub(crate) use log::Naming;
use log::{Reader, Times};
use order::{Order, RUN_BYTES};
use peaks::Peaks;
use pegel_core::Policy;
pub(crate) use report::Report;
use serde_json::json;
use tally::Tally;

use crate::rehearsal::{Outcome, Rehearsal};

/// The calls between two updates of the progress bar.
const PROGRESS_STEP: u64 = 1 << 14;

pub(crate) struct Simulation<'a> {
    pub(crate) policy: Policy,
    /// The policy to compare with.
    pub(crate) earlier: Option<Policy>,
    /// A second copy of `policy`, if amounts are to be suggested.
    pub(crate) probe: Option<Policy>,
    /// `-` is standard input.
    pub(crate) logs: &'a [PathBuf],
    pub(crate) naming: Naming,
    pub(crate) time_format: Option<String>,
    pub(crate) time_zone: Option<TimeZone>,
    /// The file that gets a line for each refused request.
    pub(crate) refusals: Option<&'a Path>,
    /// How many callers a list names at most.
    pub(crate) top: usize,
}

impl Simulation<'_> {
    pub(crate) fn run(self) -> anyhow::Result<Report> {
        let zone = self.time_zone.unwrap_or_else(|| self.policy.time_zone.clone());
        let mut reader = Reader::new(&self.policy, &self.naming, Times::new(self.time_format, zone));
        let order = read(self.logs, &mut reader)?;
        let zone = Some(reader.times()).filter(|times| times.has_assumed_zone.get());
        let assumed_zone = zone.map(|times| times.zone.iana_name().unwrap_or("UTC").to_owned());
        let (lacks_paths, shares_callers) =
            (!reader.has_paths(), reader.has_resolved_callers() && self.earlier.is_some());
        let (skipped, skipped_samples) = (reader.skipped, std::mem::take(&mut reader.samples));
        drop(reader);

        let tallied = |policy: Policy| {
            anyhow::Ok((Tally::new(&policy, order.first, order.last), Rehearsal::new(policy)?))
        };
        let (mut tally, mut rehearsal) = tallied(self.policy)?;
        let mut earlier = self.earlier.map(tallied).transpose()?;
        let mut peaks = self.probe.map(Peaks::new).transpose()?;
        let mut refusals = self.refusals.map(Refusals::create).transpose()?;
        let mut observe = |outcome: Outcome<'_>| {
            tally.add(&outcome);
            refusals.iter_mut().for_each(|refusals| refusals.add(&outcome));
        };
        let (bar, mut played) = (progress("Replaying", Some(order.count), "{percent}%"), 0);
        order.each(|call| {
            rehearsal.play(call, &mut observe);
            earlier
                .iter_mut()
                .for_each(|(tally, rehearsal)| rehearsal.play(call, &mut |outcome| tally.add(&outcome)));
            peaks.iter_mut().for_each(|peaks| peaks.play(call));
            played += 1;
            if played % PROGRESS_STEP == 0 {
                bar.set_position(played);
            }
        })?;
        rehearsal.drain(&mut observe);
        refusals.map(Refusals::finish).transpose()?;
        let against = earlier.map(|(mut before, mut rehearsal)| {
            rehearsal.drain(&mut |outcome| before.add(&outcome));
            report::Comparison::of(&before, &tally, self.top)
        });
        let policy = rehearsal.stage().policy();
        let suggestions = peaks.map(|peaks| peaks.suggestions(policy, &tally.evidence));
        Ok(Report {
            skipped,
            skipped_samples,
            assumed_zone,
            lacks_paths,
            shares_callers,
            against,
            suggestions,
            ..Report::of(&tally, policy, self.top)
        })
    }
}

fn read(logs: &[PathBuf], reader: &mut Reader<'_>) -> anyhow::Result<Order> {
    let mut order = Order::new(RUN_BYTES);
    let size = |log: &PathBuf| log.metadata().ok().filter(std::fs::Metadata::is_file).map(|file| file.len());
    let bar = progress("Reading", logs.iter().map(size).sum(), "{bytes}");
    for log in logs {
        let name = if log == "-" { "standard input".into() } else { log.display().to_string() };
        let open = || -> io::Result<Box<dyn Read>> {
            Ok(if log == "-" { Box::new(io::stdin().lock()) } else { Box::new(File::open(log)?) })
        };
        (open().map_err(Into::into))
            .and_then(|source| reader.read(&name, bar.wrap_read(source), |call| order.add(call)))
            .with_context(|| format!("cannot read {name}"))?;
    }
    match (order.count, reader.samples.first(), reader.unmet_columns().next()) {
        (0, Some(first), _) => bail!("no line can be read; {}:{}: {}", first.file, first.line, first.reason),
        (0, None, _) => bail!("the log has no requests"),
        (.., Some(name)) => bail!("no line has a value under {name:?}, which `--column` names"),
        _ => Ok(order),
    }
}

/// It shows only on a terminal, and leaves nothing there.
fn progress(step: &str, length: Option<u64>, position: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{step:9} {{bar:40}} {position}"));
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// A file of JSON lines. The first failure to write it is kept for the end.
struct Refusals<'a> {
    path: &'a Path,
    file: BufWriter<File>,
    written: io::Result<()>,
}

impl<'a> Refusals<'a> {
    fn create(path: &'a Path) -> anyhow::Result<Self> {
        let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, file: BufWriter::new(file), written: Ok(()) })
    }

    fn add(&mut self, Outcome { call, request, decision, .. }: &Outcome<'_>) {
        let Some(refusal) = decision.refusal.as_ref().filter(|_| self.written.is_ok()) else { return };
        let line = json!({
            "time": call.time.to_string(),
            "caller": request.caller_name(),
            "method": call.method,
            "path": call.path,
            "status": refusal.reason.status().as_u16(),
            "refused_by": decision.refuser().map(|check| &check.limit.name),
            "retry_after": decision.retry_after(),
        });
        self.written = writeln!(self.file, "{line}");
    }

    fn finish(mut self) -> anyhow::Result<()> {
        self.written
            .and_then(|()| self.file.flush())
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
