//! `[idempotency]`: where a repeated request is answered from the first one's record.

use http::Method;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Context, OneOrMany};
use crate::limit::{Condition, Pattern, Rule};
use crate::{Attribute, Auth, ByteSize, Per, Route, Span, Target};

const LARGEST_STORE: ByteSize = ByteSize(1 << 40);

/// Requests with the same `Idempotency-Key` run once.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct IdempotencySection {
    /// Where keys are honoured. Default: everywhere. GET, HEAD, OPTIONS and TRACE never have keys.
    routes: Option<OneOrMany<Route>>,
    /// Where they are not, such as routes whose answers hold secrets.
    except: OneOrMany<Route>,
    /// Answer 400 to a request on these routes that has no key.
    required: bool,
    /// How long a key is remembered. Default: "24h".
    keep: Option<Span>,
    /// The largest answer that is kept for replay. Default: "1 MiB".
    max_answer: Option<ByteSize>,
    /// What one caller's records may take. Default: "64 MiB".
    max_per_caller: Option<ByteSize>,
    /// What all records may take. Default: "1 GiB".
    max_total: Option<ByteSize>,
}

/// Where idempotency keys are honoured, and what their records may take.
#[derive(Clone, Debug)]
pub struct IdempotencyPolicy {
    /// Where keys are honoured. `None` is everywhere.
    pub routes: Option<Vec<Route>>,
    /// Where they are not.
    pub except: Vec<Route>,
    /// Whether a request without a key gets 400.
    pub required: bool,
    /// How long a key is remembered.
    pub keep: Span,
    /// The largest answer that is kept.
    pub max_answer: ByteSize,
}

impl IdempotencyPolicy {
    /// The guard that counts the bytes of records, for as long as they are kept.
    pub const GUARD: &str = "idempotency";
    /// What a record takes besides its answer.
    pub const RECORD_OVERHEAD: u64 = 256;

    /// What a record may take at most.
    pub fn largest_record(&self) -> u64 {
        self.max_answer.0.saturating_add(Self::RECORD_OVERHEAD)
    }

    /// Whether a key is honoured on this request. No spelling of an excepted route has its answer stored.
    pub fn covers(&self, target: &Target<'_>) -> bool {
        let has_match = |routes: &[Route]| routes.iter().any(|route| route.may_match(target));
        !is_safe(target.method()) && self.routes.as_deref().is_none_or(has_match) && !has_match(&self.except)
    }
}

fn is_safe(method: &str) -> bool {
    Method::from_bytes(method.as_bytes()).is_ok_and(|method| method.is_safe())
}

impl IdempotencySection {
    pub(crate) fn compile(self, context: &mut Context<'_>) -> IdempotencyPolicy {
        let policy = IdempotencyPolicy {
            routes: self.routes.map(|routes| routes.0),
            except: self.except.0,
            required: self.required,
            keep: self.keep.unwrap_or(Span::from_seconds(24 * 3_600)),
            max_answer: self.max_answer.unwrap_or(ByteSize(1 << 20)),
        };
        for (index, route) in policy.routes.iter().flatten().enumerate() {
            if route.method().is_some_and(is_safe) {
                let message = format!("`{route}` changes nothing, so it needs no idempotency key");
                context.problem(&["idempotency", "routes", &index.to_string()], message);
            }
        }
        if policy.keep < Span::from_seconds(1) {
            context.problem(&["idempotency", "keep"], "keys must be kept for at least a second");
        }
        let per_caller = self.max_per_caller.unwrap_or(ByteSize(64 << 20));
        let total = self.max_total.unwrap_or(ByteSize(1 << 30));
        if policy.largest_record() > per_caller.0.min(total.0 / 2) {
            let message = format!("there is no room for one answer of {}", policy.max_answer);
            context
                .problem(&["idempotency"], message)
                .blame_key()
                .help("`max_answer` must be below `max_per_caller`, and below half of `max_total`");
        }
        if total.max(per_caller) > LARGEST_STORE {
            context
                .problem(&["idempotency"], format!("records may take {LARGEST_STORE} at most"))
                .blame_key();
        }
        declare_guard(per_caller, total, policy.keep, context);
        policy
    }
}

fn declare_guard(per_caller: ByteSize, total: ByteSize, keep: Span, context: &mut Context<'_>) {
    let (guard, rule) = (IdempotencyPolicy::GUARD, || Rule::Sliding(keep));
    context.guard(guard, "idempotency-caller", Per::new([Attribute::Caller]), per_caller.0, rule());
    context.guard(guard, "idempotency-total", Per::new([]), total.0, rule());
    // Addresses are cheap, so anonymous callers must not be able to take all the room.
    let is_anonymous =
        Condition { attribute: Attribute::Auth, values: vec![Pattern::Text(Auth::Anonymous.name().into())] };
    context.guard(guard, "idempotency-anonymous", Per::new([]), total.0 / 2, rule()).when.push(is_anonymous);
}
