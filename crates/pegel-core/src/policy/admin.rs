//! `[admin]`: the listener of the admin API, the metrics and the dashboard.

use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use toml::de::{DeTable, DeValue};

use super::{Context, ListenAddress, Policy, PolicyError, Surroundings, Tls};
use crate::Span;

/// The listener of the admin API, the metrics and the dashboard.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    /// Its address.
    pub listen: ListenAddress,
    /// Serves HTTPS with this certificate.
    pub tls: Option<Tls>,
    /// Holds the admin token unless PEGEL_ADMIN_TOKEN is set. It is made on the first start.
    pub token_file: PathBuf,
    /// A second token, which opens `/metrics` and nothing else.
    pub metrics_token: Option<Token>,
    /// A file that gets one line of JSON for each request, or "-" for standard output.
    pub access_log: Option<PathBuf>,
    /// How long the audit trail is kept.
    pub keep_audit: Span,
}

impl Default for Admin {
    fn default() -> Self {
        Self {
            listen: ListenAddress::loopback(8081),
            tls: None,
            token_file: "pegel.token".into(),
            metrics_token: None,
            access_log: None,
            keep_audit: Span::from_seconds(400 * 86_400),
        }
    }
}

impl Admin {
    /// The `access_log` that stands for standard output.
    pub const STANDARD_OUTPUT: &str = "-";

    /// Reads only `listen` and `token_file`, so that a client needs none of the policy's secrets and files.
    /// It also tells whether `tls` is set.
    ///
    /// # Errors
    /// The file cannot be read, or has faults in these fields.
    pub fn locate(path: &Path, surroundings: &dyn Surroundings) -> Result<(Self, bool), PolicyError> {
        let text = Policy::read(path, surroundings)?;
        let mut has_tls = false;
        let policy = Policy::parse_part(&text, path, surroundings, |table| {
            keep_only(table, &["admin"]);
            if let Some(DeValue::Table(admin)) = table.get_mut("admin").map(|it| it.get_mut()) {
                has_tls = admin.contains_key("tls");
                keep_only(admin, &["listen", "token_file"]);
            }
        })?;
        Ok((policy.admin, has_tls))
    }

    pub(super) fn compile(mut self, context: &mut Context<'_>) -> Self {
        self.tls = self.tls.map(|tls| tls.compile("admin", context));
        self.token_file = context.resolve(&self.token_file);
        if let Some(file) = self.access_log.as_mut().filter(|file| *file != Path::new(Self::STANDARD_OUTPUT))
        {
            *file = context.resolve(file);
        }
        if self.keep_audit < Span::from_seconds(86_400) {
            context.problem(&["admin", "keep_audit"], "the audit trail is kept for at least a day");
        }
        self
    }
}

fn keep_only(table: &mut DeTable<'_>, keys: &[&str]) {
    *table = std::mem::take(table).into_iter().filter(|(key, _)| keys.contains(&&**key.get_ref())).collect();
}

/// A bearer token of at least 16 characters.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Token(String);

impl Token {
    /// The token itself.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Token {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.len() < 16 || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(
                "a token needs 16 or more ASCII characters and no spaces; `openssl rand -hex 32` makes one",
            );
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Token")
    }
}
