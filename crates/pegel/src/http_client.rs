//! The client for webhooks, the demo, and the commands that call the admin API.

use std::net::{Ipv4Addr, SocketAddr};

use reqwest::{Client, ClientBuilder, redirect};

/// A client for `url`. It follows no redirect, which could lead a token or an event to another host.
pub(crate) fn builder(url: &str) -> ClientBuilder {
    let builder = Client::builder()
        .user_agent(concat!("pegel/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none());
    // Plain text goes through no proxy of the environment, and needs no root certificates.
    if url.starts_with("http:") { builder.no_proxy().tls_certs_only([]) } else { builder }
}

/// Where this machine reaches a listener of its own.
pub(crate) fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}
