//! `[identity.lookup]`: asking the application whose credential this is.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{VerifiedNames, check_cookie_names, check_url};
use crate::limit::{Rule, StatusPattern};
use crate::policy::{Context, OneOrMany};
use crate::{Attribute, Per, Span};

/// The application's own keys or opaque sessions.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LookupSection {
    /// Gets the credential in a GET request. Answers 200 with attributes as a JSON object, or 401.
    url: String,
    /// The cookie that holds a session. Without it, only headers are looked up.
    #[serde(default)]
    cookie: OneOrMany<String>,
    /// The field that sets an attribute, where their names differ; `a.b` reads inside an object.
    #[serde(default)]
    claims: IndexMap<String, String>,
    /// How long an answer is used. Default: "60s".
    cache: Option<Span>,
    /// How much longer an answer is used while the application is down. Default: "10m".
    stale: Option<Span>,
    /// How long the application may take. Default: "2s".
    timeout: Option<Span>,
    /// How many unknown credentials one address may have looked up in a minute. Default: 60.
    per_ip: Option<u64>,
}

/// How the application is asked about a credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LookupPolicy {
    /// What is asked.
    pub url: String,
    /// The cookies that may hold a session.
    pub cookies: Vec<String>,
    /// The field of the answer that sets each attribute.
    pub claims: Vec<(Attribute, String)>,
    /// How long an answer is used.
    pub cache: Span,
    /// How much longer an answer is used during an outage.
    pub stale: Span,
    /// How long a call may take.
    pub timeout: Span,
}

impl LookupPolicy {
    /// The guard that a call for an unknown credential counts on. An answer of 200 gives the count back.
    pub const GUARD: &str = "lookup";
}

impl LookupSection {
    pub(super) fn compile(self, verified: &mut VerifiedNames, context: &mut Context<'_>) -> LookupPolicy {
        let field = |name| ["identity", "lookup", name];
        check_url(&self.url, &field("url"), context);
        check_cookie_names(&self.cookie, &field("cookie"), context);
        for (name, is_zero) in
            [("timeout", self.timeout == Some(Span::ZERO)), ("per_ip", self.per_ip == Some(0))]
        {
            if is_zero {
                context.problem(&field(name), format!("with a `{name}` of 0 no lookup can succeed"));
            }
        }
        let (per, rule) = (Per::new([Attribute::Ip]), Rule::Bucket(Span::from_seconds(60)));
        let guard = context.guard(LookupPolicy::GUARD, "lookup", per, self.per_ip.unwrap_or(60), rule);
        guard.refund.push(StatusPattern::Exactly(200));
        let renamed = verified.declare_keys(self.claims, &field("claims"), context);
        let claims = verified.0.iter().map(|attribute| {
            let entry = renamed.iter().find(|(own, _)| own == attribute).cloned();
            entry.unwrap_or_else(|| (attribute.clone(), attribute.to_string()))
        });
        LookupPolicy {
            url: self.url,
            cookies: self.cookie.0,
            claims: claims.collect(),
            cache: self.cache.unwrap_or(Span::from_seconds(60)),
            stale: self.stale.unwrap_or(Span::from_seconds(600)),
            timeout: self.timeout.unwrap_or(Span::from_seconds(2)),
        }
    }
}
