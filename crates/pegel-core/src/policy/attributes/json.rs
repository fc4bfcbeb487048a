//! Finds fields in a JSON object, seeing every one of several that have the same name.

use std::fmt;

use compact_str::CompactString;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::field::spells;
use super::reading::{Place, Reading};
use crate::Refusal;

pub(super) fn read(reading: &mut Reading<'_>, text: &[u8]) -> Result<(), Refusal> {
    (0..reading.fields().len()).try_for_each(|field| read_object(reading, field, 0, text))
}

fn read_object(reading: &mut Reading<'_>, field: usize, depth: usize, text: &[u8]) -> Result<(), Refusal> {
    if text == b"null" {
        return Ok(());
    }
    let path = &reading.fields()[field].path;
    let mut parser = serde_json::Deserializer::from_slice(text);
    let members =
        parser.deserialize_map(Members(&path[depth])).and_then(|found| parser.end().map(|()| found));
    let members = members.map_err(|error| match depth {
        0 if error.is_data() => reading.unreadable("the body must be a JSON object"),
        0 => reading.unreadable(&format!("the body is not valid JSON ({error})")),
        _ => reading.not_text(field),
    })?;
    match members {
        [None, _] => Ok(()),
        [_, Some(_)] => Err(reading.twice()),
        [Some(inner), None] if depth + 1 < path.len() => {
            read_object(reading, field, depth + 1, inner.get().as_bytes())
        }
        [Some(value), None] => {
            let value = scalar(value.get()).ok_or_else(|| reading.not_text(field))?;
            reading.found(Place::Body(field), value.as_bytes())
        }
    }
}

/// A number counts only where it has one spelling: `1e3` and `1000.0` would not meet `1000`.
fn scalar(json: &str) -> Option<CompactString> {
    if json.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(json.into());
    }
    serde_json::from_str::<Option<CompactString>>(json).ok().map(Option::unwrap_or_default)
}

/// The first and the last of an object's members that have this name.
struct Members<'n>(&'n str);

impl<'de> Visitor<'de> for Members<'_> {
    type Value = [Option<&'de RawValue>; 2];

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut found = [None, None];
        while let Some((name, value)) = object.next_entry::<CompactString, &RawValue>()? {
            if spells(&name, self.0) {
                found[usize::from(found[0].is_some())] = Some(value);
            }
        }
        Ok(found)
    }
}
