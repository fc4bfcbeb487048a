//! Where the policy comes from, and the flags that outrank it.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use clap::{Args, value_parser};
use pegel_core::Attribute;
use pegel_core::policy::{ListenAddress, Policy, Server, StoreUrl, UpstreamUrl};

use super::Watched;
use crate::cli::Exit;

// The settings of `serve` that outrank the policy file.
#[derive(Args, Default)]
pub(crate) struct Overrides {
    /// The address of the gateway [default: 127.0.0.1:8080]
    #[arg(long, env = "PEGEL_LISTEN", value_name = "ADDRESS")]
    pub(crate) listen: Option<ListenAddress>,
    /// The address of the admin API, the metrics and the dashboard [default: 127.0.0.1:8081]
    #[arg(long, env = "PEGEL_ADMIN_LISTEN", value_name = "ADDRESS")]
    pub(crate) admin_listen: Option<ListenAddress>,
    /// Where requests go that no other upstream takes; several take turns
    #[arg(long, env = "PEGEL_UPSTREAM", value_name = "URL", value_delimiter = ',')]
    pub(crate) upstream: Vec<UpstreamUrl>,
    /// The address of the decision API, forward auth and Envoy's rate limit service [default: off]
    #[arg(long, env = "PEGEL_DECIDE_LISTEN", value_name = "ADDRESS")]
    pub(crate) decide_listen: Option<ListenAddress>,
    /// A SQLite file, `memory`, or a Redis URL [default: pegel.db]
    #[arg(long, env = "PEGEL_STORE", value_name = "URL", hide_env_values = true)]
    pub(crate) store: Option<String>,
    /// How many threads serve requests [default: one for each core]
    #[arg(long, env = "PEGEL_WORKERS", value_name = "COUNT")]
    #[arg(value_parser = value_parser!(u16).range(1..=i64::from(Server::MOST_WORKERS)))]
    pub(crate) workers: Option<u16>,
}

pub(crate) struct Source {
    /// Without a file, [`Source::DEFAULT_POLICY`] is in force.
    pub(crate) file: Option<PathBuf>,
    pub(crate) overrides: Overrides,
}

impl Source {
    pub(crate) const DEFAULT_POLICY: &str = include_str!("default.toml");

    /// Reads the policy and checks that a gateway can run on it.
    pub(super) fn load(&self, watched: &Watched) -> anyhow::Result<Policy> {
        let mut policy = match &self.file {
            Some(file) => Policy::load(file, watched)?,
            None => Policy::parse(Self::DEFAULT_POLICY, Path::new("default"), &())?,
        };
        self.overrides.apply(&mut policy)?;
        check(&policy).map_err(Exit::Usage)?;
        Ok(policy)
    }
}

impl Overrides {
    fn apply(&self, policy: &mut Policy) -> Result<(), Exit> {
        let server = &mut policy.server;
        server.listen = self.listen.unwrap_or(server.listen);
        server.workers = self.workers.and_then(NonZeroU16::new).or(server.workers);
        policy.decide.listen = self.decide_listen.or(policy.decide.listen);
        policy.admin.listen = self.admin_listen.unwrap_or(policy.admin.listen);
        if !self.upstream.is_empty() {
            policy.upstreams.set_fallback(self.upstream.clone());
        }
        if let Some(url) = &self.store {
            policy.store.url = StoreUrl::parse(url, Path::new("")).map_err(Exit::Usage)?;
        }
        Ok(())
    }
}

fn check(policy: &Policy) -> Result<(), String> {
    policy.decide.check_exposure()?;
    if policy.upstreams.is_empty() {
        // Callers of the decide listener name the client themselves.
        if policy.decide.listen.is_some() {
            return Ok(());
        }
        return Err(
            "requests have nowhere to go: pass `--upstream URL`, or add `[upstreams.app]` with a `url`; \
             to only decide them, pass `--decide-listen ADDRESS`"
                .into(),
        );
    }
    let per_ip = policy.limits.iter().find(|limit| limit.per.attributes().contains(&Attribute::Ip));
    let per_ip = per_ip.map(|limit| format!("the limit `{}`", limit.name));
    let per_ip =
        per_ip.or_else(|| policy.identity.lookup.as_ref().map(|_| "`identity.lookup.per_ip`".into()));
    if let Some(what) = per_ip.filter(|_| !policy.address.is_stated()) {
        return Err(format!(
            "{what} counts per IP, so the top of the policy must state `trusted_proxies`: \
             `[]` if clients connect directly, or else the addresses of the load balancers"
        ));
    }
    Ok(())
}
