//! `[cors]`: lets scripts on other origins read Pegel's answers.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS,
    RETRY_AFTER, VARY,
};
use http::{HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Context, OneOrMany};
use crate::limit::{Limit, Rule};
use crate::style::{SHOULD_RETRY, Style};
use crate::{Attribute, Per, Span};

/// The guard that preflight requests count on, in place of all limits.
pub const PREFLIGHT_GUARD: &str = "preflight";

/// The web origins whose scripts may read Pegel's answers.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CorsSection {
    /// Origins such as "https://app.example.org", or "*" for all.
    origins: OneOrMany<String>,
    /// Whether these origins send cookies. Default: true, unless `origins` is "*".
    credentials: Option<bool>,
    /// Preflight requests a minute from one address. They use no other quota.
    preflights: u64,
}

impl Default for CorsSection {
    fn default() -> Self {
        Self { origins: OneOrMany::default(), credentials: None, preflights: 1_200 }
    }
}

/// The compiled `[cors]`.
#[derive(Debug)]
pub struct Cors {
    origins: Vec<String>,
    allows_all: bool,
    allows_credentials: bool,
    exposed: HeaderValue,
}

impl CorsSection {
    pub(super) fn declare_guard(&self, context: &mut Context<'_>) {
        let rule = Rule::Bucket(Span::from_seconds(60));
        context.guard(PREFLIGHT_GUARD, "preflight", Per::new([Attribute::Ip]), self.preflights, rule);
    }

    pub(super) fn compile(self, style: &Style, limits: &[Limit], context: &mut Context<'_>) -> Option<Cors> {
        let origins: Vec<String> =
            self.origins.iter().map(|origin| origin.trim_end_matches('/').into()).collect();
        for (index, origin) in origins.iter().enumerate().filter(|(_, origin)| *origin != "*") {
            if origin
                .split_once("://")
                .is_none_or(|(_, host)| host.is_empty() || host.contains(['/', '*', ' ']))
            {
                let message = "an origin is a scheme and a whole host, such as \"https://app.example.org\"";
                context.problem(&["cors", "origins", &index.to_string()], message);
            }
        }
        let allows_all = origins.iter().any(|origin| origin == "*");
        if allows_all && self.credentials == Some(true) {
            context
                .problem(&["cors", "credentials"], "browsers send cookies only for origins that are named");
        }
        let own = [RETRY_AFTER, SHOULD_RETRY, HeaderName::from_static("idempotent-replayed")];
        let names: Vec<&str> = own.iter().chain(style.header_names(limits)).map(HeaderName::as_str).collect();
        let exposed = HeaderValue::try_from(names.join(", ")).ok()?;
        Some(Cors {
            origins,
            allows_all,
            allows_credentials: self.credentials.unwrap_or(!allows_all),
            exposed,
        })
    }
}

impl Cors {
    /// Lets `origin` read one of Pegel's own answers, if it is among the configured ones.
    pub fn allow(&self, origin: &HeaderValue, headers: &mut HeaderMap) {
        if self.allows_all {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        } else if self.origins.iter().any(|own| own.as_bytes().eq_ignore_ascii_case(origin.as_bytes())) {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            headers.append(VARY, HeaderValue::from_static("Origin"));
            if self.allows_credentials {
                headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
            }
        }
        self.expose(headers);
    }

    /// Lets a script read the limit headers of an answer that it may read anyway.
    pub fn expose(&self, headers: &mut HeaderMap) {
        if headers.contains_key(ACCESS_CONTROL_ALLOW_ORIGIN) {
            _ = headers.try_append(ACCESS_CONTROL_EXPOSE_HEADERS, self.exposed.clone());
        }
    }
}
