//! Envoy's rate limit service, and gRPC's health check.

mod description;
mod messages;
mod status;

use std::net::IpAddr;

use bytes::Bytes;
use description::{Description, Entries};
use http::header::ORIGIN;
use http::{HeaderMap, Response, StatusCode};
use messages::{
    Code, Health, HealthCheckRequest, HealthCheckResponse, Pair, RateLimitRequest, RateLimitResponse,
};
use pegel_core::policy::Door;
use pegel_core::{Reason, Request};
use pegel_limiter::JointAdmission;
use pegel_tower::{Exchange, Gate, Passage};

use super::{Fault, Reply, grpc};
use crate::gateway::Live;
use crate::listener::ClientBody;

const SERVICE: &str = "envoy.service.ratelimit.v3.RateLimitService";
const MOST_DESCRIPTORS: usize = 100;
const MOST_ENTRIES: usize = 200;

pub(super) async fn serve(request: http::Request<ClientBody>, peer: IpAddr, live: &Live) -> Reply {
    let (head, body) = request.into_parts();
    let reply = async {
        match head.uri.path().trim_start_matches('/').split_once('/') {
            Some((SERVICE, "ShouldRateLimit")) => {
                live.doors.enter(Door::Envoy, &head, peer, live.policy())?;
                Ok(grpc::send(&should_rate_limit(&live.gate, &grpc::receive(body).await?).await?))
            }
            // Probes carry no token, and the answer tells nothing of any caller.
            Some(("grpc.health.v1.Health", "Check")) => health(&grpc::receive(body).await?, live),
            _ => Err(Fault::new(StatusCode::NOT_IMPLEMENTED, "This method is not served.")),
        }
    };
    reply.await.unwrap_or_else(|fault| grpc::fail(&fault))
}

fn health(request: &HealthCheckRequest, live: &Live) -> Result<Reply, Fault> {
    let status = match &*request.service {
        // envoyproxy/ratelimit calls itself `ratelimit`, and existing probes ask for that.
        SERVICE | "ratelimit" if !live.doors.is_open(Door::Envoy) => Health::NotServing,
        SERVICE | "ratelimit" | "" => Health::Serving,
        _ => return Err(Fault::new(StatusCode::GONE, "There is no such service.")),
    };
    Ok(grpc::send(&HealthCheckResponse { status: status.into() }))
}

fn check(call: &RateLimitRequest) -> Result<(), Fault> {
    if call.domain.is_empty() || call.descriptors.is_empty() {
        return Err(Fault::bad_request("A call needs a domain and a descriptor."));
    }
    let entries: usize = call.descriptors.iter().map(|descriptor| descriptor.entries.len()).sum();
    if call.descriptors.len() > MOST_DESCRIPTORS || entries > MOST_ENTRIES {
        let message =
            format!("A call has at most {MOST_DESCRIPTORS} descriptors and {MOST_ENTRIES} entries.");
        return Err(Fault::bad_request(message));
    }
    if call.descriptors.iter().any(|descriptor| descriptor.limit.is_some() || descriptor.is_negative_hits) {
        let message =
            "A descriptor may have neither `limit` nor `is_negative_hits`; the policy sets all amounts.";
        return Err(Fault::new(StatusCode::NOT_IMPLEMENTED, message));
    }
    Ok(())
}

/// All descriptors describe one request. Each stands for it with its own entries on top of the others'.
async fn should_rate_limit(gate: &Gate, call: &RateLimitRequest) -> Result<RateLimitResponse, Fault> {
    check(call)?;
    let policy = gate.policy();
    let entries: Vec<Entries<'_>> = call.descriptors.iter().map(Entries::of).collect();
    let headers = Entries::headers(&entries);
    let whole = Description::of_all(policy, &entries);
    let mut request = whole.request(gate, &headers);
    let (caller, mut passage) =
        gate.recognise(&mut request, &headers, whole.peer, whole.stated.caller(gate)).await;
    let mut request = request.by(caller.identity());

    let parts: Vec<_> = entries.iter().map(|own| whole.with(policy, own)).collect();
    let callers: Vec<_> = parts.iter().map(|part| part.stated.caller(gate)).collect();
    let mut requests = Vec::with_capacity(parts.len());
    for (((part, own_caller), own), descriptor) in
        parts.iter().zip(&callers).zip(&entries).zip(&call.descriptors)
    {
        let mut described =
            part.request(gate, &headers).by(own_caller.as_ref().unwrap_or(&caller).identity());
        described.cost = descriptor.hits_addend.or((call.hits_addend > 0).then_some(call.hits_addend.into()));
        if let (Err(refusal), Passage::Limited) = (part.stated.choose(policy, &mut described), &passage) {
            passage = Passage::Refused(refusal.into());
        }
        own.name(policy, &call.domain, &mut described);
        described.attributes.extend_from_slice(&request.attributes);
        requests.push(described);
    }

    let JointAdmission { admission, checks_of } = match passage {
        Passage::Limited => gate.limiter().admit_together(&requests).await,
        other => JointAdmission { admission: gate.decide(&mut request, other).await, checks_of: Vec::new() },
    };
    let statuses = status::of_each(&admission.decision, &checks_of, &parts, &requests);
    Ok(RateLimitResponse { statuses, ..respond(gate, &request, &requests, admission.decision, &headers)? })
}

fn respond(
    gate: &Gate,
    request: &Request<'_>,
    parts: &[Request<'_>],
    decision: pegel_core::Decision<'_>,
    headers: &HeaderMap,
) -> Result<RateLimitResponse, Fault> {
    let mut exchange = Exchange::new(gate, request, decision, headers.get(ORIGIN));
    exchange.parts = parts;
    let mut response = Response::default();
    let mut code = Code::Ok;
    if exchange.decision.is_admitted() {
        exchange.passed(response.headers_mut());
    } else {
        (response, code) = (exchange.refused(), Code::OverLimit);
    }
    // Envoy's `failure_mode_deny` decides what becomes of a request that could not be decided.
    if exchange.decision.refusal.as_ref().is_some_and(|refusal| refusal.reason == Reason::Unavailable) {
        let message = gate.policy().response.message(&exchange.decision).unwrap_or_default();
        return Err(Fault::new(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    let pairs = response.headers().iter().map(|(name, value)| Pair {
        key: Bytes::copy_from_slice(name.as_ref()),
        value: Bytes::copy_from_slice(value.as_bytes()),
    });
    Ok(RateLimitResponse {
        overall_code: code.into(),
        statuses: Vec::new(),
        response_headers_to_add: pairs.collect(),
        raw_body: response.into_body(),
    })
}
