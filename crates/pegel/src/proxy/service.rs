//! One upstream, as one worker sees it: which of its URLs gets a request, and when to try again.

use std::future::ready;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::Either::{Left, Right};
use http::{Request, Response, Uri};
use pegel_core::policy::Upstream;
use pegel_core::{Reason, Refusal};
use pegel_tower::Failure;

use super::body::{Download, Upload};
use super::dial::{OpenSockets, Protocol};
use super::fault::{Fault, Stage};
use super::origin::Origin;

pub(super) struct Service {
    pub(super) settings: Upstream,
    pub(super) preserves_host: bool,
    pub(super) origins: Box<[Origin]>,
    turn: AtomicUsize,
}

impl Service {
    pub(super) fn new(settings: &Upstream, sockets: &OpenSockets) -> anyhow::Result<Self> {
        let origins = settings.urls.iter().map(|url| Origin::new(url, settings, sockets));
        let origins =
            origins.collect::<Result<_, _>>().with_context(|| format!("upstream `{}`", settings.name))?;
        let preserves_host = settings.preserves_host();
        Ok(Self { settings: settings.clone(), preserves_host, origins, turn: AtomicUsize::new(0) })
    }

    /// The index of the next origin that is not set aside. If all are, they still take turns.
    #[inline]
    fn take_turn(&self) -> usize {
        if self.origins.len() == 1 {
            return 0;
        }
        let index = self.first_sound(self.turn.load(Relaxed));
        self.turn.store(index + 1, Relaxed);
        index
    }

    fn first_sound(&self, from: usize) -> usize {
        let count = self.origins.len();
        let mut order = (from..from + count).map(|index| index % count);
        order.find(|&index| !self.origins[index].is_aside()).unwrap_or(from % count)
    }

    /// Every request pays for the size of this future, so it holds no request, and the rarer paths are boxed.
    #[inline]
    pub(super) fn send(
        &self,
        mut request: Request<Upload>,
        protocol: Protocol,
    ) -> impl Future<Output = Result<Response<Download>, Failure>> + Send {
        let index = self.take_turn();
        let origin = &self.origins[index];
        let is_rewritten = self.origins.iter().any(|origin| origin.rewrites_target(protocol));
        let original = is_rewritten.then(|| Box::new(request.uri().clone()));
        if let Err(error) = origin.address(&mut request, original.as_deref(), protocol) {
            return Right(Box::pin(async { Err(unaddressable(error)) }));
        }
        let kept = if protocol == Protocol::Http1 { origin.kept_connection() } else { None };
        let attempt = match kept {
            Some((pool, connection)) => Left(pool.send(connection, request)),
            None => Right(Box::pin(origin.send(request, protocol))),
        };
        Left(attempt.then(move |outcome| match outcome {
            Ok(response) => Left(ready(Ok(response))),
            Err(fault) => Right(Box::pin(self.try_again(fault, index, original, protocol))),
        }))
    }

    /// Tries each origin that may accept a connection, and sends again at most once.
    async fn try_again(
        &self,
        mut fault: Box<Fault>,
        mut index: usize,
        original: Option<Box<Uri>>,
        protocol: Protocol,
    ) -> Result<Response<Download>, Failure> {
        let (mut unreachable, mut lost, mut was_sent) = (0, 0, false);
        loop {
            was_sent |= fault.stage == Stage::Sent;
            let is_unreachable = fault.stage == Stage::Connecting;
            *(if is_unreachable { &mut unreachable } else { &mut lost }) += 1;
            let may_go_on = unreachable < self.origins.len() && lost < 2 && !fault.is_overload();
            let request = fault.request.take().filter(|_| may_go_on);
            // A kept connection that the upstream has closed is routine.
            if is_unreachable || request.is_none() {
                self.origins[index].report(&fault);
            }
            let Some(mut request) = request else {
                return Err(Failure { refusal: fault.refusal(), was_sent });
            };
            index = self.first_sound(index + 1);
            let origin = &self.origins[index];
            origin.address(&mut request, original.as_deref(), protocol).map_err(unaddressable)?;
            match origin.send(request, protocol).await {
                Ok(response) => return Ok(response),
                Err(next) => fault = next,
            }
        }
    }
}

fn unaddressable(_: http::Error) -> Failure {
    let refusal = Refusal::new(Reason::BadRequest, "The request's Host or target cannot be passed on.");
    Failure { refusal, was_sent: false }
}
