use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{Extensions, HeaderName};
use reqwest::{Request, Response, Url};
use reqwest_middleware::{Middleware, Next, Result};
use tokio::time::{Instant, sleep};

use crate::error::WaitTooLong;
use crate::headers::time::{LONGEST_WAIT, wall_clock};
use crate::headers::{Answer, Reading};
use crate::pacing::Lanes;
use crate::retry::Backoff;
use crate::{idempotency, retry};

/// The middleware. Clones share what they learn, so one `Pacer` can serve several clients.
///
/// Requests are paced per origin and credential. A middleware cannot see a client's default headers or
/// cookie store: give each client that keeps its credential there a `Pacer` of its own.
#[derive(Clone)]
pub struct Pacer {
    lanes: Arc<Lanes>,
    retries: u32,
    deadline: Duration,
    backoff: Backoff,
    credential_headers: Vec<HeaderName>,
    idempotent_bases: Vec<Url>,
    low_threshold: u64,
    on_low_remaining: Arc<dyn Fn(&LowRemaining) + Send + Sync>,
}

/// A request quota that is running out. See [`Pacer::on_low_remaining`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LowRemaining {
    /// The API's scheme, host and port.
    pub origin: String,
    /// The quota's name in lower case. Empty if the headers give none.
    pub name: String,
    /// The whole quota, if the headers give it.
    pub limit: Option<u64>,
    /// The requests that are left.
    pub remaining: u64,
    /// The time until the quota resets, if the headers give it.
    pub resets_in: Option<Duration>,
}

impl Pacer {
    /// A pacer with the defaults that the methods below name.
    pub fn new() -> Self {
        Self {
            lanes: Arc::default(),
            retries: 3,
            deadline: Duration::from_secs(300),
            backoff: Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(30) },
            credential_headers: ["authorization", "x-api-key", "api-key", "x-goog-api-key"]
                .map(HeaderName::from_static)
                .into(),
            idempotent_bases: Vec::new(),
            low_threshold: 10,
            on_low_remaining: Arc::new(|low| {
                tracing::warn!(origin = low.origin, quota = low.name, low.remaining, "few requests remain");
            }),
        }
    }

    /// How often a request is sent again before its last response or error is returned. Default: 3.
    ///
    /// A request with a streaming body is sent only once.
    #[must_use]
    pub fn retries(mut self, retries: u32) -> Self {
        self.retries = retries;
        self
    }

    /// How long after `send` an attempt may still start. Default: 5 minutes.
    ///
    /// A wait that would end later fails with [`WaitTooLong`] as soon as it is known. An attempt that
    /// has started is bounded by reqwest's own timeout.
    #[must_use]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline.min(LONGEST_WAIT);
        self
    }

    /// The pause before a retry when the server names none. It doubles from `first` to `longest`, and
    /// up to half is taken off at random. Default: 500 ms to 30 s.
    #[must_use]
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = Backoff { first, longest: longest.min(LONGEST_WAIT) };
        self
    }

    /// Declares that `base` and all paths below it honour `Idempotency-Key`. Call it once per base.
    ///
    /// Only there is a changing request resent after a network error, since it may already have run.
    #[must_use]
    pub fn honours_idempotency_keys(mut self, base: Url) -> Self {
        self.idempotent_bases.push(base);
        self
    }

    /// Adds a request header whose value selects the quota.
    ///
    /// Built in are `Authorization`, `X-API-Key`, `API-Key` and `X-Goog-API-Key`, and `Cookie` for
    /// requests that have none of these.
    #[must_use]
    pub fn credential_header(mut self, name: HeaderName) -> Self {
        self.credential_headers.push(name);
        self
    }

    /// A quota is low when fewer than this many requests remain. Default: 10. Zero turns warnings off.
    #[must_use]
    pub fn low_remaining_threshold(mut self, requests: u64) -> Self {
        self.low_threshold = requests;
        self
    }

    /// Called when a request quota becomes low, and again only after it has recovered or reset.
    /// Default: a [`tracing`] warning.
    #[must_use]
    pub fn on_low_remaining(mut self, callback: impl Fn(&LowRemaining) + Send + Sync + 'static) -> Self {
        self.on_low_remaining = Arc::new(callback);
        self
    }

    fn warn(&self, url: &Url, reading: &Reading) {
        (self.on_low_remaining)(&LowRemaining {
            origin: url.origin().ascii_serialization(),
            name: reading.name.clone(),
            limit: reading.limit,
            remaining: reading.remaining,
            resets_in: reading.reset,
        });
    }

    fn may_run_twice(&self, request: &Request) -> bool {
        request.method().is_safe()
            || self.idempotent_bases.iter().any(|base| idempotency::is_under(request.url(), base))
    }
}

#[async_trait::async_trait]
impl Middleware for Pacer {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response> {
        idempotency::add_key(&mut request)?;
        let has_key = request.headers().contains_key(idempotency::KEY);
        let deadline = Instant::now() + self.deadline;
        let place = self.lanes.join(&request, &self.credential_headers, deadline);
        let mut retries = 0;
        loop {
            let permit = place.wait_for_turn().await.map_err(|wait| WaitTooLong::error(wait, None))?;
            let spare = if retries < self.retries { request.try_clone() } else { None };
            let outcome = next.clone().run(request, extensions).await;
            let mut pause = self.backoff.pause(retries);
            let time_left = deadline.saturating_duration_since(Instant::now());

            let (outcome, is_retryable) = match outcome {
                Ok(response) => {
                    let answer = Answer::read(response.status(), response.headers(), wall_clock());
                    for reading in permit.answered(&answer, pause, self.low_threshold) {
                        self.warn(response.url(), reading);
                    }
                    let is_retryable = retry::is_retryable(&answer, has_key);
                    if let Some(wait) = answer.retry_after {
                        if wait > time_left && (is_retryable || answer.is_overloaded()) {
                            return Err(WaitTooLong::error(wait, Some(response)));
                        }
                        pause = wait;
                    }
                    (Ok(permit.attach_to(response)), is_retryable)
                }
                Err(error) => {
                    drop(permit);
                    let may_resend = spare.as_ref().is_some_and(|spare| self.may_run_twice(spare));
                    let is_retryable = may_resend && retry::is_network_error(&error);
                    (Err(error), is_retryable)
                }
            };
            match spare {
                Some(spare) if is_retryable && pause <= time_left => request = spare,
                _ => return outcome,
            }
            // An unread response would keep its connection and its place during the pause.
            drop(outcome);
            sleep(pause).await;
            retries += 1;
        }
    }
}

impl Default for Pacer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Pacer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Pacer")
            .field("retries", &self.retries)
            .field("deadline", &self.deadline)
            .field("backoff", &self.backoff)
            .finish_non_exhaustive()
    }
}
