//! A JSON or YAML value that keeps the order of its keys.

use std::fmt;

use indexmap::IndexMap;
use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged)]
pub(super) enum Node {
    Map(Map),
    List(Vec<Node>),
    Scalar(serde_json::Value),
}

pub(super) type Map = IndexMap<Key, Node>;

/// In YAML, a status is often written without quotes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub(super) struct Key(pub(super) String);

impl Node {
    /// An unquoted `info.version` stays text: as a number, 1.10 would come out as 1.1.
    pub(super) fn from_yaml(text: &str) -> Result<Self, serde_saphyr::Error> {
        #[derive(Deserialize)]
        struct Root {
            info: Info,
        }
        #[derive(Deserialize)]
        struct Info {
            version: String,
        }
        let options = serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true };
        let mut root: Self = serde_saphyr::from_str_with_options(text, options)?;
        if let Ok(Root { info: Info { version } }) = serde_saphyr::from_str(text)
            && let Some(info) = root.map_at("info").and_then(Self::as_map)
        {
            info.insert(Key("version".into()), Self::text(version));
        }
        Ok(root)
    }

    pub(super) fn of<'k>(entries: impl IntoIterator<Item = (&'k str, Self)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (Key(key.into()), value)).collect())
    }

    pub(super) fn text(text: impl Into<String>) -> Self {
        Self::Scalar(text.into().into())
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        if let Self::Map(map) = self { map.get(&Key(key.into())) } else { None }
    }

    pub(super) fn as_text(&self) -> Option<&str> {
        if let Self::Scalar(value) = self { value.as_str() } else { None }
    }

    pub(super) fn as_map(&mut self) -> Option<&mut Map> {
        if let Self::Map(map) = self { Some(map) } else { None }
    }

    /// The map under `key`, which is added if it is missing.
    pub(super) fn map_at(&mut self, key: &str) -> Option<&mut Self> {
        let node = self.as_map()?.entry(Key(key.into())).or_insert_with(|| Self::of([]));
        matches!(node, Self::Map(_)).then_some(node)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(KeyVisitor)
    }
}

struct KeyVisitor;

impl Visitor<'_> for KeyVisitor {
    type Value = Key;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a name or a whole number")
    }

    fn visit_str<E>(self, text: &str) -> Result<Key, E> {
        Ok(Key(text.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Key, E> {
        Ok(Key(number.to_string()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Key, E> {
        Ok(Key(number.to_string()))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Key, E> {
        Ok(Key(flag.to_string()))
    }
}
