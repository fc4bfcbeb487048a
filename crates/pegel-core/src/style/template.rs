//! Text with placeholders, such as `retry in {retry_after} seconds`.

use std::fmt;
use std::str::FromStr;

use crate::policy::suggestion;

/// Text in which `{name}` stands for a value of the decision. Other braces are plain text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    source: Box<str>,
    pub(super) parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Text(Box<str>),
    Value(Placeholder),
}

/// What a placeholder stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholder {
    /// A fact about one limit.
    Limit(Scope, Fact),
    /// The wait in seconds.
    RetryAfter,
    /// The wait in milliseconds.
    RetryAfterMs,
    /// The status.
    Status,
    /// The status's reason phrase.
    Title,
    /// The refusal's code.
    Code,
    /// The refusal's type.
    Type,
    /// The refusal's message.
    Message,
    /// The ULID that is also in the log.
    TraceId,
    /// The value of the IETF `RateLimit` field.
    IetfLimit,
    /// The value of the IETF `RateLimit-Policy` field.
    IetfPolicy,
}

/// Which limit a placeholder is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// In a header, the reported limit. In a body or message, the one that refused.
    Main,
    /// The tightest `requests` limit.
    Requests,
    /// The tightest `tokens` limit.
    Tokens,
    /// The tightest `spend` limit.
    Spend,
    /// The limit with a window that refused, or else the tightest `requests` limit.
    Window,
}

/// What a placeholder says about its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fact {
    /// Its name.
    Name,
    /// Its amount for this caller, or a bucket's size.
    Limit,
    /// What is left after this request.
    Remaining,
    /// Its window in seconds.
    Window,
    /// When it resets, as Unix time.
    Reset,
    /// When it resets, in seconds from now.
    ResetAfter,
    /// When it resets, as a duration such as `6m0s`.
    ResetDuration,
    /// When it resets, as an RFC 3339 time.
    ResetTime,
}

const SCOPES: [(&str, Scope); 5] = [
    ("", Scope::Main),
    ("requests.", Scope::Requests),
    ("tokens.", Scope::Tokens),
    ("spend.", Scope::Spend),
    ("window.", Scope::Window),
];

const FACTS: [(&str, Fact); 8] = [
    ("name", Fact::Name),
    ("limit", Fact::Limit),
    ("remaining", Fact::Remaining),
    ("window", Fact::Window),
    ("reset", Fact::Reset),
    ("reset_after", Fact::ResetAfter),
    ("reset_duration", Fact::ResetDuration),
    ("reset_time", Fact::ResetTime),
];

const OTHERS: [(&str, Placeholder); 10] = [
    ("retry_after", Placeholder::RetryAfter),
    ("retry_after_ms", Placeholder::RetryAfterMs),
    ("status", Placeholder::Status),
    ("title", Placeholder::Title),
    ("code", Placeholder::Code),
    ("type", Placeholder::Type),
    ("message", Placeholder::Message),
    ("trace_id", Placeholder::TraceId),
    ("ietf.limit", Placeholder::IetfLimit),
    ("ietf.policy", Placeholder::IetfPolicy),
];

impl Placeholder {
    fn named(name: &str) -> Result<Self, String> {
        let facts = SCOPES.into_iter().flat_map(|(prefix, scope)| {
            FACTS.into_iter().map(move |(name, fact)| (format!("{prefix}{name}"), Self::Limit(scope, fact)))
        });
        let known: Vec<_> =
            OTHERS.into_iter().map(|(name, other)| (name.to_owned(), other)).chain(facts).collect();
        known.iter().find(|(own, _)| own == name).map(|(_, placeholder)| *placeholder).ok_or_else(|| {
            let hint = suggestion(name, known.iter().map(|(own, _)| own.as_str())).unwrap_or_default();
            format!("there is no placeholder {{{name}}}; {hint}")
        })
    }

    /// Whether its value is a number.
    pub fn is_number(self) -> bool {
        match self {
            Self::Limit(_, fact) => !matches!(fact, Fact::Name | Fact::ResetDuration | Fact::ResetTime),
            other => matches!(other, Self::RetryAfter | Self::RetryAfterMs | Self::Status),
        }
    }
}

impl Template {
    /// Its placeholders, in order.
    pub fn placeholders(&self) -> impl Iterator<Item = Placeholder> {
        self.parts.iter().filter_map(|part| if let Part::Value(value) = part { Some(*value) } else { None })
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let is_name = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
        };
        let (mut parts, mut done) = (Vec::new(), 0);
        for (open, _) in source.match_indices('{') {
            let name = source[open + 1..].split_once(['{', '}']).map(|(name, _)| name).filter(is_name);
            if let Some(name) = name.filter(|name| source[open + 1 + name.len()..].starts_with('}')) {
                parts.extend([Part::Text(source[done..open].into()), Part::Value(Placeholder::named(name)?)]);
                done = open + name.len() + 2;
            }
        }
        parts.push(Part::Text(source[done..].into()));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Self { source: source.into(), parts })
    }
}

impl fmt::Display for Template {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.source)
    }
}

crate::written_as_text!(Template, "Text with placeholders such as {limit} or {retry_after}.");
