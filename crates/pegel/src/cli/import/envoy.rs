//! Turns the configuration of envoyproxy/ratelimit into a policy.

use std::collections::HashSet;
use std::fmt::{self, Write};

use anyhow::{Context, anyhow, bail, ensure};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use toml::Value;

/// Leaves room for a number that tells equal names apart.
const LONGEST_NAME: usize = 56;

const ALWAYS_DIFFERENT: [&str; 5] = [
    "A refused call charges no descriptor. Give a limit `count_refused = true` to count calls that others refuse.",
    "Answers carry limit headers and a body, as `[response]` words them.",
    "Descriptors with a `limit` override or `is_negative_hits` are refused.",
    "Only gRPC is served, on `decide.listen`. For HTTP, `POST /v1/check` takes the place of `POST /json`.",
    "Counters start empty, in SQLite. For several nodes, set `store.url` to a Redis URL.",
];

const SETTINGS: &str = r#"[decide]
listen = "127.0.0.1:8082" # on another address it needs `token`, `allow` or `tls.client_ca`
doors = ["envoy"]
"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    domain: Option<String>,
    descriptors: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Descriptor {
    key: String,
    value: Option<String>,
    rate_limit: Option<RateLimit>,
    descriptors: Option<Vec<Descriptor>>,
    #[serde(default)]
    shadow_mode: bool,
    #[serde(default)]
    quota_mode: bool,
    #[serde(default)]
    share_threshold: bool,
    #[serde(default)]
    detailed_metric: bool,
    #[serde(default)]
    value_to_metric: bool,
    metadata: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RateLimit {
    unit: Option<String>,
    requests_per_unit: Option<u32>,
    #[serde(default)]
    unlimited: bool,
    name: Option<String>,
    replaces: Option<Vec<IgnoredAny>>,
}

#[derive(Serialize)]
pub(super) struct Import {
    pub(super) policy: String,
    differences: Vec<String>,
}

#[derive(Default)]
pub(super) struct Converter {
    domains: HashSet<String>,
    names: HashSet<String>,
    descriptors: String,
    limits: String,
    differences: Vec<String>,
}

impl Converter {
    /// Adds the domain of one file.
    pub(super) fn add(&mut self, yaml: &str) -> anyhow::Result<()> {
        let File { domain, descriptors } = serde_saphyr::from_str(yaml)
            .map_err(|error| anyhow!("{}", error.to_string().trim_prefix("error: ")))?;
        let domain = domain.filter(|name| !name.is_empty()).context("the domain is missing or empty")?;
        ensure!(self.domains.insert(domain.clone()), "another file has the domain {domain:?} too");
        writeln!(self.descriptors, "\n[decide.descriptors.{}]", key(&domain))?;
        self.add_level(&domain, &[], descriptors.as_deref().unwrap_or_default())
    }

    fn add_level(&mut self, domain: &str, above: &[&Descriptor], level: &[Descriptor]) -> anyhow::Result<()> {
        let mut seen = HashSet::new();
        for descriptor in level {
            let path = [above, &[descriptor]].concat();
            let entries: Vec<String> = path.iter().map(|step| step.entry()).collect();
            let place = || format!("in the descriptor {entries:?}");
            ensure!(seen.insert(descriptor.entry()), "the descriptor {entries:?} is there twice");
            descriptor.check().with_context(place)?;
            let below = descriptor.descriptors.as_deref().unwrap_or_default();
            // One with no limit still keeps its value from the limit of a wildcard or a bare key.
            if descriptor.rate_limit.is_some() || below.is_empty() {
                let given = descriptor.rate_limit.as_ref().and_then(|limit| limit.name.clone());
                let name = self.name(&given.unwrap_or_else(|| format!("{domain}-{}", entries.join("-"))));
                writeln!(self.descriptors, "{name} = {}", Value::from(entries.clone()))?;
                if let Some(limit) = &descriptor.rate_limit {
                    self.add_limit(&name, limit, descriptor, &path).with_context(place)?;
                }
            }
            self.add_level(domain, &path, below)?;
        }
        Ok(())
    }

    fn add_limit(
        &mut self,
        name: &str,
        limit: &RateLimit,
        descriptor: &Descriptor,
        path: &[&Descriptor],
    ) -> anyhow::Result<()> {
        let (amount, window) = limit.amount_and_window()?;
        let varies =
            path.iter().any(|step| !step.share_threshold && (step.value().is_empty() || step.is_wildcard()));
        let per = if varies { "entries" } else { "global" };
        writeln!(self.limits, "\n[limits.{name}]\nwhen = {{ descriptor = \"{name}\" }}\nper = \"{per}\"")?;
        writeln!(self.limits, "requests = {amount}\nwindow = \"{window}\"")?;
        if descriptor.shadow_mode {
            writeln!(self.limits, "shadow = true")?;
        }
        let differences = [
            (
                varies && path.iter().any(|step| step.share_threshold),
                "`share_threshold` is left out, as other entries vary too; each value has its own counter",
            ),
            (
                limit.replaces.as_ref().is_some_and(|names| !names.is_empty()),
                "`replaces` is left out, so both limits apply; spare the other with `unless`, or use a plan",
            ),
            (descriptor.quota_mode, "`quota_mode` is left out, so this limit refuses a call by itself"),
            (
                descriptor.detailed_metric || descriptor.value_to_metric,
                "metrics are by limit, never by value",
            ),
            (descriptor.metadata.is_some(), "`metadata` is left out"),
        ];
        for (_, difference) in differences.iter().filter(|(applies, _)| *applies) {
            self.differences.push(format!("{name}: {difference}."));
        }
        Ok(())
    }

    /// A valid name for a limit, which no other has.
    fn name(&mut self, wanted: &str) -> String {
        let words: Vec<&str> = wanted.split(|c| !is_plain(c)).filter(|word| !word.is_empty()).collect();
        let mut stem = if words.is_empty() { "limit".into() } else { words.join("-") };
        stem.truncate(LONGEST_NAME);
        let mut name = stem.clone();
        for number in 2.. {
            if self.names.insert(name.clone()) {
                break;
            }
            name = format!("{stem}-{number}");
        }
        name
    }

    pub(super) fn finish(mut self) -> Import {
        self.differences.extend(ALWAYS_DIFFERENT.map(String::from));
        Import { policy: [SETTINGS, &self.descriptors, &self.limits].concat(), differences: self.differences }
    }
}

impl Descriptor {
    fn value(&self) -> &str {
        self.value.as_deref().unwrap_or_default()
    }

    fn is_wildcard(&self) -> bool {
        self.value().contains('*')
    }

    fn entry(&self) -> String {
        if self.value().is_empty() { self.key.clone() } else { format!("{}={}", self.key, self.value()) }
    }

    fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.key.is_empty() && !self.key.contains('='), "a key cannot be empty or have `=` in it");
        ensure!(!self.entry().contains("${"), "a policy would read `${{` as an environment variable");
        ensure!(!self.share_threshold || self.is_wildcard(), "`share_threshold` needs a value with `*`");
        Ok(())
    }
}

impl RateLimit {
    /// Durations are aligned to the Unix epoch, as the windows of envoyproxy/ratelimit are.
    fn amount_and_window(&self) -> anyhow::Result<(Value, &'static str)> {
        let window = match (self.unit.as_deref().map(str::to_ascii_lowercase).as_deref(), self.unlimited) {
            (None, true) => return Ok(("unlimited".into(), "1s")),
            (Some(_), true) => bail!("an `unlimited` limit has no `unit`"),
            (Some("second"), _) => "1s",
            (Some("minute"), _) => "1m",
            (Some("hour"), _) => "1h",
            (Some("day"), _) => "1d",
            (Some("week"), _) => "7d",
            (Some("month"), _) => "30d",
            (Some("year"), _) => "365d",
            _ => bail!("`unit` must be second, minute, hour, day, week, month or year"),
        };
        Ok((self.requests_per_unit.unwrap_or_default().into(), window))
    }
}

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// `text` as a key of TOML.
fn key(text: &str) -> String {
    if text.chars().all(is_plain) { text.into() } else { serde_json::Value::from(text).to_string() }
}

/// A policy file, with the differences as its first comment.
impl fmt::Display for Import {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "# What differs from envoyproxy/ratelimit:")?;
        self.differences.iter().try_for_each(|difference| writeln!(formatter, "# - {difference}"))?;
        write!(formatter, "\n{}", self.policy)
    }
}
