//! Stored keys and overrides, mirrored in memory because every request may need them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hashbrown::HashMap;
use parking_lot::{RwLock, RwLockReadGuard};
use pegel_core::limit::{Allowance, Limit};
use pegel_core::policy::KeyDigest;
use pegel_core::{Identity, Subject, Timestamp, Verified};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The table of [`StoredKey`]s, as JSON under their ids.
pub const KEYS: &str = "keys";
/// The table of [`Override`]s, as JSON under [`Override::record_key`].
pub const OVERRIDES: &str = "overrides";

/// An API key that lives in the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredKey {
    /// Its verified attributes, with its id as `key`.
    pub identity: Identity,
    /// What proves it: several during a rotation, and none once it is revoked.
    pub secrets: Vec<KeySecret>,
}

/// One secret of a [`StoredKey`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeySecret {
    /// Its SHA-256.
    #[serde(with = "hex")]
    pub sha256: KeyDigest,
    /// When it stops working.
    pub expires_at: Option<Timestamp>,
}

/// One subject's own amount on one limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Override {
    /// The limit's name.
    pub limit: String,
    /// What the limit counted, as [`Override::unit_of`] gives it. Under another unit the override has no effect.
    pub unit: String,
    /// Whose it is.
    pub subject: Subject,
    /// The amount.
    pub allowance: Allowance,
    /// When it ends.
    pub expires_at: Option<Timestamp>,
}

impl Override {
    /// The key of the record that holds a subject's override of a limit.
    pub fn record_key(limit: &str, subject: Subject) -> String {
        format!("{subject}/{limit}")
    }

    /// The currency of a budget, or else the name of the limit's amount.
    pub fn unit_of(limit: &Limit) -> &str {
        match &limit.unit {
            pegel_core::limit::Unit::Spend(currency) => currency,
            unit => unit.field(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Directory {
    keys: RwLock<Keys>,
    overrides: RwLock<Overrides>,
    /// These spare requests the locks while the tables have never held anything.
    has_keys: AtomicBool,
    has_overrides: AtomicBool,
}

#[derive(Default)]
struct Keys {
    by_digest: HashMap<KeyDigest, (Arc<Verified>, Timestamp)>,
    digests_by_id: HashMap<String, Vec<KeyDigest>>,
}

#[derive(Default)]
pub(crate) struct Overrides(HashMap<Subject, Vec<Override>>);

impl Directory {
    /// The tables that a store must report every change of.
    pub(crate) const TABLES: [&str; 2] = [KEYS, OVERRIDES];

    /// Takes note of a record's new value, or that it is gone.
    pub(crate) fn apply(&self, table: &str, key: &str, value: Option<&[u8]>) {
        match table {
            KEYS => self.apply_key(key, parsed(table, key, value)),
            OVERRIDES => self.apply_override(key, parsed(table, key, value)),
            _ => {}
        }
    }

    fn apply_key(&self, id: &str, key: Option<StoredKey>) {
        let mut keys = self.keys.write();
        for digest in keys.digests_by_id.remove(id).unwrap_or_default() {
            keys.by_digest.remove(&digest);
        }
        let Some(StoredKey { identity, secrets }) = key else { return };
        let verified = Arc::new(Verified::from(identity));
        for secret in &secrets {
            keys.by_digest.insert(
                secret.sha256,
                (Arc::clone(&verified), secret.expires_at.unwrap_or(Timestamp::NEVER)),
            );
        }
        keys.digests_by_id.insert(id.into(), secrets.iter().map(|secret| secret.sha256).collect());
        self.has_keys.store(true, Ordering::Release);
    }

    fn apply_override(&self, key: &str, new: Option<Override>) {
        let Some((Ok(subject), limit)) = key.split_once('/').map(|(subject, limit)| (subject.parse(), limit))
        else {
            return;
        };
        let mut overrides = self.overrides.write();
        let own = overrides.0.entry(subject).or_default();
        own.retain(|old| old.limit != limit);
        own.extend(new);
        if own.is_empty() {
            overrides.0.remove(&subject);
        }
        self.has_overrides.store(!overrides.0.is_empty(), Ordering::Release);
    }

    #[inline]
    pub(crate) fn key(&self, digest: &KeyDigest, now: impl FnOnce() -> Timestamp) -> Option<Arc<Verified>> {
        if !self.has_keys.load(Ordering::Acquire) {
            return None;
        }
        let (verified, expires_at) = self.keys.read().by_digest.get(digest)?.clone();
        (expires_at == Timestamp::NEVER || expires_at > now()).then_some(verified)
    }

    #[inline]
    pub(crate) fn overrides(&self) -> Option<RwLockReadGuard<'_, Overrides>> {
        self.has_overrides.load(Ordering::Acquire).then(|| self.overrides.read())
    }
}

impl Overrides {
    pub(crate) fn get(&self, limit: &Limit, subject: Subject, now: Timestamp) -> Option<Allowance> {
        let own = self.0.get(&subject)?;
        let under = |name: &String| own.iter().find(|one| one.limit == *name);
        let found = under(&limit.name).or_else(|| limit.former_names.iter().find_map(under))?;
        (found.unit == Override::unit_of(limit) && found.expires_at.is_none_or(|end| end > now))
            .then_some(found.allowance)
    }
}

fn parsed<T: DeserializeOwned>(table: &str, key: &str, value: Option<&[u8]>) -> Option<T> {
    serde_json::from_slice(value?)
        .map_err(|error| tracing::error!(table, key, %error, "unreadable record"))
        .ok()
}
