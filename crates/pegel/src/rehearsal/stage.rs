//! A gate whose clock is set by hand, and the way from a call to its decision.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use hashbrown::HashMap;
use pegel_core::limit::{Limit, Unit, Weight};
use pegel_core::model::{Endpoint, ModelRequest};
use pegel_core::{Attribute, Auth, Decision, Identity, Money, Policy, Reason, Refusal, Request, Timestamp};
use pegel_limiter::{Admission, Clock, Limiter, Settlement, Ticket};
use pegel_tower::{Gate, Passage, Quote, explain_budget};

use super::Call;

pub(crate) struct Stage {
    gate: Gate,
    now_us: Arc<AtomicU64>,
    /// The keys file, by id.
    keys: HashMap<String, Identity>,
    is_metered: bool,
}

impl Stage {
    pub(super) fn new(policy: Policy) -> anyhow::Result<Self> {
        let identities = policy.identity.keys.identities();
        let keys = identities.filter_map(|one| Some((one.get("key")?.to_owned(), one.clone()))).collect();
        let is_metered = policy.limits.iter().any(is_metered);
        let now_us = Arc::new(AtomicU64::new(0));
        let time = Arc::clone(&now_us);
        let clock = Clock::from_fn(move || Timestamp::from_micros(time.load(Ordering::Relaxed)));
        let gate = Gate::new(Limiter::ephemeral(policy, clock)?.without_queues(), None)?;
        Ok(Self { gate, now_us, keys, is_metered })
    }

    pub(crate) fn gate(&self) -> &Gate {
        &self.gate
    }

    #[inline]
    pub(crate) fn limiter(&self) -> &Limiter {
        self.gate.limiter()
    }

    #[inline]
    pub(crate) fn policy(&self) -> &Policy {
        self.gate.policy()
    }

    pub(crate) fn has_key(&self, id: &str) -> bool {
        self.keys.contains_key(id)
    }

    #[inline]
    pub(crate) fn set_time(&self, time: Timestamp) {
        self.now_us.store(time.micros(), Ordering::Relaxed);
    }

    /// The call's verified attributes, and what the keys file adds for its key.
    #[inline]
    pub(super) fn identity(&self, call: &Call<'_>) -> Cow<'_, Identity> {
        let on_file = call.attribute("key").and_then(|id| self.keys.get(id));
        let mut identity = on_file.map_or(Cow::Owned(Identity::ANONYMOUS), Cow::Borrowed);
        for (name, value) in &call.attributes {
            let attribute = Attribute::named(name);
            if identity.value(&attribute) != Some(value)
                && self.policy().identity.verified.contains(&attribute)
            {
                identity = Cow::Owned(identity.into_owned().with(name, value));
            }
        }
        identity
    }

    #[inline]
    pub(super) fn request<'r>(&self, call: &'r Call<'_>, identity: &'r Identity) -> Request<'r> {
        let policy = self.policy();
        let mut request = Request { ip: call.ip, ..Request::new(&call.method, &call.path).by(identity) };
        for (name, value) in &call.attributes {
            let attribute = Attribute::named(name);
            let is_model = attribute == Attribute::Model;
            let value =
                if is_model { Some(value.clone()) } else { policy.attributes.normalised(&attribute, value) };
            request.attributes.extend(value.map(|value| (attribute, value)));
        }
        if let Some(work) = &call.work {
            request.bytes = work.size.bytes.unwrap_or(0);
            request.characters = work.size.characters.unwrap_or(0);
            request.items.extend(work.size.items.into_iter().flat_map(|length| {
                let weights = policy.limits.iter().flat_map(|limit| limit.cost.entries());
                weights.filter_map(move |(_, weight)| match weight {
                    Weight::Items(field) => Some((field.into(), length)),
                    Weight::Fixed(_) => None,
                })
            }));
        }
        request
    }

    /// What [`admit`](Self::admit) would decide, if the request gets as far as the limits.
    pub(super) fn dry_run(&self, call: &Call<'_>, request: &mut Request<'_>) -> Option<Decision<'_>> {
        let is_limited = self.spared(call, request).is_none() && self.screen(request, false).is_ok();
        (is_limited && self.quote(call, request).is_ok()).then(|| at_once(self.limiter().dry_run(request)))
    }

    /// Takes the gate's steps in the gate's order. Also gives how the ticket is to be settled.
    #[inline]
    pub(super) fn admit(&self, call: &Call<'_>, request: &mut Request<'_>) -> (Admission<'_>, Settlement) {
        if let Some(passage) = self.spared(call, request) {
            let is_own = self.policy().docs.serves(&call.method, &call.path);
            let admission = match self.screen(request, true) {
                Err(refusal) if !is_own => {
                    let decision = Decision::without_limits(self.limiter().now(), Some(refusal));
                    Admission { decision, ticket: Ticket::default() }
                }
                _ => at_once(self.gate.decide(request, passage)),
            };
            return (admission, Settlement::nothing());
        }
        let quote = match self.screen(request, false).and_then(|()| self.quote(call, request)) {
            Ok(quote) => quote,
            Err(refusal) => {
                return (at_once(self.gate.refuse_early(request, refusal)), Settlement::nothing());
            }
        };
        let mut admission = at_once(self.limiter().admit(request));
        explain_budget(&mut admission.decision, quote.as_deref());
        let (usage, reported) =
            call.work.as_deref().map_or_default(|work| (work.usage(), work.spend.map(Money)));
        let spend = quote.map_or(reported.unwrap_or_default(), |quote| quote.cost(&usage, reported));
        let has_failed = call.status.is_some_and(|status| status >= 400);
        (
            admission,
            if has_failed { Settlement::nothing() } else { Settlement { usage, spend, is_measured: true } },
        )
    }

    /// How a call gets past the policy's limits, if it does.
    #[inline]
    fn spared(&self, call: &Call<'_>, request: &Request<'_>) -> Option<Passage> {
        let policy = self.policy();
        if policy.is_exempt(&request.target) || policy.docs.serves(&call.method, &call.path) {
            return Some(Passage::Exempt);
        }
        call.is_preflight.then_some(Passage::Preflight)
    }

    #[inline]
    fn screen(&self, request: &Request<'_>, is_exempt: bool) -> Result<(), Refusal> {
        let is_identified = request.identity.auth() != Auth::Anonymous;
        if self.policy().identity.required && !is_identified && !is_exempt {
            return Err(Reason::Unauthorized.into());
        }
        self.policy().upstreams.choose(&request.target, is_identified, is_exempt).map(drop)
    }

    /// Tells `request` which tokens and money to hold.
    #[inline]
    fn quote(&self, call: &Call<'_>, request: &mut Request<'_>) -> Result<Option<Box<Quote>>, Refusal> {
        if !self.is_metered || !self.policy().limits_for(request).any(is_metered) {
            return Ok(None);
        }
        let work = call.work.as_deref().cloned().unwrap_or_default();
        let (input, cap) = (work.input_tokens.unwrap_or(0), work.max_tokens.or(work.output_tokens));
        let describe = |endpoint| ModelRequest::of_size(endpoint, call.attribute("model"), input, cap);
        let model = Endpoint::of(&request.target)?.map(describe).transpose()?;
        // Tokens without a model would be free, which only a log has an excuse for.
        let needs_model = work.has_tokens() && work.spend.is_none() && !work.may_lack_model;
        if let Some(unnamed) = model.as_ref().filter(|model| model.model.is_none() && !needs_model) {
            (request.tokens, request.spend) = (unnamed.estimated_tokens(), Money(work.spend.unwrap_or(0)));
            return Ok(None);
        }
        Quote::new(self.policy(), request, model, false)
    }
}

fn is_metered(limit: &Limit) -> bool {
    matches!(limit.unit, Unit::Tokens | Unit::Spend(_))
}

/// The outcome of a call on an ephemeral limiter without queues, which has nothing to wait for.
#[inline]
fn at_once<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("a limiter without store or queues is always ready"),
    }
}
