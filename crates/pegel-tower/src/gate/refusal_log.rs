//! The log of Pegel's own answers, sampled so that a flood of them is no flood of lines.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pegel_core::style::{Style, Ulid};
use pegel_core::{Decision, Request, Timestamp};

/// Lines are counted in spans of this many seconds.
const SPAN_S: u64 = 10;
const LINES_PER_SPAN: u64 = 200;
const LONGEST_PATH: usize = 200;

#[derive(Default)]
pub(super) struct RefusalLog {
    real: Sample,
    /// Apart, so that a limit on trial never crowds out the refusals that callers ask about.
    shadow: Sample,
}

#[derive(Default)]
struct Sample {
    span: AtomicU64,
    refusals: AtomicU64,
}

impl Sample {
    #[inline]
    fn has_room(&self, now: Timestamp, is_shadow: bool) -> bool {
        let span = now.seconds() / SPAN_S;
        if self.span.load(Relaxed) != span && self.span.swap(span, Relaxed) != span {
            let left_out = self.refusals.swap(0, Relaxed).saturating_sub(LINES_PER_SPAN);
            if left_out > 0 {
                tracing::warn!(left_out, shadow = is_shadow, "too many refusals to log each");
            }
        }
        self.refusals.fetch_add(1, Relaxed) < LINES_PER_SPAN
    }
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
        if self.real.has_room(decision.now, false) {
            write_line(request, decision, style, trace_id);
        }
    }

    /// Notes an admitted request that the shadow limit of this name would have refused.
    #[cold]
    pub(super) fn write_shadow(&self, request: &Request<'_>, limit: &str, now: Timestamp) {
        if self.shadow.has_room(now, true) {
            let (caller, method, path) =
                (request.caller_name(), request.target.method(), short_path(request));
            tracing::info!(target: "pegel::shadow", limit, caller, method, path, "would have been refused");
        }
    }
}

fn short_path<'r>(request: &Request<'r>) -> &'r str {
    let path = request.target.path();
    &path[..path.floor_char_boundary(LONGEST_PATH)]
}

#[cold]
fn write_line(request: &Request<'_>, decision: &Decision<'_>, style: &Style, trace_id: Ulid) {
    let limit = decision.refuser().map(|check| check.limit.name.as_str());
    tracing::info!(
        target: "pegel::refusal",
        status = decision.refusal.as_ref().map(|refusal| refusal.reason.status().as_u16()),
        limit,
        caller = request.caller_name(),
        method = request.target.method(),
        path = short_path(request),
        retry_after = decision.retry_after(),
        detail = style.message(decision).filter(|_| limit.is_none()),
        %trace_id,
        "refused"
    );
}
