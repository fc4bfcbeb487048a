//! `[attributes]`: values that a client chooses, read from its request.

mod body;
mod field;
mod json;
mod multipart;
mod reading;
#[cfg(test)]
mod tests;

use compact_str::CompactString;
use field::Field;
use http::{HeaderMap, HeaderName};
use indexmap::IndexMap;
use reading::Reading;
use schemars::JsonSchema;
use serde::Deserialize;

use super::header_name::Header;
use super::identity::check_attribute_name;
use super::{Context, OneOrMany};
use crate::{Attribute, Refusal};

/// Attributes that are read from the request. The client chooses them, so they are not verified.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct AttributesSection(IndexMap<String, AttributeSection>);

/// Where an attribute is read.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct AttributeSection {
    /// A header that holds it.
    header: Option<Header>,
    /// The fields that hold it in a JSON body, a form or the query. `user.email` is a field inside `user`.
    body: OneOrMany<Field>,
    /// Read the user name of Basic credentials. Default: true for `account`, false for others.
    basic: Option<bool>,
    /// Treat values as the same that differ in surrounding space, Unicode form (NFKC) or letter case.
    fold: bool,
}

/// The attributes that are read from a request.
#[derive(Clone, Debug, Default)]
pub struct RequestAttributes(Vec<Source>);

#[derive(Clone, Debug)]
struct Source {
    attribute: Attribute,
    header: Option<HeaderName>,
    fields: Vec<Field>,
    reads_basic: bool,
    folds: bool,
}

impl AttributesSection {
    pub(crate) fn compile(self, verified: &[Attribute], context: &mut Context<'_>) -> RequestAttributes {
        let sources = self.0.into_iter().map(|(name, section)| {
            let source = Source {
                attribute: Attribute::named(&name),
                header: section.header.map(|header| header.0),
                fields: section.body.0,
                reads_basic: section.basic.unwrap_or(name == "account"),
                folds: section.fold,
            };
            let path = ["attributes", &name];
            if let Err(message) = check_attribute_name(&name) {
                context.problem(&path, message).blame_key();
            } else if verified.contains(&source.attribute) {
                context
                    .problem(&path, format!("`{name}` is a verified attribute, which a client cannot choose"))
                    .blame_key()
                    .help(
                        "pick another name; the headers of a trusted auth proxy go in `[identity.headers]`",
                    );
            } else if source.header.is_none() && source.fields.is_empty() && !source.reads_basic {
                context.problem(&path, "say where it is read: `header`, `body` or `basic`");
            }
            source
        });
        RequestAttributes(sources.collect())
    }
}

impl RequestAttributes {
    /// Every attribute.
    pub fn all(&self) -> impl Iterator<Item = &Attribute> {
        self.0.iter().map(|source| &source.attribute)
    }

    /// The attributes that are known only once the body is read.
    pub fn in_body(&self) -> impl Iterator<Item = &Attribute> {
        self.0.iter().filter(|source| !source.fields.is_empty()).map(|source| &source.attribute)
    }

    /// Whether one is read from Basic credentials.
    pub fn reads_basic(&self) -> bool {
        self.0.iter().any(|source| source.reads_basic)
    }

    /// The value that a request would have if it gave `text` for `attribute`: folded, where the policy says so.
    ///
    /// # Errors
    /// A request that gave this would be refused.
    pub fn value_of(&self, attribute: &Attribute, text: &str) -> Result<CompactString, Refusal> {
        let Some(source) = self.0.iter().find(|source| source.attribute == *attribute) else {
            return Ok(text.into());
        };
        Reading::of_headers(source, &HeaderMap::new())?.normalised(text.as_bytes())
    }

    /// The header that holds `attribute`.
    pub fn header(&self, attribute: &Attribute) -> Option<&HeaderName> {
        self.0.iter().find(|source| source.attribute == *attribute)?.header.as_ref()
    }

    /// `value` as limits see it, if `attribute` is one of these and a request can give it that value.
    pub fn normalised(&self, attribute: &Attribute, value: &str) -> Option<CompactString> {
        let source = self.0.iter().find(|source| source.attribute == *attribute)?;
        let value = Reading::of_headers(source, &HeaderMap::new()).ok()?.normalised(value.as_bytes());
        value.ok().filter(|value| !value.is_empty())
    }

    /// Adds the attributes that need no body to `values`.
    ///
    /// # Errors
    /// The request gives one twice, or in a form that cannot be read.
    #[inline]
    pub fn from_headers(
        &self,
        headers: &HeaderMap,
        values: &mut impl Extend<(Attribute, CompactString)>,
    ) -> Result<(), Refusal> {
        for source in self.0.iter().filter(|source| source.fields.is_empty()) {
            values.extend(Reading::of_headers(source, headers)?.finish());
        }
        Ok(())
    }

    /// Adds those of the other attributes that are `wanted` to `values`. `body` is free of its `Content-Encoding`.
    ///
    /// # Errors
    /// The request gives one twice, or a backend could find one in it that Pegel cannot.
    pub fn from_body(
        &self,
        wanted: &[&Attribute],
        headers: &HeaderMap,
        query: Option<&str>,
        body: &[u8],
        values: &mut impl Extend<(Attribute, CompactString)>,
    ) -> Result<(), Refusal> {
        let in_body = self.0.iter().filter(|source| !source.fields.is_empty());
        for source in in_body.filter(|source| wanted.contains(&&source.attribute)) {
            let mut reading = Reading::of_headers(source, headers)?;
            body::read(&mut reading, headers, query.unwrap_or_default(), body)?;
            values.extend(reading.finish());
        }
        Ok(())
    }
}
