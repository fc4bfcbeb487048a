//! What calls cost: prices by model and by route.

mod model;
mod section;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use hashbrown::HashMap;
pub use model::{Bounds, ModelPrice, Service, Tier, Unbounded};
pub use section::{PricingSection, ReadOn};

use crate::{Money, RouteTable, Target};

type Models = HashMap<Box<str>, Arc<ModelPrice>>;

/// The prices of a policy.
#[derive(Clone, Debug, Default)]
pub struct Pricing {
    currency: Option<String>,
    models: Models,
    has_free_model: bool,
    routes: RouteTable<RoutePrice>,
    /// The routes without a final `/*`.
    exact_routes: RouteTable<RoutePrice>,
    /// Whether a call that the budget cannot cover gets a lower output cap instead of a refusal.
    pub lowers_output_cap: bool,
    /// How long and how many answers are read on after their clients left.
    pub read_on: ReadOn,
}

/// The price of a call to a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoutePrice {
    /// Every call costs this much.
    Flat(Money),
    /// The upstream reports the cost. This much is held until it does.
    Reported(Money),
}

impl RoutePrice {
    /// What to reserve before the call.
    pub fn hold(self) -> Money {
        let (Self::Flat(amount) | Self::Reported(amount)) = self;
        amount
    }
}

impl Pricing {
    /// The currency of all prices; `None` if the policy has no prices.
    pub fn currency(&self) -> Option<&str> {
        self.currency.as_deref()
    }

    /// How many model names have a price.
    pub fn model_count(&self) -> usize {
        self.models.len()
    }

    /// The price of a model, by the name that a request gives it.
    pub fn model(&self, name: &str) -> Option<&Arc<ModelPrice>> {
        self.models.get(name).or_else(|| {
            // `ft:BASE:ORGANISATION:SUFFIX:ID` costs what the table says of `ft:BASE`.
            let (base, _) = name.strip_prefix("ft:")?.split_once(':')?;
            self.models.get(&name[.."ft:".len() + base.len()])
        })
    }

    /// The routes that have a price, most specific first.
    pub fn routes(&self) -> &RouteTable<RoutePrice> {
        &self.routes
    }

    /// The price of a request that is not for a model endpoint; `None` if it has none.
    ///
    /// Reading is free unless a route says otherwise. A connection `upgrade` is no mere read.
    pub fn route(&self, target: &Target<'_>, is_upgrade: bool) -> Option<RoutePrice> {
        let is_read = !is_upgrade && matches!(target.method(), "GET" | "HEAD" | "OPTIONS");
        dearest(&self.routes, target, is_read.then_some(RoutePrice::Flat(Money(0))))
    }

    /// Whether a request whose body is still unread may turn out to cost nothing, or to have no price.
    pub fn may_be_free(&self, target: &Target<'_>, is_model_call: bool) -> bool {
        let price = if is_model_call { self.endpoint_route(target) } else { self.route(target, false) };
        price.map_or(self.has_free_model || !is_model_call, |price| price.hold() == Money(0))
    }

    /// The route price that replaces the model's on a model endpoint. A route that ends in `/*` never does,
    /// so that a cheap catch-all cannot give models away.
    pub fn endpoint_route(&self, target: &Target<'_>) -> Option<RoutePrice> {
        dearest(&self.exact_routes, target, None)
    }
}

/// The dearest price of any reading of the path, if each reading has one.
fn dearest(
    routes: &RouteTable<RoutePrice>,
    target: &Target<'_>,
    otherwise: Option<RoutePrice>,
) -> Option<RoutePrice> {
    routes.candidates(target).try_fold(RoutePrice::Flat(Money(0)), |dearest, candidate| {
        let price = candidate.copied().or(otherwise)?;
        Some(if price.hold() >= dearest.hold() { price } else { dearest })
    })
}
