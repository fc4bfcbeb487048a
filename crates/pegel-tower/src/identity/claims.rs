//! Turns what a token, the application or an auth proxy says of a caller into an identity.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use pegel_core::policy::{Policy, plan_named};
use pegel_core::{Attribute, Auth, Identity, Verified};

const MOST_LOGGED_PLANS: usize = 100;

pub(super) struct Claims {
    plans: Vec<String>,
    logged_plans: Mutex<HashSet<String>>,
}

impl Claims {
    pub(super) fn new(policy: &Policy) -> Self {
        Self { plans: policy.plans.clone(), logged_plans: Mutex::default() }
    }

    pub(super) fn reads_like(&self, other: &Self) -> bool {
        self.plans == other.plans
    }

    /// `None` if there is no value at all.
    pub(super) fn verified<'a>(
        &self,
        values: impl Iterator<Item = (&'a Attribute, Cow<'a, str>)>,
    ) -> Option<Arc<Verified>> {
        let identity = values.fold(Identity::default(), |identity, (attribute, value)| match attribute {
            Attribute::Plan if !value.is_empty() => identity.with("plan", self.plan(&value)),
            _ => identity.with(attribute.name(), &value),
        });
        (identity.auth() != Auth::Anonymous).then(|| Arc::new(identity.into()))
    }

    #[cfg(any(feature = "jwt", feature = "remote-identity"))]
    pub(super) fn read(
        &self,
        object: &serde_json::Value,
        names: &[(Attribute, String)],
    ) -> Option<Arc<Verified>> {
        self.verified(names.iter().filter_map(|(attribute, name)| Some((attribute, claim(object, name)?))))
    }

    fn plan<'a>(&'a self, name: &'a str) -> &'a str {
        plan_named(name, self.plans.iter().map(String::as_str)).unwrap_or_else(|| {
            let mut logged = self.logged_plans.lock();
            if logged.len() < MOST_LOGGED_PLANS && logged.insert(name.to_owned()) {
                tracing::warn!(plan = name, "unknown plan: its callers get the limits' own amounts");
            }
            name
        })
    }
}

/// A dot leads into an object, unless it is part of a name, as in `https://example.org/plan`.
#[cfg(any(feature = "jwt", feature = "remote-identity"))]
fn claim<'v>(object: &'v serde_json::Value, name: &str) -> Option<Cow<'v, str>> {
    use serde_json::Value;

    match object.get(name) {
        Some(Value::String(text)) => Some(text.into()),
        Some(scalar @ (Value::Number(_) | Value::Bool(_))) => Some(scalar.to_string().into()),
        _ => name.match_indices('.').find_map(|(dot, _)| claim(object.get(&name[..dot])?, &name[dot + 1..])),
    }
}
