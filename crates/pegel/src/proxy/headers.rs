//! What changes in a message's head on its way through the gateway (RFC 9110 §7.6, RFC 9113 §8).

use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, HOST, SET_COOKIE, TE, TRANSFER_ENCODING, UPGRADE, VIA,
};
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use smallvec::SmallVec;

use crate::listener::Client;

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Who is on either side of the gateway, which decides what may be passed on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    /// The peer is a trusted proxy: what it says of the client is kept.
    Proxy,
    /// The peer is the client: what it says of itself is replaced.
    Client,
    /// The upstream acts on the operator's account, and learns nothing of the client.
    Provider,
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(name, "connection" | "keep-alive" | "proxy-connection" | "te" | "transfer-encoding" | "upgrade")
}

/// Backends that follow CGI read `X_Real_IP` as `X-Real-IP`.
fn describes_client(name: &str) -> bool {
    let is_listed = |name: &str| {
        matches!(name, "forwarded" | "x-real-ip" | "x-client-ip" | "true-client-ip" | "cf-connecting-ip")
            || name.starts_with("x-forwarded-")
    };
    let may_be_listed =
        matches!(name.as_bytes(), [b'x', b'-' | b'_', ..] | [b'c', b'f', ..] | [b'f' | b't', ..]);
    may_be_listed && (is_listed(name) || (name.contains('_') && is_listed(&name.replace('_', "-"))))
}

/// Whether a header could identify the caller to a provider, steer the operator's account there, or hide
/// the usage in its answer.
fn is_private(name: &str) -> bool {
    const NAMES: [&str; 12] = [
        "authorization",
        "proxy-authorization",
        "cookie",
        "api-key",
        "x-api-key",
        "x-goog-api-key",
        "x-goog-user-project",
        "x-goog-fieldmask",
        "openai-organization",
        "openai-project",
        "x-method-override",
        "x-original-url",
    ];
    NAMES.contains(&name) || name.starts_with("pegel-") || name.starts_with("x-http-method")
}

fn remove_where(headers: &mut HeaderMap, mut is_unwanted: impl FnMut(&str) -> bool) {
    let unwanted: SmallVec<HeaderName, 4> =
        headers.keys().filter(|name| is_unwanted(name.as_str())).cloned().collect();
    for name in &unwanted {
        headers.remove(name);
    }
}

/// The comma-separated items in all lines of a header.
pub(super) fn items<'h>(
    headers: &'h HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'h [u8]> + use<'h> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

pub(super) fn has_item(headers: &HeaderMap, name: &HeaderName, wanted: &str) -> bool {
    items(headers, name).any(|item| item.eq_ignore_ascii_case(wanted.as_bytes()))
}

/// Whether a body is in a transfer coding that would be lost with its header.
pub(super) fn has_foreign_coding(headers: &HeaderMap) -> bool {
    items(headers, &TRANSFER_ENCODING)
        .enumerate()
        .any(|(place, coding)| place > 0 || !coding.eq_ignore_ascii_case(b"chunked"))
}

/// The fields that `Connection` names, beyond those that are always hop-by-hop.
fn named_by_connection(headers: &HeaderMap) -> impl Iterator<Item = HeaderName> {
    let is_usual =
        |item: &[u8]| [&b"keep-alive"[..], b"close"].iter().any(|it| item.eq_ignore_ascii_case(it));
    let names = items(headers, &CONNECTION).filter(move |item| !is_usual(item));
    names.filter_map(|item| HeaderName::from_bytes(item).ok()).filter(|name| !is_hop_by_hop(name.as_str()))
}

/// Removes the headers that `Connection` names, and gives their names.
#[inline]
pub(super) fn remove_named(headers: &mut HeaderMap) -> Vec<HeaderName> {
    let named: Vec<HeaderName> = named_by_connection(headers).collect();
    for name in &named {
        headers.remove(name);
    }
    named
}

/// Prepares a request's headers for the upstream. Those that `Connection` names are gone already.
pub(super) fn for_upstream(headers: &mut HeaderMap, version: Version, client: &Client, trust: Trust) {
    let mut has_te = false;
    remove_where(headers, |name| {
        has_te |= name == "te";
        // Pegel answers `Expect` itself, and drops request trailers, which no limit has seen.
        (is_hop_by_hop(name) && name != "te")
            || matches!(name, "expect" | "trailer")
            || (trust != Trust::Proxy && describes_client(name))
            || (trust == Trust::Provider && is_private(name))
    });
    if has_te {
        keep_only_trailers(headers);
    }
    if version == Version::HTTP_2 {
        join_lines(headers, &COOKIE, b"; ", None);
    }
    let scheme = HeaderValue::from_static(if client.is_tls { "https" } else { "http" });
    match trust {
        Trust::Proxy => {
            join_lines(headers, &FORWARDED_FOR, b", ", Some(&client.address));
            headers.entry(&FORWARDED_PROTO).or_insert(scheme);
        }
        Trust::Client => {
            headers.insert(&FORWARDED_FOR, client.address.clone());
            headers.insert(&FORWARDED_PROTO, scheme);
        }
        Trust::Provider => {}
    }
    let via = match version {
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 pegel") },
        Version::HTTP_2 => const { HeaderValue::from_static("2 pegel") },
        _ => const { HeaderValue::from_static("1.1 pegel") },
    };
    headers.append(VIA, via);
}

/// Tells an upstream that gets its own name as `Host` which one the client asked for.
pub(super) fn note_original_host(headers: &mut HeaderMap) {
    if let Some(host) = headers.get(HOST).cloned() {
        headers.entry(&FORWARDED_HOST).or_insert(host);
    }
}

fn keep_only_trailers(headers: &mut HeaderMap) {
    if has_item(headers, &TE, "trailers") {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    } else {
        headers.remove(TE);
    }
}

/// Makes one line of a header's lines and `last`.
fn join_lines(headers: &mut HeaderMap, name: &HeaderName, separator: &[u8], last: Option<&HeaderValue>) {
    let lines = headers.get_all(name).into_iter().chain(last);
    let lines: SmallVec<&[u8], 4> = lines.map(HeaderValue::as_bytes).collect();
    if (lines.len() > 1 || last.is_some())
        && let Ok(joined) = lines.join(separator).try_into()
    {
        drop(lines);
        headers.insert(name, joined);
    }
}

pub(super) fn mark_as_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Prepares a response's headers for the client, and gives the names that its trailers must lose too.
///
/// # Errors
/// The body is in a transfer coding that Pegel did not ask for.
pub(super) fn for_client(
    headers: &mut HeaderMap,
    is_provider: bool,
) -> Result<Vec<HeaderName>, &'static str> {
    let (mut has_connection, mut may_name, mut has_coding, mut has_others) = (false, false, false, false);
    for (name, value) in &*headers {
        match name.as_str() {
            "connection" => (has_connection, may_name) = (true, may_name || value != "keep-alive"),
            "transfer-encoding" => has_coding = true,
            name => has_others |= is_hop_by_hop(name),
        }
    }
    if has_coding {
        if has_foreign_coding(headers) {
            return Err("The upstream answered in an unknown Transfer-Encoding.");
        }
        headers.remove(CONTENT_LENGTH);
        headers.remove(TRANSFER_ENCODING);
    }
    let named = if may_name { remove_named(headers) } else { Vec::new() };
    if has_connection {
        headers.remove(CONNECTION);
    }
    if has_others {
        remove_where(headers, is_hop_by_hop);
    }
    if is_provider {
        headers.remove(SET_COOKIE);
    }
    Ok(named)
}

pub(super) fn trailers_for_client(fields: &mut HeaderMap, named: &[HeaderName]) {
    remove_where(fields, is_hop_by_hop);
    for name in named {
        fields.remove(name);
    }
}
