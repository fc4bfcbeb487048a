//! The policy file: its form, its checks and its compiled shape.

mod address;
mod admin;
mod attributes;
mod builder;
mod context;
mod cors;
mod decide;
mod docs;
mod file;
mod header_name;
mod idempotency;
mod identity;
mod limits;
mod one_or_many;
mod report;
mod server;
mod store;
#[cfg(test)]
mod tests;
mod upstreams;
mod variables;
mod webhooks;

use std::path::{Path, PathBuf};

pub use address::AddressPolicy;
pub use admin::{Admin, Token};
pub use attributes::RequestAttributes;
pub use builder::{LimitBuilder, PolicyBuilder};
pub(crate) use context::Context;
pub use context::{Problem, Surroundings, closest, suggestion};
pub use cors::{Cors, PREFLIGHT_GUARD};
pub use decide::{Decide, Descriptors, Door};
pub use docs::{Docs, Language};
use encoding_rs_io::DecodeReaderBytesBuilder;
use file::PolicyFile;
pub use idempotency::IdempotencyPolicy;
pub use identity::{
    IdentityPolicy, KeyDigest, KeyTable, LookupPolicy, SessionPolicy, SigningKeys, key_digest, plan_named,
};
use jiff::tz::TimeZone;
pub(crate) use limits::PlainOr;
pub use one_or_many::OneOrMany;
pub use report::PolicyError;
use serde::Deserialize;
pub use server::{ListenAddress, Server, Tls, TlsPem};
pub use store::{Login, RedisUrl, StoreSettings, StoreUrl, Topology};
use toml::de::{DeTable, Deserializer};
pub use upstreams::{Upstream, UpstreamUrl, Upstreams};
pub use webhooks::{Webhook, Webhooks};

use crate::limit::Limit;
use crate::pricing::Pricing;
use crate::route::Sieve;
use crate::style::Style;
use crate::{Request, Route, Target};

/// A checked and compiled policy.
///
/// ```
/// let policy: pegel_core::Policy = r#"
///     [limits.minute]
///     requests = 60
///     window = "1m"
/// "#.parse()?;
/// assert_eq!(policy.limits[0].allowance.amount, 60);
/// # Ok::<(), pegel_core::PolicyError>(())
/// ```
#[derive(Debug)]
pub struct Policy {
    /// The zone of calendar windows.
    pub time_zone: TimeZone,
    /// How the client's address is found.
    pub address: AddressPolicy,
    /// Routes that are never limited.
    pub exempt: Vec<Route>,
    /// Budgets whose spend so far may be given up.
    pub dropped: Vec<String>,
    /// `[server]`.
    pub server: Server,
    /// `[admin]`.
    pub admin: Admin,
    /// `[webhooks]`.
    pub webhooks: Webhooks,
    /// `[decide]`.
    pub decide: Decide,
    /// `[store]`.
    pub store: StoreSettings,
    /// `[upstreams]`.
    pub upstreams: Upstreams,
    /// `[identity]`.
    pub identity: IdentityPolicy,
    /// `[attributes]`.
    pub attributes: RequestAttributes,
    /// `[limits]`, in the order of the file.
    pub limits: Vec<Limit>,
    /// The names of `[plans]`, in the order of the file.
    pub plans: Vec<String>,
    /// `[response]`.
    pub response: Style,
    /// `[cors]`.
    pub cors: Cors,
    /// `[docs]`.
    pub docs: Docs,
    /// `[pricing]`.
    pub pricing: Pricing,
    /// `[idempotency]`.
    pub idempotency: Option<IdempotencyPolicy>,
    /// The other files that it was compiled from.
    pub files: Vec<PathBuf>,
    /// Pegel's own limits, each with the name of the guard that it belongs to.
    guards: Vec<(&'static str, Limit)>,
    plan_indices: hashbrown::HashMap<String, usize>,
    /// The indices of the limits that need something of a body.
    pub(crate) body_readers: Vec<usize>,
    /// Of the limits, if they have many routes.
    pub(crate) sieve: Option<Sieve>,
}

impl Policy {
    /// Reads, checks and compiles the file at `path`. With a byte-order mark it may be UTF-16.
    ///
    /// # Errors
    /// The file cannot be read, is empty, or has faults.
    pub fn load(path: &Path, surroundings: &dyn Surroundings) -> Result<Self, PolicyError> {
        Self::parse(&Self::read(path, surroundings)?, path, surroundings)
    }

    fn read(path: &Path, surroundings: &dyn Surroundings) -> Result<String, PolicyError> {
        let text = surroundings.read(path).and_then(|bytes| {
            std::io::read_to_string(
                DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(&bytes[..]),
            )
        });
        let text =
            text.map_err(|error| PolicyError::whole_file(path, format!("cannot read the policy: {error}")))?;
        // A failed copy or a half-done save leaves this, and it would lift every limit.
        if text.trim().is_empty() {
            return Err(PolicyError::whole_file(
                path,
                "the policy is empty; for no limits, write `[limits]`",
            ));
        }
        Ok(text)
    }

    /// Checks and compiles the text of the file at `path`. Paths in it are relative to that file.
    ///
    /// # Errors
    /// Lists what is wrong, each with its place in the file.
    pub fn parse(text: &str, path: &Path, surroundings: &dyn Surroundings) -> Result<Self, PolicyError> {
        Self::parse_part(text, path, surroundings, |_| {})
    }

    /// Compiles what `narrow` leaves of the file.
    fn parse_part(
        text: &str,
        path: &Path,
        surroundings: &dyn Surroundings,
        narrow: impl FnOnce(&mut DeTable<'_>),
    ) -> Result<Self, PolicyError> {
        let unreadable = |error| PolicyError::from_toml(path, text, &error);
        let mut table = DeTable::parse(text).map_err(unreadable)?;
        narrow(table.get_mut());
        let unset = variables::expand(table.get_mut(), surroundings);
        if !unset.is_empty() {
            return Err(PolicyError::from_problems(path, text, unset));
        }
        let file = PolicyFile::deserialize(Deserializer::from(table)).map_err(unreadable)?;
        let mut context = Context::new(path.parent().unwrap_or(Path::new("")), surroundings);
        let policy = file.compile(&mut context).filter(|_| context.problems.is_empty());
        policy.ok_or_else(|| PolicyError::from_problems(path, text, context.problems))
    }

    /// The JSON Schema of a policy file, for editors.
    pub fn schema() -> schemars::Schema {
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<PolicyFile>()
    }

    /// The limit with this name.
    pub fn limit(&self, name: &str) -> Option<&Limit> {
        self.limits.iter().find(|limit| limit.name == name)
    }

    /// The policy's limits and then Pegel's own, in the order of their indices.
    pub fn all_limits(&self) -> impl Iterator<Item = &Limit> {
        self.limits.iter().chain(self.guards.iter().map(|(_, limit)| limit))
    }

    /// The limit with this index, which may be one of Pegel's own.
    #[inline]
    pub fn limit_at(&self, index: usize) -> Option<&Limit> {
        self.limits.get(index).or_else(|| self.guards.get(index - self.limits.len()).map(|(_, limit)| limit))
    }

    /// The limits of one of Pegel's own guards. They apply only where Pegel asks them.
    pub fn guard(&self, name: &str, request: &Request<'_>) -> impl Iterator<Item = &Limit> {
        let limits = self.guards.iter().filter(move |(own, _)| *own == name).map(|(_, limit)| limit);
        limits.filter(|limit| limit.mismatch(request).is_none())
    }

    /// The place of a plan in `plans`.
    #[inline]
    pub fn plan_index(&self, name: &str) -> Option<usize> {
        self.plan_indices.get(name).copied()
    }

    /// Whether a request is spared all limits.
    #[inline]
    pub fn is_exempt(&self, target: &Target<'_>) -> bool {
        self.exempt.iter().any(|route| route.plainly_matches(target))
    }
}

/// A policy that names no variables and no files to read.
impl std::str::FromStr for Policy {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        Self::parse(text, Path::new("policy"), &())
    }
}
