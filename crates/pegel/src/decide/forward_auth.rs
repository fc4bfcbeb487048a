//! Forward auth: a proxy sends a request's headers, and lets it pass on a 2xx.

use std::net::IpAddr;

use bytes::Bytes;
use http::header::ORIGIN;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use pegel_core::Request;
use pegel_tower::{Exchange, Gate};

use super::Fault;

const METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
const URI: HeaderName = HeaderName::from_static("x-forwarded-uri");
const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// The proxy hands a refusal to the client as it is.
    Relayed,
    /// nginx drops the body, and turns any status but 401 and 403 into 500.
    Nginx,
}

impl Dialect {
    pub(super) fn at(path: &str) -> Option<Self> {
        match path.strip_prefix("/v1/forward-auth")? {
            "" => Some(Self::Relayed),
            "/nginx" => Some(Self::Nginx),
            _ => None,
        }
    }
}

pub(super) async fn decide(
    gate: &Gate,
    headers: &HeaderMap,
    proxy: IpAddr,
    dialect: Dialect,
) -> Result<Response<Bytes>, Fault> {
    // A path may hold bytes that are no UTF-8, and a client must not be able to cause a fault.
    let method = String::from_utf8_lossy(only(headers, &METHOD)?);
    let uri = String::from_utf8_lossy(only(headers, &URI)?);
    let ip = gate.policy().address.client(proxys_peer(headers)?, headers);
    let mut request = Request::new(&method, &uri).from_address(ip);
    let (caller, passage) = gate.recognise(&mut request, headers, Some(proxy), None).await;
    let mut request = request.by(caller.identity());
    let decision = gate.decide(&mut request, passage).await.decision;

    let mut exchange = Exchange::new(gate, &request, decision, headers.get(ORIGIN));
    if !exchange.decision.is_admitted() {
        let refusal = exchange.refused();
        return Ok(if dialect == Dialect::Nginx { packed_for_nginx(refusal) } else { refusal });
    }
    let mut response = Response::default();
    exchange.passed(response.headers_mut());
    response.headers_mut().extend(caller.headers().iter().cloned());
    Ok(response)
}

fn only<'h>(headers: &'h HeaderMap, name: &HeaderName) -> Result<&'h [u8], Fault> {
    let mut lines = headers.get_all(name).iter();
    let line = lines.next().filter(|line| !line.is_empty() && lines.next().is_none());
    line.map(HeaderValue::as_bytes)
        .ok_or_else(|| Fault::bad_request(format!("The proxy must set one {name}.")))
}

/// The calling proxy is trusted, so the last hop counts even if `trusted_proxies` does not list it.
fn proxys_peer(headers: &HeaderMap) -> Result<IpAddr, Fault> {
    let line = headers.get_all(FOR).iter().next_back();
    let hop = line.and_then(|line| line.as_bytes().rsplit(|&byte| byte == b',').next());
    hop.and_then(|hop| str::from_utf8(hop).ok()?.trim().parse().ok())
        .ok_or_else(|| Fault::bad_request(format!("The proxy must end {FOR} with its client's address.")))
}

/// A 403 whose headers hold the real status and body.
fn packed_for_nginx(mut refusal: Response<Bytes>) -> Response<Bytes> {
    let status = std::mem::replace(refusal.status_mut(), StatusCode::FORBIDDEN);
    let body = std::mem::take(refusal.body_mut());
    let one_line: Vec<u8> =
        body.iter().map(|&byte| if byte.is_ascii_control() { b' ' } else { byte }).collect();
    refusal.headers_mut().insert("pegel-status", status.as_u16().into());
    if let Ok(body) = one_line.try_into() {
        refusal.headers_mut().insert("pegel-body", body);
    }
    refusal
}
