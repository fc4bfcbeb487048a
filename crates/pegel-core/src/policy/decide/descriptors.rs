//! `[decide.descriptors]`: names for Envoy's descriptors, matched as envoyproxy/ratelimit matches them.

use std::collections::HashSet;

use compact_str::CompactString;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Attribute;
use crate::limit::{Limit, Pattern};
use crate::policy::{Context, OneOrMany};

/// For each domain, names with the entries that they stand for: "key" for any value, or "key=value", where
/// `*` in the value is any text.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Descriptors {
    written: IndexMap<String, IndexMap<String, OneOrMany<String>>>,
    #[serde(skip)]
    domains: IndexMap<String, Node>,
}

/// What may follow some entries.
#[derive(Clone, Debug, Default)]
struct Node {
    name: Option<CompactString>,
    by_key: IndexMap<String, Branches>,
}

#[derive(Clone, Debug, Default)]
struct Branches {
    exact: IndexMap<String, Node>,
    wildcards: IndexMap<String, Node>,
    any: Option<Node>,
}

impl Descriptors {
    /// The attribute that holds a descriptor's name.
    pub const NAME: Attribute = Attribute::Custom(CompactString::const_new("descriptor"));
    /// The attribute that holds all of a named descriptor's values.
    pub const ENTRIES: Attribute = Attribute::Custom(CompactString::const_new("entries"));

    /// The attributes that this section defines.
    pub fn attributes(&self) -> impl Iterator<Item = Attribute> {
        [Self::NAME, Self::ENTRIES].into_iter().filter(|_| !self.written.is_empty())
    }

    /// The name of the descriptor with these keys and values.
    ///
    /// Each entry takes the exact value, else the first wildcard that fits, else the bare key, for good.
    pub fn name<'e>(
        &self,
        domain: &str,
        mut entries: impl Iterator<Item = (&'e str, &'e str)>,
    ) -> Option<&CompactString> {
        let last = entries.try_fold(self.domains.get(domain)?, |node, (key, value)| {
            let Branches { exact, wildcards, any } = node.by_key.get(key)?;
            let wildcard =
                || wildcards.iter().find(|(pattern, _)| fits(pattern, value)).map(|(_, node)| node);
            exact.get(value).or_else(wildcard).or(any.as_ref())
        });
        last?.name.as_ref()
    }

    pub(super) fn compile(&mut self, context: &mut Context<'_>) {
        let mut names = HashSet::new();
        for (domain, descriptors) in &self.written {
            let root = self.domains.entry(domain.clone()).or_default();
            for (name, entries) in descriptors {
                let path = ["decide", "descriptors", domain, name];
                if entries.is_empty()
                    || entries.iter().any(|entry| entry.is_empty() || entry.starts_with('='))
                {
                    context.problem(
                        &path,
                        "a descriptor has one or more entries, each \"key\" or \"key=value\"",
                    );
                } else if !names.insert(name) {
                    context.problem(&path, format!("another domain has a descriptor `{name}`")).blame_key();
                } else if let Some(other) = root.at(entries).name.replace(name.into()) {
                    context.problem(&path, format!("the descriptor `{other}` has the same entries"));
                }
            }
        }
    }

    /// A misspelt name would leave a limit that never applies.
    pub(super) fn check_use(&self, limits: &[Limit], context: &mut Context<'_>) {
        let known: HashSet<&str> =
            self.written.values().flat_map(IndexMap::keys).map(String::as_str).collect();
        for limit in limits.iter().filter(|_| !self.written.is_empty()) {
            for (field, conditions) in [("when", &limit.when), ("unless", &limit.unless)] {
                let conditions = conditions.iter().filter(|condition| condition.attribute == Self::NAME);
                for pattern in conditions.flat_map(|condition| &condition.values) {
                    if let Pattern::Text(name) = pattern
                        && !known.contains(name.as_str())
                    {
                        let path = ["limits", &limit.name, field, "descriptor"];
                        let problem = context.problem(&path, format!("there is no descriptor `{name}`"));
                        problem.suggest(
                            name,
                            self.written.values().flat_map(IndexMap::keys).map(String::as_str),
                        );
                    }
                }
            }
        }
    }
}

impl Node {
    fn at(&mut self, entries: &[String]) -> &mut Self {
        entries.iter().fold(self, |node, entry| {
            let (key, value) = entry.split_once('=').unwrap_or((entry, ""));
            let branches = node.by_key.entry(key.into()).or_default();
            match value {
                "" => branches.any.get_or_insert_default(),
                _ if value.contains('*') => branches.wildcards.entry(value.into()).or_default(),
                _ => branches.exact.entry(value.into()).or_default(),
            }
        })
    }
}

fn fits(pattern: &str, value: &str) -> bool {
    let mut parts = pattern.split('*');
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default());
    let middle = value.strip_circumfix(first, last);
    middle.and_then(|middle| parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}
