//! The tokens and money that a check holds, and what its outcome makes of them.

use pegel_core::limit::Rule;
use pegel_core::pricing::{Bounds, Pricing, Service};
use pegel_core::{Attribute, Money, Policy, Reason, Refusal, Request, Usage, Value};
use pegel_limiter::Settlement;
use serde::{Deserialize, Serialize};

use super::form::{Check, Outcome};

#[derive(Serialize, Deserialize)]
pub(super) struct Hold {
    usage: Usage,
    spend: Money,
    /// The model that prices the real usage. `None` where the route has a price.
    model: Option<String>,
}

impl Hold {
    /// Tells `request` what to hold. `None` if no limit counts tokens or money.
    ///
    /// # Errors
    /// A budget applies, and nothing bounds what the request may cost.
    #[inline]
    pub(super) fn place(
        check: &Check<'_>,
        policy: &Policy,
        request: &mut Request<'_>,
    ) -> Result<Option<Box<Self>>, Refusal> {
        let needs = policy.needs(request);
        if !needs.tokens && !needs.spend {
            return Ok(None);
        }
        let model = match request.value(&Attribute::Model) {
            Some(Value::Text(name)) if policy.pricing.endpoint_route(&request.target).is_none() => Some(name),
            _ => None,
        };
        let mut spend = Money(0);
        if needs.spend {
            let is_enforced = policy
                .limits_for(request)
                .any(|limit| matches!(limit.rule, Rule::Spend(_)) && !limit.is_shadow);
            let worst = check.spend.map_or_else(|| worst_cost(check, &policy.pricing, request, model), Ok);
            spend = if is_enforced { worst? } else { worst.unwrap_or_default() };
        }
        let usage = check.usage.as_deref().copied().unwrap_or_default();
        let hold = Self { usage, spend, model: model.map(str::to_owned) };
        // A charge of nothing cannot be settled. A free route that states nothing needs no settlement.
        if check.spend.is_some() || check.usage.is_some() || model.is_some() {
            spend = spend.max(Money(1));
        }
        (request.tokens, request.spend) = (usage.tokens().max(1), spend);
        Ok(Some(Box::new(hold)))
    }

    pub(super) fn has_money(&self) -> bool {
        self.spend > Money(0)
    }

    /// `None` if the outcome says nothing of usage.
    pub(super) fn settlement(&self, outcome: &Outcome, pricing: &Pricing) -> Option<Settlement> {
        if outcome.usage.is_none() && outcome.spend.is_none() {
            return None;
        }
        let by_model =
            || Some(pricing.model(self.model.as_ref()?)?.cost(&outcome.usage?, Service::default()));
        let measured = outcome.spend.or_else(by_model);
        Some(Settlement {
            usage: outcome.usage.unwrap_or(self.usage),
            spend: measured.unwrap_or(self.spend),
            is_measured: measured.is_some() || self.spend == Money(0),
        })
    }
}

fn worst_cost(
    check: &Check<'_>,
    pricing: &Pricing,
    request: &Request<'_>,
    model: Option<&str>,
) -> Result<Money, Refusal> {
    let refusal = |reason, code, what: String| {
        let message = format!("{what}, so the budget cannot cover this request.");
        Refusal::new(reason, message).with_code(code)
    };
    let Some(name) = model else {
        let what = "The route has no price and the check states no `model` or `spend`";
        let price = pricing.route(&request.target, false);
        return Ok(price.ok_or_else(|| refusal(Reason::Forbidden, "unpriced_route", what.into()))?.hold());
    };
    let price = pricing.model(name).ok_or_else(|| {
        refusal(Reason::Forbidden, "unpriced_model", format!("The model '{name}' has no price"))
    })?;
    let fullest = || price.worst_usage(&Bounds { hides_input: true, ..Bounds::default() }).ok();
    let worst = check.usage.as_deref().copied().or_else(fullest).ok_or_else(|| {
        refusal(Reason::BadRequest, "unbounded_cost", format!("No `usage` bounds the model '{name}'"))
    })?;
    Ok(price.hold(&worst, Service::default()))
}
