//! Events for webhooks. They wait in the store, so any node may deliver them and a restart loses none.
//!
//! The form and the signature are those of Standard Webhooks. Delivery is at least once.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::join_all;
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use pegel_core::policy::Webhook;
use pegel_core::{Check, Span, Subject, Timestamp};
use pegel_limiter::{Error, Expect, Limiter, Listing, Record};
use pegel_tower::Event;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::levels::Reading;
use super::{Time, subject_name};

/// [`Delivery`]s as JSON, under `RECEIVER/ID`.
const OUTBOX: &str = "outbox";
/// Empty records under the same keys, for the thresholds that have been raised in their period.
const RAISED: &str = "raised";
const TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after each attempt. The first is longer than the timeout, so that no two nodes try at once.
const PAUSES_S: [u64; 9] = [15, 60, 300, 1_800, 7_200, 18_000, 36_000, 86_400, 15];
/// Longer than all attempts take. It clears away the events of a receiver that has left the policy.
const KEEP: Span = Span::from_seconds(7 * 86_400);
const AT_ONCE: usize = 16;
/// Outsiders can cause lockouts, so those add no events to an outbox this full.
const MOST_PENDING: u64 = 10_000;

#[derive(Default)]
pub(super) struct Outbox {
    lockouts: Mutex<Vec<Lockout>>,
    pub(super) pending: AtomicU64,
    pub(super) delivered: AtomicU64,
    pub(super) failed: AtomicU64,
    pub(super) dropped: AtomicU64,
}

/// A lockout that has just begun.
pub(super) struct Lockout {
    limit: String,
    subject: Subject,
    name: String,
    ip: Option<std::net::IpAddr>,
    time: Timestamp,
    until: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Delivery {
    id: String,
    body: String,
    attempts: usize,
    due_at: Timestamp,
}

impl Lockout {
    pub(super) fn new(check: &Check<'_>, name: String, event: &Event<'_>) -> Self {
        let (limit, subject, until) =
            (check.limit.name.clone(), check.terms.subject, check.standing.ready_at);
        Self { limit, subject, name, ip: event.request.ip, time: event.decision.now, until }
    }
}

impl Delivery {
    /// Every node gives the same `occasion` the same id.
    fn new(limiter: &Limiter, occasion: &str, kind: &str, time: Timestamp, data: &Value) -> Self {
        let id = format!("evt_{}", limiter.secret().hash(kind, occasion.as_bytes()));
        let body = json!({ "type": kind, "timestamp": Time(time), "data": data }).to_string();
        Self { id, body, attempts: 0, due_at: Timestamp::EPOCH }
    }

    fn key(&self, receiver: &Webhook) -> String {
        format!("{}{}", prefix(receiver), self.id)
    }

    async fn put(&self, limiter: &Limiter, receiver: &Webhook, expect: Expect) -> Result<Option<u64>, Error> {
        let value = serde_json::to_vec(self).unwrap_or_default();
        limiter.records().put(OUTBOX, &self.key(receiver), value, limiter.now() + KEEP, expect).await
    }
}

/// In hexadecimal, no receiver's name is the start of another's keys.
fn prefix(receiver: &Webhook) -> String {
    format!("{}/", hex::encode(&receiver.name))
}

/// Raising events.
impl Outbox {
    /// Raises the thresholds above `earlier` that the reading has reached, each once in its period.
    pub(super) async fn raise_thresholds(
        &self,
        limiter: &Limiter,
        reading: &Reading<'_>,
        earlier: u8,
    ) -> Result<(), Error> {
        let Reading { limit, level, time, period, used, percent } = *reading;
        let receivers: Vec<_> = limiter.policy().webhooks.of(&limit.name).collect();
        for receiver in receivers {
            for &threshold in &receiver.thresholds {
                if threshold <= earlier || threshold > percent {
                    continue;
                }
                let data = json!({
                    "limit": limit.name,
                    "subject": subject_name(limiter, limit, &level.profile.request()),
                    "attributes": level.profile.identity,
                    "threshold": threshold,
                    "used": limit.unit.format(used),
                    "amount": limit.unit.format(level.terms.capacity),
                    "period_start": Time(period.start),
                    "period_end": Time(period.end),
                    "is_shadow": limit.is_shadow,
                });
                let occasion = format!("{} {} {} {threshold}", limit.name, level.terms.subject, period.start);
                let delivery = Delivery::new(limiter, &occasion, "limit.threshold_reached", time, &data);
                let (records, key) = (limiter.records(), delivery.key(receiver));
                if records.get(RAISED, &key).await?.is_none() {
                    // In this order, a crash between the two repeats the event and cannot lose it.
                    delivery.put(limiter, receiver, Expect::Absent).await?;
                    records
                        .put(RAISED, &key, Vec::new(), period.end + Span::from_seconds(3_600), Expect::Any)
                        .await?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn note_lockouts(&self, new: Vec<Lockout>) {
        let mut lockouts = self.lockouts.lock();
        lockouts.extend(new);
        lockouts.truncate(MOST_PENDING as usize);
    }

    pub(super) async fn raise_lockouts(&self, limiter: &Limiter) {
        let mut lockouts = std::mem::take(&mut *self.lockouts.lock());
        while let Some(lockout) = lockouts.last() {
            if self.raise_lockout(limiter, lockout).await.is_err() {
                return self.note_lockouts(lockouts);
            }
            lockouts.pop();
        }
    }

    async fn raise_lockout(&self, limiter: &Limiter, lockout: &Lockout) -> Result<(), Error> {
        let Lockout { limit, subject, name, ip, time, until } = lockout;
        let receivers: Vec<_> = limiter.policy().webhooks.of(limit).collect();
        for receiver in receivers {
            if self.pending.fetch_add(1, Relaxed) >= MOST_PENDING {
                self.dropped.fetch_add(1, Relaxed);
                continue;
            }
            let data = json!({ "limit": limit, "subject": name, "ip": ip, "locked_until": Time(*until) });
            let delivery = Delivery::new(
                limiter,
                &format!("{limit} {subject} {until}"),
                "lockout.started",
                *time,
                &data,
            );
            delivery.put(limiter, receiver, Expect::Absent).await?;
        }
        Ok(())
    }
}

/// Delivering them.
impl Outbox {
    pub(super) async fn deliver(&self, limiter: &Limiter) {
        let rounds =
            limiter.policy().webhooks.receivers.iter().map(|receiver| self.deliver_to(limiter, receiver));
        // A store that fails is reported where it is noticed first, and the events wait.
        if let Ok(pending) = join_all(rounds).await.into_iter().sum() {
            self.pending.store(pending, Relaxed);
        }
    }

    /// Gives the number of events that are left. A failure ends the round, so that other receivers get their turn.
    async fn deliver_to(&self, limiter: &Limiter, receiver: &Webhook) -> Result<u64, Error> {
        let mut listing = Listing { prefix: prefix(receiver), ..Listing::default() };
        let (mut pending, mut due) = (0, Vec::new());
        loop {
            let (page, now) = (limiter.records().list(OUTBOX, listing.clone()).await?, limiter.now());
            pending += page.len() as u64;
            let parsed = |record: &Record| {
                Some((serde_json::from_slice::<Delivery>(&record.value).ok()?, record.version))
            };
            due.extend(page.iter().filter_map(parsed).filter(|(delivery, _)| delivery.due_at <= now));
            listing.after = page.get(listing.limit - 1).map(|last| last.key.clone());
            if listing.after.is_none() {
                break;
            }
        }
        if due.is_empty() {
            return Ok(pending);
        }
        let client = crate::http_client::builder(&receiver.url).timeout(TIMEOUT).build();
        let client = client.map_err(|error| format!("{:#}", anyhow::Error::from(error)));
        for batch in due.chunks_mut(AT_ONCE) {
            let mut attempts = Vec::new();
            for (delivery, version) in batch {
                attempts.push(self.attempt(limiter, receiver, &client, delivery, *version));
            }
            let done = join_all(attempts).await.into_iter().collect::<Result<Vec<bool>, _>>()?;
            pending -= done.iter().filter(|&&is_done| is_done).count() as u64;
            if done.contains(&false) {
                break;
            }
        }
        Ok(pending)
    }

    /// Whether the event has left the outbox.
    async fn attempt(
        &self,
        limiter: &Limiter,
        receiver: &Webhook,
        client: &Result<reqwest::Client, String>,
        delivery: &mut Delivery,
        version: u64,
    ) -> Result<bool, Error> {
        let now = limiter.now();
        delivery.due_at = now + Span::from_seconds(PAUSES_S[delivery.attempts.min(PAUSES_S.len() - 1)]);
        delivery.attempts += 1;
        // The node that moves the next attempt makes this one.
        if delivery.put(limiter, receiver, Expect::Version(version)).await?.is_none() {
            return Ok(false);
        }
        let (webhook, id, attempt) = (&*receiver.name, &*delivery.id, delivery.attempts);
        match post(client, receiver, delivery, now).await {
            Ok(()) => _ = self.delivered.fetch_add(1, Relaxed),
            Err(cause) if attempt < PAUSES_S.len() => {
                self.failed.fetch_add(1, Relaxed);
                tracing::warn!(
                    webhook,
                    id,
                    attempt,
                    cause,
                    "an event was not delivered, and will be tried again"
                );
                return Ok(false);
            }
            Err(cause) => {
                self.dropped.fetch_add(1, Relaxed);
                tracing::error!(webhook, id, attempt, cause, "an event was given up");
            }
        }
        limiter.records().delete(OUTBOX, &delivery.key(receiver), Expect::Any).await.map(|_| true)
    }
}

async fn post(
    client: &Result<reqwest::Client, String>,
    receiver: &Webhook,
    delivery: &Delivery,
    now: Timestamp,
) -> Result<(), String> {
    let Delivery { id, body, .. } = delivery;
    let request = client.as_ref()?.post(&receiver.url).header("content-type", "application/json");
    let request = request.header("webhook-id", id).header("webhook-timestamp", now.seconds());
    let request = request.header("webhook-signature", signature(&receiver.key, id, now.seconds(), body));
    // The URL may hold a credential.
    let sent = request.body(body.clone()).send().await.map_err(reqwest::Error::without_url);
    let status = sent.map_err(|error| format!("{:#}", anyhow::Error::from(error)))?.status();
    if status.is_success() { Ok(()) } else { Err(format!("the receiver answered {status}")) }
}

fn signature(key: &[u8], id: &str, seconds: u64, body: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    format!(
        "v1,{}",
        STANDARD.encode(mac.chain_update(format!("{id}.{seconds}.{body}")).finalize().into_bytes())
    )
}
