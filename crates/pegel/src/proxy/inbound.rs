//! Checks of a client's request that come before any limit.

use http::header::{CONNECTION, HOST, UPGRADE};
use http::{HeaderValue, Method, Request, Uri, Version};
use http_body::Body;
use hyper::upgrade::OnUpgrade;

use super::headers::{has_foreign_coding, has_item, remove_named};

/// Brings a request of any HTTP version into one form: a path as its target, and one `Host`.
///
/// # Errors
/// Why the request is malformed (RFC 9112 §3.2 and §6.1, RFC 9113 §8.3.1).
#[inline]
pub(crate) fn normalise<B: Body>(request: &mut Request<B>, is_proxied: bool) -> Result<(), &'static str> {
    // First, so that a client cannot name for removal a header that Pegel adds. Some proxies pass on their
    // client's `Connection`, which must not remove what they added either.
    if !is_proxied {
        remove_named(request.headers_mut());
    }
    let mut hosts = request.headers().get_all(HOST).iter();
    let host = hosts.next();
    if hosts.next().is_some() || host.is_some_and(|host| !is_host(host.as_bytes())) {
        return Err("The request must have one valid Host header.");
    }
    if request.method() == Method::CONNECT {
        return Err("This gateway does not serve CONNECT.");
    }
    if request.uri().authority().is_some() {
        move_authority_to_host(request)?;
    } else if host.is_none() && request.version() != Version::HTTP_10 {
        return Err("The request must have a Host header.");
    }
    let path = request.uri().path();
    if !(path.starts_with('/') || (path == "*" && request.method() == Method::OPTIONS)) {
        return Err("The request's target must be a path.");
    }
    if !request.body().is_end_stream() && has_foreign_coding(request.headers()) {
        return Err("The only Transfer-Encoding that this gateway reads is chunked.");
    }
    Ok(())
}

/// A backend that builds a URL from a `Host` with a slash in it would read another path than the limits did.
fn is_host(host: &[u8]) -> bool {
    host.iter().all(|byte| byte.is_ascii_alphanumeric() || b".:-_[]~%".contains(byte))
}

fn move_authority_to_host<B>(request: &mut Request<B>) -> Result<(), &'static str> {
    let target = std::mem::take(request.uri_mut()).into_parts();
    let authority = target.authority.as_ref().map_or("", |authority| authority.as_str()).as_bytes();
    let host = HeaderValue::from_bytes(authority).ok().filter(|_| is_host(authority));
    let replaced = request.headers_mut().insert(HOST, host.ok_or("The request's authority is not valid.")?);
    let is_conflict = replaced.is_some_and(|host| !host.as_bytes().eq_ignore_ascii_case(authority));
    if is_conflict && request.version() == Version::HTTP_2 {
        return Err("The Host header differs from the request's authority.");
    }
    match target.path_and_query {
        Some(path) if path != "/" => *request.uri_mut() = Uri::from(path),
        _ => {}
    }
    Ok(())
}

/// Takes the client's half of a WebSocket handshake.
///
/// Other upgrades are ignored, as HTTP allows: `h2c` would carry further requests past the limits.
#[inline]
pub(crate) fn take_websocket<B: Body>(request: &mut Request<B>) -> Option<OnUpgrade> {
    let upgrade = request.extensions_mut().remove::<OnUpgrade>()?;
    let is_websocket = request.method() == Method::GET
        && request.body().is_end_stream()
        && has_item(request.headers(), &CONNECTION, "upgrade")
        && has_item(request.headers(), &UPGRADE, "websocket");
    is_websocket.then_some(upgrade)
}
