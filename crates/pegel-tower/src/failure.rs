//! Why a forwarded request got no answer.

use pegel_core::Refusal;

/// A request that was admitted, but that the upstream did not answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// What the caller is told.
    pub refusal: Refusal,
    /// Whether the request may have run upstream. One that was never sent costs no money and may be sent again.
    pub was_sent: bool,
}
