//! Many tasks that work through one job with one client.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use http::{Extensions, StatusCode};
use reqwest::{Request, Response};
use reqwest_middleware::{Middleware, Next, RequestBuilder, Result};
use tokio::task::JoinSet;
use tokio::time::Instant;

pub const TASKS: u32 = 50;

/// Sits behind the pacer and counts what really goes out.
#[derive(Default)]
pub struct Tally {
    pub sent: AtomicU32,
    pub refused: AtomicU32,
}

impl Tally {
    pub fn percent_refused(&self) -> f64 {
        100.0 * f64::from(self.refused.load(Relaxed)) / f64::from(self.sent.load(Relaxed))
    }
}

#[async_trait::async_trait]
impl Middleware for Tally {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response> {
        self.sent.fetch_add(1, Relaxed);
        let response = next.run(request, extensions).await?;
        self.refused.fetch_add(u32::from(response.status() == StatusCode::TOO_MANY_REQUESTS), Relaxed);
        Ok(response)
    }
}

/// Makes `total` successful requests, each built from its index, and returns the time that took.
pub async fn run(
    total: u32,
    request: impl Fn(u32) -> RequestBuilder + Send + Sync + 'static,
) -> Result<Duration> {
    let start = Instant::now();
    let shared = Arc::new((AtomicU32::new(0), request));
    let mut tasks = JoinSet::new();
    for _ in 0..TASKS {
        let shared = Arc::clone(&shared);
        tasks.spawn(async move {
            let (taken, request) = &*shared;
            loop {
                let index = taken.fetch_add(1, Relaxed);
                if index >= total {
                    return Ok(());
                }
                request(index).send().await?.error_for_status()?.bytes().await?;
            }
        });
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(start.elapsed())
}
