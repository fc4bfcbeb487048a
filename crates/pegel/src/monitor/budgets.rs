//! The course of each budget through its period, kept in the store with one point for each percent.

use pegel_core::{Span, Subject, Timestamp};
use pegel_limiter::{Error, Expect, Limiter};
use serde::{Deserialize, Serialize};

use super::levels::Reading;
use super::{Profile, profile};

/// [`Course`]s as JSON, under `SUBJECT.LIMIT`.
const COURSES: &str = "budgets";
/// Empty records under `PERCENT.SUBJECT.LIMIT`, so that the fullest budgets are found without reading all.
pub(crate) const RANKS: &str = "budget_ranks";
/// The projection takes the pace of this much of the past.
const LOOK_BACK: Span = Span::from_seconds(7 * 86_400);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Course {
    pub(crate) profile: Profile,
    pub(crate) percent: u8,
    /// When how much was spent.
    pub(crate) points: Vec<(Timestamp, u64)>,
}

/// The course of the current period.
pub(crate) async fn course(
    limiter: &Limiter,
    limit: &str,
    subject: Subject,
) -> Result<Option<Course>, Error> {
    let record = limiter.records().get(COURSES, &format!("{subject}.{limit}")).await?;
    Ok(record.and_then(|record| serde_json::from_slice(&record.value).ok()))
}

/// Two nodes that write at once lose one point, which the next makes up for.
pub(super) async fn note(limiter: &Limiter, reading: &Reading<'_>) -> Result<(), Error> {
    let Reading { limit, level, time, period, used, percent } = *reading;
    if level.profile.chosen.iter().any(|(attribute, _)| profile::is_private(limiter.policy(), attribute)) {
        return Ok(());
    }
    let earlier = course(limiter, &limit.name, level.terms.subject).await?;
    let earlier_percent = earlier.as_ref().map(|course| course.percent);
    if earlier_percent == Some(percent) || period.end <= limiter.now() {
        return Ok(());
    }
    let mut points = earlier.unwrap_or_default().points;
    // After a reset the course starts anew.
    if points.last().is_some_and(|(_, before)| *before > used) {
        points.clear();
    }
    points.dedup_by_key(|(_, spent)| u128::from(*spent) * 100 / u128::from(level.terms.capacity));
    points.push((time, used));
    let (records, key) = (limiter.records(), format!("{}.{}", level.terms.subject, limit.name));
    let value =
        serde_json::to_vec(&Course { profile: level.profile.clone(), percent, points }).unwrap_or_default();
    let rank = |percent: u8| format!("{percent:03}.{key}");
    let new_rank = rank(percent);
    tokio::try_join!(
        records.put(COURSES, &key, value, period.end, Expect::Any),
        records.put(RANKS, &new_rank, Vec::new(), period.end, Expect::Any),
    )?;
    if let Some(earlier) = earlier_percent {
        records.delete(RANKS, &rank(earlier), Expect::Any).await?;
    }
    Ok(())
}

/// When `capacity` will be reached at the recent pace. `shortest` keeps a first burst from setting that pace.
pub(crate) fn runs_out_at(points: &[(Timestamp, u64)], capacity: u64, shortest: Span) -> Option<Timestamp> {
    let (&(first, _), &(now, used)) = (points.first()?, points.last()?);
    let before =
        points.iter().rev().find(|(time, _)| *time <= now - LOOK_BACK).map_or(0, |(_, spent)| *spent);
    let elapsed = (now - first).min(LOOK_BACK).max(shortest);
    let left = u128::from(capacity.saturating_sub(used)) * u128::from(elapsed.micros());
    let micros = left.checked_div(used.saturating_sub(before).into())?;
    Some(now + Span::from_micros(micros.try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_projection_follows_the_last_week() {
        let day = |number: u64| Timestamp::from_seconds((100 + number) * 86_400);
        let project = |points: &[(Timestamp, u64)]| runs_out_at(points, 100, Span::from_seconds(86_400));
        assert_eq!(project(&[(day(0), 1), (day(4), 40)]), Some(day(10)));
        assert_eq!(project(&[(day(0), 1), (day(1), 79), (day(10), 86)]), Some(day(24)));
        assert_eq!(project(&[(day(0), 50), (day(10), 50)]), None);
        assert_eq!(project(&[(day(0), 25)]), Some(day(3)));
    }
}
