//! `trusted_proxies` and `client_ip_header`: which address a request comes from.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};
use ipnet::{IpNet, Ipv4Net};

use super::header_name::Header;

/// An address, or a range of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Network(pub(super) IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        let network: IpNet =
            network.map_err(|_| format!("{text:?} is not an address or a range such as \"10.0.0.0/8\""))?;
        // Peers are compared in their canonical form, in which no IPv4 address is mapped into IPv6.
        let unmapped = match (network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
            (IpAddr::V4(address), Some(prefix)) => Ipv4Net::new(address, prefix).ok().map(IpNet::V4),
            _ => None,
        };
        Ok(Self(unmapped.unwrap_or(network).trunc()))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

crate::written_as_text!(Network, "An address such as \"192.0.2.7\", or a range such as \"10.0.0.0/8\".");

/// How the client's address is found.
#[derive(Clone, Debug)]
pub struct AddressPolicy {
    trusted: Option<Vec<IpNet>>,
    header: HeaderName,
}

impl AddressPolicy {
    pub(crate) fn new(trusted_proxies: Option<&[Network]>, client_ip_header: Option<Header>) -> Self {
        Self {
            trusted: trusted_proxies.map(|networks| networks.iter().map(|network| network.0).collect()),
            header: client_ip_header.map_or(HeaderName::from_static("x-forwarded-for"), |header| header.0),
        }
    }

    /// Whether the policy has `trusted_proxies`, even an empty list.
    pub fn is_stated(&self) -> bool {
        self.trusted.is_some()
    }

    /// The trusted proxies.
    pub fn trusted(&self) -> &[IpNet] {
        self.trusted.as_deref().unwrap_or_default()
    }

    /// The header in which trusted proxies name the client.
    pub fn header(&self) -> &HeaderName {
        &self.header
    }

    /// Whether `address` is a trusted proxy.
    #[inline]
    pub fn trusts(&self, address: IpAddr) -> bool {
        self.trusted().iter().any(|network| network.contains(&address.to_canonical()))
    }

    /// The client's canonical address: the first one, from the peer backwards, that is no trusted proxy.
    ///
    /// A hop that is not an address ends the walk at the proxy that wrote it, since the client may have
    /// written whatever stands before it.
    #[inline]
    pub fn client(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let peer = peer.to_canonical();
        if self.trusts(peer) { self.walk(peer, headers) } else { peer }
    }

    fn walk(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let has_parameters = self.header == FORWARDED;
        let lines = headers.get_all(&self.header).into_iter().rev();
        let mut client = peer;
        for hop in lines.flat_map(|line| parts_from_right(line.as_bytes(), b',')) {
            let node = if has_parameters { forwarded_for(hop) } else { Some(hop) };
            let Some(address) = node.and_then(parse_node) else { break };
            client = address.to_canonical();
            if !self.trusts(client) {
                break;
            }
        }
        client
    }
}

/// Splits outside quotes. From the right, a quote that a client left open cannot swallow what a proxy added.
fn parts_from_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut is_quoted = false;
    let mut position = text.len();
    let parts = text.rsplit(move |&byte| {
        position -= 1;
        if byte == b'"' && !(is_quoted && text[..position].ends_with(b"\\")) {
            is_quoted = !is_quoted;
        }
        byte == separator && !is_quoted
    });
    parts.map(<[u8]>::trim_ascii).filter(|part| !part.is_empty())
}

/// The `for` parameter of one element of `Forwarded` (RFC 7239).
fn forwarded_for(element: &[u8]) -> Option<&[u8]> {
    parts_from_right(element, b';').find_map(|parameter| {
        let (name, value) = parameter.split_at_checked(4)?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    })
}

fn parse_node(node: &[u8]) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?.trim_matches('"');
    node.parse().or_else(|_| node.parse::<SocketAddr>().map(|socket| socket.ip())).ok().or_else(|| {
        // What remains has brackets without a port, a zone, or a hidden port such as `_a1`.
        let host = match node.strip_prefix('[') {
            Some(rest) => rest.split_once(']')?.0,
            None => node.split_once(":_").map_or(node, |(host, _)| host),
        };
        host.split('%').next()?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(header: &str, peer: &str, lines: &[&str]) -> String {
        let trusted = ["10.0.0.0/8", "::ffff:192.168.0.0/112", "fd00::1"].map(|text| text.parse().unwrap());
        let policy = AddressPolicy::new(Some(&trusted), Some(header.parse().unwrap()));
        let headers = lines.iter().map(|line| (policy.header.clone(), line.parse().unwrap())).collect();
        policy.client(peer.parse().unwrap(), &headers).to_string()
    }

    #[test]
    fn the_walk_stops_at_the_first_untrusted_hop() {
        for (peer, lines, expected) in [
            ("198.51.100.1", &["203.0.113.7"][..], "198.51.100.1"),
            ("::ffff:198.51.100.1", &[], "198.51.100.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("::ffff:10.0.0.1", &["203.0.113.7:5001"], "203.0.113.7"),
            ("192.168.3.4", &["192.0.2.1, 203.0.113.7", "10.0.0.2,, 10.0.0.3"], "203.0.113.7"),
            ("fd00::1", &["[2001:DB8::7]:443"], "2001:db8::7"),
            ("10.0.0.1", &["[2001:db8::7]"], "2001:db8::7"),
            ("10.0.0.1", &["fe80::7%eth0"], "fe80::7"),
            ("10.0.0.1", &["::ffff:203.0.113.7"], "203.0.113.7"),
            ("10.0.0.1", &["\"192.0.2.1, 203.0.113.7"], "203.0.113.7"),
            ("10.0.0.1", &["192.0.2.1, unknown, 10.0.0.2"], "10.0.0.2"),
            ("10.0.0.1", &["10.0.0.3, 10.0.0.2"], "10.0.0.3"),
        ] {
            assert_eq!(client("X-Forwarded-For", peer, lines), expected, "{lines:?}");
        }
    }

    #[test]
    fn forwarded_elements_are_read_by_their_for_parameter() {
        for (line, expected) in [
            (r#"for=192.0.2.1, proto=https;For="[2001:db8::7]:443";by=10.0.0.1"#, "2001:db8::7"),
            (r#"for="203.0.113.7:_hidden", for=10.0.0.2"#, "203.0.113.7"),
            (r#"for="192.0.2.1, for=203.0.113.7"#, "203.0.113.7"),
            (r#"for=203.0.113.7;host="a\",for=192.0.2.1;b""#, "203.0.113.7"),
            ("for=192.0.2.1, for=_secret", "10.0.0.1"),
            ("for=192.0.2.1, proto=https", "10.0.0.1"),
        ] {
            assert_eq!(client("Forwarded", "10.0.0.1", &[line]), expected, "{line}");
        }
    }
}
