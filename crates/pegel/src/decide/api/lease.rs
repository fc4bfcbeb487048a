//! Leases: tickets that are held outside this process. They are records, so any node can renew or settle one.

use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use pegel_core::policy::Decide;
use pegel_core::{Span, Timestamp};
use pegel_limiter::{Error, Expect, Limiter, Receipt, Ticket};
use serde::{Deserialize, Serialize};

use super::form::{Outcome, Renewal};
use super::hold::Hold;
use super::{parse, text_of};
use crate::decide::Fault;

const TABLE: &str = "leases";
/// How long after its expiry a lease can still be settled, which corrects a hold that was charged in full.
const GRACE: Span = Span::from_seconds(3_600);
/// How often, once a second, a settlement is taken up again after its write has failed.
const LATE_TRIES: u32 = 120;

#[derive(Serialize, Deserialize)]
struct Lease {
    receipt: Receipt,
    hold: Option<Box<Hold>>,
    length: Span,
    expires_at: Timestamp,
    /// The token of the one settlement that may end it.
    settler: Option<u64>,
}

/// One call to settle a lease.
struct Settling {
    limiter: Limiter,
    id: String,
    outcome: Outcome,
    token: u64,
    /// A write has failed, and may have reached the store all the same.
    is_in_doubt: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Settle,
    Renew,
}

pub(super) fn length(seconds: Option<u64>, default: Span) -> Result<Span, String> {
    let most = Decide::LONGEST_LEASE.seconds_up();
    match seconds {
        None => Ok(default),
        Some(seconds) if (1..=most).contains(&seconds) => Ok(Span::from_seconds(seconds)),
        Some(_) => Err(format!("`lease_seconds` must be from 1 to {most}")),
    }
}

/// Turns a ticket into a lease, and gives its id.
///
/// If the store fails, a request that holds money is given up. Any other goes on without an id, as it would in the
/// gateway, and what it holds expires.
pub(super) async fn keep(
    limiter: &Limiter,
    ticket: Ticket,
    hold: Option<Box<Hold>>,
    length: Span,
) -> Result<Option<String>, Error> {
    let mut bits = [0; 16];
    getrandom::fill(&mut bits).map_err(|error| Error::Unavailable(error.to_string()))?;
    let expires_at = limiter.now() + length;
    let Some(receipt) = ticket.detach(expires_at) else { return Ok(None) };
    let lease = Lease { receipt, hold, length, expires_at, settler: None };

    let id = format!("{:032x}", u128::from_le_bytes(bits));
    match lease.write(limiter, &id, Expect::Absent).await {
        Ok(_) => Ok(Some(id)),
        Err(_) if !lease.hold.as_ref().is_some_and(|hold| hold.has_money()) => Ok(None),
        Err(error) => {
            limiter.resume(lease.receipt).cancel();
            Err(error)
        }
    }
}

impl Action {
    /// The lease and the action that a path names.
    pub(crate) fn at(path: &str) -> Option<(&str, Self)> {
        match path.strip_prefix("/v1/leases/")?.split_once('/')? {
            (id, "settle") => Some((id, Self::Settle)),
            (id, "renew") => Some((id, Self::Renew)),
            _ => None,
        }
    }

    pub(crate) async fn run(
        self,
        limiter: &Limiter,
        id: &str,
        body: &[u8],
    ) -> Result<Response<Bytes>, Fault> {
        let (limiter, id, text) = (limiter.clone(), id.to_owned(), text_of(body)?);
        // In a task of its own, so that a caller who leaves cannot part the record's change from the counters'.
        let task = match self {
            Self::Settle => tokio::spawn(settle(limiter, id, parse(text)?)),
            Self::Renew => tokio::spawn(renew(limiter, id, parse(text)?)),
        };
        task.await.map_err(|_| Fault::new(StatusCode::SERVICE_UNAVAILABLE, "Pegel is stopping."))??;
        let mut response = Response::default();
        *response.status_mut() = StatusCode::NO_CONTENT;
        Ok(response)
    }
}

async fn settle(limiter: Limiter, id: String, outcome: Outcome) -> Result<(), Fault> {
    if outcome.status.is_some_and(|status| !(100..600).contains(&status)) {
        return Err(Fault::bad_request("`status` must be from 100 to 599."));
    }
    let token = getrandom::u64().map_err(|error| Error::Unavailable(error.to_string()))?;
    let mut settling = Settling { limiter, id, outcome, token, is_in_doubt: false };
    let ended = settling.end().await;
    if settling.is_in_doubt {
        tokio::spawn(settling.end_later());
    }
    ended
}

impl Settling {
    /// Whoever writes a token into the record settles. Removing it would leave no way to tell, after a lost reply,
    /// whose call did.
    async fn end(&mut self) -> Result<(), Fault> {
        let Self { limiter, id, outcome, token, is_in_doubt } = self;
        let lease = loop {
            let (mut lease, version) = Lease::read(limiter, id, Some(*token)).await?;
            if lease.settler.replace(*token).is_some() {
                break lease;
            }
            if lease
                .write(limiter, id, Expect::Version(version))
                .await
                .inspect_err(|_| *is_in_doubt = true)?
            {
                break lease;
            }
        };
        let mut ticket = limiter.resume(lease.receipt);
        if let Some(status) = outcome.status {
            ticket.answered(status);
        }
        if let Some(settlement) =
            lease.hold.and_then(|hold| hold.settlement(outcome, &limiter.policy().pricing))
        {
            ticket.settle(settlement);
        }
        // This only frees the room early, so nobody waits for it.
        let (limiter, id) = (limiter.clone(), id.clone());
        tokio::spawn(async move { limiter.records().delete(TABLE, &id, Expect::Any).await });
        Ok(())
    }

    async fn end_later(mut self) {
        for _ in 0..LATE_TRIES {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if !self.end().await.is_err_and(|fault| fault.status == StatusCode::SERVICE_UNAVAILABLE) {
                return;
            }
        }
    }
}

async fn renew(limiter: Limiter, id: String, renewal: Renewal) -> Result<(), Fault> {
    loop {
        let (mut lease, version) = Lease::read(&limiter, &id, None).await?;
        let now = limiter.now();
        if lease.expires_at <= now {
            let message = "The lease has expired, and its places are free. It can still be settled.";
            return Err(Fault::new(StatusCode::GONE, message));
        }
        let length = length(renewal.lease_seconds, lease.length);
        lease.expires_at = now + length.map_err(|why| Fault::bad_request(format!("{why}.")))?;
        if lease.write(&limiter, &id, Expect::Version(version)).await? {
            limiter.resume(lease.receipt).detach(lease.expires_at);
            return Ok(());
        }
    }
}

impl Lease {
    /// A lease that has a settler is gone for all but the owner of that `token`.
    async fn read(limiter: &Limiter, id: &str, token: Option<u64>) -> Result<(Self, u64), Fault> {
        let gone =
            || Fault::new(StatusCode::NOT_FOUND, "There is no such lease. It may have been settled already.");
        let record = limiter.records().get(TABLE, id).await?.ok_or_else(gone)?;
        let lease: Self = serde_json::from_slice(&record.value).map_err(|error| {
            Fault::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("The stored lease cannot be read: {error}."),
            )
        })?;
        if lease.settler.is_some() && lease.settler != token {
            return Err(gone());
        }
        Ok((lease, record.version))
    }

    /// False if `expect` was not met.
    async fn write(&self, limiter: &Limiter, id: &str, expect: Expect) -> Result<bool, Error> {
        let value = serde_json::to_vec(self).expect("a lease has only text for keys");
        Ok(limiter.records().put(TABLE, id, value, self.expires_at + GRACE, expect).await?.is_some())
    }
}
