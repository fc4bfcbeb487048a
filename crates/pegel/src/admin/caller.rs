//! The caller that an operation is about, and which counters are theirs.

use std::borrow::Cow;
use std::collections::BTreeMap;

use pegel_core::limit::{Condition, Limit};
use pegel_core::{Attribute, Policy, Subject, Value};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::keys::{self, Key};
use super::{Call, Problem};
use crate::monitor::{Profile, subject_name};

/// Attributes by name, such as `key` or `user`.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Caller(pub(crate) BTreeMap<String, String>);

/// A caller with all that is known of them.
pub(super) struct Found {
    pub(super) profile: Profile,
    pub(super) key: Option<Key>,
    /// No attribute was given, which stands for the counters that all share.
    is_everyone: bool,
    /// A user whom this node has not seen, and whose other attributes it cannot know.
    is_unseen: bool,
}

/// One of a caller's counters.
pub(super) struct Place<'l> {
    pub(super) limit: &'l Limit,
    pub(super) subject: Subject,
    pub(super) name: String,
}

impl JsonSchema for Caller {
    fn schema_name() -> Cow<'static, str> {
        "Caller".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let text = serde_json::json!({ "type": "string", "minLength": 1 });
        json_schema!({
            "description": "Attributes by name, those of the policy too. None stands for the global counters.",
            "type": "object",
            "properties": { "key": text, "user": text, "household": text, "ip": text },
            "additionalProperties": text,
        })
    }
}

impl Caller {
    /// A key brings its attributes, and a user those that this node saw last. What is given outranks them.
    pub(super) async fn find(&self, call: &Call) -> Result<Found, Problem> {
        let (policy, mut profile, mut key) = (call.policy(), Profile::default(), None);
        let mut is_unseen = false;
        if let Some(id) = self.0.get("key") {
            key = keys::find(call, id).await?;
            // Another source may vouch for keys that Pegel does not hold.
            let has_others = policy.identity.lookup.is_some()
                || !policy.identity.proxy_headers.is_empty()
                || policy.decide.listen.is_some();
            let seen = call.history().identity(&format!("key:{id}")).cloned();
            profile.identity = match (&key, seen) {
                (Some(key), _) => key.identity(),
                (None, Some(identity)) => identity,
                (None, None) if has_others => Default::default(),
                (None, None) => return Err(keys::missing(id)),
            };
        } else if let Some(user) = self.0.get("user") {
            let seen = call.history().identity(&format!("user:{user}")).cloned();
            (is_unseen, profile.identity) = (seen.is_none(), seen.unwrap_or_default());
        }
        for (name, text) in &self.0 {
            profile = with(profile, policy, name, text)?;
        }
        Ok(Found { profile, key, is_everyone: self.0.is_empty(), is_unseen })
    }
}

fn with(mut profile: Profile, policy: &Policy, name: &str, text: &str) -> Result<Profile, Problem> {
    let attribute = Attribute::named(name);
    let chosen = || policy.attributes.all().chain([&Attribute::Model]);
    if text.is_empty() {
        return Err(Problem::invalid(format!("the caller's `{name}` is empty")));
    } else if attribute == Attribute::Ip {
        let ip = text.trim().trim_end_matches("/64").parse();
        profile.ip = Some(ip.map_err(|_| Problem::invalid(format!("{text:?} is not an IP address")))?);
    } else if policy.identity.verified.contains(&attribute) {
        profile.identity = profile.identity.with(name, text);
    } else if policy.decide.descriptors.attributes().any(|own| own == attribute) {
        profile.chosen = profile.chosen.with(name, text);
    } else if chosen().any(|own| *own == attribute) {
        let value = policy.attributes.value_of(&attribute, text);
        let value = value.map_err(|refusal| Problem::invalid(refusal.message.unwrap_or_default()))?;
        profile.chosen = profile.chosen.with(name, &value);
    } else {
        let known = policy.identity.verified.iter().chain(chosen()).map(Attribute::name).chain(["ip"]);
        return Err(Problem::unknown("attribute", name, known));
    }
    Ok(profile)
}

impl Found {
    /// The limits that may apply to the caller on some route, as far as it is known which counter is theirs.
    pub(super) fn limits<'p>(&self, policy: &'p Policy) -> Vec<&'p Limit> {
        let request = self.profile.request();
        let is_known = |attribute: &Attribute| {
            let is_verified = *attribute == Attribute::Auth || policy.identity.verified.contains(attribute);
            // An address or an account may belong to anyone.
            if is_verified {
                request.identity.iter().next().is_some()
            } else {
                request.value(attribute).is_some()
            }
        };
        let is_met =
            |condition: &Condition| is_known(&condition.attribute).then(|| condition.is_met(&request));
        let applies = |limit: &Limit| {
            let is_spared =
                !limit.unless.is_empty() && limit.unless.iter().all(|it| is_met(it) == Some(true));
            !is_spared && limit.when.iter().all(|it| is_met(it) != Some(false))
        };
        policy.limits.iter().filter(|limit| applies(limit) && self.has_counter_on(policy, limit)).collect()
    }

    /// Their own counters: those on [`Found::limits`], without the ones that they share with everyone.
    pub(super) fn places<'l>(&self, call: &'l Call) -> Vec<Place<'l>> {
        self.limits(call.policy()).into_iter().filter_map(|limit| self.place(call, limit).ok()).collect()
    }

    pub(super) fn place<'l>(&self, call: &Call, limit: &'l Limit) -> Result<Place<'l>, Problem> {
        let (name, per) = (&limit.name, &limit.per);
        if per.attributes().is_empty() && !self.is_everyone {
            return Err(Problem::invalid(format!(
                "the limit `{name}` has one counter for everyone, so name no caller"
            )));
        } else if !self.has_counter_on(call.policy(), limit) {
            return Err(Problem::invalid(format!(
                "the limit `{name}` counts per {per}, so name the caller by that"
            )));
        }
        let request = self.profile.request();
        let (subject, _) = per.subject(&request, call.limiter.secret());
        Ok(Place { limit, subject, name: subject_name(&call.limiter, limit, &request) })
    }

    /// A verified attribute that is missing drops out, as for a request. Any other must be given, and so must
    /// those of an unseen user.
    fn has_counter_on(&self, policy: &Policy, limit: &Limit) -> bool {
        let request = self.profile.request();
        let is_settled = |attribute: &Attribute| {
            *attribute == Attribute::Caller
                || (policy.identity.verified.contains(attribute) && !self.is_unseen)
                || request.value(attribute).is_some()
        };
        limit.per.attributes().iter().all(is_settled)
            && limit.per.parts(&request).iter().all(|(_, value)| *value != Value::Text(""))
    }
}

/// Reads the id of a counter, which is `SUBJECT.LIMIT`.
pub(super) fn parse_id(id: &str) -> Option<(Subject, &str)> {
    let (subject, limit) = id.split_once('.')?;
    Some((subject.parse().ok()?, limit))
}
