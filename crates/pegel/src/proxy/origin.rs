//! One URL of an upstream, as one worker sees it: its connections and its health.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::header::HOST;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderValue, Request, Uri, Version};
use pegel_core::policy::{Upstream, UpstreamUrl};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::body::Upload;
use super::dial::{Dialer, OpenSockets, Protocol};
use super::fault::{Fault, Outcome, Stage};
use super::{http1, http2};

/// How often unused connections are looked at.
const EXPIRY_PERIOD: Duration = Duration::from_millis(250);
/// How often a failed address is tried again, and the log may tell of a failure.
const HEALTH_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Origin {
    shared: Arc<Shared>,
    /// Started by the first connection, on its worker.
    upkeep: OnceLock<AbortHandle>,
}

struct Shared {
    name: String,
    url: UpstreamUrl,
    host: HeaderValue,
    /// Whether `host` replaces the client's.
    sets_host: bool,
    idle_rounds: u32,
    dialer: Dialer,
    http1: Arc<http1::Pool>,
    http2: http2::Pool,
    is_aside: AtomicBool,
    has_logged: AtomicBool,
}

impl Origin {
    pub(super) fn new(url: &UpstreamUrl, upstream: &Upstream, sockets: &OpenSockets) -> anyhow::Result<Self> {
        let idle_rounds = Duration::from(upstream.idle_timeout()).div_duration_f64(EXPIRY_PERIOD) as u32;
        let shared = Shared {
            name: upstream.name.clone(),
            url: url.clone(),
            host: url.authority().as_str().try_into()?,
            sets_host: !upstream.preserves_host() && !upstream.headers.contains_key(HOST),
            idle_rounds,
            dialer: Dialer::new(url, upstream, sockets)?,
            http1: Arc::default(),
            http2: http2::Pool::default(),
            is_aside: AtomicBool::new(false),
            has_logged: AtomicBool::new(false),
        };
        Ok(Self { shared: Arc::new(shared), upkeep: OnceLock::new() })
    }

    pub(super) fn is_aside(&self) -> bool {
        self.shared.is_aside.load(Relaxed)
    }

    /// Whether requests go out with another target than they came with.
    pub(super) fn rewrites_target(&self, protocol: Protocol) -> bool {
        protocol == Protocol::Http2 || !self.shared.url.prefix().is_empty()
    }

    /// Gives a request its HTTP version, this origin's `Host` and, where `original` is given, its form of that target.
    #[inline]
    pub(super) fn address(
        &self,
        request: &mut Request<Upload>,
        original: Option<&Uri>,
        protocol: Protocol,
    ) -> Result<(), http::Error> {
        let Shared { url, host, sets_host, .. } = &*self.shared;
        let may_lack_host = std::mem::replace(request.version_mut(), Version::HTTP_11) == Version::HTTP_10;
        if *sets_host || (may_lack_host && !request.headers().contains_key(HOST)) {
            request.headers_mut().insert(HOST, host.clone());
        }
        let Some(mut path) = original.and_then(Uri::path_and_query).cloned() else { return Ok(()) };
        if !url.prefix().is_empty() && path != "*" {
            path = PathAndQuery::try_from(format!("{}{path}", url.prefix()))?;
        }
        let mut target = Uri::builder().path_and_query(path);
        if protocol == Protocol::Http2 {
            let authority = Authority::try_from(request.headers().get(HOST).unwrap_or(host).as_bytes())?;
            target =
                target.scheme(if url.is_https() { Scheme::HTTPS } else { Scheme::HTTP }).authority(authority);
        }
        *request.uri_mut() = target.build()?;
        Ok(())
    }

    /// An unused HTTP/1.1 connection.
    #[inline]
    pub(super) fn kept_connection(&self) -> Option<(&Arc<http1::Pool>, Box<http1::Connection>)> {
        Some((&self.shared.http1, self.shared.http1.take()?))
    }

    /// Sends a request over HTTP/2, or over a new HTTP/1.1 connection.
    pub(super) async fn send(&self, mut request: Request<Upload>, protocol: Protocol) -> Outcome {
        self.upkeep.get_or_init(|| tokio::spawn(Arc::clone(&self.shared).keep_up()).abort_handle());
        let Shared { dialer, http1, http2, .. } = &*self.shared;
        let outcome = match protocol {
            Protocol::Http1 => match http1::Connection::open(dialer).await {
                Ok(connection) => http1.send(connection, request).await,
                Err(error) => Err(Fault::new(Stage::Connecting, error, Some(request))),
            },
            Protocol::Http2 => match http2.connection(dialer).await {
                Ok(connection) => {
                    // The target has the authority. `address` needs the header back for another attempt.
                    let host = request.headers_mut().remove(HOST);
                    http2.send(connection, request, dialer.read_timeout).await.map_err(|mut fault| {
                        if let Some((request, host)) = fault.request.as_mut().zip(host) {
                            request.headers_mut().insert(HOST, host);
                        }
                        fault
                    })
                }
                Err(error) => Err(Fault::new(Stage::Connecting, error, Some(request))),
            },
        };
        if let Err(fault) = &outcome
            && !fault.is_overload()
            && (fault.stage == Stage::Connecting || (protocol == Protocol::Http1 && fault.is_hang_up()))
        {
            self.shared.is_aside.store(true, Relaxed);
        }
        outcome
    }

    /// Logs a fault, unless another was logged a moment ago.
    pub(super) fn report(&self, fault: &Fault) {
        let Shared { name, url, has_logged, .. } = &*self.shared;
        if !fault.is_clients() && !has_logged.swap(true, Relaxed) {
            tracing::warn!(upstream = name, %url, error = fault.describe(), "upstream failed");
        }
    }

    pub(super) fn close_unused(&self) {
        self.shared.expire(0);
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        if let Some(upkeep) = self.upkeep.get() {
            upkeep.abort();
        }
    }
}

impl Shared {
    fn expire(&self, most_rounds: u32) {
        let revision = self.dialer.revision();
        self.http1.expire(most_rounds, revision);
        self.http2.expire(most_rounds, revision);
    }

    async fn keep_up(self: Arc<Self>) {
        let expire = async {
            loop {
                sleep(EXPIRY_PERIOD).await;
                self.expire(self.idle_rounds);
            }
        };
        let heal = async {
            loop {
                sleep(HEALTH_PERIOD).await;
                self.has_logged.store(false, Relaxed);
                self.dialer.refresh().await;
                // Trying it here spares a caller the wait for an address that is still down.
                if self.is_aside.load(Relaxed) && self.dialer.dial(Protocol::Http1).await.is_ok() {
                    self.is_aside.store(false, Relaxed);
                    tracing::info!(upstream = self.name, url = %self.url, "upstream accepts connections again");
                }
            }
        };
        tokio::join!(expire, heal);
    }
}
