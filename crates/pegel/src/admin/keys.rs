//! API keys: those in the store, which can be changed here, and those of the keys file, which cannot.

use std::collections::BTreeMap;

use pegel_core::policy::{key_digest, plan_named};
use pegel_core::{Attribute, Identity, Policy, Span, Timestamp};
use pegel_limiter::{Expect, KEYS, KeySecret, Listing, StoredKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::operation::Nothing;
use super::page::{Page, Paging, parsed};
use super::{Call, Problem, audit, expiry};
use crate::monitor::Time;
use crate::secret;

const LONGEST_ID: usize = 128;
const USUAL_OVERLAP: Span = Span::from_seconds(86_400);
const MOST_SECRETS: usize = 8;

/// What the store holds. The newest secret is the last, and its expiry is the key's.
#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    key: StoredKey,
    note: Option<String>,
    created_at: Option<Timestamp>,
}

/// An API key.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Key {
    pub(crate) id: String,
    /// What the caller sends. Only creating and rotating show it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) secret: Option<String>,
    pub(crate) status: Status,
    /// It comes from the keys file, and is changed there.
    pub(crate) is_in_file: bool,
    /// Its verified attributes, such as `plan`.
    pub(crate) attributes: BTreeMap<String, String>,
    pub(crate) note: Option<String>,
    pub(crate) created_at: Option<Time>,
    pub(crate) expires_at: Option<Time>,
    /// When the last of its earlier secrets stops working, while one still does.
    pub(crate) overlap_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Active,
    Expired,
    Revoked,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Search {
    /// Only keys whose id starts with this.
    #[serde(default)]
    prefix: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Creation {
    /// The name under which its usage is counted. Default: a random one.
    id: Option<String>,
    /// Verified attributes, such as `plan` and `user`.
    #[serde(default)]
    attributes: BTreeMap<String, String>,
    /// A duration ("90d"), a day ("friday", "2027-03-05") or an RFC 3339 time. Default: "never".
    expires_at: Option<String>,
    note: Option<String>,
}

/// What is left out stays as it is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Update {
    /// An empty value removes the attribute.
    #[serde(default)]
    attributes: BTreeMap<String, String>,
    /// A duration ("90d"), a day ("friday", "2027-03-05"), an RFC 3339 time or "never".
    expires_at: Option<String>,
    note: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rotation {
    /// How long the earlier secrets go on working. Default: "1d".
    overlap: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Revocation {
    /// For the audit trail.
    reason: Option<String>,
}

impl Key {
    fn in_file(identity: &Identity) -> Self {
        let mut attributes: BTreeMap<_, _> =
            identity.iter().map(|(name, value)| (name.to_string(), value.into())).collect();
        let id = attributes.remove("key").unwrap_or_default();
        Self {
            id,
            secret: None,
            status: Status::Active,
            is_in_file: true,
            attributes,
            note: None,
            created_at: None,
            expires_at: None,
            overlap_until: None,
        }
    }

    fn in_store(entry: Entry, now: Timestamp) -> Self {
        let mut ends = entry.key.secrets.iter().map(|secret| secret.expires_at);
        let (status, expires_at) = match ends.next_back() {
            None => (Status::Revoked, None),
            Some(Some(end)) if end <= now => (Status::Expired, Some(Time(end))),
            Some(end) => (Status::Active, end.map(Time)),
        };
        let overlap_until = ends.flatten().max().filter(|end| *end > now).map(Time);
        let (note, created_at) = (entry.note, entry.created_at.map(Time));
        Self {
            status,
            is_in_file: false,
            note,
            created_at,
            expires_at,
            overlap_until,
            ..Self::in_file(&entry.key.identity)
        }
    }

    pub(super) fn identity(&self) -> Identity {
        self.attributes.iter().collect::<Identity>().with("key", &self.id)
    }
}

impl Entry {
    /// Applies an update, and says what it was.
    fn apply(
        &mut self,
        call: &Call,
        Update { attributes, expires_at, note }: Update,
    ) -> Result<String, Problem> {
        let mut changes = Vec::new();
        for (name, text) in &attributes {
            let value = checked(call.policy(), name, text.trim())?;
            self.key.identity = std::mem::take(&mut self.key.identity).with(name, &value);
            changes.push(format!("{name} = {value:?}"));
        }
        if let Some(text) = expires_at {
            let end = expiry::parse(call, &text)?;
            self.end_secrets_by(end.unwrap_or(Timestamp::NEVER));
            self.key.secrets.last_mut().into_iter().for_each(|newest| newest.expires_at = end);
            changes.push(format!("expires {}", end.map_or("never".into(), |end| Time(end).to_string())));
        }
        audit::check_length("note", note.as_deref())?;
        if let Some(note) = note {
            changes.push(format!("note = {note:?}"));
            self.note = Some(note).filter(|note| !note.is_empty());
        }
        Ok(changes.join(", "))
    }

    fn end_secrets_by(&mut self, latest: Timestamp) {
        for secret in self
            .key
            .secrets
            .iter_mut()
            .filter(|secret| secret.expires_at.unwrap_or(Timestamp::NEVER) > latest)
        {
            secret.expires_at = Some(latest);
        }
    }

    fn add_secret(&mut self, expires_at: Option<Timestamp>) -> Result<String, Problem> {
        let secret = secret::new_key().map_err(Problem::unavailable)?;
        self.key.secrets.push(KeySecret { sha256: key_digest(secret.as_bytes()), expires_at });
        Ok(secret)
    }

    async fn save(self, call: &Call, expect: Expect) -> Result<Key, Problem> {
        let value = serde_json::to_vec(&self).unwrap_or_default();
        let key = Key::in_store(self, call.limiter.now());
        match (call.limiter.records().put(KEYS, &key.id, value, Timestamp::NEVER, expect).await?, expect) {
            (Some(_), _) => Ok(key),
            (None, Expect::Absent) => Err(taken(&key.id)),
            (None, _) => Err(Problem::conflict("someone else has just changed this key; try again")),
        }
    }
}

fn checked(policy: &Policy, name: &str, text: &str) -> Result<String, Problem> {
    let known = || policy.identity.verified.iter().map(Attribute::name).filter(|name| *name != "key");
    let plans = || policy.plans.iter().map(String::as_str);
    audit::check_length(name, Some(text))?;
    match Attribute::named(name) {
        _ if !known().any(|own| own == name) => Err(Problem::unknown("verified attribute", name, known())),
        _ if text.is_empty() => Ok(String::new()),
        Attribute::Plan => plan_named(text, plans())
            .map(str::to_owned)
            .ok_or_else(|| Problem::unknown("plan", text, plans())),
        Attribute::BillingDay => match text.parse::<u8>() {
            Ok(day @ 1..=31) => Ok(day.to_string()),
            _ => Err(Problem::invalid(format!("the billing day {text:?} is not a number from 1 to 31"))),
        },
        _ => Ok(text.into()),
    }
}

pub(super) fn missing(id: &str) -> Problem {
    Problem::missing(format!("there is no key with the id {id:?}"))
}

fn taken(id: &str) -> Problem {
    Problem::conflict(format!("there is a key with the id {id:?} already"))
}

fn id_of(identity: &Identity) -> &str {
    identity.value(&Attribute::Key).unwrap_or_default()
}

fn in_file<'p>(policy: &'p Policy, id: &str) -> Option<&'p Identity> {
    policy.identity.keys.identities().find(|identity| id_of(identity) == id)
}

pub(super) async fn find(call: &Call, id: &str) -> Result<Option<Key>, Problem> {
    match call.limiter.records().get(KEYS, id).await? {
        Some(record) => Ok(Some(Key::in_store(parsed(&record)?, call.limiter.now()))),
        None => Ok(in_file(call.policy(), id).map(Key::in_file)),
    }
}

/// The key in the path, and what a write must find for nobody to have changed it since.
async fn changeable(call: &Call) -> Result<(Entry, Expect), Problem> {
    let id = &call.id;
    let Some(record) = call.limiter.records().get(KEYS, id).await? else {
        let elsewhere = |_| {
            Problem::conflict(format!(
                "the key {id:?} comes from the keys file; change or remove its row there"
            ))
        };
        return Err(in_file(call.policy(), id).map_or_else(|| missing(id), elsewhere));
    };
    let entry: Entry = parsed(&record)?;
    if entry.key.secrets.is_empty() {
        return Err(Problem::conflict(format!("the key {id:?} is revoked")));
    }
    Ok((entry, Expect::Version(record.version)))
}

pub(super) async fn list(
    call: Call,
    Search { prefix }: Search,
    paging: Paging,
) -> Result<Page<Key>, Problem> {
    let records =
        call.limiter.records().list(KEYS, Listing { prefix: prefix.clone(), ..paging.listing() }).await?;
    let mut filed: Vec<_> =
        call.policy().identity.keys.identities().map(|identity| (id_of(identity), identity)).collect();
    filed
        .retain(|(id, _)| id.starts_with(&prefix) && paging.after.as_deref().is_none_or(|after| *id > after));
    if filed.len() > paging.size {
        filed.select_nth_unstable_by_key(paging.size, |(id, _)| *id);
        filed.truncate(paging.size + 1);
    }
    let mut keys: Vec<_> =
        filed.into_iter().map(|(id, identity)| (id.into(), Key::in_file(identity))).collect();
    let now = call.limiter.now();
    for record in records {
        keys.push((record.key.clone(), Key::in_store(parsed(&record)?, now)));
    }
    Ok(paging.select(keys))
}

pub(super) async fn show(call: Call, _: Nothing) -> Result<Key, Problem> {
    find(&call, &call.id).await?.ok_or_else(|| missing(&call.id))
}

pub(super) async fn create(
    call: Call,
    Creation { id, attributes, expires_at, note }: Creation,
) -> Result<Key, Problem> {
    let id = id.unwrap_or_else(|| format!("key_{:012x}", fastrand::u64(..1 << 48)));
    // A URL cannot have a segment of dots alone.
    if id.len() > LONGEST_ID || id.trim() != id || id.trim_matches('.').is_empty() {
        return Err(Problem::invalid(format!(
            "an id has 1 to {LONGEST_ID} bytes, not only dots, and no space at its ends"
        )));
    } else if in_file(call.policy(), &id).is_some() {
        return Err(taken(&id));
    }
    let key = StoredKey { identity: Identity::default().with("key", &id), secrets: Vec::new() };
    let mut entry = Entry { key, note: None, created_at: Some(call.limiter.now()) };
    let secret = entry.add_secret(None)?;
    let detail = entry.apply(&call, Update { attributes, expires_at, note })?;
    let key = entry.save(&call, Expect::Absent).await?;
    audit::record(&call, "key.create", &format!("key:{id}"), detail, None).await;
    Ok(Key { secret: Some(secret), ..key })
}

pub(super) async fn update(call: Call, update: Update) -> Result<Key, Problem> {
    let (mut entry, expect) = changeable(&call).await?;
    let detail = entry.apply(&call, update)?;
    let key = entry.save(&call, expect).await?;
    audit::record(&call, "key.update", &format!("key:{}", key.id), detail, None).await;
    Ok(key)
}

pub(super) async fn rotate(call: Call, Rotation { overlap }: Rotation) -> Result<Key, Problem> {
    let ((mut entry, expect), now) = (changeable(&call).await?, call.limiter.now());
    let (overlap, expires_at) =
        (overlap.unwrap_or(USUAL_OVERLAP), entry.key.secrets.last().and_then(|it| it.expires_at));
    if expires_at.is_some_and(|end| end <= now) {
        return Err(Problem::conflict("the key has expired; give it a later expiry first"));
    }
    entry.end_secrets_by(now + overlap);
    entry.key.secrets.retain(|secret| secret.expires_at > Some(now));
    if entry.key.secrets.len() == MOST_SECRETS {
        return Err(Problem::conflict(format!(
            "{MOST_SECRETS} secrets of this key still work; an overlap of \"0s\" ends them"
        )));
    }
    let secret = entry.add_secret(expires_at)?;
    let key = entry.save(&call, expect).await?;
    audit::record(&call, "key.rotate", &format!("key:{}", key.id), format!("overlap {overlap}"), None).await;
    Ok(Key { secret: Some(secret), ..key })
}

/// The record stays, so that no new key takes over the id and its usage.
pub(super) async fn revoke(call: Call, Revocation { reason }: Revocation) -> Result<Key, Problem> {
    audit::check_length("reason", reason.as_deref())?;
    let (mut entry, expect) = changeable(&call).await?;
    entry.key.secrets.clear();
    let key = entry.save(&call, expect).await?;
    audit::record(&call, "key.revoke", &format!("key:{}", key.id), String::new(), reason.as_deref()).await;
    Ok(key)
}
