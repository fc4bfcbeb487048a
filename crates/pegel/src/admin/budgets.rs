//! Budgets, with how they have been spent and when they will run out.

use pegel_core::limit::UNLIMITED;
use pegel_core::{Check, Schedule, Span, Timestamp};
use pegel_limiter::Listing;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller::parse_id;
use super::operation::Nothing;
use super::page::{Page, Paging};
use super::usage::{self, Standing};
use super::{Call, Problem};
use crate::monitor::Time;
use crate::monitor::budgets::{RANKS, course, runs_out_at};

/// A budget's course through the current period.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct BurnDown {
    period_start: Time,
    period_end: Time,
    /// The last one is now.
    points: Vec<Point>,
    /// When nothing will be left at the pace of the last seven days, if that is within the period.
    pub(crate) runs_out_at: Option<Time>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Point {
    time: Time,
    /// What was left, of the amount that is in force now.
    percent_left: f64,
}

pub(super) async fn burn_down(
    call: &Call,
    check: &Check<'_>,
    schedule: &Schedule,
    now: Timestamp,
) -> Result<Option<BurnDown>, Problem> {
    let Check { limit, terms, standing, .. } = check;
    if matches!(terms.capacity, 0 | UNLIMITED) {
        return Ok(None);
    }
    let (period, used) =
        (schedule.period(now, terms.billing_day), standing.used.saturating_sub(standing.held));
    let mut points = course(&call.limiter, &limit.name, terms.subject).await?.unwrap_or_default().points;
    if points.last().is_some_and(|(_, spent)| *spent > used) {
        points.clear();
    }
    points.push((now, used));
    let shortest = Span::from_micros((period.end - period.start).micros() / 30);
    let runs_out_at =
        runs_out_at(&points, terms.capacity, shortest).filter(|time| *time < period.end).map(Time);
    let left = |spent| terms.capacity.saturating_sub(spent) as f64 * 100.0 / terms.capacity as f64;
    let points = points
        .into_iter()
        .map(|(time, spent)| Point { time: Time(time), percent_left: left(spent) })
        .collect();
    Ok(Some(BurnDown { period_start: Time(period.start), period_end: Time(period.end), points, runs_out_at }))
}

pub(super) async fn list(call: Call, _: Nothing, paging: Paging) -> Result<Page<Standing>, Problem> {
    let ranks =
        call.limiter.records().list(RANKS, Listing { is_descending: true, ..paging.listing() }).await?;
    let ranks = paging.first(ranks.into_iter().map(|record| (record.key.clone(), record.key)).collect());
    let mut items = Vec::new();
    for rank in &ranks.items {
        items.extend(ranked(&call, rank).await?);
    }
    Ok(Page { items, next: ranks.next })
}

/// Nothing for a rank that is out of date.
async fn ranked(call: &Call, rank: &str) -> Result<Option<Standing>, Problem> {
    let Some((percent, Some((subject, name)))) =
        rank.split_once('.').map(|(percent, id)| (percent, parse_id(id)))
    else {
        return Ok(None);
    };
    let course =
        course(&call.limiter, name, subject).await?.filter(|course| percent.parse() == Ok(course.percent));
    let Some((course, limit)) = course.zip(call.policy().limit(name)) else { return Ok(None) };
    Ok(usage::standings(call, &course.profile, vec![limit]).await?.pop())
}
