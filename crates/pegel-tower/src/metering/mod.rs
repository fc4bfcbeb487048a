//! Holds the worst case of a request before it is forwarded, and settles it by the answer.

mod meter;
mod quote;
mod read_on;
mod relay;
#[cfg(test)]
mod tests;

use http::Response;
use http_body::Body;
use meter::Meter;
use pegel_core::pricing::ReadOn;
use pegel_limiter::Ticket;
pub use quote::{Quote, explain_budget};
use read_on::{Allowance, Readers};
pub(crate) use relay::MeteredBody;
use relay::{Tab, Watched};

use crate::Failure;

/// What metered requests share. Clones share it too.
#[derive(Clone, Default)]
pub(crate) struct Metering {
    readers: Readers,
}

impl Metering {
    /// Waits until no answer is being read on.
    pub(crate) async fn idle(&self) {
        self.readers.closed().await;
    }

    /// Takes the holds out of `ticket` and settles them by the answer, even if its client leaves.
    pub(crate) fn watch<R: Body + Send + 'static>(
        &self,
        quote: Quote,
        caller: String,
        bounds: ReadOn,
        ticket: &mut Ticket,
        answering: impl Future<Output = Result<Response<R>, Failure>> + Send + 'static,
    ) -> Watched<R> {
        let allowance = Allowance { readers: self.readers.clone(), caller, bounds };
        Tab::new(Meter::new(quote), ticket.split_holds(), allowance).watch(answering)
    }
}
