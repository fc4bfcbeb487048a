//! The policy file: its form, its checks and its compiled shape.

mod context;
mod one_or_many;

pub(crate) use context::Context;
pub use context::{Problem, Surroundings, closest, suggestion};
pub use one_or_many::OneOrMany;
