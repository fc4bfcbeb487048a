//! Which doors are open under one version of the policy.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, bail};
use http::StatusCode;
use http::request::Parts;
use pegel_core::Policy;
use pegel_core::policy::Door;
use tokio_rustls::TlsAcceptor;

use super::Fault;
use super::guard::Guard;
use crate::net::tls;

/// The arrays are in the order of [`Door::ALL`].
#[derive(Clone)]
pub(crate) struct Doors {
    pub(super) tls: Option<TlsAcceptor>,
    guard: Guard,
    why_closed: [Option<String>; 3],
    /// Since the start, whatever the policy was.
    was_called: Arc<[AtomicBool; 3]>,
}

impl Doors {
    /// # Errors
    /// The certificate cannot be used, or the policy would close a door that is in use by accident.
    pub(crate) fn new(policy: &Policy, earlier: Option<&Self>) -> anyhow::Result<Self> {
        let doors = Self {
            tls: policy.decide.tls.as_ref().map(tls::acceptor).transpose().context("`decide.tls`")?,
            guard: Guard::new(&policy.decide),
            why_closed: Door::ALL.map(|door| policy.why_closed(door)),
            was_called: earlier.map_or_default(|earlier| Arc::clone(&earlier.was_called)),
        };
        for door in Door::ALL.into_iter().filter(|&door| policy.decide.wants(door)) {
            let is_in_use = earlier.is_some_and(|earlier| earlier.is_open(door))
                && doors.was_called[door as usize].load(Relaxed);
            if is_in_use && let Some(why) = &doors.why_closed[door as usize] {
                bail!("{why}. That door is in use; to close it, list the others in `decide.doors`");
            }
        }
        Ok(doors)
    }

    pub(super) fn is_open(&self, door: Door) -> bool {
        self.why_closed[door as usize].is_none()
    }

    /// Lets a call from `peer` in, if it may call and the door is open.
    #[inline]
    pub(super) fn enter(&self, door: Door, head: &Parts, peer: IpAddr, policy: &Policy) -> Result<(), Fault> {
        self.guard.check(door, head, peer, &policy.decide)?;
        let was_called = &self.was_called[door as usize];
        let is_first = !was_called.load(Relaxed) && !was_called.swap(true, Relaxed);
        let Some(why) = &self.why_closed[door as usize] else { return Ok(()) };
        // Proxies drop the answer's text.
        if is_first {
            tracing::error!(why, "a closed door was called");
        }
        Err(Fault::new(StatusCode::NOT_IMPLEMENTED, format!("This is not served: {why}.")))
    }
}
