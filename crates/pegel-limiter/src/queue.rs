//! `wait`: requests queue for a counter, first come, first served, instead of being refused.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use pegel_core::{Check, Decision, Request, Span, Subject, Timestamp};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::meters::MeterId;
use crate::store::Mode;
use crate::{Admission, Limiter};

/// The most requests that queue for one counter.
pub const LONGEST_LINE: usize = 1_000;
const MOST_WAITING: usize = 10_000;
/// How often the head of a line looks whether another node or an operator has made room.
const POLL: Duration = Duration::from_millis(100);

type LineKey = (MeterId, Subject);

/// The lines of one node.
#[derive(Default)]
pub(crate) struct Queues {
    /// Each line with its length.
    lines: Mutex<HashMap<LineKey, (Arc<Line>, usize)>>,
    waiting: AtomicUsize,
}

#[derive(Default)]
struct Line {
    /// Tokio's mutex is fair, so whoever holds it is the head of the line.
    turn: tokio::sync::Mutex<()>,
    freed: Notify,
}

/// Lines whose head may now fit.
pub(crate) struct Freed(Vec<Arc<Line>>);

impl Freed {
    pub(crate) fn wake(self) {
        self.0.iter().for_each(|line| line.freed.notify_one());
    }
}

/// A request's place in a line, which it gives up when it is dropped.
struct Place<'q> {
    queues: &'q Queues,
    key: LineKey,
    line: Arc<Line>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lines = self.queues.lines.lock();
        self.queues.waiting.fetch_sub(1, Ordering::Relaxed);
        if let Some((_, length)) = lines.get_mut(&self.key) {
            *length -= 1;
            if *length == 0 {
                lines.remove(&self.key);
            }
        }
    }
}

impl Queues {
    pub(crate) async fn admit<'l>(&self, limiter: &'l Limiter, request: &Request<'_>) -> Admission<'l> {
        let prepare = || limiter.prepare(limiter.policy().limits_for(request), request);
        let key = |check: &Check<'_>| (limiter.binding().meter(check.limit), check.terms.subject);
        let (arrival, first) = (Instant::now(), prepare());
        let mut waitable =
            first.checks.iter().filter(|check| check.limit.wait > Span::ZERO && check.terms.cost > 0);
        let has_waitable = waitable.clone().next().is_some();
        let queued_for =
            waitable.find(|check| self.has_line(key(check))).map(|check| (key(check), check.limit.wait));
        if !has_waitable {
            return limiter.run(first, request, Mode::ADMIT).await;
        }
        // A newcomer may not take what those in line are waiting for.
        let attempt = limiter
            .run(first, request, if queued_for.is_some() { Mode::DRY_RUN } else { Mode::ATTEMPT })
            .await;
        if queued_for.is_none() && attempt.decision.is_admitted() {
            return attempt;
        }
        let line_of_refuser =
            |decision: &Decision<'_>| decision.refuser().map(|check| (key(check), check.limit.wait));
        let mut line = queued_for
            .or_else(|| line_of_refuser(&attempt.decision))
            .filter(|_| is_worth_waiting(&attempt.decision, Duration::ZERO));
        while let Some((own, wait)) = line.take()
            && let Some(place) = self.join(own)
            && let deadline = arrival + wait.into()
            && let Ok(_turn) = timeout_at(deadline, place.line.turn.lock()).await
        {
            while Instant::now() < deadline {
                let attempt = limiter.run(prepare(), request, Mode::ATTEMPT).await;
                if attempt.decision.is_admitted() {
                    return attempt;
                }
                if !is_worth_waiting(&attempt.decision, arrival.elapsed()) {
                    break;
                }
                // A request that only waits for another counter must not hold up this line.
                if !attempt.decision.checks.iter().any(|check| check.refuses() && key(check) == own) {
                    line = line_of_refuser(&attempt.decision);
                    break;
                }
                let pause = Duration::from(attempt.decision.ready_at() - attempt.decision.now).min(POLL);
                _ = timeout_at(deadline.min(Instant::now() + pause), place.line.freed.notified()).await;
            }
        }
        limiter.run(prepare(), request, Mode::ADMIT).await
    }

    #[inline]
    pub(crate) fn lines_of(&self, keys: impl Iterator<Item = LineKey>) -> Freed {
        if self.waiting.load(Ordering::Relaxed) == 0 {
            return Freed(Vec::new());
        }
        let lines = self.lines.lock();
        Freed(keys.filter_map(|key| Some(Arc::clone(&lines.get(&key)?.0))).collect())
    }

    fn has_line(&self, key: LineKey) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0 && self.lines.lock().contains_key(&key)
    }

    fn join(&self, key: LineKey) -> Option<Place<'_>> {
        let mut lines = self.lines.lock();
        if self.waiting.load(Ordering::Relaxed) >= MOST_WAITING {
            return None;
        }
        let (line, length) = lines.entry(key).or_default();
        if *length >= LONGEST_LINE {
            return None;
        }
        *length += 1;
        self.waiting.fetch_add(1, Ordering::Relaxed);
        Some(Place { queues: self, key, line: Arc::clone(line) })
    }
}

/// Whether every limit that refuses may have room before its `wait` is over.
pub fn is_worth_waiting(decision: &Decision<'_>, waited: Duration) -> bool {
    let is_store_fault = !decision.is_admitted() && decision.refused_by.is_none();
    !is_store_fault
        && decision.checks.iter().filter(|check| check.refuses()).all(|Check { limit, standing, .. }| {
            let left = Duration::from(limit.wait).saturating_sub(waited);
            let needed = Duration::from(standing.ready_at - decision.now);
            // What running requests hold may be freed at any moment.
            let is_hint = limit.rule.takes_lease() && needed <= pegel_core::counter::HELD_HINT.into();
            standing.ready_at != Timestamp::NEVER && !left.is_zero() && (is_hint || needed <= left)
        })
}
