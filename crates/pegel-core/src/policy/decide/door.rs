//! The ways into the decide listener, and what each cannot enforce.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::limit::{Limit, Rule, Weight};
use crate::{Policy, Span};

/// A way into the decide listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Door {
    /// The decision API.
    Check,
    /// Forward auth for nginx, Traefik and Caddy.
    ForwardAuth,
    /// Envoy's rate limit service.
    Envoy,
}

impl Door {
    /// Every door, in the order of declaration.
    pub const ALL: [Self; 3] = [Self::Check, Self::ForwardAuth, Self::Envoy];

    /// Names all of `policy` that this door cannot enforce.
    pub(super) fn obstacles(self, policy: &Policy) -> Option<String> {
        // Its callers state what a body holds, and report how a request ended.
        if self == Self::Check {
            return None;
        }
        let limits = policy
            .limits
            .iter()
            .filter_map(|limit| Some(format!("the limit `{}`, which {}", limit.name, self.obstacle(limit)?)));
        let idempotency =
            policy.idempotency.as_ref().map(|_| "`[idempotency]`, which replays answers".into());
        let obstacles: Vec<String> = limits.chain(idempotency).collect();
        (!obstacles.is_empty()).then(|| format!("the door `{self}` cannot enforce {}", obstacles.join("; ")))
    }

    fn obstacle(self, limit: &Limit) -> Option<&'static str> {
        let counts_items = limit.cost.entries().iter().any(|(_, weight)| matches!(weight, Weight::Items(_)));
        // Envoy's descriptors can carry any attribute.
        let reads_attributes = self == Self::ForwardAuth && !limit.body_attributes.is_empty();
        match &limit.rule {
            Rule::Tokens(_) | Rule::Spend(_) => Some("needs the answer's usage"),
            Rule::Concurrent | Rule::Slots { .. } => Some("must know when a request ends"),
            Rule::Attempts(attempts) if !attempts.success_routes.is_empty() => {
                Some("needs the answer's status for `success`")
            }
            _ if !limit.refund.is_empty() => Some("needs the answer's status for `refund`"),
            rule if matches!(rule, Rule::Size) || counts_items || reads_attributes => Some("reads the body"),
            _ if self == Self::Envoy && limit.wait > Span::ZERO => Some("would `wait` past Envoy's timeout"),
            _ => None,
        }
    }
}

impl fmt::Display for Door {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Check => "check",
            Self::ForwardAuth => "forward-auth",
            Self::Envoy => "envoy",
        })
    }
}
