//! Sends admitted requests to the upstreams. Each worker has its own `Proxy`, so nothing here is contended.

mod body;
mod dial;
mod fault;
mod headers;
mod http1;
mod http2;
mod inbound;
mod origin;
mod service;
mod spare;

use std::future::Future;
use std::sync::Arc;

pub(crate) use body::Download;
use body::Upload;
pub(crate) use dial::OpenSockets;
use dial::Protocol;
use headers::Trust;
use http::header::{TRANSFER_ENCODING, UPGRADE};
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use http_body::Body;
use hyper::upgrade::OnUpgrade;
pub(crate) use inbound::{normalise, take_websocket};
use pegel_core::policy::Policy;
use pegel_core::{Reason, Refusal};
use pegel_tower::{Failure, RequestBody, grpc};
use percent_encoding::percent_decode_str;
use service::Service;

use crate::listener::{Client, ClientBody};

pub(crate) struct Proxy {
    /// In the order of the policy's upstreams.
    services: Box<[Arc<Service>]>,
}

/// What the proxy must know of a request beyond its message.
pub(crate) struct Passage<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) client: &'a Client,
    pub(crate) websocket: Option<OnUpgrade>,
}

impl Proxy {
    /// Upstreams that are the same in `earlier` keep their connections.
    pub(crate) fn new(
        policy: &Policy,
        earlier: Option<&Self>,
        sockets: &OpenSockets,
    ) -> anyhow::Result<Self> {
        let services = policy.upstreams.iter().map(|settings| {
            match earlier.iter().flat_map(|proxy| &proxy.services).find(|it| it.settings == *settings) {
                Some(service) => Ok(Arc::clone(service)),
                None => Service::new(settings, sockets).map(Arc::new),
            }
        });
        Ok(Self { services: services.collect::<Result<_, _>>()? })
    }

    pub(crate) fn close_unused(&self) {
        self.services.iter().flat_map(|service| &service.origins).for_each(origin::Origin::close_unused);
    }

    /// Sends a request to the upstream with that index.
    #[inline]
    pub(crate) fn forward(
        &self,
        request: Request<RequestBody<ClientBody>>,
        upstream: Option<usize>,
        passage: Passage<'_>,
    ) -> impl Future<Output = Result<Response<Download>, Failure>> + Send + use<> {
        let mut request = request.map(Upload::new);
        let service = upstream.map(|index| Arc::clone(&self.services[index]));
        let protocol = service.as_ref().map(|service| prepare(&mut request, service, &passage));
        let websocket = passage.websocket;
        async move {
            let Some((service, protocol)) = service.zip(protocol) else {
                return Err(Failure { refusal: Reason::NotFound.into(), was_sent: false });
            };
            let mut response = service.send(request, protocol).await?;
            match receive(&mut response, websocket, service.settings.is_guarded()) {
                Ok(()) => Ok(response),
                Err(problem) => {
                    Err(Failure { refusal: Refusal::new(Reason::BadGateway, problem), was_sent: true })
                }
            }
        }
    }
}

/// Makes the client's request into the upstream's, and says over which protocol it goes.
#[inline]
fn prepare(request: &mut Request<Upload>, service: &Service, passage: &Passage<'_>) -> Protocol {
    let Passage { policy, client, websocket } = passage;
    let is_http2 = (service.settings.http2 || grpc::is_call(request.version(), request.headers()))
        && websocket.is_none();
    let version = request.version();
    let has_unknown_length = request.body().size_hint().exact().is_none();
    let trust = match (service.settings.is_guarded(), policy.address.trusts(client.ip)) {
        (true, _) => Trust::Provider,
        (false, true) => Trust::Proxy,
        (false, false) => Trust::Client,
    };
    headers::for_upstream(request.headers_mut(), version, client, trust);
    if trust == Trust::Provider {
        for name in policy.identity.credential_headers() {
            request.headers_mut().remove(name);
        }
        request.headers_mut().extend(service.settings.headers.clone());
        clean_query(request.uri_mut());
    } else if !service.preserves_host {
        headers::note_original_host(request.headers_mut());
    }
    if websocket.is_some() {
        headers::mark_as_websocket(request.headers_mut());
    }
    if has_unknown_length && !is_http2 {
        // hyper would otherwise drop the body of a GET.
        request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if is_http2 { Protocol::Http2 } else { Protocol::Http1 }
}

/// Google's clients can send their key as `?key=`. Its calls of the form `/model:verb` also take parameters that
/// change the method, or cut the usage out of the answer.
fn clean_query(target: &mut Uri) {
    let is_unwanted = |pair: &str| {
        let name = percent_decode_str(pair.split('=').next().unwrap_or("")).decode_utf8_lossy();
        let is_steering = name == "fields" || (name.starts_with('$') && name != "$alt");
        matches!(&*name, "key" | "access_token") || (is_steering && target.path().contains(':'))
    };
    let Some(query) = target.query().filter(|query| query.split('&').any(is_unwanted)) else { return };
    let kept: Vec<&str> = query.split('&').filter(|pair| !is_unwanted(pair)).collect();
    let separator = if kept.is_empty() { "" } else { "?" };
    if let Ok(cleaned) = format!("{}{separator}{}", target.path(), kept.join("&")).parse() {
        *target = cleaned;
    }
}

/// Makes the upstream's response into the client's.
#[inline]
fn receive(
    response: &mut Response<Download>,
    websocket: Option<OnUpgrade>,
    is_provider: bool,
) -> Result<(), &'static str> {
    *response.version_mut() = Version::HTTP_11;
    let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let is_websocket = is_switching && headers::has_item(response.headers(), &UPGRADE, "websocket");
    response.body_mut().hop_by_hop = headers::for_client(response.headers_mut(), is_provider)?.into();
    if is_switching {
        let client =
            websocket.filter(|_| is_websocket).ok_or("The upstream switched to another protocol.")?;
        let upstream = hyper::upgrade::on(&mut *response);
        response.body_mut().carry_tunnel(client, upstream);
        headers::mark_as_websocket(response.headers_mut());
    }
    Ok(())
}
