//! The policy file as a whole: its sections, and the order in which they are compiled.

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::address::Network;
use super::attributes::AttributesSection;
use super::cors::CorsSection;
use super::docs::Docs;
use super::header_name::Header;
use super::idempotency::IdempotencySection;
use super::identity::IdentitySection;
use super::limits::{LimitSection, PlanSection, Scope, apply_plans};
use super::store::StoreSection;
use super::upstreams::UpstreamsSection;
use super::webhooks::WebhooksSection;
use super::{AddressPolicy, Admin, Context, Decide, OneOrMany, Policy, Server};
use crate::limit::Limit;
use crate::pricing::PricingSection;
use crate::route::Sieve;
use crate::style::ResponseSection;
use crate::{Attribute, Route};

const MOST_LIMITS: usize = 10_000;

/// Rate limits, quotas and money budgets for an HTTP API.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "Pegel policy")]
pub(super) struct PolicyFile {
    /// The zone of calendar days, weeks and months, such as "Europe/Berlin". Default: UTC.
    time_zone: Option<String>,
    /// The addresses and networks whose forwarding headers count.
    trusted_proxies: Option<Vec<Network>>,
    /// The header in which they name the client. Default: X-Forwarded-For.
    client_ip_header: Option<Header>,
    /// Routes that are never limited and need no credential.
    exempt: OneOrMany<Route>,
    /// Budgets whose spend so far is given up, because they were removed or now count differently.
    dropped: OneOrMany<String>,
    server: Server,
    admin: Admin,
    decide: Decide,
    store: StoreSection,
    upstreams: UpstreamsSection,
    identity: IdentitySection,
    attributes: AttributesSection,
    /// The limits, by name. Usage is kept under the name.
    limits: IndexMap<String, LimitSection>,
    /// Other amounts for callers whose `plan` has this name.
    plans: IndexMap<String, PlanSection>,
    response: ResponseSection,
    cors: CorsSection,
    docs: Docs,
    pricing: PricingSection,
    idempotency: Option<IdempotencySection>,
    webhooks: WebhooksSection,
}

impl PolicyFile {
    /// `None` only with a problem in `context`.
    pub(super) fn compile(self, context: &mut Context<'_>) -> Option<Policy> {
        let time_zone = time_zone(self.time_zone.as_deref(), context);
        let plans: Vec<&str> = self.plans.keys().map(String::as_str).collect();
        let address = AddressPolicy::new(self.trusted_proxies.as_deref(), self.client_ip_header);
        let identity = self.identity.compile(&plans, &address, context);
        let attributes = self.attributes.compile(&identity.verified, context);
        let pricing = self.pricing.compile(context);
        let idempotency = self.idempotency.map(|section| section.compile(context));
        let (server, store) = (self.server.compile(context), self.store.compile(context));
        let upstreams = self.upstreams.compile(context);
        let decide = self.decide.compile(context);
        let docs = self.docs.compile(context);
        self.cors.declare_guard(context);

        let defined = identity.verified.iter().chain(attributes.all()).cloned();
        let scope = Scope {
            zone: &time_zone,
            currency: pricing.currency(),
            plans,
            attributes: defined.chain(Attribute::DERIVED).chain(decide.descriptors.attributes()).collect(),
            body_attributes: attributes.in_body().cloned().chain([Attribute::Model]).collect(),
            request_attributes: &attributes,
        };
        let mut limits = limits(self.limits, &self.plans, &scope, context)?;
        identity.check_spellings(&limits, context);
        if limits.iter().any(Limit::reads_body) {
            server.declare_decoding_guard(context);
        }
        let mut guards = std::mem::take(&mut context.guards);
        number(limits.iter_mut().chain(guards.iter_mut().map(|(_, guard)| guard)));
        let all: Vec<&Limit> = limits.iter().chain(guards.iter().map(|(_, guard)| guard)).collect();
        let (admin, webhooks) = (self.admin.compile(context), self.webhooks.compile(&limits, context));
        let response = self.response.compile(&all, context)?;
        let policy = Policy {
            cors: self.cors.compile(&response, &limits, context)?,
            body_readers: limits.iter().filter(|limit| limit.reads_body()).map(|limit| limit.index).collect(),
            sieve: Sieve::new(limits.iter().map(|limit| &limit.routes[..])),
            plan_indices: self.plans.keys().cloned().zip(0..).collect(),
            plans: self.plans.into_keys().collect(),
            exempt: self.exempt.0,
            dropped: self.dropped.0,
            files: std::mem::take(&mut context.files),
            time_zone,
            address,
            server,
            admin,
            webhooks,
            decide,
            store,
            upstreams,
            identity,
            attributes,
            limits,
            guards,
            response,
            docs,
            pricing,
            idempotency,
        };
        policy.check_doors(context);
        Some(policy)
    }
}

fn time_zone(name: Option<&str>, context: &mut Context<'_>) -> TimeZone {
    let Some(name) = name else { return TimeZone::UTC };
    TimeZone::get(name).unwrap_or_else(|_| {
        let known: Vec<String> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let nearest = super::closest(name, known.iter().map(String::as_str)).unwrap_or("Europe/Berlin");
        let problem = context.problem(&["time_zone"], format!("there is no time zone {name:?}"));
        problem.help(format!("write an IANA name such as {nearest:?}"));
        TimeZone::UTC
    })
}

fn limits(
    sections: IndexMap<String, LimitSection>,
    plans: &IndexMap<String, PlanSection>,
    scope: &Scope<'_>,
    context: &mut Context<'_>,
) -> Option<Vec<Limit>> {
    if sections.len() > MOST_LIMITS {
        context.problem(&["limits"], format!("a policy has at most {MOST_LIMITS} limits"));
        return None;
    }
    let declared: Vec<String> = sections.keys().cloned().collect();
    let compiled = sections.into_iter().filter_map(|(name, section)| section.compile(&name, scope, context));
    let mut limits: Vec<Limit> = compiled.collect();
    apply_plans(plans, &declared, &mut limits, context);
    let mut taken: Vec<&String> = declared.iter().collect();
    for (limit, earlier) in limits.iter().filter_map(|limit| Some((limit, limit.renamed_from.as_ref()?))) {
        if taken.contains(&earlier) {
            let message = format!("another limit already has the usage of `{earlier}`");
            context.problem(&["limits", &limit.name, "renamed_from"], message);
        }
        taken.push(earlier);
    }
    (limits.len() == declared.len()).then_some(limits)
}

fn number<'l>(limits: impl Iterator<Item = &'l mut Limit>) {
    let mut groups = Vec::new();
    for (index, limit) in limits.enumerate() {
        limit.index = index;
        limit.per_group = groups.iter().position(|per| *per == limit.per).unwrap_or_else(|| {
            groups.push(limit.per.clone());
            groups.len() - 1
        });
    }
}
