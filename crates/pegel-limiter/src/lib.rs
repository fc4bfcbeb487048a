//! Exact rate limits, quotas and money budgets for any kind of work, in memory, SQLite or Redis.
//!
//! A [`Limiter`] takes one decision over all limits of a [`Policy`], and charges all of them or none.
//!
//! ```
//! use pegel_limiter::{Clock, Identity, Limiter, Request};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let policy = r#"
//!     [limits.emails]
//!     per = "user"
//!     requests = 100
//!     window = "1h"
//!     sliding = true
//! "#;
//! let limiter = Limiter::ephemeral(policy.parse()?, Clock::system())?;
//!
//! let user = Identity::default().with("user", "u1");
//! let mailing = Request::default().by(&user).costing(80);
//! assert!(limiter.admit(&mailing).await.decision.is_admitted());
//! assert_eq!(limiter.admit(&mailing).await.decision.retry_after(), Some(3_600));
//! # Ok(())
//! # }
//! ```

// The stores share their plumbing, and a build without SQLite leaves some of it unused.
#![cfg_attr(not(feature = "sqlite"), allow(dead_code))]

mod clock;
mod directory;
mod error;
mod ledger;
mod limiter;
mod meters;
mod policy_file;
mod queue;
mod records;
mod store;
mod ticket;
mod together;

pub use clock::Clock;
pub use directory::{KEYS, KeySecret, OVERRIDES, Override, StoredKey};
pub use error::Error;
pub use ledger::{LedgerEntry, LedgerQuery};
pub use limiter::{Admission, Limiter};
pub use pegel_core::policy::{LimitBuilder, PolicyBuilder};
pub use pegel_core::{Decision, Identity, Money, Policy, PolicyError, Request, Span, Timestamp, Usage};
pub use policy_file::{Machine, load_policy};
pub use queue::{LONGEST_LINE, is_worth_waiting};
pub use records::{Expect, Listing, Record, Records};
#[cfg(feature = "sqlite")]
pub use store::backup;
#[cfg(all(feature = "redis", feature = "sqlite"))]
pub use store::{Migrated, migrate};
pub use ticket::{Receipt, Settlement, Ticket};
pub use together::JointAdmission;
