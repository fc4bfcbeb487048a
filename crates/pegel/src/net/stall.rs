//! A timeout on silence that costs busy connections nothing.

use std::future::Future;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep};

/// A stall is noticed at most one step late.
const STEPS: u32 = 16;

/// Expires when a wait has made no progress for a while.
///
/// Progress neither reads the clock nor touches the timer. The timer, started by the first wait, fires
/// in steps, and only an unbroken run of them expires.
pub(crate) struct Stall {
    step: Duration,
    quiet_steps: u32,
    timer: Option<Timer>,
}

struct Timer {
    sleep: Pin<Box<Sleep>>,
    waker: Waker,
}

impl Stall {
    pub(crate) fn new(limit: impl Into<Duration>) -> Self {
        Self { step: limit.into() / STEPS, quiet_steps: 0, timer: None }
    }

    pub(crate) fn progress(&mut self) {
        self.quiet_steps = 0;
    }

    /// To be called whenever the awaited thing is pending.
    #[inline]
    pub(crate) fn poll_expired(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match &self.timer {
            Some(timer) if !timer.sleep.is_elapsed() && timer.waker.will_wake(context.waker()) => {
                Poll::Pending
            }
            _ => self.take_step(context),
        }
    }

    #[cold]
    fn take_step(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let new_timer = || Timer { sleep: Box::pin(sleep(self.step)), waker: context.waker().clone() };
        let timer = self.timer.get_or_insert_with(new_timer);
        timer.waker.clone_from(context.waker());
        // Out of budget, the timer would not register the waker, and it is not polled again until it fires.
        while pin!(unconstrained(timer.sleep.as_mut())).poll(context).is_ready() {
            // The first step may have begun before the last progress, so it does not count.
            if self.quiet_steps == STEPS {
                return Poll::Ready(());
            }
            self.quiet_steps += 1;
            timer.sleep.as_mut().reset(Instant::now() + self.step);
        }
        Poll::Pending
    }
}
