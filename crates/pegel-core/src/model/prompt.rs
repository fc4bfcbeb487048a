//! One pass over the text of a JSON body, which builds nothing.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::name::{Folded, Text};

/// A role or an id that is longer than this is text in disguise.
const LONGEST_LABEL: usize = 128;

/// What the parts of a prompt add up to.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) characters: u64,
    pub(super) text_bytes: u64,
    pub(super) media_bytes: u64,
    pub(super) hides_input: bool,
    pub(super) has_tools: bool,
    /// Tools that the provider describes to the model, and the client runs.
    pub(super) client_tools: u64,
    /// A tool that the provider defines, and may run itself.
    pub(super) has_hosted_tool: bool,
    pub(super) has_search: bool,
    pub(super) max_searches: Option<u64>,
}

/// What a value is to the prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// Messages and their parts.
    Content,
    /// The list of tools, or one of them.
    Tools,
    /// A schema, arguments or a result: every string in it is text, whatever its field is called.
    Data,
    /// Parts under names that the caller chose.
    Variables,
    /// A role, an id or a format.
    Label,
    /// The `type` of a message or part.
    PartType,
    /// The `type` of a tool.
    ToolType,
    /// A tool's `max_uses`.
    MaxUses,
    /// An image, a sound, a file or its address.
    Media,
    /// Encrypted reasoning: the model reads it, but it is no text.
    Sealed,
}

pub(super) struct Walk<'t> {
    pub(super) place: Place,
    pub(super) tally: &'t mut Tally,
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        let Self { place, tally } = self;
        match place {
            Place::PartType => tally.hides_input |= !is_text_part(text),
            Place::ToolType if is_client_tool(text) => tally.client_tools += 1,
            Place::ToolType if !matches!(text, "function" | "custom" | "namespace") => {
                tally.add_hosted_tool(text)
            }
            _ => {}
        }
        match place {
            Place::Media => {
                tally.hides_input = true;
                tally.media_bytes += text.len() as u64;
            }
            Place::Sealed => {}
            Place::Label | Place::PartType | Place::ToolType if text.len() <= LONGEST_LABEL => {}
            _ => {
                tally.characters += text.chars().count() as u64;
                tally.text_bytes += text.len() as u64;
            }
        }
        Ok(())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        match self.place {
            Place::MaxUses => self.tally.max_searches = self.tally.max_searches.max(Some(number)),
            // A token by its number, as embeddings take them.
            Place::Content => self.tally.text_bytes += 4,
            _ => {}
        }
        Ok(())
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Walk { place: self.place, tally: self.tally })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let place = match self.place {
            Place::Content => return walk_part(fields, self.tally),
            Place::Tools => return walk_tool(fields, self.tally),
            Place::Variables => Place::Content,
            Place::Media => Place::Media,
            _ => Place::Data,
        };
        while fields.next_key::<Text<'_>>()?.is_some() {
            fields.next_value_seed(Walk { place, tally: self.tally })?;
        }
        Ok(())
    }
}

fn walk_part<'de, A: MapAccess<'de>>(mut fields: A, tally: &mut Tally) -> Result<(), A::Error> {
    let (mut has_id, mut has_substance, mut is_plain_text) = (false, false, false);
    // `data` is base64 unless the `type`, which may come after it, says that it is a text document.
    let mut data = Tally::default();
    while let Some(Text(name)) = fields.next_key()? {
        let name = Folded::new(&name);
        has_id |= name.bytes() == b"id";
        has_substance |= matches!(name.bytes(), b"type" | b"role" | b"name");
        let place = match name.bytes() {
            b"data" => {
                fields.next_value_seed(Walk { place: Place::Data, tally: &mut data })?;
                continue;
            }
            b"type" => {
                let Some(Text(kind)) = fields.next_value()? else { continue };
                is_plain_text |= kind == "text";
                Walk { place: Place::PartType, tally }.visit_str::<A::Error>(&kind)?;
                continue;
            }
            b"role" | b"id" | b"callid" | b"toolcallid" | b"tooluseid" | b"status" | b"ttl" | b"detail"
            | b"mediatype" | b"mimetype" | b"phase" => Place::Label,
            b"imageurl" | b"videourl" | b"audiourl" | b"fileurl" | b"fileid" | b"filedata" | b"file"
            | b"inlinedata" | b"inputaudio" | b"images" | b"url" => Place::Media,
            b"signature" | b"thoughtsignature" | b"encryptedcontent" => Place::Sealed,
            b"input" | b"arguments" | b"args" | b"response" | b"tools" | b"action" | b"citations"
            | b"annotations" | b"caller" | b"operation" => Place::Data,
            _ => Place::Content,
        };
        fields.next_value_seed(Walk { place, tally })?;
    }
    // A bare id refers to something that the provider has stored.
    tally.hides_input |= has_id && !has_substance;
    if is_plain_text {
        tally.characters += data.characters;
        tally.text_bytes += data.text_bytes;
    } else if data.text_bytes > 0 {
        tally.hides_input = true;
        tally.media_bytes += data.text_bytes;
    }
    Ok(())
}

fn walk_tool<'de, A: MapAccess<'de>>(mut fields: A, tally: &mut Tally) -> Result<(), A::Error> {
    tally.has_tools = true;
    while let Some(Text(name)) = fields.next_key()? {
        let place = match Folded::new(&name).bytes() {
            b"type" => Place::ToolType,
            b"maxuses" => Place::MaxUses,
            b"cachecontrol" => Place::Sealed,
            b"googlesearch"
            | b"googlesearchretrieval"
            | b"googlemaps"
            | b"urlcontext"
            | b"codeexecution"
            | b"filesearch"
            | b"computeruse"
            | b"retrieval"
            | b"mcpservers" => {
                tally.add_hosted_tool(&name);
                Place::Data
            }
            _ => Place::Data,
        };
        fields.next_value_seed(Walk { place, tally })?;
    }
    Ok(())
}

impl Tally {
    fn add_hosted_tool(&mut self, name: &str) {
        self.has_hosted_tool = true;
        self.has_search |= ["web_search", "google"].iter().any(|start| name.starts_with(start));
    }
}

fn is_client_tool(kind: &str) -> bool {
    let name = kind.trim_end_matches(|letter: char| letter.is_ascii_digit());
    matches!(name, "bash_" | "text_editor_" | "memory_" | "local_shell" | "apply_patch")
}

/// Whether the body shows all that a part of this type makes the model read. Types yet to come do not.
fn is_text_part(kind: &str) -> bool {
    matches!(
        kind,
        "text"
            | "input_text"
            | "output_text"
            | "refusal"
            | "message"
            | "thinking"
            | "function"
            | "function_call"
            | "function_call_output"
            | "custom"
            | "custom_tool_call"
            | "custom_tool_call_output"
            | "local_shell_call"
            | "local_shell_call_output"
            | "apply_patch_call"
            | "apply_patch_call_output"
            | "tool_use"
            | "tool_result"
            | "ephemeral"
    )
}
