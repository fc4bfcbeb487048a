//! The result of a simulation, for people.

use std::fmt;

use pegel_core::Span;

use super::report::{Comparison, RefusalReport, Report};
use crate::document::{Bar, Chart, Document, code, grouped, literal};

/// The limits that get a chart of their own.
const MOST_CHARTS: usize = 12;

fn number(count: impl TryInto<u64>) -> String {
    grouped(count.try_into().unwrap_or(u64::MAX), ',')
}

/// A small share is never shown as none, nor a large one as all.
fn share(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        percent if part > 0 && percent < 0.05 => "<0.1%".into(),
        percent if part < whole && percent >= 99.95 => ">99.9%".into(),
        percent => format!("{percent:.1}%"),
    }
}

impl Report {
    pub(crate) fn document(&self) -> Document {
        let mut document = Document::new("Simulation", "en");
        let zone = self.zone.iana_name().unwrap_or("UTC");
        document.paragraph(format!("From {} to {} ({zone}).", self.time(self.first), self.time(self.last)));
        let part = |count: u64| format!("{} ({})", number(count), share(count, self.requests));
        document.figures([
            ("Requests", number(self.requests)),
            ("Admitted", part(self.admitted)),
            ("Refused", part(self.refused)),
            ("Callers", format!("{} ({} refused)", number(self.callers), number(self.callers_refused))),
            ("Skipped", number(self.skipped)),
        ]);
        let caption = format!("Requests in each {}", Span::from_seconds(self.slice_seconds));
        document
            .chart(self.chart(caption, self.timeline.iter().map(|slice| (slice.admitted, slice.refused))));
        document.list(self.remarks());
        self.add_limits(&mut document);
        self.add_callers(&mut document);
        self.against.iter().for_each(|against| self.add_comparison(against, &mut document));
        self.add_suggestions(&mut document);
        self.add_gaps(&mut document);
        document
    }

    fn time(&self, time: jiff::Timestamp) -> String {
        self.zone.to_datetime(time).strftime("%F %T").to_string()
    }

    fn times(&self, refusals: &RefusalReport) -> [String; 2] {
        [refusals.first_refusal, refusals.last_refusal]
            .map(|time| time.map_or_default(|time| self.time(time)))
    }

    fn chart(&self, caption: String, counts: impl Iterator<Item = (u64, u64)>) -> Chart {
        let bars = self.timeline.iter().zip(counts);
        let bars =
            bars.map(|(slice, (admitted, refused))| Bar { label: self.time(slice.start), admitted, refused });
        Chart { caption, bars: bars.collect() }
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let identity = self.lacks_required_identity.then(|| {
            "The policy requires a credential, and the log names none. Pass `--column key=NAME` or `--set key=ID`.".into()
        });
        let queued = (self.queued > 0).then(|| {
            format!(
                "Requests that queued: {}, for up to {}.",
                number(self.queued),
                Span::from_millis(self.longest_wait_ms)
            )
        });
        let zone = self
            .assumed_zone
            .as_ref()
            .map(|zone| format!("Times without a zone were read as {zone} (`--time-zone`)."));
        let others = self.other_refusals.iter().map(|other| {
            format!(
                "Refused with {}, by no limit: {}. {}",
                other.status,
                number(other.refused),
                literal(&other.example)
            )
        });
        let plan = self.unknown_plan.as_ref().map(|plan| {
            format!(
                "The log names plans that the policy lacks, such as {}. They got the limits' own amounts.",
                code(plan)
            )
        });
        let key = self.unknown_key.as_ref().map(|id| {
            format!("The log names keys that the keys file lacks, such as {}. Each counted as a caller of its own.", code(id))
        });
        let paths = self.lacks_paths.then(|| {
            "The log names no paths (`--column path=NAME`). Each line counted as a model call if it has tokens or \
             a cost, and else as a request to `/`."
                .into()
        });
        let callers = self.shares_callers.then(|| {
            "Both policies got the callers that the new one's `trusted_proxies` and keys file give.".into()
        });
        identity
            .into_iter()
            .chain(paths)
            .chain(callers)
            .chain(key)
            .chain(plan)
            .chain(others)
            .chain(queued)
            .chain(zone)
    }

    fn add_limits(&self, document: &mut Document) {
        document.heading("Limits");
        let rows = self.limits.iter().map(|limit| {
            let name = code(&limit.name) + if limit.shadow { " (shadow)" } else { "" };
            let counts = [limit.applied, limit.refusals.refused, limit.callers_refused].map(number);
            [name].into_iter().chain(counts).chain(self.times(&limit.refusals)).collect()
        });
        document.table(["Limit", "Applied", "Refused", "Callers", "First", "Last"], rows);
        for limit in self.limits.iter().filter(|limit| !limit.timeline.is_empty()).take(MOST_CHARTS) {
            let caption = format!(
                "{} by {}",
                if limit.shadow { "Would be refused" } else { "Refused" },
                code(&limit.name)
            );
            document.chart(self.chart(caption, limit.timeline.iter().map(|refused| (0, *refused))));
        }
    }

    fn add_callers(&self, document: &mut Document) {
        if self.most_refused.is_empty() {
            return;
        }
        document.heading("Most refused callers");
        let rows = self.most_refused.iter().map(|caller| {
            let limits: Vec<String> = caller.by_limit.keys().map(code).collect();
            let cells = [
                code(&caller.caller),
                number(caller.requests),
                number(caller.refusals.refused),
                limits.join(", "),
            ];
            cells.into_iter().chain(self.times(&caller.refusals)).collect()
        });
        document.table(["Caller", "Requests", "Refused", "By", "First", "Last"], rows);
    }

    fn add_comparison(&self, against: &Comparison, document: &mut Document) {
        document.heading("Against the earlier policy");
        document.paragraph(format!(
            "Refusals go from {} to {}. Callers who lose: {}. Callers who gain: {}.",
            number(against.refused),
            number(self.refused),
            number(against.callers_losing),
            number(against.callers_gaining)
        ));
        for (title, changes) in [("Loses", &against.losses), ("Gains", &against.gains)] {
            let rows = changes.iter().map(|change| {
                let counts = [change.requests, change.refused_before, change.refused_now].map(number);
                [code(&change.caller)].into_iter().chain(counts).collect()
            });
            document.table([title, "Requests", "Refused before", "Refused now"], rows);
        }
    }

    fn add_suggestions(&self, document: &mut Document) {
        let Some(suggestions) = &self.suggestions else { return };
        document.heading("Suggested amounts");
        document.paragraph("The least amount that leaves this share of a limit's callers untouched.");
        let rows = suggestions.iter().map(|one| {
            let names = [code(&one.limit), one.plan.as_ref().map_or_default(code), code(one.field)];
            let amounts = [&one.current, &one.p99, &one.p99_9, &one.all].map(String::clone);
            names.into_iter().chain([number(one.callers)]).chain(amounts).collect()
        });
        document.table(["Limit", "Plan", "Field", "Callers", "Now", "99%", "99.9%", "All"], rows);
    }

    fn add_gaps(&self, document: &mut Document) {
        let gaps = self
            .limits
            .iter()
            .filter_map(|limit| Some(format!("{}: {}.", code(&limit.name), limit.gap.as_ref()?)));
        if gaps.clone().next().is_some() {
            document.heading("What the log cannot exercise");
            document.list(gaps);
        }
        if self.skipped > 0 {
            document.heading(format!(
                "Skipped lines ({} of {})",
                self.skipped_samples.len(),
                number(self.skipped)
            ));
            document.list(
                self.skipped_samples
                    .iter()
                    .map(|one| literal(format!("{}:{}: {}", one.file, one.line, one.reason))),
            );
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.document().terminal())
    }
}
