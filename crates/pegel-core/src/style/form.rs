//! `[response]` and styles as they are written. The built-in styles take the same path as a user's.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, PoisonError};

use http::{HeaderName, HeaderValue};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::template::Part;
use super::{Escape, Header, Placeholder, Sent, Style, Template, Wording};
use crate::limit::{Limit, Rule};
use crate::policy::{Context, OneOrMany, PlainOr};
use crate::{Reason, Span};

/// What every style starts from.
const BASE: &str = include_str!("built_in/base.toml");

const BUILT_IN: [(&str, &str); 6] = [
    ("standard", include_str!("built_in/standard.toml")),
    ("buckets", include_str!("built_in/buckets.toml")),
    ("plans", include_str!("built_in/plans.toml")),
    ("layers", include_str!("built_in/layers.toml")),
    ("openai", include_str!("built_in/openai.toml")),
    ("anthropic", include_str!("built_in/anthropic.toml")),
];

/// Headers that frame a message, or that Pegel sets in every style.
const RESERVED_HEADERS: [&str; 7] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "retry-after",
    "transfer-encoding",
    "upgrade",
];

/// What callers are told.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResponseSection {
    /// "standard" (the default), "buckets", "plans", "layers", "openai", "anthropic", or a table that defines one.
    style: Option<PlainOr<String, StyleSection>>,
    /// The limits that the headers describe. Default: the one that refused, else the one with the least left.
    report: Option<OneOrMany<String>>,
}

/// A response style.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct StyleSection {
    /// A built-in style to start from. Without it there are no headers but those given here.
    extends: Option<String>,
    /// Headers of every response on a limited route. An empty value removes an inherited header.
    headers: IndexMap<String, Template>,
    /// Headers of responses to admitted requests.
    admitted_headers: IndexMap<String, Template>,
    /// Headers of Pegel's own answers.
    refused_headers: IndexMap<String, Template>,
    /// The media type of the bodies. It decides how values are escaped.
    content_type: Option<String>,
    /// The body of a 429.
    body: Option<Template>,
    /// The body of Pegel's other answers. Default: `body`.
    error_body: Option<Template>,
    /// The value of {code}, by the kind of answer.
    codes: HashMap<Reason, String>,
    /// Write codes in upper case. A limit's own `code` stays as it is.
    upper_case_codes: Option<bool>,
    /// The value of {type}, by the kind of answer.
    types: HashMap<Reason, String>,
    /// The value of {message}, by the kind of answer, where Pegel has no more exact one.
    messages: HashMap<Reason, Template>,
    /// The Retry-After for an upstream's 429 or 503 that has none.
    upstream_retry_after: Option<Span>,
}

impl StyleSection {
    fn built_in(text: &str, path: &[&str], context: &mut Context<'_>) -> Self {
        toml::from_str(text).map_err(|error| _ = context.problem(path, error.to_string())).unwrap_or_default()
    }

    fn named(name: &str, path: &[&str], context: &mut Context<'_>) -> Self {
        let Some((_, text)) = BUILT_IN.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)) else {
            context
                .problem(path, format!("there is no style `{name}`"))
                .suggest(name, BUILT_IN.map(|(own, _)| own));
            return Self::default();
        };
        Self::built_in(text, path, context)
    }

    /// Lays `self` over the styles that it extends, and those over the base.
    fn resolved(mut self, context: &mut Context<'_>) -> Self {
        let path = ["response", "style", "extends"];
        let mut under = match self.extends.take() {
            Some(name) => Self::named(&name, &path, context).resolved(context),
            None => Self::built_in(BASE, &path, context),
        };
        for name in self.headers.keys().chain(self.admitted_headers.keys()).chain(self.refused_headers.keys())
        {
            for inherited in [&mut under.headers, &mut under.admitted_headers, &mut under.refused_headers] {
                inherited.retain(|own, _| !own.eq_ignore_ascii_case(name));
            }
        }
        under.headers.extend(self.headers);
        under.admitted_headers.extend(self.admitted_headers);
        under.refused_headers.extend(self.refused_headers);
        under.codes.extend(self.codes);
        under.types.extend(self.types);
        under.messages.extend(self.messages);
        Self {
            content_type: self.content_type.or(under.content_type),
            error_body: self.error_body.or_else(|| self.body.clone()).or(under.error_body),
            body: self.body.or(under.body),
            upper_case_codes: self.upper_case_codes.or(under.upper_case_codes),
            upstream_retry_after: self.upstream_retry_after.or(under.upstream_retry_after),
            ..under
        }
    }
}

impl ResponseSection {
    /// `limits` are all of the policy's, guards included, by their index.
    pub(crate) fn compile(self, limits: &[&Limit], context: &mut Context<'_>) -> Option<Style> {
        let (name, section) = match self.style.unwrap_or_else(|| PlainOr::Plain("standard".into())) {
            PlainOr::Plain(name) => {
                (name.to_lowercase(), StyleSection::named(&name, &["response", "style"], context))
            }
            PlainOr::Table(section) => ("custom".into(), section),
        };
        let mut section = section.resolved(context);
        let mut headers = Vec::new();
        for (field, table, sent) in [
            ("headers", section.headers, Sent::Always),
            ("admitted_headers", section.admitted_headers, Sent::Admitted),
            ("refused_headers", section.refused_headers, Sent::Refused),
        ] {
            for (name, value) in table.into_iter().filter(|(_, value)| !value.parts.is_empty()) {
                match header_names(&name, &value, limits) {
                    Ok(names) => headers.push(Header { name, value, sent, names }),
                    Err(why) => _ = context.problem(&["response", "style", field, &name], why).blame_key(),
                }
            }
        }
        for limit in limits {
            check_message(limit.message.as_ref(), &["limits", &limit.name, "message"], context);
        }
        let wordings = Reason::ALL.into_iter().map(|reason| {
            check_message(section.messages.get(&reason), &["response", "style", "messages"], context);
            let (code, kind) = (section.codes.remove(&reason)?, section.types.remove(&reason)?);
            Some(Wording { code, kind, message: section.messages.remove(&reason)? })
        });
        let wordings = wordings.collect::<Option<_>>()?;
        let (body, error_body) = (section.body?, section.error_body?);
        let (content_type, escape) = media_type(&section.content_type?, context)?;
        if escape == Escape::Json {
            check_json(&body, "body", context);
            if error_body != body {
                check_json(&error_body, "error_body", context);
            }
        }
        Some(Style {
            name,
            headers,
            content_type,
            escape,
            body,
            error_body,
            wordings,
            has_upper_case_codes: section.upper_case_codes.unwrap_or(false),
            upstream_retry_after: section.upstream_retry_after.map(|wait| wait.seconds_up().max(1).into()),
            reported: self.report.map(|names| reported(&names, limits, context)),
        })
    }
}

fn header_names(name: &str, value: &Template, limits: &[&Limit]) -> Result<Vec<HeaderName>, String> {
    if HeaderValue::from_str(&value.to_string()).is_err() {
        return Err("a header's value has no line breaks or other control characters".into());
    }
    let spelled = |limit: &str| match HeaderName::try_from(name.replace("{name}", limit)) {
        Ok(name) if RESERVED_HEADERS.contains(&name.as_str()) => {
            Err(format!("Pegel sets `{name}` by itself"))
        }
        Ok(name) => Ok(HeaderName::from_static(interned(name.as_str()))),
        Err(_) => Err(format!("{name:?} is not a header name; the only placeholder in one is {{name}}")),
    };
    if name.contains("{name}") {
        limits.iter().map(|limit| spelled(&limit.name)).collect()
    } else {
        Ok(vec![spelled("")?])
    }
}

/// A header over static text is cloned without touching a count that all workers share. Each distinct text is
/// kept once for the life of the process.
fn interned(text: &str) -> &'static str {
    static TEXTS: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut texts = TEXTS.lock().unwrap_or_else(PoisonError::into_inner);
    texts.get(text).copied().unwrap_or_else(|| {
        let text: &'static str = Box::leak(text.into());
        texts.insert(text);
        text
    })
}

fn media_type(text: &str, context: &mut Context<'_>) -> Option<(HeaderValue, Escape)> {
    if !text.contains('/') || !text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        context.problem(
            &["response", "style", "content_type"],
            "this is no media type such as \"application/json\"",
        );
        return None;
    }
    let escape = match text.to_lowercase() {
        text if text.contains("json") => Escape::Json,
        text if text.contains("html") || text.contains("xml") => Escape::Markup,
        _ => Escape::None,
    };
    Some((HeaderValue::from_static(interned(text)), escape))
}

fn check_message(message: Option<&Template>, path: &[&str], context: &mut Context<'_>) {
    if message.is_some_and(|message| message.placeholders().any(|value| value == Placeholder::Message)) {
        context.problem(path, "a message cannot hold {message}");
    }
}

fn check_json(body: &Template, field: &str, context: &mut Context<'_>) {
    let error_with = |number: &'static str| {
        let sample = body.parts.iter().map(|part| match part {
            Part::Text(text) => &**text,
            Part::Value(placeholder) if placeholder.is_number() => number,
            Part::Value(_) => "word",
        });
        serde_json::from_str::<serde::de::IgnoredAny>(&sample.collect::<String>()).err()
    };
    // A number that has no value is `null`.
    if let Some(error) = ["0.5", "null"].into_iter().find_map(error_with) {
        let problem =
            context.problem(&["response", "style", field], format!("this body is not JSON: {error}"));
        problem.help("put placeholders for text in quotes, or set another `content_type`");
    }
}

fn reported(names: &[String], limits: &[&Limit], context: &mut Context<'_>) -> Vec<bool> {
    for (index, name) in names.iter().enumerate() {
        let path = ["response", "report", &index.to_string()];
        match limits.iter().find(|limit| limit.name == *name).map(|limit| &limit.rule) {
            Some(Rule::Size) => _ = context.problem(&path, "a limit on size has no usage to report"),
            Some(_) => {}
            None => {
                let known = limits.iter().map(|limit| limit.name.as_str());
                context.problem(&path, format!("there is no limit `{name}`")).suggest(name, known);
            }
        }
    }
    limits.iter().map(|limit| names.contains(&limit.name)).collect()
}
