//! `[store]`: where usage is kept.

mod redis_url;

use std::fmt;
use std::path::{Path, PathBuf};

use redis_url::SCHEMES;
pub use redis_url::{Login, RedisUrl, Topology};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Context;
use crate::Span;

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
    /// Redis or Valkey.
    Redis(Box<RedisUrl>),
}

impl StoreUrl {
    /// Reads the value of `url`. A file's path is relative to `folder`.
    ///
    /// # Errors
    /// Says why the text names no store.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        match text.trim().split_once("://") {
            Some((scheme, rest)) if SCHEMES.contains(&&*scheme.to_lowercase()) => {
                Ok(Self::Redis(Box::new(RedisUrl::parse(&scheme.to_lowercase(), rest, folder)?)))
            }
            Some((scheme, _)) => Err(format!(
                "{scheme}:// is no store: write a file's path, \"memory\", or a URL with {}://",
                SCHEMES.join("://, ")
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
            Self::Redis(url) => url.fmt(formatter),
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
