//! The store on Redis.

mod differential;
mod faults;
mod migration;
mod nodes;
mod servers;
mod setup;
mod stalls;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use pegel_limiter::Limiter;
use servers::Server;

use crate::rig::{Place, Rig};
use crate::simulation::{World, seeds};

/// Tests that leave the server alone share one, each under a prefix of its own.
static SINGLE: LazyLock<Server> = LazyLock::new(|| Server::start(""));
static CLUSTER: LazyLock<[Server; 3]> = LazyLock::new(Server::cluster);

/// So long that a busy machine is not taken for an outage.
const PATIENT: &str = "timeout=30s";

fn at(url: &str) -> Place {
    Place { settings: format!("url = '{url}'"), keeps: Box::new(()) }
}

pub fn single() -> Place {
    at(&format!("redis://{}?prefix=t{}&{PATIENT}", SINGLE.address(), fastrand::u64(..)))
}

pub fn cluster() -> Place {
    at(&format!("redis+cluster://{}?prefix=t{}&{PATIENT}", CLUSTER[0].address(), fastrand::u64(..)))
}

/// A second node on the same store and clock.
async fn beside(rig: &Rig, policy: &str) -> Rig {
    let place = Place { settings: rig.place.settings.clone(), keeps: Box::new(()) };
    let limiter = Limiter::open(place.policy(policy), rig.time.clock()).await.unwrap();
    Rig { limiter, time: rig.time.clone(), place }
}

async fn eventually(what: &str, mut is_met: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_met().await {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn the_promises_hold() {
    for seed in seeds() {
        assert!(World::run(single(), seed, false).await > 5, "too little was admitted to show anything");
    }
}
