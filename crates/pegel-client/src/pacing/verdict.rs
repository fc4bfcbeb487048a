//! Whether a request may go now, given the requests that are already running.

use std::time::Duration;

use tokio::time::Instant;

/// While a probe is unanswered, the number of requests let through doubles this often.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

/// Ordered so that the strictest of several verdicts is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Go,
    /// Go, to find out whether a quota that looks used up counts places.
    Trial,
    /// There may be room. Wait for the answer to a probe, at most until then.
    Probing(Instant),
    /// Running requests take up the room. Look again when one ends, or then.
    Busy(Option<Instant>),
    /// There is no room until then.
    Closed(Instant),
}

/// The running requests within one scope.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub unanswered: u32,
    pub open_bodies: u32,
    /// An unanswered request may show that the limit has been raised.
    pub has_recheck: bool,
    /// When the oldest unanswered request was sent.
    pub oldest: Option<Instant>,
    /// When the next body that nobody reads stops counting as open.
    pub next_lapse: Option<Instant>,
}

impl Load {
    pub fn running(self) -> u32 {
        self.unanswered + self.open_bodies
    }

    /// Where the room is unknown, one request goes ahead to fetch headers. More follow if it is slow.
    pub fn probe(self, not_before: Option<Instant>, now: Instant) -> Verdict {
        let Some(oldest) = self.oldest else { return Verdict::Go };
        let start = not_before.map_or(oldest, |time| time.max(oldest));
        let due = start + PROBE_PATIENCE * (self.unanswered.max(1).ilog2() + 1);
        if now >= due { Verdict::Go } else { Verdict::Probing(due) }
    }
}
