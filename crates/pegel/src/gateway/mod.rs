//! A running gateway: its start, its reloads and its orderly end.
//!
//! Requests run on the workers. Everything else runs on the control runtime, which calls [`Gateway::start`].

mod node;
mod own_paths;
mod relay;
mod reload;
mod source;
mod watched;
mod worker;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use node::{Node, check_network};
use pegel_limiter::Clock;
use relay::Relay;
pub(crate) use source::{Overrides, Source};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use watched::Watched;
use worker::WorkerThread;
pub(crate) use worker::{Live, Worker, runtime};

use crate::admin;
use crate::decide::Decider;
use crate::listener::{Census, Listener};
use crate::monitor::{Monitor, check_access_log};

/// How often a drain looks whether it is done.
const DRAIN_PERIOD: Duration = Duration::from_millis(20);

pub(crate) struct Gateway {
    /// Where callers reach it. A node without upstreams only decides, and has none.
    pub(crate) address: Option<SocketAddr>,
    /// Where operators reach it.
    pub(crate) admin_address: SocketAddr,
    node: Arc<Node>,
    threads: Vec<WorkerThread>,
    /// The tasks that end when the drain begins.
    intake: Vec<JoinHandle<()>>,
    stop: StopSignals,
}

impl Gateway {
    /// Loads the policy, opens the store and starts to serve.
    pub(crate) async fn start(source: Source, clock: Clock) -> anyhow::Result<Self> {
        let (hangup, stop) = (signal(SignalKind::hangup())?, StopSignals::new()?);
        let watched = Watched::default();
        let policy = source.load(&watched)?;
        check_access_log(&policy)?;
        let token = admin::token::find_or_make(&policy.admin.token_file)?;

        let (node, threads) = Node::start(policy, clock).await?;
        let live = node.live();
        let relaying = (!live.policy().upstreams.is_empty()).then_some(live.policy().server.listen);
        let listener = relaying.map(|address| Listener::bind("gateway", address)).transpose()?;
        let deciding =
            live.policy().decide.listen.map(|address| Listener::bind("decide", address)).transpose()?;
        let admin = Listener::bind("admin", live.policy().admin.listen)?;
        let admin_address = admin.address;
        let address = listener.as_ref().map(|listener| listener.address);
        let mut intake = vec![tokio::spawn(reload::run(Arc::clone(&node), source, watched, hangup))];
        intake.extend(listener.map(|listener| listener.serve(&node, Relay)).transpose()?);
        intake.extend(deciding.map(|listener| listener.serve(&node, Decider)).transpose()?);
        intake.push(admin.serve(&node, admin::Service::new(&node, &token))?);
        tokio::spawn(take_census(Arc::clone(&node)));
        Monitor::start(&node);
        Ok(Self { address, admin_address, node, threads, intake, stop })
    }

    /// Serves until SIGTERM or SIGINT, lets running requests finish, and closes the store.
    pub(crate) async fn serve_until_stopped(self) -> anyhow::Result<()> {
        let Self { node, threads, intake, mut stop, .. } = self;
        stop.next().await;
        for task in intake {
            task.abort();
            _ = task.await;
        }
        let live = node.live();
        let timeout = live.policy().server.drain_timeout;
        tracing::info!(connections = node.connections(), %timeout, "draining");
        let drained = async {
            while !node.wind_down() {
                sleep(DRAIN_PERIOD).await;
            }
            live.gate.idle().await;
        };
        let is_drained = tokio::select! {
            outcome = tokio::time::timeout(timeout.into(), drained) => outcome.is_ok(),
            () = stop.next() => false,
        };
        if !is_drained {
            tracing::warn!(connections = node.connections(), "closing connections that are still in use");
        }
        for thread in threads {
            thread.stop().await;
        }
        node.monitor.finish(live.limiter()).await;
        live.limiter().close().await?;
        tracing::info!("stopped");
        Ok(())
    }
}

async fn take_census(node: Arc<Node>) {
    loop {
        sleep(Census::PERIOD).await;
        node.census.take_round(&node.live().policy().server);
    }
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn new() -> std::io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
