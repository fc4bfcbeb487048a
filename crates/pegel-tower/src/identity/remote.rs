//! Calls to the services that vouch for callers.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::ACCEPT;
use http::{HeaderMap, StatusCode};
use pegel_core::{ByteSize, Reason, Refusal};
use reqwest::{Client, Url, redirect};

use super::IdentityError;

const LARGEST_ANSWER: ByteSize = ByteSize(1 << 20);

/// A URL of the policy that answers GET requests with JSON.
pub(super) struct Remote {
    setting: &'static str,
    url: Url,
    client: Client,
    is_down: AtomicBool,
}

impl Remote {
    pub(super) fn new(setting: &'static str, url: &str, timeout: Duration) -> Result<Self, IdentityError> {
        let unusable = |error: &dyn Error| IdentityError::Client { setting, cause: causes(error) };
        let url = Url::parse(url).map_err(|error| unusable(&error))?;
        // A redirect could lead a credential to a host that the policy does not name.
        let mut builder = Client::builder()
            .user_agent(concat!("pegel/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .timeout(timeout);
        if url.scheme() == "http" {
            // Plain text goes through no proxy of the environment, and needs no root certificates.
            builder = builder.no_proxy().tls_certs_only([]);
        }
        let client = builder.build().map_err(|error| unusable(&error))?;
        Ok(Self { setting, url, client, is_down: false.into() })
    }

    /// Calls, and lets `read` judge the answer. The start and the end of an outage are logged.
    pub(super) async fn get<T>(
        &self,
        headers: HeaderMap,
        read: impl FnOnce(StatusCode, &[u8]) -> Result<T, String>,
    ) -> Result<T, Refusal> {
        let outcome = self.fetch(headers).await.and_then(|(status, body)| read(status, &body));
        let was_down = self.is_down.swap(outcome.is_err(), Ordering::Relaxed);
        match (&outcome, was_down) {
            (Err(cause), false) => tracing::warn!(setting = self.setting, cause, "cannot verify credentials"),
            (Ok(_), true) => tracing::info!(setting = self.setting, "verifying credentials again"),
            _ => {}
        }
        outcome.map_err(|_| unavailable())
    }

    /// Whether the last call failed.
    pub(super) fn is_down(&self) -> bool {
        self.is_down.load(Ordering::Relaxed)
    }

    async fn fetch(&self, headers: HeaderMap) -> Result<(StatusCode, Vec<u8>), String> {
        // The URL may hold a secret.
        let failed = |error: reqwest::Error| causes(&error.without_url());
        let request = self.client.get(self.url.clone()).header(ACCEPT, "application/json").headers(headers);
        let mut response = request.send().await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if (body.len() + chunk.len()) as u64 > LARGEST_ANSWER.0 {
                return Err(format!("the answer is larger than {LARGEST_ANSWER}"));
            }
            body.extend_from_slice(&chunk);
        }
        Ok((response.status(), body))
    }
}

pub(super) fn unavailable() -> Refusal {
    Refusal::new(Reason::Unavailable, "The credential cannot be verified at the moment. Try again.")
}

fn causes(error: &dyn Error) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
