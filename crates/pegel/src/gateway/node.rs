//! What all listeners of a running gateway share.

use std::num::NonZero;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, ensure};
use pegel_core::policy::Policy;
use pegel_limiter::{Clock, Limiter};
use pegel_tower::Gate;
use tokio_rustls::TlsAcceptor;

use super::worker::{Live, Worker, WorkerThread};
use crate::cli::Exit;
use crate::decide::Doors;
use crate::listener::Census;
use crate::monitor::Monitor;
use crate::net::tls;
use crate::proxy::{OpenSockets, Proxy};

/// File descriptors for the store, the log, listeners and lookups. Each worker needs a few more.
const RESERVED_FILES: u64 = 32;

pub(crate) struct Node {
    /// At least one.
    pub(crate) workers: Vec<Arc<Worker>>,
    pub(crate) census: Census,
    pub(crate) monitor: Arc<Monitor>,
    /// The last attempt to reload the policy failed.
    pub(crate) is_policy_stale: AtomicBool,
    upstream_sockets: OpenSockets,
    /// As many as the file descriptors allow, if each has a request at an upstream.
    possible_connections: usize,
}

/// The parts of a [`Live`] that can turn out to be invalid. They are made before the limiter is touched.
struct Network {
    tls: Option<TlsAcceptor>,
    doors: Doors,
    admin_tls: Option<TlsAcceptor>,
    /// One for each worker.
    proxies: Vec<Proxy>,
}

impl Network {
    fn new(policy: &Policy, earlier: &[Option<Arc<Live>>], sockets: &OpenSockets) -> anyhow::Result<Self> {
        ensure!(
            !(policy.server.proxy_protocol && policy.address.trusted().is_empty()),
            "`server.proxy_protocol` needs the load balancer's addresses in `trusted_proxies`"
        );
        let tls = policy.server.tls.as_ref().map(tls::acceptor).transpose().context("`server.tls`")?;
        let admin_tls = policy.admin.tls.as_ref().map(tls::acceptor).transpose().context("`admin.tls`")?;
        let doors = Doors::new(policy, earlier.iter().flatten().next().map(|live| &live.doors))?;
        let proxies =
            earlier.iter().map(|live| Proxy::new(policy, live.as_ref().map(|it| &it.proxy), sockets));
        Ok(Self { tls, admin_tls, doors, proxies: proxies.collect::<Result<_, _>>()? })
    }

    fn with_gate(self, gate: Gate) -> impl Iterator<Item = Live> {
        let gate = Arc::new(gate);
        self.proxies.into_iter().map(move |proxy| Live {
            gate: Arc::clone(&gate),
            proxy,
            page: OnceLock::new(),
            tls: self.tls.clone(),
            doors: self.doors.clone(),
            admin_tls: self.admin_tls.clone(),
        })
    }
}

/// Finds the faults that compiling a policy cannot, such as a key that does not fit its certificate.
pub(crate) fn check_network(policy: &Policy) -> anyhow::Result<()> {
    Network::new(policy, &[None], &OpenSockets::default()).map(drop)
}

impl Node {
    pub(super) async fn start(
        policy: Policy,
        clock: Clock,
    ) -> anyhow::Result<(Arc<Self>, Vec<WorkerThread>)> {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let count = policy.server.workers.map_or_else(cores, |workers| workers.get().into());
        let files =
            rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
        let possible_connections =
            (files.saturating_sub(RESERVED_FILES + 4 * count as u64) / 2).max(8) as usize;

        let upstream_sockets = OpenSockets::default();
        let network = Network::new(&policy, &vec![None; count], &upstream_sockets)
            .map_err(|error| Exit::Usage(format!("{error:#}")))?;
        let monitor = Arc::<Monitor>::default();
        let gate = Gate::new(Limiter::open(policy, clock).await?, None)?.observed_by(monitor.clone());
        let workers = network.with_gate(gate).map(Worker::start).collect::<Result<_, _>>();
        let (workers, threads) = workers.context("cannot start a worker")?;
        let node = Self {
            workers,
            census: Census::default(),
            monitor,
            is_policy_stale: false.into(),
            upstream_sockets,
            possible_connections,
        };
        Ok((Arc::new(node), threads))
    }

    /// The policy in force, with its limiter and gate.
    pub(crate) fn live(&self) -> Arc<Live> {
        self.workers[0].live()
    }

    /// Puts a policy in force for all requests from now on. On an error, nothing has changed.
    pub(super) async fn apply(&self, policy: Policy) -> anyhow::Result<()> {
        let earlier: Vec<_> = self.workers.iter().map(|worker| Some(worker.live())).collect();
        let network = Network::new(&policy, &earlier, &self.upstream_sockets)?;
        let live = self.live();
        let gate = Gate::new(live.limiter().with_policy(policy).await?, Some(&live.gate))?;
        for (worker, live) in self.workers.iter().zip(network.with_gate(gate)) {
            worker.live.store(Arc::new(live));
        }
        Ok(())
    }

    pub(crate) fn connections(&self) -> usize {
        self.workers.iter().map(|worker| worker.connections.load(Relaxed)).sum()
    }

    pub(crate) fn is_full(&self) -> bool {
        let wanted = self.live().policy().server.max_connections;
        self.connections() >= wanted.map_or(self.possible_connections, |wanted| wanted.get() as usize)
    }

    /// Closes whatever has nothing left to do, and says whether that was everything.
    pub(super) fn wind_down(&self) -> bool {
        self.census.finish_all();
        self.workers.iter().for_each(|worker| worker.live().proxy.close_unused());
        self.connections() == 0 && self.upstream_sockets.count() == 0
    }
}
