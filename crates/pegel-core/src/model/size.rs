//! The size of a body that is not for a model endpoint.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};

use super::name::Text;
use super::prompt::{Place, Tally, Walk};
use super::{json_text, unreadable};
use crate::Refusal;

/// The Unicode scalar values in the strings of a JSON body, or in the whole of any other body.
pub fn count_characters(body: &[u8]) -> u64 {
    let in_strings = json_text(body).ok().and_then(|(_, text)| {
        let mut tally = Tally::default();
        let mut deserializer = serde_json::Deserializer::from_str(text);
        Walk { place: Place::Data, tally: &mut tally }.deserialize(&mut deserializer).ok()?;
        deserializer.end().ok().map(|()| tally.characters)
    });
    let in_chunk = |chunk: std::str::Utf8Chunk<'_>| chunk.valid().chars().count() + chunk.invalid().len();
    in_strings.unwrap_or_else(|| body.utf8_chunks().map(in_chunk).sum::<usize>() as u64)
}

/// The length of the array at `path` in a JSON body, such as `ids` or `batch.items`. An empty path is the
/// body itself.
///
/// # Errors
/// The body is no JSON, has no such array, or names it twice.
pub fn count_items(body: &[u8], path: &str) -> Result<u64, Refusal> {
    let mut deserializer = serde_json::Deserializer::from_str(json_text(body)?.1);
    let count = Items { path }.deserialize(&mut deserializer);
    count.and_then(|count| deserializer.end().map(|()| count)).map_err(unreadable)
}

struct Items<'p> {
    path: &'p str,
}

impl<'de> DeserializeSeed<'de> for Items<'_> {
    type Value = u64;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<u64, D::Error> {
        if self.path.is_empty() {
            // Its elements have no size, so the list takes no memory.
            return Vec::<IgnoredAny>::deserialize(deserializer).map(|items| items.len() as u64);
        }
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Items<'_> {
    type Value = u64;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "an object with the array `{}`", self.path)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<u64, A::Error> {
        let (wanted, path) = self.path.split_once('.').unwrap_or((self.path, ""));
        let mut count = None;
        while let Some(Text(name)) = fields.next_key()? {
            if !fold(&name).eq(fold(wanted)) {
                fields.next_value::<IgnoredAny>()?;
            } else if count.replace(fields.next_value_seed(Items { path })?).is_some() {
                return Err(A::Error::custom(format_args!("`{wanted}` is there twice")));
            }
        }
        count.ok_or_else(|| A::Error::custom(format_args!("the array `{}` is missing", self.path)))
    }
}

fn fold(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}
