//! The log of Pegel's own answers, sampled so that a flood of them is no flood of lines and hides nobody else's.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use pegel_core::style::{Style, Ulid};
use pegel_core::{Auth, Decision, Request, Timestamp};
use pegel_limiter::Limiter;

/// Lines are counted in spans of this many seconds.
const SPAN_S: u64 = 10;
const LINES_PER_CALLER: u32 = 200;
const LINES_PER_SAMPLE: u64 = 1_000;
/// Once half of a sample's lines are used, the rest go to callers who have had fewer than this.
const FIRST_LINES: u32 = 5;
/// Callers are spread over this many counts.
const COUNTS: usize = 4_096;
const LONGEST_PATH: usize = 200;

#[derive(Default)]
pub(super) struct RefusalLog {
    identified: Sample,
    /// Apart, since an outsider can make up any number of them.
    anonymous: Sample,
    /// Apart, so that a limit on trial never crowds out the refusals that callers ask about.
    shadow: Sample,
}

struct Sample {
    span: AtomicU64,
    written: AtomicU64,
    left_out: AtomicU64,
    by_caller: Box<[AtomicU32]>,
}

impl Default for Sample {
    fn default() -> Self {
        let by_caller = (0..COUNTS).map(|_| AtomicU32::new(0)).collect();
        Self { span: 0.into(), written: 0.into(), left_out: 0.into(), by_caller }
    }
}

impl Sample {
    /// `caller` gives a hash of who it is.
    #[inline]
    fn has_room(&self, now: Timestamp, kind: &str, caller: impl FnOnce() -> [u64; 2]) -> bool {
        let span = now.seconds() / SPAN_S;
        if self.span.load(Relaxed) != span && self.span.swap(span, Relaxed) != span {
            self.start_span(kind);
        }
        let written = self.written.load(Relaxed);
        let has_room = written < LINES_PER_SAMPLE && {
            // Two callers who share a count in one span have different ones in the next.
            let [start, step] = caller();
            let own = &self.by_caller[start.wrapping_add(step.wrapping_mul(span)) as usize % COUNTS];
            let most = if written < LINES_PER_SAMPLE / 2 { LINES_PER_CALLER } else { FIRST_LINES };
            own.try_update(Relaxed, Relaxed, |lines| (lines < most).then_some(lines + 1)).is_ok()
        };
        if has_room { &self.written } else { &self.left_out }.fetch_add(1, Relaxed);
        has_room
    }

    #[cold]
    fn start_span(&self, kind: &str) {
        self.by_caller.iter().for_each(|lines| lines.store(0, Relaxed));
        self.written.store(0, Relaxed);
        let left_out = self.left_out.swap(0, Relaxed);
        if left_out > 0 {
            tracing::warn!(left_out, kind, "too many refusals to log each");
        }
    }
}

impl RefusalLog {
    #[inline]
    pub(super) fn write(
        &self,
        limiter: &Limiter,
        request: &Request<'_>,
        decision: &Decision<'_>,
        trace_id: Ulid,
    ) {
        let (sample, kind) = match request.identity.auth() {
            Auth::Anonymous => (&self.anonymous, "anonymous"),
            _ => (&self.identified, "identified"),
        };
        if sample.has_room(decision.now, kind, || caller_hash(limiter, request)) {
            write_line(request, decision, &limiter.policy().response, trace_id);
        }
    }

    /// Notes an admitted request that the shadow limit of this name would have refused.
    #[cold]
    pub(super) fn write_shadow(&self, limiter: &Limiter, request: &Request<'_>, limit: &str, now: Timestamp) {
        if self.shadow.has_room(now, "shadow", || caller_hash(limiter, request)) {
            let (caller, method, path) =
                (request.caller_name(), request.target.method(), short_path(request));
            tracing::info!(target: "pegel::shadow", limit, caller, method, path, "would have been refused");
        }
    }
}

#[inline]
fn caller_hash(limiter: &Limiter, request: &Request<'_>) -> [u64; 2] {
    let caller = request.caller();
    request.value(caller).map_or_default(|value| limiter.secret().subject(caller, value)).0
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floods_are_bounded_and_leave_room_for_quiet_callers() {
        let sample = Sample::default();
        let lines = |second, caller, refusals| {
            let now = Timestamp::from_seconds(second);
            (0..refusals).filter(|_| sample.has_room(now, "", || [caller, 1])).count()
        };
        let loud: Vec<usize> = (0..50).map(|caller| lines(10, caller, 1_000)).collect();
        assert_eq!(loud[..5], [200, 200, 100, 5, 5]);
        assert_eq!(lines(10, 50, 3), 3);
        let crowd: usize = (51..3_000).map(|caller| lines(10, caller, 1)).sum();
        assert_eq!(loud.iter().sum::<usize>() + 3 + crowd, 1_000);
        assert_eq!(lines(20, 0, 1_000), 200);
    }
}
