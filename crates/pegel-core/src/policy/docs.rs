//! `[docs]`: the API's public page on its limits, and the endpoint at which callers read their usage.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Context;
use crate::limit::Rule;
use crate::{Attribute, Per, Route, Span};

/// The page that `pegel docs` writes, and what the gateway answers by itself.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Docs {
    /// The path at which the gateway serves the page to anyone, such as "/rate-limits".
    pub page: Option<String>,
    /// The path at which callers read their own standing on every limit, such as "/rate-limits/usage".
    pub usage: Option<String>,
    /// The page's title. Default: "Rate limits".
    pub title: Option<String>,
    /// The page's language: "en" (the default) or "de".
    pub language: Language,
}

/// A language in which the page can be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Language {
    /// English.
    #[default]
    #[serde(rename = "en")]
    English,
    /// German.
    #[serde(rename = "de")]
    German,
}

impl Docs {
    /// The guard on the usage endpoint, which would otherwise let keys be guessed at full speed.
    pub const GUARD: &str = "usage";
    /// How often one address may read its usage in a minute.
    pub const READS_A_MINUTE: u64 = 120;

    /// Whether the gateway answers such a request by itself.
    #[inline]
    pub fn serves(&self, method: &str, path: &str) -> bool {
        [&self.page, &self.usage].into_iter().flatten().any(|own| own == path)
            && matches!(method, "GET" | "HEAD" | "OPTIONS")
    }

    pub(super) fn compile(self, context: &mut Context<'_>) -> Self {
        for (field, path) in [("page", &self.page), ("usage", &self.usage)] {
            let is_plain = |path: &String| {
                path.is_ascii()
                    && !path.contains(['*', '{'])
                    && path.parse().is_ok_and(|route: Route| route.path() == path)
            };
            if path.as_ref().is_some_and(|path| !is_plain(path)) {
                context.problem(
                    &["docs", field],
                    "write one path, such as \"/rate-limits\", without a method or wildcard",
                );
            }
        }
        if self.usage.is_some() {
            if self.usage == self.page {
                context.problem(&["docs", "usage"], "`page` has this path already");
            }
            let rule = Rule::Bucket(Span::from_seconds(60));
            context.guard(Self::GUARD, "usage", Per::new([Attribute::Ip]), Self::READS_A_MINUTE, rule);
        }
        self
    }
}
