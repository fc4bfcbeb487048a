//! The address of an upstream.

use std::fmt;
use std::str::FromStr;

use http::Uri;
use http::uri::Authority;

/// `http://` or `https://`, a host, and optionally a port and a path to put before each request's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpstreamUrl {
    is_https: bool,
    authority: Authority,
    prefix: Box<str>,
}

impl UpstreamUrl {
    /// Whether connections use TLS.
    pub fn is_https(&self) -> bool {
        self.is_https
    }

    /// The host and port as they were written.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// The name or IP address, without brackets.
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    /// The port, or the scheme's default.
    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.is_https { 443 } else { 80 })
    }

    /// What goes before each request's path. It is empty or has no final slash.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }
}

impl FromStr for UpstreamUrl {
    type Err = &'static str;

    // The errors do not repeat the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write a URL such as \"http://127.0.0.1:3000\" or \"https://api.example.org\"";
        let uri: Uri = text.trim().parse().map_err(|_| FORM)?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err(FORM);
        };
        if authority.as_str().contains('@') {
            return Err("an upstream's URL cannot hold a credential: put it in `headers`");
        }
        if uri.query().is_some() || text.contains('#') {
            return Err("an upstream's URL cannot have a query or a fragment");
        }
        let has_port = authority.as_str() != authority.host();
        if authority.host().is_empty() || (has_port && authority.port_u16().is_none_or(|port| port == 0)) {
            return Err("an upstream's URL needs a host, and its port must be between 1 and 65535");
        }
        let prefix = uri.path().trim_end_matches('/').into();
        Ok(Self { is_https: scheme == "https", authority: authority.clone(), prefix })
    }
}

impl fmt::Display for UpstreamUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_https { "https" } else { "http" };
        write!(formatter, "{scheme}://{}{}", self.authority, self.prefix)
    }
}

crate::written_as_text!(UpstreamUrl, "A URL such as \"http://127.0.0.1:3000\".");
