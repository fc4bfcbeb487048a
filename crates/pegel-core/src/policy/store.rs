//! `[store]`: where usage is kept.

use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::Context;
use crate::Span;

const REDIS_SCHEMES: [&str; 6] =
    ["redis", "rediss", "redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster"];

/// Where usage, keys and the ledger are kept.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StoreSection {
    /// A SQLite file, "memory", or a redis://, rediss://, redis+sentinel:// or redis+cluster:// URL.
    url: String,
    /// The most subjects that one limit counts apart. Further unverified ones share counters.
    max_subjects: u64,
    /// How long ledger rows are kept.
    keep_ledger: Span,
}

impl Default for StoreSection {
    fn default() -> Self {
        Self {
            url: "pegel.db".into(),
            max_subjects: 5_000_000,
            keep_ledger: Span::from_seconds(400 * 86_400),
        }
    }
}

/// The compiled `[store]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreSettings {
    /// Which store it is.
    pub url: StoreUrl,
    /// The most subjects that one limit counts apart.
    pub max_subjects: u64,
    /// How long ledger rows are kept.
    pub keep_ledger: Span,
}

impl StoreSettings {
    /// Whether a running store that was opened with `earlier` is unable to follow these settings.
    pub fn needs_restart_after(&self, earlier: &Self) -> bool {
        self.url != earlier.url
    }
}

/// Which store to use.
#[derive(Clone, PartialEq, Eq)]
pub enum StoreUrl {
    /// This process's memory alone.
    Memory,
    /// Memory, with this SQLite file behind it.
    File(PathBuf),
    /// Redis or Valkey. The URL may hold a password.
    Redis(String),
}

impl StoreUrl {
    /// Reads the value of `url`. A file's path is relative to `folder`.
    ///
    /// # Errors
    /// Says why the text names no store.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        match text.trim().split_once("://") {
            Some((scheme, rest)) if REDIS_SCHEMES.contains(&&*scheme.to_lowercase()) => {
                Ok(Self::Redis(format!("{}://{rest}", scheme.to_lowercase())))
            }
            Some((scheme, _)) => Err(format!(
                "{scheme}:// is no store: write a file's path, \"memory\", or a URL with {}://",
                REDIS_SCHEMES.join("://, ")
            )),
            None if text.trim().is_empty() => Err("the store's URL is empty".into()),
            None if text.trim().trim_matches(':').eq_ignore_ascii_case("memory") => Ok(Self::Memory),
            None => Ok(Self::File(folder.join(text.trim()))),
        }
    }
}

/// Without credentials.
impl fmt::Display for StoreUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => formatter.write_str("memory"),
            Self::File(path) => path.display().fmt(formatter),
            Self::Redis(url) => {
                let (scheme, rest) = url.split_once("://").unwrap_or_default();
                let place = rest.rsplit('@').next().and_then(|place| place.split('?').next());
                write!(formatter, "{scheme}://{}", place.unwrap_or_default())
            }
        }
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl StoreSection {
    pub(super) fn compile(self, context: &mut Context<'_>) -> StoreSettings {
        let url = StoreUrl::parse(&self.url, &context.resolve(Path::new("")));
        let url = url.map_err(|why| _ = context.problem(&["store", "url"], why)).unwrap_or(StoreUrl::Memory);
        if self.max_subjects == 0 {
            context.problem(&["store", "max_subjects"], "`max_subjects` is at least 1");
        }
        if self.keep_ledger < Span::from_seconds(86_400) {
            context.problem(&["store", "keep_ledger"], "the ledger is kept for at least a day");
        }
        StoreSettings { url, max_subjects: self.max_subjects, keep_ledger: self.keep_ledger }
    }
}
