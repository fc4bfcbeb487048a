//! JSON lines: Pegel's own, Caddy's, Traefik's, and any whose keys are known or named.

use std::fmt;

use hashbrown::HashMap;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::field::{Field, Slot};
use super::{Fault, Naming, Row, utf8};
use crate::rehearsal::Text;

/// A log that makes up keys must not grow the table of their meanings without end.
const MOST_KEYS: usize = 4_096;

/// The keys met so far in the objects at one path.
pub(super) struct Keys<'n> {
    naming: &'n Naming,
    prefix: String,
    known: HashMap<String, Key<'n>>,
}

struct Key<'n> {
    slots: Vec<Slot>,
    inner: Option<Keys<'n>>,
    writer: Option<Writer>,
}

/// A program whose log leaves the meaning of its times unsaid.
#[derive(Clone, Copy)]
enum Writer {
    Caddy,
    Traefik,
    Nginx,
}

/// A string that is borrowed unless it has escapes.
#[derive(Deserialize)]
struct Borrowed<'l>(#[serde(borrow)] Text<'l>);

impl<'n> Keys<'n> {
    pub(super) fn new(naming: &'n Naming) -> Self {
        Self { naming, prefix: String::new(), known: HashMap::new() }
    }

    pub(super) fn read<'l>(&mut self, line: &'l [u8], row: &mut Row<'l>) -> Result<(), Fault> {
        self.read_object(utf8(line)?, row).map_err(|error| format!("it is not a JSON object: {error}"))?;
        // Servers write other messages into the same log.
        if row.len() < 2 { Err("it has no time, or tells of no request".into()) } else { Ok(()) }
    }

    fn read_object<'l>(&mut self, text: &'l str, row: &mut Row<'l>) -> serde_json::Result<()> {
        let mut deserializer = serde_json::Deserializer::from_str(text);
        deserializer.deserialize_map(Object { keys: self, row })?;
        deserializer.end()
    }

    fn key(&mut self, name: &str) -> &mut Key<'n> {
        if self.known.len() > MOST_KEYS {
            self.known.clear();
        }
        self.known.entry_ref(name).or_insert_with(|| {
            let (naming, path) = (self.naming, format!("{}{name}", self.prefix));
            Key {
                slots: naming.slots(&path),
                inner: naming
                    .leads_deeper(&path)
                    .then(|| Keys { prefix: format!("{path}."), ..Keys::new(naming) }),
                writer: match path.as_str() {
                    "resp_headers" | "bytes_read" => Some(Writer::Caddy),
                    "StartUTC" => Some(Writer::Traefik),
                    "request_time" => Some(Writer::Nginx),
                    _ => None,
                },
            }
        })
    }
}

impl Key<'_> {
    fn read<'l>(&mut self, value: &'l str, row: &mut Row<'l>) -> serde_json::Result<()> {
        match self.writer {
            Some(Writer::Caddy) => (row.plain_duration, row.is_timed_at_end) = (Some(Field::DurationS), true),
            Some(Writer::Traefik) => row.plain_duration = Some(Field::DurationNs),
            Some(Writer::Nginx) => row.is_timed_at_end = true,
            None => {}
        }
        match (value.as_bytes().first(), &mut self.inner) {
            (Some(b'{'), Some(inner)) => inner.read_object(value, row)?,
            (Some(b'{'), None) => {}
            _ if self.slots.is_empty() => {}
            // Caddy gives each header as a list.
            (Some(b'['), _) => {
                let items: Vec<Borrowed<'_>> = serde_json::from_str(value).unwrap_or_default();
                items.into_iter().take(1).for_each(|Borrowed(text)| row.put(&self.slots, text));
            }
            (Some(b'"'), _) if value.contains('\\') => {
                row.put(&self.slots, serde_json::from_str::<String>(value)?.into())
            }
            _ => row.put(&self.slots, value.trim_matches('"').trim().into()),
        }
        Ok(())
    }
}

struct Object<'o, 'n, 'l> {
    keys: &'o mut Keys<'n>,
    row: &'o mut Row<'l>,
}

impl<'l> Visitor<'l> for Object<'_, '_, 'l> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'l>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((Borrowed(name), value)) = map.next_entry::<Borrowed<'l>, &'l RawValue>()? {
            self.keys.key(&name).read(value.get(), self.row).map_err(serde::de::Error::custom)?;
        }
        Ok(())
    }
}
