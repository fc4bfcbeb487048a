//! Leases: tickets that are held outside this process. They are records, so any node can renew or settle one.

use bytes::Bytes;
use http::{Response, StatusCode};
use pegel_core::policy::Decide;
use pegel_core::{Span, Timestamp};
use pegel_limiter::{Error, Expect, Limiter, Receipt, Settlement, Ticket};
use serde::{Deserialize, Serialize};

use super::form::{Outcome, Renewal};
use super::hold::Hold;
use super::{parse, text_of};
use crate::decide::Fault;

const TABLE: &str = "leases";
/// How long after its expiry a lease can still be settled, which corrects a hold that was charged in full.
const GRACE: Span = Span::from_seconds(3_600);

#[derive(Serialize, Deserialize)]
struct Lease {
    receipt: Receipt,
    hold: Option<Box<Hold>>,
    length: Span,
    expires_at: Timestamp,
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
    let lease = Lease { receipt, hold, length, expires_at };

    let id = format!("{:032x}", u128::from_le_bytes(bits));
    match lease.write(limiter, &id, Expect::Absent).await {
        Ok(_) => Ok(Some(id)),
        Err(_) if !lease.hold.as_ref().is_some_and(|hold| hold.has_money()) => Ok(None),
        Err(error) => {
            limiter.resume(lease.receipt).settle(Settlement::nothing());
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
    // Whoever removes the record settles. Only a renewal in between makes this go round again.
    let lease = loop {
        let (lease, version) = Lease::read(&limiter, &id).await?;
        if limiter.records().delete(TABLE, &id, Expect::Version(version)).await? {
            break lease;
        }
    };
    let mut ticket = limiter.resume(lease.receipt);
    if let Some(status) = outcome.status {
        ticket.answered(status);
    }
    if let Some(settlement) = lease.hold.and_then(|hold| hold.settlement(&outcome, &limiter.policy().pricing))
    {
        ticket.settle(settlement);
    }
    Ok(())
}

async fn renew(limiter: Limiter, id: String, renewal: Renewal) -> Result<(), Fault> {
    loop {
        let (mut lease, version) = Lease::read(&limiter, &id).await?;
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
    async fn read(limiter: &Limiter, id: &str) -> Result<(Self, u64), Fault> {
        let record = limiter.records().get(TABLE, id).await?;
        let record = record.ok_or_else(|| {
            Fault::new(StatusCode::NOT_FOUND, "There is no such lease. It may have been settled already.")
        })?;
        let lease = serde_json::from_slice(&record.value).map_err(|error| {
            Fault::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("The stored lease cannot be read: {error}."),
            )
        })?;
        Ok((lease, record.version))
    }

    /// False if `expect` was not met.
    async fn write(&self, limiter: &Limiter, id: &str, expect: Expect) -> Result<bool, Error> {
        let value = serde_json::to_vec(self).expect("a lease has only text for keys");
        Ok(limiter.records().put(TABLE, id, value, self.expires_at + GRACE, expect).await?.is_some())
    }
}
