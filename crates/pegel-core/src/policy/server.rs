//! `[server]`: where the gateway listens, and the bounds on what a client may hold.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Context;
use crate::limit::Rule;
use crate::{Attribute, ByteSize, Per, Span};

/// Where the gateway listens, and the bounds on what a client may hold.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    /// The address of the gateway.
    pub listen: ListenAddress,
    /// How many threads serve requests. Default: one for each core.
    pub workers: Option<NonZeroU16>,
    /// Serves HTTPS with this certificate.
    pub tls: Option<Tls>,
    /// Connections from `trusted_proxies` start with a PROXY protocol header, version 1 or 2.
    pub proxy_protocol: bool,
    /// How long a client may take for the TLS handshake, and for the headers of a request.
    pub header_timeout: Span,
    /// How long a request body may stall. One that a limit must read has to arrive whole in this time.
    pub body_timeout: Span,
    /// How long a client may leave the response unread.
    pub send_timeout: Span,
    /// How long a connection stays open between requests.
    pub idle_timeout: Span,
    /// How long running requests may take to finish after SIGTERM.
    pub drain_timeout: Span,
    /// The most client connections. Default: as many as the limit on open files allows.
    pub max_connections: Option<NonZeroU32>,
    /// The size of a request's line and headers.
    pub max_headers: ByteSize,
    /// The size of a request body that a limit must read. Other bodies are streamed, at any size.
    pub max_body: ByteSize,
    /// The memory for all such bodies together.
    pub max_buffered: ByteSize,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: ListenAddress::loopback(8080),
            workers: None,
            tls: None,
            proxy_protocol: false,
            header_timeout: Span::from_seconds(10),
            body_timeout: Span::from_seconds(60),
            send_timeout: Span::from_seconds(60),
            // Load balancers commonly wait 60 s, and the side that sends requests must close first.
            idle_timeout: Span::from_seconds(75),
            // Kubernetes kills after 30 s, and the counters are written after the drain.
            drain_timeout: Span::from_seconds(25),
            max_connections: None,
            max_headers: ByteSize(64 << 10),
            max_body: ByteSize(32 << 20),
            max_buffered: ByteSize(256 << 20),
        }
    }
}

impl Server {
    pub(crate) fn compile(mut self, context: &mut Context) -> Self {
        for (field, timeout) in [
            ("header_timeout", self.header_timeout),
            ("body_timeout", self.body_timeout),
            ("send_timeout", self.send_timeout),
            ("idle_timeout", self.idle_timeout),
        ] {
            check_timeout(&["server", field], timeout, context);
        }
        // More could hold more fields than a `HeaderMap` can.
        if !(8 << 10..=512 << 10).contains(&self.max_headers.0) {
            context.problem(&["server", "max_headers"], "`max_headers` must be between 8 KiB and 512 KiB");
        }
        if self.workers.is_some_and(|workers| workers.get() > Self::MOST_WORKERS) {
            context.problem(&["server", "workers"], format!("at most {} workers", Self::MOST_WORKERS));
        }
        self.tls = self.tls.map(|tls| tls.compile("server", context));
        self
    }

    /// The guard on the kibibytes that a caller's refused requests were decoded to.
    pub const DECODING_GUARD: &str = "decoding";

    pub(super) fn declare_decoding_guard(&self, context: &mut Context) {
        let (amount, rule) = (4 * self.max_body.0.div_ceil(1 << 10), Rule::Bucket(Span::from_seconds(60)));
        context.guard(Self::DECODING_GUARD, "decoding", Per::new([Attribute::Caller]), amount, rule);
    }

    /// The most workers that can be asked for.
    pub const MOST_WORKERS: u16 = 1024;
}

pub(super) fn check_timeout(path: &[&str], timeout: Span, context: &mut Context) {
    if timeout == Span::ZERO {
        context.problem(path, "a timeout cannot be zero").help("to all but switch it off, write \"1d\"");
    }
}

/// The PEM files of a listener that serves HTTPS. They are read again when they change.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificate, followed by its chain.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
    /// Admits only clients with a certificate from one of these authorities.
    pub client_ca: Option<PathBuf>,
    /// What the files hold.
    #[serde(skip)]
    pub pem: TlsPem,
}

/// The contents of the files that [`Tls`] names.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct TlsPem {
    /// The certificate, followed by its chain.
    pub certificate: Vec<u8>,
    /// Its private key.
    pub key: Vec<u8>,
    /// The authorities that clients' certificates must come from.
    pub client_ca: Option<Vec<u8>>,
}

impl Tls {
    /// Reads the files of the `tls` field in `section`.
    pub(crate) fn compile(mut self, section: &str, context: &mut Context) -> Self {
        let mut read = |field, file| context.read(&[section, "tls", field], file).unwrap_or_default();
        self.pem = TlsPem {
            certificate: read("certificate", &self.certificate),
            key: read("key", &self.key),
            client_ca: self.client_ca.as_deref().map(|file| read("client_ca", file)),
        };
        self
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tls").field("certificate", &self.certificate).finish_non_exhaustive()
    }
}

/// An address to listen on: `"127.0.0.1:8080"`, `"[::1]:8080"`, `"localhost:8080"`, or `":8080"` for all of IPv4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListenAddress(pub SocketAddr);

impl ListenAddress {
    /// That port on `127.0.0.1`.
    pub fn loopback(port: u16) -> Self {
        Self((Ipv4Addr::LOCALHOST, port).into())
    }
}

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = match text.trim().rsplit_once(':') {
            Some(("", port)) => format!("0.0.0.0:{port}"),
            Some((host, port)) if host.eq_ignore_ascii_case("localhost") => format!("127.0.0.1:{port}"),
            _ => text.trim().to_owned(),
        };
        address.parse().map(Self).map_err(|_| {
            format!("{text:?} is not an IP address with a port, such as \"127.0.0.1:8080\" or \"[::]:8080\"")
        })
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

crate::written_as_text!(ListenAddress, "An IP address with a port, such as \"127.0.0.1:8080\".");

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn listen_addresses_need_an_ip_and_a_port() {
        for (text, address) in
            [(":80", "0.0.0.0:80"), ("localhost:0", "127.0.0.1:0"), (" [::1]:8080", "[::1]:8080")]
        {
            assert_eq!(text.parse::<ListenAddress>().unwrap().to_string(), address);
        }
        for text in ["", "8080", "127.0.0.1", "example.org:80", ":99999", "http://127.0.0.1:80"] {
            assert!(text.parse::<ListenAddress>().is_err(), "{text}");
        }
    }

    #[test]
    fn bounds_that_cannot_work_are_refused() {
        let text = "idle_timeout = '0s'\nmax_headers = '1 KiB'\ntls = { certificate = 'c', key = 'k' }";
        let mut context = Context::new(Path::new(""), &());
        toml::from_str::<Server>(text).unwrap().compile(&mut context);
        let paths: Vec<String> = context.problems.iter().map(|problem| problem.path[1..].join(".")).collect();
        assert_eq!(paths, ["idle_timeout", "max_headers", "tls.certificate", "tls.key"]);
    }
}
