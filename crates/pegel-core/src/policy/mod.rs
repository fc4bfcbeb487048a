//! The policy file: its form, its checks and its compiled shape.

#[allow(dead_code)]
mod address;
#[allow(dead_code)]
mod attributes;
mod context;
mod header_name;
#[allow(dead_code)]
mod idempotency;
#[allow(dead_code)]
mod identity;
mod one_or_many;
#[allow(dead_code)]
mod server;
#[allow(dead_code)]
mod upstreams;

pub use address::AddressPolicy;
pub use attributes::RequestAttributes;
pub(crate) use context::Context;
pub use context::{Problem, Surroundings, closest, suggestion};
pub use idempotency::IdempotencyPolicy;
pub use identity::{
    IdentityPolicy, KeyDigest, KeyTable, LookupPolicy, SessionPolicy, SigningKeys, key_digest, plan_named,
};
pub use one_or_many::OneOrMany;
pub use server::{ListenAddress, Server, Tls, TlsPem};
pub use upstreams::{Upstream, UpstreamUrl, Upstreams};
