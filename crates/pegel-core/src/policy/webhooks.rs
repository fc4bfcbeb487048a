//! `[webhooks]`: who is told when a budget or quota fills up, or a lockout starts.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::Uri;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Context, OneOrMany};
use crate::Span;
use crate::limit::{Limit, Rule};

/// A limit with a shorter window is a rate, and reports only if a webhook names it.
const SHORTEST_QUOTA: Span = Span::from_seconds(86_400);

/// Receivers of signed events, by name.
#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct WebhooksSection(IndexMap<String, WebhookSection>);

/// A receiver of events.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WebhookSection {
    /// Where events are posted.
    url: String,
    /// The signing secret: "whsec_" and 24 or more random bytes in Base64.
    secret: String,
    /// The percentages of a limit at which an event is sent. Default: [80, 100].
    thresholds: Option<Vec<u8>>,
    /// The limits that report. Default: budgets, lockouts, and fixed windows of a day or more.
    limits: Option<OneOrMany<String>>,
}

/// A receiver of events.
pub struct Webhook {
    /// Its name in the policy.
    pub name: String,
    /// Where events are posted. It may hold a credential.
    pub url: String,
    /// The key of its signatures.
    pub key: Vec<u8>,
    /// The percentages at which it is told, in ascending order.
    pub thresholds: Vec<u8>,
    /// The names of the limits that it is told about.
    pub limits: Vec<String>,
}

/// The compiled `[webhooks]`.
#[derive(Debug, Default)]
pub struct Webhooks {
    /// In the order of the file.
    pub receivers: Vec<Webhook>,
    /// By the limit's index.
    lowest_thresholds: Vec<Option<u8>>,
}

impl Webhooks {
    /// The receivers that are told about a limit.
    pub fn of<'w>(&'w self, limit: &'w str) -> impl Iterator<Item = &'w Webhook> {
        self.receivers.iter().filter(move |receiver| receiver.limits.iter().any(|name| name == limit))
    }

    /// The lowest percentage of a limit that any receiver is told about.
    #[inline]
    pub fn lowest_threshold(&self, limit: &Limit) -> Option<u8> {
        *self.lowest_thresholds.get(limit.index)?
    }
}

impl WebhooksSection {
    pub(super) fn compile(self, limits: &[Limit], context: &mut Context<'_>) -> Webhooks {
        let receivers = self.0.into_iter().map(|(name, section)| section.compile(name, limits, context));
        let mut webhooks = Webhooks { receivers: receivers.collect(), lowest_thresholds: Vec::new() };
        let lowest = |limit: &Limit| {
            let thresholds = webhooks.of(&limit.name).flat_map(|receiver| &receiver.thresholds);
            thresholds.copied().min().filter(|_| limit.rule.schedule().is_some())
        };
        webhooks.lowest_thresholds = limits.iter().map(lowest).collect();
        webhooks
    }
}

impl WebhookSection {
    fn compile(self, name: String, limits: &[Limit], context: &mut Context<'_>) -> Webhook {
        let url = self.url.trim().to_owned();
        let uri = url.parse::<Uri>().unwrap_or_default();
        if !matches!(uri.scheme_str(), Some("http" | "https")) || uri.host().is_none_or(str::is_empty) {
            context.problem(&["webhooks", &name, "url"], "write a URL such as \"https://example.org/hooks\"");
        }
        let encoded = self.secret.trim().trim_start_matches("whsec_").trim_end_matches('=');
        let key = STANDARD_NO_PAD.decode(encoded).unwrap_or_default();
        if key.len() < 24 {
            context
                .problem(&["webhooks", &name, "secret"], "the secret is not 24 or more bytes in Base64")
                .help("`echo whsec_$(openssl rand -base64 32)` makes one");
        }
        let mut thresholds = self.thresholds.unwrap_or_else(|| vec![80, 100]);
        thresholds.sort_unstable();
        thresholds.dedup();
        if thresholds.iter().any(|percent| !(1..=100).contains(percent)) {
            context.problem(&["webhooks", &name, "thresholds"], "a threshold is a percentage from 1 to 100");
        }
        let usual =
            || limits.iter().filter(|limit| reports_by_default(limit)).map(|limit| limit.name.clone());
        let named = self.limits.map_or_else(|| usual().collect(), |named| named.0);
        let path = ["webhooks", &name, "limits"];
        for wanted in &named {
            match limits.iter().find(|limit| limit.name == *wanted).map(|limit| &limit.rule) {
                Some(rule) if rule.schedule().is_some() || matches!(rule, Rule::Attempts(_)) => {}
                Some(_) => {
                    context
                        .problem(&path, format!("the limit `{wanted}` has neither periods nor lockouts"))
                        .help("name a limit with a fixed `window`, or one with `attempts`");
                }
                None => {
                    context
                        .problem(&path, format!("there is no limit `{wanted}`"))
                        .suggest(wanted, limits.iter().map(|limit| &*limit.name));
                }
            }
        }
        if named.is_empty() {
            context
                .problem(&path[..2], "no limit reports to this webhook")
                .blame_key()
                .help("add a budget, a lockout or a quota of a day or more, or name others in `limits`");
        }
        Webhook { name, url, key, thresholds, limits: named }
    }
}

fn reports_by_default(limit: &Limit) -> bool {
    let is_quota =
        |schedule: &crate::Schedule| schedule.window().length().is_none_or(|it| it >= SHORTEST_QUOTA);
    matches!(limit.rule, Rule::Spend(_) | Rule::Attempts(_)) || limit.rule.schedule().is_some_and(is_quota)
}

impl fmt::Debug for Webhook {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Webhook").field("name", &self.name).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use crate::Policy;

    const LIMITS: &str = "[limits.minute]\nrequests = 5\nwindow = '1m'\n[limits.day]\nrequests = 9\nwindow = 'day'\n\
        [limits.open]\nconcurrent = 2\n[webhooks.ops]\n";
    const RECEIVER: &str =
        "url = 'https://example.org/x?y=z'\nsecret = 'whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNA=='\n";

    #[test]
    fn quotas_report_and_rates_only_if_named() {
        let lowest = |more: &str| {
            let policy: Policy = format!("{LIMITS}{RECEIVER}{more}").parse().unwrap();
            policy.limits.iter().map(|limit| policy.webhooks.lowest_threshold(limit)).collect::<Vec<_>>()
        };
        assert_eq!(lowest(""), [None, Some(80), None]);
        assert_eq!(lowest("limits = 'minute'\nthresholds = [90, 50]"), [Some(50), None, None]);
    }

    #[test]
    fn a_webhook_that_cannot_work_is_refused() {
        for (section, problem) in [
            (format!("{RECEIVER}limits = 'dai'"), "did you mean `day`"),
            (format!("{RECEIVER}limits = 'open'"), "neither periods nor lockouts"),
            (format!("{RECEIVER}limits = []"), "no limit reports"),
            (format!("{RECEIVER}thresholds = [0]"), "from 1 to 100"),
            (RECEIVER.replace("https://", ""), "write a URL"),
            (RECEIVER.replace("MDEyMzQ1", ""), "24 or more bytes"),
        ] {
            let report = format!("{LIMITS}{section}").parse::<Policy>().unwrap_err().to_string();
            assert!(report.contains(problem), "{report}");
        }
    }
}
