//! The paths of `[docs]`, which the gateway answers by itself: the page on limits, and a caller's usage.

use std::net::IpAddr;

use bytes::Bytes;
use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_REQUEST_HEADERS, CACHE_CONTROL, CONTENT_SECURITY_POLICY,
    CONTENT_TYPE, ORIGIN,
};
use http::request::Parts;
use http::{HeaderValue, Method, Response};
use pegel_core::limit::{Condition, Limit, Rule, UNLIMITED, Unit};
use pegel_core::policy::Docs;
use pegel_core::{Attribute, Auth, Check, Decision, Money, Policy, Reason, Request, Timestamp};
use pegel_tower::{Exchange, Gate};
use serde_json::{Value, json};

use super::Live;
use crate::page;

#[derive(Clone, Copy)]
pub(super) enum OwnPath {
    Page,
    Usage,
}

impl OwnPath {
    #[inline]
    pub(super) fn of<B>(request: &http::Request<B>, docs: &Docs) -> Option<Self> {
        let path = request.uri().path();
        docs.serves(request.method().as_str(), path)
            .then(|| if docs.page.as_deref() == Some(path) { Self::Page } else { Self::Usage })
    }

    pub(super) async fn answer(self, head: Parts, peer: IpAddr, live: &Live) -> Response<Bytes> {
        let policy = live.policy();
        let mut response = match self {
            _ if head.method == Method::OPTIONS => {
                let mut response = Response::default();
                let asked = head.headers.get(ACCESS_CONTROL_REQUEST_HEADERS);
                response
                    .headers_mut()
                    .extend(asked.map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names.clone())));
                response
            }
            Self::Page => {
                let html =
                    live.page.get_or_init(|| page::document(policy, policy.docs.language).html().into());
                answer(html.clone(), "text/html; charset=utf-8", "max-age=60")
            }
            Self::Usage => usage(&head, peer, &live.gate).await,
        };
        head.headers.get(ORIGIN).inspect(|origin| policy.cors.allow(origin, response.headers_mut()));
        response
    }
}

fn answer(body: Bytes, media_type: &'static str, caching: &'static str) -> Response<Bytes> {
    let mut response = Response::new(body);
    let security = "default-src 'none'; style-src 'unsafe-inline'";
    let headers = [(CONTENT_TYPE, media_type), (CACHE_CONTROL, caching), (CONTENT_SECURITY_POLICY, security)];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn usage(head: &Parts, peer: IpAddr, gate: &Gate) -> Response<Bytes> {
    let (limiter, policy) = (gate.limiter(), gate.policy());
    let ip = gate.identifier().client(peer, &head.headers);
    let request = Request::new(head.method.as_str(), head.uri.path()).from_address(ip);
    let refused = |decision| Exchange::new(gate, &request, decision, None).refused();
    let guarded = limiter.guard(Docs::GUARD, &request).await.decision;
    if !guarded.is_admitted() {
        return refused(guarded);
    }
    let caller = gate.identifier().identify(&head.headers, peer, ip).await.and_then(|caller| {
        let is_missing = policy.identity.required && caller.identity().auth() == Auth::Anonymous;
        if is_missing { Err(Reason::Unauthorized.into()) } else { Ok(caller) }
    });
    let caller = match caller {
        Ok(caller) => caller,
        Err(refusal) => return refused(Decision::without_limits(limiter.now(), Some(refusal))),
    };
    let asking = request.clone().by(caller.identity());
    let limits = policy.limits.iter().filter(|limit| is_shown(limit, &asking, policy));
    let decision = limiter.dry_run_on(limits, &asking).await;
    // The store has failed.
    if !decision.is_admitted() && decision.refused_by.is_none() {
        return refused(decision);
    }
    let limits: Vec<Value> = decision.checks.iter().map(|check| standing(check, decision.now)).collect();
    let body =
        json!({ "caller": asking.caller_name(), "plan": asking.identity.get("plan"), "limits": limits });
    answer(body.to_string().into(), "application/json", "no-store")
}

/// Whether the limit can apply to this caller on some route, with a counter that the caller's identity selects.
fn is_shown(limit: &Limit, request: &Request<'_>, policy: &Policy) -> bool {
    let is_chosen = |attribute: &Attribute| {
        *attribute == Attribute::Model || policy.attributes.all().any(|own| own == attribute)
    };
    let may_be_met = |condition: &Condition| is_chosen(&condition.attribute) || condition.is_met(request);
    // Attempts would tell of other people's failures.
    !limit.is_shadow
        && limit.unit != Unit::Attempts
        && !limit.per.attributes().iter().any(is_chosen)
        && limit.when.iter().all(may_be_met)
        && (limit.unless.is_empty() || !limit.unless.iter().all(|condition| condition.is_met(request)))
}

/// Money is a decimal in a string. What is unlimited or has no meaning is null.
fn standing(check: &Check<'_>, now: Timestamp) -> Value {
    let Check { limit, terms, standing, .. } = check;
    let currency = if let Unit::Spend(currency) = &limit.unit { Some(currency) } else { None };
    let amount = |amount: u64| if currency.is_some() { json!(Money(amount)) } else { json!(amount) };
    let is_bounded = terms.capacity != UNLIMITED;
    let resets = limit.rule.window().is_some() && standing.resets_at > now;
    json!({
        "name": limit.name,
        "unit": limit.unit.field(),
        "currency": currency,
        "routes": limit.routes,
        "window": limit.rule.window(),
        "limit": is_bounded.then(|| amount(terms.amount)),
        "burst": (is_bounded && matches!(limit.rule, Rule::Bucket(_))).then_some(terms.capacity),
        "used": check.has_counter().then(|| amount(standing.used)),
        "remaining": (is_bounded && check.has_counter()).then(|| amount(check.remaining())),
        "resets_at": resets.then(|| Timestamp::from_seconds(standing.resets_at.seconds_up()).to_string()),
    })
}
