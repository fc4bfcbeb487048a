//! What a request may cost, worked out before it is admitted.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue};
use pegel_core::limit::{Limit, Unit};
use pegel_core::model::ModelRequest;
use pegel_core::pricing::{ModelPrice, Pricing, RoutePrice, Unbounded};
use pegel_core::{Check, Decision, Money, Policy, Reason, Refusal, Request, Target, Usage};

use crate::body::{BodyBuffers, BufferedBody};

/// The terms on which a request is metered.
#[derive(Debug)]
pub struct Quote {
    /// A price by route, which a model's usage does not change.
    pub(super) route: Option<RoutePrice>,
    pub(super) call: Option<ModelCall>,
}

/// A call to a model endpoint.
#[derive(Debug)]
pub(super) struct ModelCall {
    pub(super) request: ModelRequest,
    pub(super) price: Option<Arc<ModelPrice>>,
    /// What the hold covers; `None` if no money is held by the model's price.
    pub(super) worst: Option<Usage>,
    is_cap_lowered: bool,
}

impl ModelCall {
    fn new(request: ModelRequest, pricing: &Pricing) -> Self {
        let price = request.model.as_deref().and_then(|name| pricing.model(name)).cloned();
        Self { request, price, worst: None, is_cap_lowered: false }
    }

    fn bound(&mut self) -> Result<(), Refusal> {
        let refuse = |reason, code, message: String| Refusal::new(reason, message).with_code(code);
        let Some(name) = &self.request.model else {
            return Err(refuse(Reason::BadRequest, "missing_model", "The request names no model.".into()));
        };
        let needs_output = self.request.bounds.output != Some(0);
        let Some(price) = self.price.as_ref().filter(|price| price.prices_output || !needs_output) else {
            let message = format!("The model '{name}' has no price, so the budget cannot cover it.");
            return Err(refuse(Reason::Forbidden, "unpriced_model", message));
        };
        if self.request.has_fallbacks {
            let message = "Under a budget, a request cannot name models to fall back on.";
            return Err(refuse(Reason::BadRequest, "unbounded_cost", message.into()));
        }
        self.worst = Some(price.worst_usage(&self.request.bounds).map_err(|unbounded| {
            let message = match unbounded {
                Unbounded::Output => {
                    format!("Under a budget, a request for the model '{name}' needs an output cap.")
                }
                Unbounded::Input => format!(
                    "The request has input that its body does not show, and the price of the model '{name}' \
                     has no max_input_tokens to bound it."
                ),
            };
            refuse(Reason::BadRequest, "unbounded_cost", message)
        })?);
        Ok(())
    }

    /// The highest output cap with which the call would fit into `budget`.
    fn affordable_cap(&self, budget: u64) -> Option<u64> {
        let cap = self.worst.and(self.price.as_ref())?.affordable_output(&self.request.bounds, Money(budget));
        cap.filter(|cap| *cap > self.request.thinking_budget)
    }
}

impl Quote {
    /// Prices a request and tells it what to hold. `None` if there is nothing to meter.
    ///
    /// # Errors
    /// A budget applies, and nothing bounds what the request may cost.
    pub fn new(
        policy: &Policy,
        request: &mut Request<'_>,
        model: Option<ModelRequest>,
        is_upgrade: bool,
    ) -> Result<Option<Box<Self>>, Refusal> {
        let (mut has_budget, mut is_enforced, mut counts_tokens) = (false, false, false);
        for limit in policy.limits_for(request) {
            has_budget |= is_budget(limit);
            is_enforced |= is_budget(limit) && !limit.is_shadow;
            counts_tokens |= limit.unit == Unit::Tokens;
        }
        let call =
            model.filter(|_| has_budget || counts_tokens).map(|model| ModelCall::new(model, &policy.pricing));
        let mut quote = Self { route: None, call };
        if has_budget {
            match quote.price(&policy.pricing, &request.target, is_upgrade) {
                Err(refusal) if is_enforced => return Err(refusal),
                // A shadow budget refuses nothing. For a priced model it holds the least that can be settled.
                Err(_) => {
                    request.spend = Money(quote.call.as_ref().is_some_and(|call| call.price.is_some()).into())
                }
                Ok(()) => request.spend = quote.hold(),
            }
        }
        request.tokens = quote.call.as_ref().map_or(0, |call| call.request.estimated_tokens());
        Ok((quote.call.is_some() || request.spend > Money(0)).then(|| Box::new(quote)))
    }

    fn price(&mut self, pricing: &Pricing, target: &Target<'_>, is_upgrade: bool) -> Result<(), Refusal> {
        let Some(call) = &mut self.call else {
            self.route = Some(pricing.route(target, is_upgrade).ok_or_else(|| unpriced_route(target))?);
            return Ok(());
        };
        self.route = pricing.endpoint_route(target);
        if self.route.is_some() { Ok(()) } else { call.bound() }
    }

    fn hold(&self) -> Money {
        let by_model =
            |call: &ModelCall| Some(call.price.as_ref()?.hold(&call.worst?, call.request.bounds.service));
        self.route.map(RoutePrice::hold).or_else(|| by_model(self.call.as_ref()?)).unwrap_or_default()
    }

    /// What a successful call costs that has used `usage`, and whose upstream has `reported` a cost or not.
    pub fn cost(&self, usage: &Usage, reported: Option<Money>) -> Money {
        let by_model = |call: &ModelCall| Some(call.price.as_ref()?.cost(usage, call.request.bounds.service));
        match self.route {
            Some(RoutePrice::Flat(price)) => price,
            Some(RoutePrice::Reported(hold)) => reported.unwrap_or(hold),
            None => self.call.as_ref().and_then(by_model).unwrap_or_default(),
        }
    }

    /// Lowers the output cap to what is unspent, if a dry run shows that the call costs more. Other calls'
    /// holds do not count: they mostly come back soon, so waiting is better than a truncated answer.
    pub(crate) fn lower_cap(&mut self, dry_run: &Decision<'_>, request: &mut Request<'_>) {
        let Some(call) = &mut self.call else { return };
        let least = refusing_budgets(dry_run).map(unspent).min().filter(|least| *least < request.spend.0);
        if let Some(cap) = least.and_then(|least| call.affordable_cap(least)) {
            (call.request.bounds.output, call.is_cap_lowered) = (Some(cap), true);
            call.worst = call.price.as_ref().and_then(|price| price.worst_usage(&call.request.bounds).ok());
            request.tokens = call.request.estimated_tokens();
            request.spend = self.hold();
        }
    }

    /// Lets an upstream that reports the cost do so in a trailer, whatever the client accepts.
    pub(crate) fn accept_trailers(&self, headers: &mut HeaderMap) {
        if matches!(self.route, Some(RoutePrice::Reported(_))) {
            headers.insert(TE, HeaderValue::from_static("trailers"));
        }
    }

    /// Makes a model's answer readable, and gives the body to forward.
    pub(crate) fn prepare(
        &self,
        headers: &mut HeaderMap,
        body: BufferedBody,
        buffers: &BodyBuffers,
    ) -> Bytes {
        let Some(call) = &self.call else { return body.raw };
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        // As a form, or in another character set, the same bytes could say something else.
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let cap = call.request.bounds.output.filter(|_| call.is_cap_lowered);
        let Some(changed) = call.request.rewritten(&body.decoded, cap) else { return body.raw };
        headers.remove(CONTENT_ENCODING);
        headers.remove(TRANSFER_ENCODING);
        headers.insert(CONTENT_LENGTH, changed.len().into());
        buffers.adopt(changed)
    }
}

/// Words a refusal by a budget: what is unspent, and what would fit. An unread request has no `quote` yet.
pub fn explain_budget(decision: &mut Decision<'_>, quote: Option<&Quote>) {
    let Some(check) = decision.refuser().filter(|check| is_budget(check.limit)) else { return };
    let money = |amount| check.limit.unit.format(amount);
    let (standing, capacity) = (check.standing, check.terms.capacity);
    let mut message = format!("{} of the budget of {} is unspent.", money(unspent(check)), money(capacity));
    if standing.held > 0 {
        message += &format!(" Running requests hold {}.", money(standing.held));
    }
    if quote.is_some() {
        message += &format!(" This request may cost {}.", money(check.terms.cost));
    }
    let hiding = quote.and_then(|quote| quote.call.as_ref()).filter(|call| call.request.bounds.hides_input);
    if let Some(worst) = hiding.and_then(|call| call.worst) {
        message += &format!(
            " That covers {} input tokens, as its body does not show all input: it has media, stored content \
             or a tool that the provider runs.",
            worst.input
        );
    }
    let left = refusing_budgets(decision).map(Check::remaining).fold(check.remaining(), u64::min);
    if let Some(cap) = quote.and_then(|quote| quote.call.as_ref()?.affordable_cap(left)) {
        message += &format!(" An output cap of {cap} tokens would fit.");
    }
    if let Some(refusal) = &mut decision.refusal {
        refusal.message = Some(message.into());
    }
}

fn is_budget(limit: &Limit) -> bool {
    matches!(limit.unit, Unit::Spend(_))
}

fn refusing_budgets<'d>(decision: &'d Decision<'_>) -> impl Iterator<Item = &'d Check<'d>> {
    decision.checks.iter().filter(|check| is_budget(check.limit) && check.refuses())
}

fn unspent(budget: &Check<'_>) -> u64 {
    budget.terms.capacity.saturating_sub(budget.standing.used.saturating_sub(budget.standing.held))
}

fn unpriced_route(target: &Target<'_>) -> Refusal {
    let (method, path) = (target.method(), target.path());
    let message = format!("The route '{method} {path}' has no price, so the budget cannot cover it.");
    Refusal::new(Reason::Forbidden, message).with_code("unpriced_route")
}
