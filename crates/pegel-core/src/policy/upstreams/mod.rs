//! `[upstreams.*]`: where admitted requests go, and who may use the operator's account there.

#[cfg(test)]
mod tests;
mod url;

use std::path::PathBuf;

use http::{HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
pub use url::UpstreamUrl;

use super::server::check_timeout;
use super::{Context, OneOrMany};
use crate::model::{Endpoint, is_model_list};
use crate::{Reason, Refusal, Route, RouteTable, Span, Target};

/// Headers that describe one connection or one body, and so cannot be the same for every request.
const FRAMING_HEADERS: [&str; 7] =
    ["connection", "content-length", "expect", "keep-alive", "te", "transfer-encoding", "upgrade"];

/// The services behind the gateway, by name.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct UpstreamsSection(IndexMap<String, UpstreamSection>);

/// A service behind the gateway.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct UpstreamSection {
    /// Its address, or a list of addresses that take turns. A path goes before each request's.
    url: OneOrMany<UpstreamUrl>,
    /// The requests that go here. Default: all that no other upstream takes.
    routes: Option<OneOrMany<Route>>,
    /// Sent with every request, usually a provider's credential. Then only identified callers get here,
    /// only on the metered model endpoints, the model list and `allow`, and without their own credentials.
    #[serde(default)]
    headers: IndexMap<String, String>,
    /// Further routes that callers may reach with `headers`.
    #[serde(default)]
    allow: OneOrMany<Route>,
    /// Passes the caller's `Host` on. Default: true for `http://` without `headers`.
    preserve_host: Option<bool>,
    /// Speaks HTTP/2 for every request. gRPC calls always do.
    #[serde(default)]
    http2: bool,
    /// A PEM file with the authorities to trust instead of the system's.
    ca: Option<PathBuf>,
    /// How long one address may take to accept a connection. Default: 5s.
    connect_timeout: Option<Span>,
    /// How long it may stay silent, before its answer or within it. Default: 10m.
    read_timeout: Option<Span>,
    /// How long an unused connection is kept: less than the upstream keeps it. Default: 4s, or 50s for HTTPS.
    idle_timeout: Option<Span>,
}

/// A service behind the gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    /// Its name in the policy.
    pub name: String,
    /// Its addresses: at least one.
    pub urls: Vec<UpstreamUrl>,
    /// The requests that go here. With none, it takes all that no other upstream does.
    pub routes: Vec<Route>,
    /// Sent with every request. The values are marked as sensitive, so `Debug` hides them.
    pub headers: HeaderMap,
    /// The routes beyond the model endpoints that callers may reach with `headers`.
    pub allow: Vec<Route>,
    /// Whether every request goes over HTTP/2.
    pub http2: bool,
    /// The PEM of the authorities to trust instead of the system's.
    pub ca: Option<Vec<u8>>,
    /// How long one address may take to accept a connection.
    pub connect_timeout: Span,
    /// How long it may stay silent, before its answer or within it.
    pub read_timeout: Span,
    idle_timeout: Option<Span>,
    preserve_host: Option<bool>,
}

impl Upstream {
    /// Whether requests to it act on the operator's account.
    pub fn is_guarded(&self) -> bool {
        !self.headers.is_empty()
    }

    /// Whether requests keep the caller's `Host`.
    pub fn preserves_host(&self) -> bool {
        self.preserve_host.unwrap_or(!self.is_remote() && !self.is_guarded())
    }

    /// How long an unused connection is kept.
    pub fn idle_timeout(&self) -> Span {
        // A request that meets the server's own close is lost. Node and uvicorn close after 5 s.
        self.idle_timeout.unwrap_or(Span::from_seconds(if self.is_remote() { 50 } else { 4 }))
    }

    fn is_remote(&self) -> bool {
        self.urls.iter().any(UpstreamUrl::is_https)
    }

    fn check_access(&self, target: &Target<'_>, is_identified: bool) -> Result<(), Refusal> {
        if self.is_guarded() {
            if !is_identified {
                return Err(Reason::Unauthorized.into());
            }
            let is_allowed = Endpoint::plainly(target).is_some()
                || is_model_list(target)
                || self.allow.iter().any(|route| route.plainly_matches(target));
            if !is_allowed {
                let message = "This route is not available through the gateway.";
                return Err(Refusal::new(Reason::Forbidden, message).with_code("route_not_allowed"));
            }
        }
        let has_prefix = self.urls.iter().any(|url| !url.prefix().is_empty());
        if has_prefix && target.may_be(|reading| reading.split('/').any(|part| part == "..")) {
            return Err(ambiguous());
        }
        Ok(())
    }
}

/// The services behind the gateway. It derefs to their list.
#[derive(Clone, Debug, Default)]
pub struct Upstreams {
    list: Vec<Upstream>,
    by_route: RouteTable<usize>,
    fallback: Option<usize>,
}

impl Upstreams {
    /// The index of the upstream for a request, or `None` if the policy has no upstreams.
    ///
    /// # Errors
    /// None serves the route (404), the path could mean two of them (400), or the upstream acts on the
    /// operator's account and is closed to this caller (401) or this route (403).
    pub fn choose(
        &self,
        target: &Target<'_>,
        is_identified: bool,
        is_exempt: bool,
    ) -> Result<Option<usize>, Refusal> {
        if self.list.is_empty() {
            return Ok(None);
        }
        let is_open = |index: &usize| !(is_exempt && self.list[*index].is_guarded());
        let mut routes = self.by_route.entries().iter();
        let index = match routes.find(|(route, index)| is_open(index) && route.may_match(target)) {
            Some((route, index)) if route.surely_matches(target) => *index,
            Some(_) => return Err(ambiguous()),
            None => self.fallback.filter(is_open).ok_or(Reason::NotFound)?,
        };
        self.list[index].check_access(target, is_identified)?;
        Ok(Some(index))
    }

    /// Sends all requests that no route takes to `urls`, as `--upstream` does.
    pub fn set_fallback(&mut self, urls: Vec<UpstreamUrl>) {
        let index = *self.fallback.get_or_insert(self.list.len());
        match self.list.get_mut(index) {
            Some(upstream) => upstream.urls = urls,
            None => {
                let section = UpstreamSection { url: OneOrMany(urls), ..UpstreamSection::default() };
                self.list.push(section.into_upstream("default".into(), HeaderMap::new(), None));
            }
        }
    }
}

impl std::ops::Deref for Upstreams {
    type Target = [Upstream];

    fn deref(&self) -> &[Upstream] {
        &self.list
    }
}

fn ambiguous() -> Refusal {
    let message = "This path must be written without escapes or dot segments.";
    Refusal::new(Reason::BadRequest, message).with_code("ambiguous_request")
}

impl UpstreamsSection {
    pub(crate) fn compile(self, context: &mut Context) -> Upstreams {
        let mut list: Vec<Upstream> = Vec::new();
        for (name, section) in self.0 {
            let upstream = section.compile(name, context);
            for earlier in &list {
                check_overlap(earlier, &upstream, context);
            }
            list.push(upstream);
        }
        let routes = list
            .iter()
            .enumerate()
            .flat_map(|(index, upstream)| upstream.routes.iter().map(move |route| (route.clone(), index)));
        let fallback = list.iter().position(|upstream| upstream.routes.is_empty());
        Upstreams { by_route: routes.collect(), fallback, list }
    }
}

fn check_overlap(earlier: &Upstream, upstream: &Upstream, context: &mut Context) {
    let (name, other) = (upstream.name.as_str(), &earlier.name);
    if earlier.routes.is_empty() && upstream.routes.is_empty() {
        context
            .problem(&["upstreams", name], format!("both `{other}` and `{name}` take all requests"))
            .blame_key()
            .help("give one of them `routes`, or list both addresses in one `url`");
    } else if let Some(route) = upstream.routes.iter().find(|route| earlier.routes.contains(route)) {
        context.problem(&["upstreams", name, "routes"], format!("`{route}` already goes to `{other}`"));
    }
}

impl UpstreamSection {
    fn compile(self, name: String, context: &mut Context) -> Upstream {
        let at = |field| ["upstreams", &name, field];
        if self.url.is_empty() {
            context.problem(&at("url"), "an upstream needs at least one address");
        }
        if self.routes.as_ref().is_some_and(|routes| routes.is_empty()) {
            let help = "leave `routes` out to send it all that no other upstream takes";
            context.problem(&at("routes"), "no request would go to this upstream").help(help);
        }
        if self.headers.is_empty() && !self.allow.is_empty() {
            let help = "`routes` says which requests go to an upstream";
            context.problem(&at("allow"), "`allow` is only for an upstream with `headers`").help(help);
        }
        if self.ca.is_some() && !self.url.iter().any(UpstreamUrl::is_https) {
            context.problem(&at("ca"), "`ca` is only for an https:// address");
        }
        for (field, timeout) in
            [("connect_timeout", self.connect_timeout), ("read_timeout", self.read_timeout)]
        {
            if let Some(timeout) = timeout {
                check_timeout(&at(field), timeout, context);
            }
        }
        let ca = self.ca.as_ref().and_then(|file| context.read(&at("ca"), file));
        let mut headers = HeaderMap::new();
        for (header, value) in &self.headers {
            let problem = match parse_header(header, value) {
                Ok((header, value)) => headers.insert(header, value).map(|_| "this header is set twice"),
                Err(problem) => Some(problem),
            };
            if let Some(problem) = problem {
                context.problem(&["upstreams", &name, "headers", header], problem).blame_key();
            }
        }
        self.into_upstream(name, headers, ca)
    }

    fn into_upstream(self, name: String, headers: HeaderMap, ca: Option<Vec<u8>>) -> Upstream {
        Upstream {
            name,
            urls: self.url.0,
            routes: self.routes.unwrap_or_default().0,
            headers,
            allow: self.allow.0,
            http2: self.http2,
            ca,
            connect_timeout: self.connect_timeout.unwrap_or(Span::from_seconds(5)),
            // Model providers allow ten minutes for an answer that is not streamed.
            read_timeout: self.read_timeout.unwrap_or(Span::from_seconds(600)),
            idle_timeout: self.idle_timeout,
            preserve_host: self.preserve_host,
        }
    }
}

fn parse_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let name: HeaderName = name.parse().map_err(|_| "this is not a valid header name")?;
    if FRAMING_HEADERS.contains(&name.as_str()) {
        return Err("Pegel sets this header itself, for each request");
    }
    // A secret that comes from a file often ends in a line break.
    let value = value.trim().parse::<HeaderValue>();
    let mut value = value.map_err(|_| "the value of this header holds a line break or control character")?;
    value.set_sensitive(true);
    Ok((name, value))
}
