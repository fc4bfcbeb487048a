//! What a client connection is doing. The connection writes it, and the census reads it.

use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use pegel_core::Span;

use crate::net::{Direction, Pace, Stall};

/// Only the connection's own worker writes these, so most need no atomic read-modify-write.
#[derive(Default)]
pub(super) struct Activity {
    running: AtomicU32,
    finished: AtomicU32,
    moved: AtomicUsize,
    /// Bytes have arrived since the last request finished.
    has_input: AtomicBool,
    is_write_blocked: AtomicBool,
    is_closed: AtomicBool,
    pub(super) is_http2: AtomicBool,
    pub(super) awaits_body: AtomicBool,
    /// A request body was given up, so no further HTTP/1 request can follow it.
    pub(super) has_unread_body: AtomicBool,
    order: AtomicU8,
    waker: AtomicWaker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Waiting for a handshake or for the rest of a request's head.
    Head,
    Busy,
    /// Between requests.
    Idle,
    Closed,
}

/// What the census sees of a connection at one moment.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    pub(super) phase: Phase,
    pub(super) finished: u32,
    pub(super) moved: usize,
    pub(super) waits_for_client: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Order {
    /// Take no new requests, and close after the running ones.
    Finish = 1,
    Close = 2,
}

impl Activity {
    pub(super) fn sighting(&self) -> Sighting {
        let finished = self.finished.load(Relaxed);
        let is_write_blocked = self.is_write_blocked.load(Relaxed);
        let phase = if self.is_closed.load(Relaxed) || self.order.load(Relaxed) == Order::Close as u8 {
            Phase::Closed
        } else if self.running.load(Relaxed) > 0 || is_write_blocked {
            Phase::Busy
        } else if !self.is_http2.load(Relaxed) && (finished == 0 || self.has_input.load(Relaxed)) {
            Phase::Head
        } else {
            Phase::Idle
        };
        let waits_for_client = is_write_blocked || self.awaits_body.load(Relaxed);
        Sighting { phase, finished, moved: self.moved.load(Relaxed), waits_for_client }
    }

    #[inline]
    pub(super) fn is_last_http1_request(&self) -> bool {
        self.has_unread_body.load(Relaxed) || (self.order.load(Relaxed) != 0 && !self.is_http2.load(Relaxed))
    }

    pub(super) fn order(&self, order: Order) {
        self.order.fetch_max(order as u8, Relaxed);
        self.waker.wake();
    }

    /// Runs `work` until it ends or the connection is ordered to close. `finish` starts an orderly end.
    pub(super) async fn obeying<F: Future>(
        &self,
        mut work: Pin<&mut F>,
        mut finish: impl FnMut(Pin<&mut F>),
    ) -> Option<F::Output> {
        let mut obeyed = None;
        poll_fn(|context| {
            // A task's waker never changes, so it is registered anew only after an order has used it.
            if obeyed != Some(self.order.load(Relaxed)) {
                self.waker.register(context.waker());
                let order = *obeyed.insert(self.order.load(Relaxed));
                if order == Order::Close as u8 {
                    return Poll::Ready(None);
                }
                if order == Order::Finish as u8 {
                    // A request that has already arrived is still served.
                    if let Poll::Ready(output) = work.as_mut().poll(context) {
                        return Poll::Ready(Some(output));
                    }
                    finish(work.as_mut());
                }
            }
            work.as_mut().poll(context).map(Some)
        })
        .await
    }
}

/// Marks a connection as busy while it lives.
pub(super) struct Running(Arc<Activity>);

impl Running {
    pub(super) fn new(activity: &Arc<Activity>) -> Self {
        activity.running.fetch_add(1, Relaxed);
        Self(Arc::clone(activity))
    }

    pub(super) fn activity(&self) -> &Arc<Activity> {
        &self.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.has_input.store(false, Relaxed);
        self.0.finished.store(self.0.finished.load(Relaxed).wrapping_add(1), Relaxed);
        self.0.running.fetch_sub(1, Relaxed);
    }
}

/// A connection's place on a worker. Its socket owns it, so it lasts through an upgrade.
pub(super) struct Seat {
    pub(super) activity: Arc<Activity>,
    load: Arc<AtomicUsize>,
    sending: Stall,
}

impl Seat {
    pub(super) fn new(load: &Arc<AtomicUsize>, send_timeout: Span) -> Self {
        load.fetch_add(1, Relaxed);
        Self { activity: Arc::default(), load: Arc::clone(load), sending: Stall::new(send_timeout) }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.activity.is_closed.store(true, Relaxed);
        self.load.fetch_sub(1, Relaxed);
    }
}

impl Pace for Seat {
    #[inline]
    fn moved(&mut self, direction: Direction, bytes: usize) {
        let activity = &*self.activity;
        activity.moved.store(activity.moved.load(Relaxed).wrapping_add(bytes), Relaxed);
        match direction {
            Direction::Read => activity.has_input.store(true, Relaxed),
            Direction::Write => {
                activity.is_write_blocked.store(false, Relaxed);
                self.sending.progress();
            }
        }
    }

    #[inline]
    fn poll_stalled(&mut self, direction: Direction, context: &mut Context<'_>) -> Poll<()> {
        // How long a read may wait depends on the phase, which is the census's business.
        if direction == Direction::Read {
            return Poll::Pending;
        }
        self.activity.is_write_blocked.store(true, Relaxed);
        self.sending.poll_expired(context)
    }
}
