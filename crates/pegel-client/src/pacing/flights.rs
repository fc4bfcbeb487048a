//! The requests that have been let through and have not ended.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::scope::Scope;
use super::verdict::Load;

/// A body that nobody starts to read holds a place this long. Without the bound, a caller who collects
/// all responses before reading any would wait for itself.
const UNREAD_BODY_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Unanswered,
    /// The headers arrived at that time.
    BodyUnread(Instant),
    BodyBeingRead,
}

pub(super) struct Flight {
    pub route: Scope,
    pub sent_at: Instant,
    pub stage: Stage,
    pub is_trial: bool,
    pub is_recheck: bool,
    /// Requests under a common rule that were answered or lost since this one was sent.
    pub overtakers: u32,
    /// Requests under a common rule that ended since this one was sent.
    pub departed_peers: u32,
}

impl Flight {
    pub fn new(route: Scope, now: Instant) -> Self {
        Self {
            route,
            sent_at: now,
            stage: Stage::Unanswered,
            is_trial: false,
            is_recheck: false,
            overtakers: 0,
            departed_peers: 0,
        }
    }
}

#[derive(Default)]
pub(super) struct Flights(pub BTreeMap<u64, Flight>);

impl Flights {
    pub fn load(&self, is_in_scope: impl Fn(&Scope) -> bool, now: Instant) -> Load {
        let earliest =
            |known: Option<Instant>, time: Instant| Some(known.map_or(time, |known| known.min(time)));
        let mut load = Load::default();
        for flight in self.0.values().filter(|flight| is_in_scope(&flight.route)) {
            match flight.stage {
                Stage::Unanswered => {
                    load.unanswered += 1;
                    load.has_recheck |= flight.is_recheck;
                    load.oldest = earliest(load.oldest, flight.sent_at);
                }
                Stage::BodyUnread(since) if since + UNREAD_BODY_GRACE <= now => {}
                Stage::BodyUnread(since) => {
                    load.open_bodies += 1;
                    load.next_lapse = earliest(load.next_lapse, since + UNREAD_BODY_GRACE);
                }
                Stage::BodyBeingRead => load.open_bodies += 1,
            }
        }
        load
    }
}
