//! `[identity]`: the credentials by which callers are recognised.

mod keys;
mod keys_file;
mod lookup;
mod sessions;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderName, Uri};
use indexmap::IndexMap;
pub use keys::{KeyDigest, KeyTable, key_digest};
pub use lookup::LookupPolicy;
use schemars::JsonSchema;
use serde::Deserialize;
pub use sessions::{SessionPolicy, SigningKeys};

use super::header_name::Header;
use super::{AddressPolicy, Context, closest};
use crate::Attribute;
use crate::limit::{Condition, Limit, Pattern};

/// How callers are recognised.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct IdentitySection {
    /// Answer 401 to a request without a valid credential.
    required: bool,
    /// Verified attributes beyond the built-in ones and those that `claims` and `headers` name.
    attributes: Vec<String>,
    keys: KeysSection,
    sessions: Option<sessions::SessionsSection>,
    lookup: Option<lookup::LookupSection>,
    /// Attributes from the headers that an auth proxy in `trusted_proxies` sets, such as `user = "Remote-User"`.
    headers: IndexMap<String, Header>,
}

/// API keys, from a file or made with `pegel keys create`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct KeysSection {
    /// A CSV file with the columns `id` and `key` (or `key_sha256`), and one for each verified attribute.
    file: Option<PathBuf>,
    /// Where a key is read besides `Authorization: Bearer`. Default: `X-API-Key`.
    header: Option<Header>,
}

/// How callers are recognised.
#[derive(Clone, Debug)]
pub struct IdentityPolicy {
    /// Whether a request without a valid credential gets 401.
    pub required: bool,
    /// Every attribute that a credential can carry: the built-in ones, then the policy's own.
    pub verified: Vec<Attribute>,
    /// The keys of the keys file.
    pub keys: KeyTable,
    /// Where a key is read besides `Authorization: Bearer`.
    pub key_header: HeaderName,
    /// How session tokens are verified.
    pub sessions: Option<SessionPolicy>,
    /// How the application is asked about a credential.
    pub lookup: Option<LookupPolicy>,
    /// The attributes that a trusted auth proxy sets, with their headers.
    pub proxy_headers: Vec<(Attribute, HeaderName)>,
}

impl IdentityPolicy {
    /// Every header that may carry a caller's credential.
    pub fn credential_headers(&self) -> impl Iterator<Item = HeaderName> {
        let own = self.proxy_headers.iter().map(|(_, header)| header).chain([&self.key_header]);
        [AUTHORIZATION, COOKIE].into_iter().chain(own.cloned())
    }

    /// A key whose `kind` is `API` would silently escape a limit for `api`.
    pub(crate) fn check_spellings(&self, limits: &[Limit], context: &mut Context<'_>) {
        for limit in limits {
            let conditions = limit.when.iter().chain(&limit.unless);
            for Condition { attribute, values } in conditions {
                let texts = || {
                    values.iter().filter_map(|value| match value {
                        Pattern::Text(text) => Some(text.as_str()),
                        _ => None,
                    })
                };
                let slip = self.keys.identities().find_map(|identity| {
                    let own = identity.value(attribute).filter(|own| texts().all(|text| text != *own))?;
                    let meant = texts().find(|text| text.eq_ignore_ascii_case(own))?;
                    Some((identity.get("key")?, own, meant))
                });
                if let Some((id, own, meant)) = slip {
                    let message = format!(
                        "the key `{id}` has the {attribute} {own:?}, but the limit `{}` names {meant:?}",
                        limit.name
                    );
                    context.problem(&["identity", "keys", "file"], message).help("spell both alike");
                }
            }
        }
    }
}

impl IdentitySection {
    pub(crate) fn compile(
        self,
        plans: &[&str],
        address: &AddressPolicy,
        context: &mut Context<'_>,
    ) -> IdentityPolicy {
        let mut verified = VerifiedNames(Attribute::VERIFIED.to_vec());
        for (index, name) in self.attributes.iter().enumerate() {
            verified.declare(name, &["identity", "attributes", &index.to_string()], context);
        }
        let sessions = self.sessions.and_then(|section| section.compile(&mut verified, context));
        let proxy_headers = verified.declare_keys(self.headers, &["identity", "headers"], context);
        if !proxy_headers.is_empty() && address.trusted().is_empty() {
            context
                .problem(&["identity", "headers"], "these headers count only from a trusted proxy")
                .blame_key()
                .help("list the auth proxy's addresses in `trusted_proxies`");
        }
        let lookup = self.lookup.map(|section| section.compile(&mut verified, context));
        let keys = self.keys.file.map(|file| keys_file::load(&file, &verified.0, plans, context));
        IdentityPolicy {
            required: self.required,
            verified: verified.0,
            keys: keys.unwrap_or_default(),
            key_header: self.keys.header.map_or(HeaderName::from_static("x-api-key"), |header| header.0),
            sessions,
            lookup,
            proxy_headers: proxy_headers.into_iter().map(|(attribute, name)| (attribute, name.0)).collect(),
        }
    }
}

/// The verified attributes that are known so far.
struct VerifiedNames(Vec<Attribute>);

impl VerifiedNames {
    fn declare(&mut self, name: &str, path: &[&str], context: &mut Context<'_>) -> Attribute {
        let attribute = Attribute::named(name);
        if let Err(message) = check_attribute_name(name) {
            context.problem(path, message);
        } else if !self.0.contains(&attribute) {
            self.0.push(attribute.clone());
        }
        attribute
    }

    /// Declares the attributes that a table maps, unless one looks like a slip for a known one.
    fn declare_keys<T>(
        &mut self,
        table: IndexMap<String, T>,
        path: &[&str],
        context: &mut Context<'_>,
    ) -> Vec<(Attribute, T)> {
        let entries = table.into_iter().map(|(name, source)| {
            let path = [path, &[&name]].concat();
            let is_new = !self.0.contains(&Attribute::named(&name));
            if is_new && let Some(known) = closest(&name, Attribute::VERIFIED.iter().map(Attribute::name)) {
                context
                    .problem(&path, format!("`{name}` nearly spells the attribute `{known}`"))
                    .blame_key()
                    .help(format!("write `{known}`, or list \"{name}\" in `identity.attributes`"));
            }
            (self.declare(&name, &path, context), source)
        });
        entries.collect()
    }
}

/// Names become part of headers and CSV columns, where letter case is lost.
pub(super) fn check_attribute_name(name: &str) -> Result<(), String> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if name == "global" || Attribute::DERIVED.contains(&Attribute::named(name)) {
        Err(format!("`{name}` is built in, and Pegel works it out by itself"))
    } else if is_plain {
        Ok(())
    } else {
        Err(format!("{name:?} is not an attribute name: use lower-case letters, digits and `_`"))
    }
}

fn check_url(url: &str, path: &[&str], context: &mut Context<'_>) {
    let is_valid = url.parse::<Uri>().is_ok_and(|url| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
    });
    if !is_valid {
        context.problem(path, "this is not a URL that starts with http:// or https://");
    }
}

fn check_cookie_names(names: &[String], path: &[&str], context: &mut Context<'_>) {
    // Cookies and headers are named by the same grammar.
    for name in names.iter().filter(|name| name.parse::<HeaderName>().is_err()) {
        context.problem(path, format!("{name:?} is not the name of a cookie"));
    }
}

/// The plan that `text` names, as the policy spells it. Letter case decides only between two plans.
pub fn plan_named<'p>(text: &str, plans: impl Iterator<Item = &'p str>) -> Option<&'p str> {
    plans.filter(|plan| plan.eq_ignore_ascii_case(text)).min_by_key(|plan| *plan != text)
}
