//! The policy file: its form, its checks and its compiled shape.

mod context;
mod one_or_many;
#[allow(dead_code)]
mod server;
#[allow(dead_code)]
mod upstreams;

pub(crate) use context::Context;
pub use context::{Problem, Surroundings, closest, suggestion};
pub use one_or_many::OneOrMany;
pub use server::{ListenAddress, Server, Tls, TlsPem};
pub use upstreams::{Upstream, UpstreamUrl, Upstreams};
