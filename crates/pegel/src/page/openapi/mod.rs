//! Adds the 429 response and the limit headers to an OpenAPI 3 description.

mod node;

use anyhow::{Context, ensure};
use node::{Key, Node};
use pegel_core::limit::{Limit, Rule};
use pegel_core::policy::Language;
use pegel_core::style::{Header, Placeholder, Scope, Sent};
use pegel_core::{Policy, Route, Target};

use super::Page;
use super::headers::is_one_value;
use super::words::say;

const METHODS: [&str; 9] = ["get", "put", "post", "delete", "options", "head", "patch", "trace", "query"];
/// The name of the shared response among the components.
const REFUSAL: &str = "RateLimited";

/// The description with what it lacks, in its own syntax. What it says already stays.
pub(crate) fn extended(text: &str, policy: &Policy, language: Language) -> anyhow::Result<String> {
    let is_json = text.trim_start().starts_with('{');
    let mut root: Node = if is_json { serde_json::from_str(text)? } else { Node::from_yaml(text)? };
    let version = root.get("openapi").and_then(Node::as_text);
    ensure!(
        version.is_some_and(|version| version.starts_with("3.")),
        "it has no `openapi` field with a version such as \"3.1.0\""
    );
    let page = Page::new(policy, language);
    page.add_components(&mut root).context("its `components` are not maps")?;
    let base = base_path(&root);
    let paths = root.map_at("paths").and_then(Node::as_map).context("its `paths` are not a map")?;
    for (Key(path), item) in paths {
        let path = format!("{base}{path}");
        let operations =
            item.as_map().into_iter().flatten().filter(|(Key(method), _)| METHODS.contains(&&**method));
        for (Key(method), operation) in operations {
            page.add_to_operation(operation, &Target::new(method, &path))
                .with_context(|| format!("the responses of `{method} {path}` are not maps"))?;
        }
    }
    Ok(if is_json { serde_json::to_string_pretty(&root)? + "\n" } else { serde_saphyr::to_string(&root)? })
}

/// The path of the first server's URL, which comes before every path of the description.
fn base_path(root: &Node) -> String {
    let Some(Node::List(servers)) = root.get("servers") else { return String::new() };
    let Some(server) = servers.first() else { return String::new() };
    let mut url = server.get("url").and_then(Node::as_text).unwrap_or_default().to_owned();
    if let Some(Node::Map(variables)) = server.get("variables") {
        for (Key(name), variable) in variables {
            url = url.replace(
                &format!("{{{name}}}"),
                variable.get("default").and_then(Node::as_text).unwrap_or_default(),
            );
        }
    }
    let rest = url.split_once("//").map_or(&*url, |(_, rest)| rest);
    rest.find('/').map_or("", |slash| &rest[slash..]).trim_end_matches('/').into()
}

/// Whether the route covers some request to a path, whose `{name}` may stand for any one segment.
fn may_cover(route: &Route, target: &Target<'_>) -> bool {
    let mut own = route.path().split('/');
    let segments = target.path().split('/').map(|part| match own.next() {
        Some(literal) if part.starts_with('{') && !literal.is_empty() => literal,
        _ => part,
    });
    route.may_match(&Target::new(target.method(), &segments.collect::<Vec<_>>().join("/")))
}

fn reference(kind: &str, name: &str) -> Node {
    Node::of([("$ref", Node::text(format!("#/components/{kind}/{}", component_name(name))))])
}

/// A header's name may have characters that a component's may not.
fn component_name(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric() && !"._-".contains(character), "_")
}

fn add_missing(map: &mut Node, entries: impl IntoIterator<Item = (String, Node)>) -> Option<()> {
    let map = map.as_map()?;
    for (name, value) in entries {
        if !map.keys().any(|Key(own)| own.eq_ignore_ascii_case(&name)) {
            map.insert(Key(name), value);
        }
    }
    Some(())
}

impl Page<'_> {
    /// The headers that responses of one kind get where these limits apply, each under its full name.
    fn named_headers(&self, unsent: Sent, limits: &[&Limit]) -> Vec<(String, &Header)> {
        let reported = limits.iter().filter(|limit| self.policy.response.may_report(limit));
        let each = self.headers().filter(|header| header.sent != unsent).flat_map(|header| {
            let names = reported.clone().take(if header.name.contains("{name}") { usize::MAX } else { 1 });
            names.map(move |limit| (header.name.replace("{name}", &limit.name), header))
        });
        each.collect()
    }

    fn add_components(&self, root: &mut Node) -> Option<()> {
        let definition = |meaning: String, kind| {
            Node::of([
                ("description", Node::text(meaning)),
                ("schema", Node::of([("type", Node::text(kind))])),
            ])
        };
        let refused = self.named_headers(Sent::Admitted, &self.limits);
        let all = self.named_headers(Sent::Refused, &self.limits).into_iter().chain(refused.clone());
        let headers = all.map(|(name, header)| {
            (component_name(&name), definition(self.meaning(header), value_type(header)))
        });
        let retry_after = ("Retry-After".into(), definition(self.retry_after().into(), "integer"));
        let components = root.map_at("components")?;
        add_missing(components.map_at("headers")?, headers.chain([retry_after]))?;

        let names = ["Retry-After"].into_iter().chain(refused.iter().map(|(name, _)| name.as_str()));
        let description = say!(
            self.words,
            "A rate limit is exceeded. Try again after the seconds in `Retry-After`.",
            "Ein Limit ist überschritten. Versuchen Sie es nach den Sekunden in `Retry-After` erneut."
        );
        let content = self.example().and_then(|example| {
            let media_type = example.refused.headers().get(http::header::CONTENT_TYPE)?.to_str().ok()?;
            let body = String::from_utf8_lossy(example.refused.body());
            let value = if media_type.contains("json") {
                serde_json::from_str(&body).ok()?
            } else {
                Node::text(body)
            };
            Some(("content", Node::of([(media_type, Node::of([("example", value)]))])))
        });
        let fields = [
            ("description", Node::text(description)),
            ("headers", Node::of(names.map(|name| (name, reference("headers", name))))),
        ];
        add_missing(
            components.map_at("responses")?,
            [(REFUSAL.into(), Node::of(fields.into_iter().chain(content)))],
        )
    }

    fn add_to_operation(&self, operation: &mut Node, target: &Target<'_>) -> Option<()> {
        let applies = |limit: &&Limit| {
            !matches!(limit.rule, Rule::Size)
                && (limit.routes.is_empty() || limit.routes.iter().any(|route| may_cover(route, target)))
        };
        let limits: Vec<&Limit> = self.limits.iter().copied().filter(applies).collect();
        if limits.is_empty() || self.policy.is_exempt(target) {
            return Some(());
        }
        let responses = operation.map_at("responses")?;
        let headers = self.named_headers(Sent::Refused, &limits);
        // Nothing may stand beside a reference, and what it refers to may be shared with routes that have no limits.
        let own = responses.as_map()?.iter_mut().filter(|(Key(status), response)| {
            status != "429"
                && !status.starts_with("x-")
                && response.get("$ref").is_none()
                && !headers.is_empty()
        });
        for (_, response) in own {
            add_missing(
                response.map_at("headers")?,
                headers.iter().map(|(name, _)| (name.clone(), reference("headers", name))),
            )?;
        }
        add_missing(responses, [("429".into(), reference("responses", REFUSAL))])
    }
}

fn value_type(header: &Header) -> &'static str {
    match header.value.placeholders().next().filter(|value| is_one_value(header) && value.is_number()) {
        Some(Placeholder::Limit(Scope::Spend, _)) => "number",
        Some(_) => "integer",
        None => "string",
    }
}
