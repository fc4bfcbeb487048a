//! The log of Pegel's own answers, sampled so that a flood of them is no flood of lines.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pegel_core::style::{Style, Ulid};
use pegel_core::{Decision, Request};

/// Lines are counted in spans of this many seconds.
const SPAN_S: u64 = 10;
const LINES_PER_SPAN: u64 = 200;
const LONGEST_PATH: usize = 200;

#[derive(Default)]
pub(super) struct RefusalLog {
    span: AtomicU64,
    refusals: AtomicU64,
}

impl RefusalLog {
    #[inline]
    pub(super) fn write(
        &self,
        request: &Request<'_>,
        decision: &Decision<'_>,
        style: &Style,
        trace_id: Ulid,
    ) {
        let span = decision.now.seconds() / SPAN_S;
        if self.span.load(Relaxed) != span && self.span.swap(span, Relaxed) != span {
            let left_out = self.refusals.swap(0, Relaxed).saturating_sub(LINES_PER_SPAN);
            if left_out > 0 {
                tracing::warn!(left_out, "too many refusals to log each");
            }
        }
        if self.refusals.fetch_add(1, Relaxed) < LINES_PER_SPAN {
            write_line(request, decision, style, trace_id);
        }
    }
}

#[cold]
fn write_line(request: &Request<'_>, decision: &Decision<'_>, style: &Style, trace_id: Ulid) {
    let path = request.target.path();
    let limit = decision.refuser().map(|check| check.limit.name.as_str());
    tracing::info!(
        target: "pegel::refusal",
        status = decision.refusal.as_ref().map(|refusal| refusal.reason.status().as_u16()),
        limit,
        caller = request.caller_name(),
        method = request.target.method(),
        path = &path[..path.floor_char_boundary(LONGEST_PATH)],
        retry_after = decision.retry_after(),
        detail = style.message(decision).filter(|_| limit.is_none()),
        %trace_id,
        "refused"
    );
}
