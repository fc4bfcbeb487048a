//! The pure part of Pegel: policies, counters, decisions, prices and response styles.
//!
//! Nothing here does I/O or reads a clock. The time is always an argument.

mod check;
pub mod counter;
mod decision;
mod identity;
pub mod limit;
pub mod model;
mod money;
pub mod policy;
pub mod pricing;
mod refusal;
mod request;
mod route;
pub mod style;
mod subject;
mod text_value;
mod time;
mod usage;
mod verified;
mod window;

pub use check::{Check, Needs, Party, Standing, Terms};
pub use decision::Decision;
pub use identity::{Attribute, Auth, Identity};
pub use money::Money;
pub use policy::{Policy, PolicyError};
pub use refusal::{Reason, Refusal};
pub use request::{Request, Value};
pub use route::{Route, RouteTable, Target};
pub use subject::{Per, Secret, Subject};
pub use text_value::ByteSize;
pub(crate) use text_value::written_as_text;
pub use time::{Span, Timestamp};
pub use usage::Usage;
pub use verified::Verified;
pub use window::{Period, Schedule, Window};
