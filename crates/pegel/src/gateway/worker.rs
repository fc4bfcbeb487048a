//! The threads that serve requests, and the policy in force as each of them sees it.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use arc_swap::ArcSwap;
use bytes::Bytes;
use pegel_core::policy::Policy;
use pegel_limiter::Limiter;
use pegel_tower::Gate;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

use crate::decide::Doors;
use crate::proxy::Proxy;

/// Everything that follows from one version of the policy. A request keeps the one that it started with.
///
/// Each worker has its own, so that counting references is never contended.
pub(crate) struct Live {
    pub(crate) gate: Arc<Gate>,
    pub(super) proxy: Proxy,
    /// The HTML of `[docs]`, once someone has asked for it.
    pub(super) page: OnceLock<Bytes>,
    pub(super) tls: Option<TlsAcceptor>,
    pub(crate) doors: Doors,
    pub(crate) admin_tls: Option<TlsAcceptor>,
}

impl Live {
    pub(crate) fn limiter(&self) -> &Limiter {
        self.gate.limiter()
    }

    pub(crate) fn policy(&self) -> &Policy {
        self.limiter().policy()
    }
}

/// A single-threaded runtime. A connection stays on one from start to end.
pub(crate) struct Worker {
    pub(crate) runtime: Handle,
    /// How many client connections it has.
    pub(crate) connections: Arc<AtomicUsize>,
    pub(super) live: ArcSwap<Live>,
}

pub(super) struct WorkerThread {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

pub(crate) fn runtime() -> io::Result<Runtime> {
    // A request takes several polls, so the default would ask the kernel for events every twenty requests.
    Builder::new_current_thread().event_interval(256).enable_all().build()
}

impl Worker {
    pub(super) fn start(live: Live) -> io::Result<(Arc<Self>, WorkerThread)> {
        let runtime = runtime()?;
        let worker = Self {
            runtime: runtime.handle().clone(),
            connections: Arc::default(),
            live: ArcSwap::new(live.into()),
        };
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("worker".into()).spawn(move || {
            _ = runtime.block_on(stopped);
            // Drops all tasks, but does not wait for a DNS lookup that hangs.
            runtime.shutdown_background();
        })?;
        Ok((Arc::new(worker), WorkerThread { stop, thread }))
    }

    #[inline]
    pub(crate) fn live(&self) -> Arc<Live> {
        self.live.load_full()
    }
}

impl WorkerThread {
    /// Ends whatever still runs on the worker, and waits until its tickets are given up.
    pub(super) async fn stop(self) {
        drop(self.stop);
        _ = tokio::task::spawn_blocking(|| self.thread.join()).await;
    }
}
