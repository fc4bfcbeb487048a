//! Where the time comes from, and how long the disk may take.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use pegel_core::Timestamp;
use tokio::sync::oneshot;

use crate::Error;

/// A commit that takes longer counts as a fault, so that no further requests wait for it.
pub(crate) const SLOWEST_COMMIT: Duration = Duration::from_secs(5);

/// Awaits the outcome of a commit. It may have to wait for the one before it.
pub(crate) async fn in_time<T>(outcome: oneshot::Receiver<Result<T, Error>>) -> Result<T, Error> {
    match tokio::time::timeout(2 * SLOWEST_COMMIT, outcome).await {
        Ok(Ok(outcome)) => outcome,
        _ => Err(Error::unavailable("the disk does not keep up")),
    }
}

/// The source of calendar time. Tests and simulations bring their own.
#[derive(Clone, Default)]
pub struct Clock(Option<Arc<dyn Fn() -> Timestamp + Send + Sync>>);

impl Clock {
    /// The operating system's clock.
    pub fn system() -> Self {
        Self(None)
    }

    /// A clock that asks `now`.
    pub fn from_fn(now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(now)))
    }

    /// Whether this is the operating system's clock.
    pub fn is_system(&self) -> bool {
        self.0.is_none()
    }

    /// The time.
    #[inline]
    pub fn now(&self) -> Timestamp {
        if let Some(now) = &self.0 {
            return now();
        }
        #[expect(clippy::disallowed_methods, reason = "this is the one place that reads the clock")]
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Timestamp::from_micros(elapsed.as_micros() as u64)
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.is_system() { "Clock::system" } else { "Clock::from_fn" })
    }
}
