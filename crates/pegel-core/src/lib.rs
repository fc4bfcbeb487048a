//! The pure part of Pegel: policies, counters, decisions, prices and response styles.
//!
//! Nothing here does I/O or reads a clock. The time is always an argument.

mod identity;
pub mod model;
mod money;
pub mod policy;
pub mod pricing;
mod refusal;
mod route;
mod text_value;
mod time;
mod usage;
mod verified;

pub use identity::{Attribute, Auth, Identity};
pub use money::Money;
pub use refusal::{Reason, Refusal};
pub use route::{Route, RouteTable, Target};
pub use text_value::ByteSize;
pub(crate) use text_value::written_as_text;
pub use time::{Span, Timestamp};
pub use usage::Usage;
pub use verified::Verified;
