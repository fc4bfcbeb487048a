//! Looks at all client connections a few times a second, so that requests need no timers.
//!
//! It closes those that take too long over a head or stay idle, and makes room when the gateway is full.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pegel_core::policy::Server;

use super::activity::{Activity, Order, Phase, Sighting};

/// A client that moves less than this between two rounds, while it is waited for, is slow.
const SLOW_BYTES: usize = 1024;
/// How many rounds a running request must have been slow before it is given up to make room.
const SLOW_ROUNDS: u32 = 4;
/// The log tells of a full gateway at most this often.
const WARNING_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Census {
    /// Kept apart from `rolls`, so that accepting never waits for a round.
    arrivals: Mutex<Vec<Arc<Activity>>>,
    rolls: Mutex<Rolls>,
    needs_room: AtomicBool,
}

#[derive(Default)]
struct Rolls {
    entries: Vec<Entry>,
    warned_at: Option<Instant>,
}

struct Entry {
    activity: Arc<Activity>,
    last: Sighting,
    /// When the phase was first seen.
    since: Instant,
    slow_rounds: u32,
}

impl Census {
    /// The time between rounds.
    pub(crate) const PERIOD: Duration = Duration::from_millis(250);

    pub(super) fn enrol(&self, activity: &Arc<Activity>) {
        self.arrivals.lock().push(Arc::clone(activity));
    }

    /// Has the next round close the connections that are least missed.
    pub(super) fn ask_for_room(&self) {
        self.needs_room.store(true, Relaxed);
    }

    /// Has all connections close once their running requests are answered.
    pub(crate) fn finish_all(&self) {
        self.arrivals.lock().iter().for_each(|activity| activity.order(Order::Finish));
        self.rolls.lock().entries.iter().for_each(|entry| entry.activity.order(Order::Finish));
    }

    pub(crate) fn take_round(&self, server: &Server) {
        let now = Instant::now();
        let mut rolls = self.rolls.lock();
        let arrivals = std::mem::take(&mut *self.arrivals.lock());
        rolls.entries.extend(arrivals.into_iter().map(|activity| Entry {
            last: activity.sighting(),
            activity,
            since: now,
            slow_rounds: 0,
        }));
        rolls.entries.retain_mut(|entry| {
            entry.update(now);
            entry.enforce(now, server);
            entry.last.phase != Phase::Closed
        });
        if self.needs_room.swap(false, Relaxed) {
            rolls.make_room(now);
        }
    }
}

impl Rolls {
    /// Closes up to a quarter of the connections: first those without a request, longest waiting first.
    fn make_room(&mut self, now: Instant) {
        let open = self.entries.len();
        let mut dispensable: Vec<&Entry> =
            self.entries.iter().filter(|entry| entry.is_dispensable(now)).collect();
        dispensable.sort_unstable_by_key(|entry| (entry.last.phase == Phase::Busy, entry.since));
        for entry in dispensable.iter().take(open.div_ceil(4)) {
            entry.activity.order(Order::Close);
        }
        if self.warned_at.is_none_or(|then| now - then >= WARNING_PAUSE) {
            self.warned_at = Some(now);
            tracing::warn!(open, "no room for more connections: closing idle and slow ones");
        }
    }
}

impl Entry {
    fn update(&mut self, now: Instant) {
        let seen = self.activity.sighting();
        if (seen.phase, seen.finished) != (self.last.phase, self.last.finished) {
            self.since = now;
        }
        let is_slow = seen.waits_for_client && seen.moved.wrapping_sub(self.last.moved) < SLOW_BYTES;
        self.slow_rounds = if is_slow { self.slow_rounds.saturating_add(1) } else { 0 };
        self.last = seen;
    }

    fn enforce(&self, now: Instant, server: &Server) {
        let waited = now - self.since;
        let (head, idle) = (Duration::from(server.header_timeout), Duration::from(server.idle_timeout));
        match self.last.phase {
            Phase::Head if waited >= head => self.activity.order(Order::Close),
            // An HTTP/2 client may never acknowledge the orderly end.
            Phase::Idle if waited >= idle + head => self.activity.order(Order::Close),
            Phase::Idle if waited >= idle => self.activity.order(Order::Finish),
            _ => {}
        }
    }

    fn is_dispensable(&self, now: Instant) -> bool {
        match self.last.phase {
            Phase::Busy => self.slow_rounds >= SLOW_ROUNDS,
            _ => self.since < now,
        }
    }
}
