//! Why an attempt to send a request failed.

use std::error::Error;
use std::io;

use http::{Request, Response};
use pegel_core::{Reason, Refusal};
use pegel_tower::BoxError;

use super::body::{Download, Upload};
use crate::listener::BodyError;
use crate::net::is_out_of_files;

/// How one attempt ended.
pub(super) type Outcome = Result<Response<Download>, Box<Fault>>;

pub(super) struct Fault {
    pub(super) stage: Stage,
    pub(super) error: BoxError,
    /// The request, where sending it again is safe.
    pub(super) request: Option<Request<Upload>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// No connection could be made.
    Connecting,
    /// The connection ended before the upstream had taken the request.
    Unsent,
    /// The request may have run.
    Sent,
}

impl Fault {
    pub(super) fn new(
        stage: Stage,
        error: impl Into<BoxError>,
        request: Option<Request<Upload>>,
    ) -> Box<Self> {
        Box::new(Self { stage, error: error.into(), request })
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        std::iter::successors(Some(&*self.error as &(dyn Error + 'static)), |&error| error.source())
    }

    pub(super) fn cause<E: Error + 'static>(&self) -> Option<&E> {
        self.causes().find_map(|cause| cause.downcast_ref())
    }

    fn is_timeout(&self) -> bool {
        self.cause::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::TimedOut)
    }

    /// Whether the upstream ended the connection instead of answering.
    pub(super) fn is_hang_up(&self) -> bool {
        let is_cut_short = self.cause::<hyper::Error>().is_some_and(hyper::Error::is_incomplete_message);
        let is_reset = self.cause::<io::Error>().is_some() && !self.is_timeout();
        (is_cut_short || is_reset) && !self.is_clients()
    }

    pub(super) fn is_clients(&self) -> bool {
        self.cause::<BodyError>().is_some()
    }

    pub(super) fn is_overload(&self) -> bool {
        self.cause().is_some_and(is_out_of_files)
    }

    /// The chain of causes, for the log.
    pub(super) fn describe(&self) -> String {
        self.causes().map(ToString::to_string).collect::<Vec<_>>().join(": ")
    }

    /// What the caller is told. It says nothing of the network behind the gateway.
    pub(super) fn refusal(&self) -> Refusal {
        let (reason, message) = match self.cause() {
            Some(BodyError::Stalled) => (Reason::RequestTimeout, "The request body did not arrive in time."),
            Some(BodyError::Broken(_)) => (Reason::BadRequest, "The request body broke off before its end."),
            None if self.is_overload() => (Reason::Unavailable, "The gateway has too many connections open."),
            None if self.is_timeout() => (Reason::GatewayTimeout, "The upstream did not answer in time."),
            None if self.stage == Stage::Connecting => {
                (Reason::BadGateway, "The upstream cannot be reached.")
            }
            None => (Reason::BadGateway, "The upstream sent no valid answer."),
        };
        Refusal::new(reason, message)
    }
}
