//! Follows budgets and quotas as they fill: for their burn-down, and for the webhooks' thresholds.

use futures_util::StreamExt;
use hashbrown::HashMap;
use parking_lot::Mutex;
use pegel_core::limit::{Limit, Rule, UNLIMITED};
use pegel_core::{Check, Period, Standing, Subject, Terms, Timestamp};
use pegel_limiter::{Error, Limiter};

use super::webhooks::Outbox;
use super::{Profile, budgets};

const MOST_LEVELS: usize = 200_000;
const AT_ONCE: usize = 32;
/// A budget is never spent to the last unit. From here on, it counts as full once it refuses a request.
const NEARLY_FULL: u8 = 90;

/// A counter as the latest request found it.
pub(super) struct Level {
    limit: String,
    pub(super) profile: Profile,
    pub(super) terms: Terms,
    standing: Standing,
    time: Timestamp,
    has_refused: bool,
}

/// What a counter holds for good: running requests' holds may still be given back.
pub(super) struct Reading<'l> {
    pub(super) limit: &'l Limit,
    pub(super) level: &'l Level,
    pub(super) time: Timestamp,
    pub(super) period: Period,
    pub(super) used: u64,
    pub(super) percent: u8,
}

#[derive(Default)]
pub(super) struct Levels {
    pending: Mutex<HashMap<(String, Subject), Level>>,
    /// The period and percentage that were last dealt with. Forgetting one only costs a look into the store.
    noted: Mutex<HashMap<(String, Subject), (Timestamp, u8)>>,
}

impl Level {
    pub(super) fn new(check: &Check<'_>, profile: Profile) -> Self {
        let (limit, terms) = (check.limit.name.clone(), Terms { cost: 0, ..check.terms.clone() });
        Self { limit, profile, terms, standing: check.standing, time: Timestamp::EPOCH, has_refused: false }
    }

    /// Answers come in any order, so the fullest standing of the latest period is kept.
    pub(super) fn update(&mut self, check: &Check<'_>, now: Timestamp) {
        let Standing { used, held, resets_at, ready_at, .. } = check.standing;
        let has_refused = check.is_over && ready_at >= resets_at && ready_at != Timestamp::NEVER;
        self.merge(Standing { used, held, resets_at, ..Standing::default() }, now, has_refused);
    }

    fn merge(&mut self, standing: Standing, time: Timestamp, has_refused: bool) {
        let held = self.standing.held.max(standing.held);
        self.has_refused = has_refused || (self.has_refused && standing.resets_at <= self.standing.resets_at);
        if (standing.resets_at, standing.used) >= (self.standing.resets_at, self.standing.used) {
            (self.standing, self.time) = (standing, time);
        }
        self.standing.held = held;
    }

    fn key(&self) -> (String, Subject) {
        (self.limit.clone(), self.terms.subject)
    }
}

impl Levels {
    pub(super) fn add(&self, levels: impl Iterator<Item = Level>) {
        let mut pending = self.pending.lock();
        for mut level in levels {
            if let Some(other) = pending.remove(&level.key()) {
                level.merge(other.standing, other.time, other.has_refused);
            }
            if pending.len() < MOST_LEVELS {
                pending.insert(level.key(), level);
            }
        }
    }

    pub(super) async fn follow(&self, limiter: &Limiter, outbox: &Outbox) {
        let pending = std::mem::take(&mut *self.pending.lock());
        let follow = |mut level: Level| async move {
            let outcome = self.read(&mut level, limiter, outbox).await;
            if outcome.is_err() || level.standing.held > 0 {
                self.add([level].into_iter());
            }
            tokio::task::coop::consume_budget().await;
        };
        futures_util::stream::iter(pending.into_values()).for_each_concurrent(AT_ONCE, follow).await;
    }

    async fn read(&self, level: &mut Level, limiter: &Limiter, outbox: &Outbox) -> Result<(), Error> {
        let limit = limiter.policy().limit(&level.limit);
        let Some((limit, schedule)) = limit.and_then(|limit| Some((limit, limit.rule.schedule()?))) else {
            level.standing.held = 0;
            return Ok(());
        };
        if level.standing.held > 0 {
            let mut counter = limiter.counter(limit, level.terms.subject).await?.unwrap_or_default();
            level.time = limiter.now();
            level.standing = counter.look(&limit.rule, &level.terms, level.time);
        }
        if matches!(level.terms.capacity, 0 | UNLIMITED) {
            return Ok(());
        }
        let used = level.standing.used.saturating_sub(level.standing.held);
        let percent = (u128::from(used) * 100 / u128::from(level.terms.capacity)).min(100) as u8;
        let percent = if level.has_refused && percent >= NEARLY_FULL { 100 } else { percent };
        let period = schedule.period(level.time, level.terms.billing_day);
        let noted = self.noted.lock().get(&level.key()).copied();
        let earlier = noted.filter(|(end, _)| *end == period.end).map(|(_, percent)| percent);
        if earlier == Some(percent) {
            return Ok(());
        }
        let reading = Reading { limit, level, time: level.time, period, used, percent };
        outbox.raise_thresholds(limiter, &reading, earlier.unwrap_or(0)).await?;
        if let Rule::Spend(_) = limit.rule {
            budgets::note(limiter, &reading).await?;
        }
        let mut noted = self.noted.lock();
        if noted.len() == MOST_LEVELS {
            noted.clear();
        }
        noted.insert(level.key(), (period.end, percent));
        Ok(())
    }
}
