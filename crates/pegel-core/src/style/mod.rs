//! Response styles: how a decision becomes headers and a body.

mod form;
mod template;
mod values;

use bytes::Bytes;
pub(crate) use form::ResponseSection;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
pub use template::{Fact, Placeholder, Scope, Template};
pub use ulid::Ulid;
use values::{Escape, Text, Values, counts_requests, tightest};

use crate::limit::{Limit, Unit};
use crate::{Check, Decision, Reason};

/// Tells the SDKs of model APIs whether to retry.
pub const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

/// Beyond this wait, common SDKs either sleep all of it or retry too early.
const LONGEST_RETRIED_WAIT_S: u64 = 60;

/// Room for most header values, and for most bodies.
const USUAL_HEADER: usize = 64;
const USUAL_BODY: usize = 384;

/// The compiled `[response]`.
#[derive(Debug)]
pub struct Style {
    name: String,
    headers: Vec<Header>,
    content_type: HeaderValue,
    escape: Escape,
    body: Template,
    error_body: Template,
    /// In the order of [`Reason::ALL`].
    wordings: Vec<Wording>,
    has_upper_case_codes: bool,
    upstream_retry_after: Option<HeaderValue>,
    /// By the limit's index. `None` where the policy leaves the choice to Pegel.
    reported: Option<Vec<bool>>,
}

/// One header of a style.
#[derive(Debug)]
pub struct Header {
    /// Its name as the style writes it. `{name}` in it is the reported limit's name.
    pub name: String,
    /// Its value. A response for which a placeholder has no value goes without the header.
    pub value: Template,
    /// The responses that get it.
    pub sent: Sent,
    /// One name, or one for each limit by its index.
    names: Vec<HeaderName>,
}

/// The responses that get a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// Every response on a limited route.
    Always,
    /// Responses to admitted requests.
    Admitted,
    /// Pegel's own answers.
    Refused,
}

#[derive(Debug)]
struct Wording {
    code: String,
    kind: String,
    message: Template,
}

impl Style {
    /// The name of a built-in style, or `custom`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its headers.
    pub fn headers(&self) -> &[Header] {
        &self.headers
    }

    /// Every header name that it may send for one of `limits`, each once.
    pub fn header_names<'s>(&'s self, limits: &'s [Limit]) -> impl Iterator<Item = &'s HeaderName> {
        self.headers
            .iter()
            .flat_map(move |header| {
                let is_sent = move |limit: &Limit| !limit.is_shadow && self.may_report(limit);
                let names = header.names.iter().enumerate();
                names.filter(move |(index, _)| {
                    header.names.len() == 1 || limits.get(*index).is_some_and(is_sent)
                })
            })
            .map(|(_, name)| name)
    }

    /// Whether `report` lets the headers describe this limit.
    #[inline]
    pub fn may_report(&self, limit: &Limit) -> bool {
        self.reported.as_ref().is_none_or(|reported| reported.get(limit.index) == Some(&true))
    }

    /// The check that the headers describe.
    #[inline]
    pub fn reported<'d>(&self, decision: &'d Decision<'d>) -> Option<&'d Check<'d>> {
        if self.reported.is_some() {
            return tightest(decision, |check| self.may_report(check.limit));
        }
        // Requests, tokens and money cannot be compared, and attempts would tell of other people's failures.
        decision
            .refuser()
            .filter(|check| check.has_counter())
            .or_else(|| tightest(decision, counts_requests))
            .or_else(|| tightest(decision, |check| check.limit.unit == Unit::Tokens))
    }

    /// Sets the limit headers on the upstream's answer to an admitted request, in place of any of the same name.
    #[inline]
    pub fn add_headers(&self, decision: &Decision<'_>, status: StatusCode, headers: &mut HeaderMap) {
        let values = Values { style: self, decision, main: self.reported(decision), trace_id: None };
        self.insert(&values, Sent::Admitted, headers, &mut Text::with_capacity(USUAL_HEADER));
        if let (429 | 503, Some(wait)) = (status.as_u16(), &self.upstream_retry_after) {
            _ = headers.try_entry(RETRY_AFTER).map(|entry| entry.or_try_insert_with(|| wait.clone()));
        }
    }

    /// Gives `take` each limit header of an admitted request, for callers that need no map of them.
    #[inline]
    pub fn each_admitted_header(&self, decision: &Decision<'_>, take: impl FnMut(&HeaderName, &[u8])) {
        let values = Values { style: self, decision, main: self.reported(decision), trace_id: None };
        self.each_header(&values, Sent::Admitted, &mut Text::with_capacity(USUAL_HEADER), take);
    }

    /// Pegel's own answer to a refused request.
    pub fn refuse(&self, decision: &Decision<'_>, trace_id: Ulid) -> Response<Bytes> {
        let Some(refusal) = &decision.refusal else { return Response::default() };
        let values =
            Values { style: self, decision, main: self.reported(decision), trace_id: Some(trace_id) };
        let mut headers = HeaderMap::with_capacity(self.headers.len().min(64) + 3);
        headers.insert(CONTENT_TYPE, self.content_type.clone());
        let mut body = Text::with_capacity(USUAL_BODY);
        self.insert(&values, Sent::Refused, &mut headers, &mut body);
        let wait = decision.retry_after();
        if let Some(wait) = wait {
            headers.insert(RETRY_AFTER, wait.into());
        }
        if refusal.is_final || wait.is_some_and(|wait| wait > LONGEST_RETRIED_WAIT_S) {
            headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        if refusal.reason == Reason::Unauthorized {
            headers.entry(WWW_AUTHENTICATE).or_insert(HeaderValue::from_static("Bearer"));
        }
        let (status, refuser) = (refusal.reason.status(), decision.refuser());
        let template = if status == 429 && refuser.is_some() { &self.body } else { &self.error_body };
        body.clear();
        Values { main: refuser.or(values.main), ..values }.render(template, self.escape, &mut body);
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        response
    }

    /// The message of a refusal.
    pub fn message(&self, decision: &Decision<'_>) -> Option<String> {
        let mut text = Text::new();
        Values { style: self, decision, main: None, trace_id: None }.write_message(&mut text)?;
        String::from_utf8(text).ok()
    }

    /// The code of a refusal.
    pub fn code(&self, decision: &Decision<'_>) -> Option<String> {
        let mut text = Text::new();
        Values { style: self, decision, main: None, trace_id: None }.write_code(&mut text)?;
        Some(String::from_utf8_lossy_owned(text))
    }

    fn wording(&self, reason: Reason) -> &Wording {
        &self.wordings[reason as usize]
    }

    #[inline]
    fn insert(&self, values: &Values<'_>, sent: Sent, headers: &mut HeaderMap, text: &mut Text) {
        self.each_header(values, sent, text, |name, value| {
            if let Ok(value) = HeaderValue::from_bytes(value) {
                // An upstream may have filled the map.
                _ = headers.try_insert(name.clone(), value);
            }
        });
    }

    #[inline]
    fn each_header(
        &self,
        values: &Values<'_>,
        sent: Sent,
        text: &mut Text,
        mut take: impl FnMut(&HeaderName, &[u8]),
    ) {
        for header in self.headers.iter().filter(|header| header.sent == Sent::Always || header.sent == sent)
        {
            let name = match &header.names[..] {
                [name] => Some(name),
                names => values.main.and_then(|check| names.get(check.limit.index)),
            };
            text.clear();
            if let Some(name) = name
                && values.render(&header.value, Escape::None, text)
            {
                take(name, text);
            }
        }
    }
}
