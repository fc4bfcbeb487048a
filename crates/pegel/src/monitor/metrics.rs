//! This node's figures in Prometheus's text format. Every label's values come from the policy or from Pegel.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use pegel_core::limit::{Limit, Rule};
use pegel_core::{Policy, Reason};
use serde_json::json;

use super::tally::{Counts, LATENCY_BOUNDS_MS, LimitCounts};
use crate::gateway::Node;

#[derive(Default)]
struct Page(String);

pub(crate) fn render(node: &Node) -> String {
    let (live, monitor, mut page) = (node.live(), &node.monitor, Page::default());
    let counts = monitor.history(live.limiter().now()).totals.clone();
    page.requests(&counts);
    page.limits(&counts, live.policy());
    page.latencies(&counts);

    let is_store_up = live.limiter().fault().is_none();
    page.single("store_up", "Whether the store works.", u8::from(is_store_up));
    let is_current = !node.is_policy_stale.load(Relaxed);
    page.single(
        "policy_current",
        "Whether the last change to the policy was put in force.",
        u8::from(is_current),
    );
    page.single("connections", "Open client connections.", node.connections());
    page.single(
        "access_log_dropped_lines_total",
        "Lines that the access log lost.",
        monitor.dropped_log_lines.load(Relaxed),
    );
    let outbox = &monitor.outbox;
    page.single(
        "webhooks_pending",
        "Events that wait for delivery, on all nodes.",
        outbox.pending.load(Relaxed),
    );
    let results =
        [("delivered", &outbox.delivered), ("failed", &outbox.failed), ("dropped", &outbox.dropped)];
    let results = results.map(|(result, count)| (result, count.load(Relaxed)));
    page.labelled("webhooks_total", "Attempts to deliver an event, and events given up.", "result", results);
    page.labelled("build_info", "Always 1.", "version", [(env!("CARGO_PKG_VERSION"), 1)]);
    page.0
}

impl Page {
    fn requests(&mut self, counts: &Counts) {
        let outcomes = [("admitted", counts.admitted), ("refused", counts.refused.iter().sum())];
        self.labelled("requests_total", "Decided requests.", "outcome", outcomes);
        let reasons = Reason::ALL.map(|reason| json!(reason));
        let reasons = reasons.iter().filter_map(|name| name.as_str()).zip(counts.refused);
        self.labelled("refusals_total", "Refused requests.", "reason", reasons);
        let classes = ["none", "1xx", "2xx", "3xx", "4xx", "5xx"].into_iter().zip(counts.answers);
        self.labelled("responses_total", "Answers to admitted requests.", "class", classes);
    }

    fn limits(&mut self, counts: &Counts, policy: &Policy) {
        let mut family = |name, help, count: fn(&Limit, LimitCounts) -> Option<u64>| {
            let values = policy.all_limits().filter_map(|limit| {
                let own = counts.limits.get(&limit.name).copied().unwrap_or_default();
                Some((&*limit.name, count(limit, own)?))
            });
            self.labelled(name, help, "limit", values);
        };
        family("limit_refusals_total", "Requests that a limit refused.", |limit, own| {
            (!limit.is_shadow).then_some(own.refused)
        });
        family(
            "shadow_refusals_total",
            "Admitted requests that a shadow limit would have refused.",
            |limit, own| limit.is_shadow.then_some(own.would_refuse),
        );
        family("lockouts_total", "Lockouts that began.", |limit, own| {
            matches!(limit.rule, Rule::Attempts(_)).then_some(own.lockouts)
        });
    }

    fn latencies(&mut self, counts: &Counts) {
        let name = "response_seconds";
        self.head(name, "histogram", "From admission to the head of the answer. Sampled under load.");
        let bounds = LATENCY_BOUNDS_MS.map(|ms| (ms as f64 / 1e3).to_string());
        let mut total = 0;
        for (bound, count) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(counts.latencies) {
            total += count;
            self.line(format_args!("{name}_bucket{{le=\"{bound}\"}}"), total);
        }
        self.line(format_args!("{name}_sum"), counts.latency_sum_us as f64 / 1e6);
        self.line(format_args!("{name}_count"), total);
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.head(name, kind(name), help);
        self.line(name, value);
    }

    /// No value of a label needs escaping: the names of limits are letters, digits and a few signs.
    fn labelled<'v>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (&'v str, u64)>,
    ) {
        self.head(name, kind(name), help);
        for (text, value) in values {
            self.line(format_args!("{name}{{{label}=\"{text}\"}}"), value);
        }
    }

    fn head(&mut self, name: &str, kind: &str, help: &str) {
        _ = writeln!(self.0, "# HELP pegel_{name} {help}\n# TYPE pegel_{name} {kind}");
    }

    fn line(&mut self, series: impl Display, value: impl Display) {
        _ = writeln!(self.0, "pegel_{series} {value}");
    }
}

fn kind(name: &str) -> &'static str {
    if name.ends_with("_total") { "counter" } else { "gauge" }
}
