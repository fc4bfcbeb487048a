//! A request's place in its lane, from the queue to the last byte of the response.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use reqwest::{Body, Response, ResponseBuilderExt};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::lane::Lane;
use super::queue::{Turn, Waiter};
use super::scope::Scope;
use crate::headers::{Answer, Reading};

/// A request's position in line, kept across its attempts.
pub(crate) struct Place {
    pub(super) lane: Arc<Mutex<Lane>>,
    pub(super) number: u64,
    pub(super) route: Scope,
    pub(super) deadline: Instant,
}

impl Place {
    /// Waits until an attempt may start. Fails with the wait, if that ends past the deadline.
    pub async fn wait_for_turn(&self) -> Result<Permit, Duration> {
        let (sender, mut turns) = watch::channel(Turn::WaitUntil(self.deadline));
        // Made first, so that a cancelled wait leaves the queue.
        let permit = Permit { lane: Arc::clone(&self.lane), number: self.number };
        let waiter = Waiter { route: self.route.clone(), deadline: self.deadline, turn: sender };
        self.lane.lock().enqueue(self.number, waiter, Instant::now());
        loop {
            let turn = *turns.borrow_and_update();
            match turn {
                Turn::Go => return Ok(permit),
                Turn::TooLate(wait) => return Err(wait),
                Turn::WaitUntil(time) => {
                    if timeout_at(time, turns.changed()).await.is_err() {
                        self.lane.lock().wake(self.number, Instant::now());
                    }
                }
            }
        }
    }
}

/// The right to one attempt. Dropping it ends the attempt.
pub(crate) struct Permit {
    lane: Arc<Mutex<Lane>>,
    number: u64,
}

impl Permit {
    /// Reports the answer. Returns the readings of the quotas that have just become low.
    pub fn answered<'a>(
        &self,
        answer: &'a Answer,
        backoff: Duration,
        low_threshold: u64,
    ) -> Vec<&'a Reading> {
        self.lane.lock().answered(self.number, answer, backoff, low_threshold, Instant::now())
    }

    /// Where the server may count concurrent requests, the attempt lasts as long as the body.
    pub fn attach_to(self, response: Response) -> Response {
        if response.content_length() == Some(0) || !self.lane.lock().is_running(self.number) {
            return response;
        }
        // reqwest carries the URL through a conversion only as an extension that its builder sets.
        let mut with_url = http::Response::builder().url(response.url().clone());
        let mut response = http::Response::<Body>::from(response);
        response.extensions_mut().extend(with_url.extensions_mut().map_or_default(std::mem::take));
        response.map(|body| Body::wrap(PermitBody { body, permit: Some(self), is_being_read: false })).into()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.lane.lock().leave(self.number, Instant::now());
    }
}

struct PermitBody {
    body: Body,
    permit: Option<Permit>,
    is_being_read: bool,
}

impl http_body::Body for PermitBody {
    type Data = <Body as http_body::Body>::Data;
    type Error = reqwest::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        if !std::mem::replace(&mut self.is_being_read, true)
            && let Some(permit) = &self.permit
        {
            permit.lane.lock().started_reading(permit.number);
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if !matches!(frame, Some(Ok(_))) || self.body.is_end_stream() {
            self.permit = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
