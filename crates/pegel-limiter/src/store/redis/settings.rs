//! What all nodes must agree on: the format, the secret and the meters.

use std::sync::Arc;

use pegel_core::{Secret, Span};
use redis::cmd;
use serde::{Deserialize, Serialize};

use super::link::Link;
use super::names::{Names, SETTINGS};
use crate::Error;
use crate::meters::Meters;
use crate::store::random_secret;

/// The format of all keys and of the script's arguments.
const FORMAT: u32 = 1;

/// A repeat finds its own value, and succeeds too.
const REPLACE: &str = "local found = redis.call('GET', KEYS[1]) or ''
    if found == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2]) end
    return (found == ARGV[1] or found == ARGV[2]) and 1 or 0";

/// It is stored as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    format: u32,
    /// It rises with every change, so a node can tell that the store has lost one.
    pub(super) revision: u64,
    pub(super) secret: Secret,
    pub(super) meters: Meters,
    /// A migration has begun to fill the store, and has not ended.
    pub(super) is_unfinished: bool,
}

/// The settings in the store, and their text, which is empty if there are none.
pub(super) struct Found {
    pub(super) settings: Option<Settings>,
    text: String,
}

/// What a store is opened for.
#[cfg_attr(not(feature = "sqlite"), expect(dead_code, reason = "migrations need both stores"))]
pub(super) enum Purpose {
    Serving {
        keep_ledger: Span,
    },
    Source,
    /// It is to get these settings. Their revision then counts the earlier tries.
    Target(Settings),
}

impl Purpose {
    pub(super) async fn settings(self, link: &Arc<Link>, names: &Names) -> Result<Settings, Error> {
        let unsuitable = |why: &str| Error::Unsuitable(why.replace("URL", &link.url().to_string()));
        let settings = match self {
            Self::Serving { .. } => {
                Settings::new(random_secret()?, Meters::default()).reconcile(link, names).await?.0
            }
            Self::Source => {
                let found = Settings::read(link, names).await?;
                found.settings.ok_or_else(|| unsuitable("there is no Pegel store at URL"))?
            }
            Self::Target(mut wanted) => {
                let found = Settings::read(link, names).await?;
                let stored = found.settings.as_ref();
                let is_own =
                    stored.is_none_or(|stored| stored.is_unfinished && stored.secret == wanted.secret);
                wanted.revision = stored.map_or(0, |stored| stored.revision + 1);
                if is_own && wanted.replace(&found, link, names).await? {
                    return Ok(wanted);
                }
                return Err(unsuitable("URL is not empty; name another database or `prefix`"));
            }
        };
        if settings.is_unfinished {
            return Err(unsuitable("a migration to URL has not ended; run `pegel store migrate` again"));
        }
        Ok(settings)
    }
}

impl Settings {
    pub(super) fn new(secret: Secret, meters: Meters) -> Self {
        Self { format: FORMAT, revision: 0, secret, meters, is_unfinished: false }
    }

    pub(super) async fn read(link: &Arc<Link>, names: &Names) -> Result<Found, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }

        let key = names.key(SETTINGS);
        let Some(text) = link.ask::<Option<String>>(names, cmd("GET").arg(&key).take()).await? else {
            return Ok(Found { settings: None, text: String::new() });
        };
        let foreign =
            |_| Error::Unsuitable(format!("another program wrote the key {key}; choose another `prefix`"));
        let Versioned { format } = serde_json::from_str(&text).map_err(foreign)?;
        if format > FORMAT {
            return Err(Error::NewerFormat { found: format, known: FORMAT });
        }
        Ok(Found { settings: Some(serde_json::from_str(&text).map_err(foreign)?), text })
    }

    /// False if another node has changed them since they were `found`.
    pub(super) async fn replace(
        &self,
        found: &Found,
        link: &Arc<Link>,
        names: &Names,
    ) -> Result<bool, Error> {
        let text = serde_json::to_string(self).map_err(Error::unavailable)?;
        let command =
            cmd("EVAL").arg(REPLACE).arg(1).arg(names.key(SETTINGS)).arg(&found.text).arg(text).take();
        let is_replaced = link.ask(names, command).await?;
        // A slow replica is no reason to fail, since running nodes restore what a failover loses.
        if link.has_live_replica(names).await? {
            _ = link.await_replica(names).await;
        }
        Ok(is_replaced)
    }

    /// The store's settings. It gets these if it has none, or has lost some of them.
    pub(super) async fn reconcile(&self, link: &Arc<Link>, names: &Names) -> Result<(Self, Found), Error> {
        loop {
            let found = Self::read(link, names).await?;
            match &found.settings {
                Some(stored) if stored.secret != self.secret || stored.revision >= self.revision => {
                    return Ok((stored.clone(), found));
                }
                _ => _ = self.replace(&found, link, names).await?,
            }
        }
    }
}
