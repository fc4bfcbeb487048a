//! Puts the policy in force again on SIGHUP, and when it or a file that it names has changed.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use pegel_core::Policy;
use tokio::signal::unix::Signal;

use super::{Node, Source, Watched};
use crate::monitor::check_access_log;

pub(super) async fn run(node: Arc<Node>, source: Source, watched: Watched, mut hangup: Signal) {
    let (source, mut watched) = (Arc::new(source), Arc::new(watched));
    loop {
        tokio::select! {
            _ = hangup.recv() => {}
            () = watched.change() => {}
        }
        watched = Arc::default();
        let outcome = reload(&node, Arc::clone(&source), Arc::clone(&watched)).await;
        node.is_policy_stale.store(outcome.is_err(), Ordering::Relaxed);
        match outcome {
            Ok(()) => tracing::info!("policy reloaded"),
            Err(error) => tracing::error!(error = format!("{error:#}"), "policy not reloaded"),
        }
    }
}

async fn reload(node: &Node, source: Arc<Source>, watched: Arc<Watched>) -> anyhow::Result<()> {
    let mut policy = tokio::task::spawn_blocking(move || source.load(&watched)).await??;
    anyhow::ensure!(
        policy.upstreams.is_empty() == node.live().policy().upstreams.is_empty(),
        "adding the first upstream or removing the last needs a restart"
    );
    keep_fixed_settings(node.live().policy(), &mut policy)?;
    check_access_log(&policy)?;
    node.apply(policy).await
}

/// Sockets, threads and the store are set up once.
fn keep_fixed_settings(old: &Policy, new: &mut Policy) -> anyhow::Result<()> {
    keep("server.listen", &old.server.listen, &mut new.server.listen);
    keep("server.workers", &old.server.workers, &mut new.server.workers);
    keep("decide.listen", &old.decide.listen, &mut new.decide.listen);
    keep("admin.listen", &old.admin.listen, &mut new.admin.listen);
    keep("admin.token_file", &old.admin.token_file, &mut new.admin.token_file);
    keep("store.url", &old.store.url, &mut new.store.url);
    // The new guards must suit the address that stays.
    new.decide.check_exposure().map_err(anyhow::Error::msg)
}

fn keep<T: PartialEq + Clone>(setting: &str, old: &T, new: &mut T) {
    if old != new {
        tracing::warn!(setting, "this change takes effect only after a restart");
        new.clone_from(old);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_that_stays_open_keeps_a_guard() {
        let old = "decide = { listen = '0.0.0.0:8082', allow = '10.0.0.0/8' }".parse().unwrap();
        for new in ["", "decide.listen = '127.0.0.1:8082'"] {
            let error = keep_fixed_settings(&old, &mut new.parse().unwrap()).unwrap_err();
            assert!(error.to_string().contains("needs a `token`"), "{error}");
        }
        keep_fixed_settings(&old, &mut "decide.allow = '10.1.0.0/16'".parse().unwrap()).unwrap();
    }
}
