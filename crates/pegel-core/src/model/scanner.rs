//! Finds the few values of an answer that metering needs, in JSON of any size that arrives in any pieces.
//!
//! A parser would need each document whole. This follows only strings and brackets, and hands the usage
//! object to a real parser.

use super::Api;
use crate::pricing::Tier;

const LONGEST_WORD: usize = 32;
const LONGEST_USAGE: usize = 16 << 10;

/// What one JSON document, or one event, says.
#[derive(Debug, Default)]
pub(super) struct Document {
    /// The usage object as it was written; empty if there is none.
    pub(super) usage: Vec<u8>,
    /// The outermost `type`.
    pub(super) kind: Word,
    pub(super) tier: Option<Tier>,
    /// The bytes of generated text.
    pub(super) text_bytes: u64,
    pub(super) searches: u64,
    pub(super) has_choices: bool,
    /// A choice has more than a role: text, a tool call or a reason to finish.
    pub(super) has_filled_choice: bool,
    pub(super) has_error: bool,
    /// It starts a block whose tokens do not all show as they are generated.
    pub(super) starts_unseen_work: bool,
}

/// A string that is kept only if it is short.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Word {
    bytes: [u8; LONGEST_WORD],
    length: usize,
}

impl Word {
    pub(super) fn push(&mut self, more: &[u8]) {
        let end = self.length.saturating_add(more.len());
        if let Some(room) = self.bytes.get_mut(self.length..end) {
            room.copy_from_slice(more);
        }
        self.length = end;
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub(super) struct Scanner {
    pub(super) document: Document,
    /// Open objects. Arrays do not count, so each element of an outermost array is a document.
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// A string has ended, and the next mark tells whether it was a name or a value.
    has_string: bool,
    string: Word,
    /// The latest field name, and the latest of the outermost object.
    name: Word,
    outer_name: Word,
    /// The depth of the usage object, while it is being copied.
    usage_depth: Option<usize>,
}

impl Scanner {
    /// Reads up to the end of a document, and returns the bytes after it. `None` if it has not ended yet.
    pub(super) fn scan<'b>(&mut self, api: Api, mut bytes: &'b [u8]) -> Option<&'b [u8]> {
        while !bytes.is_empty() {
            let was_in_usage = self.usage_depth.is_some();
            let (length, has_ended) = if self.is_in_string {
                (self.read_string(bytes), false)
            } else {
                self.read_marks(api, bytes)
            };
            let (read, rest) = bytes.split_at(length);
            if was_in_usage && self.document.usage.len() + length <= LONGEST_USAGE {
                self.document.usage.extend_from_slice(read);
            } else if was_in_usage {
                self.usage_depth = None;
                self.document.usage.clear();
            }
            if has_ended {
                return Some(rest);
            }
            bytes = rest;
        }
        None
    }

    /// Starts afresh, and keeps only the room for a usage object.
    pub(super) fn reset(&mut self) {
        let mut usage = std::mem::take(&mut self.document.usage);
        usage.clear();
        *self = Self { document: Document { usage, ..Document::default() }, ..Self::default() };
    }

    fn read_string(&mut self, bytes: &[u8]) -> usize {
        if std::mem::take(&mut self.is_escaped) {
            self.string.push(&bytes[..1]);
            return 1;
        }
        let Some(end) = memchr::memchr2(b'"', b'\\', bytes) else {
            self.string.push(bytes);
            return bytes.len();
        };
        self.string.push(&bytes[..end]);
        self.is_escaped = bytes[end] == b'\\';
        (self.is_in_string, self.has_string) = (self.is_escaped, !self.is_escaped);
        end + 1
    }

    /// Reads up to the next string or brace. Returns the length, and whether the document has ended.
    fn read_marks(&mut self, api: Api, bytes: &[u8]) -> (usize, bool) {
        for (index, byte) in bytes.iter().enumerate() {
            match byte {
                b':' if std::mem::take(&mut self.has_string) => {
                    self.name = self.string;
                    if self.depth == 1 {
                        self.outer_name = self.string;
                    }
                }
                b',' | b']' => self.end_value(api),
                b'"' => {
                    (self.is_in_string, self.string.length) = (true, 0);
                    return (index + 1, false);
                }
                b'{' => {
                    self.open_object();
                    return (index + 1, false);
                }
                b'}' if self.depth > 0 => {
                    self.end_value(api);
                    self.usage_depth.take_if(|depth| *depth == self.depth);
                    self.depth -= 1;
                    self.name.length = 0;
                    return (index + 1, self.depth == 0);
                }
                _ => {}
            }
        }
        (bytes.len(), false)
    }

    /// Whether the current field is the provider's own. Deeper ones may echo what a caller wrote.
    fn is_top_field(&self) -> bool {
        self.depth == 1 || (self.depth == 2 && matches!(self.outer_name.bytes(), b"response" | b"message"))
    }

    fn open_object(&mut self) {
        if self.is_top_field() && self.usage_depth.is_none() {
            match self.name.bytes() {
                b"usage" | b"usageMetadata" => {
                    self.usage_depth = Some(self.depth + 1);
                    self.document.usage.clear();
                    self.document.usage.reserve(512);
                    self.document.usage.push(b'{');
                }
                b"error" => self.document.has_error = true,
                _ => {}
            }
        }
        self.document.has_choices |= self.depth == 1 && self.outer_name.bytes() == b"choices";
        self.depth = self.depth.saturating_add(1);
    }

    fn end_value(&mut self, api: Api) {
        if !std::mem::take(&mut self.has_string) {
            return;
        }
        let (is_top_field, value, document) = (self.is_top_field(), self.string.bytes(), &mut self.document);
        if document.has_choices && !document.has_filled_choice && self.outer_name.bytes() == b"choices" {
            document.has_filled_choice = self.string.length > 0 && self.name.bytes() != b"role";
        }
        match self.name.bytes() {
            b"type" if self.depth == 1 => document.kind = self.string,
            b"type" if self.outer_name.bytes() == b"content_block" => {
                document.starts_unseen_work |= value != b"text"
            }
            b"type" if value == b"web_search_call" => document.searches += 1,
            b"webSearchQueries" => document.searches += 1,
            b"service_tier" if is_top_field => document.tier = str::from_utf8(value).ok().map(Tier::named),
            b"error" if is_top_field => document.has_error = true,
            b"delta" => document.text_bytes += self.string.length as u64,
            // The Responses API repeats the whole text after its deltas.
            _ if api == Api::Responses => {}
            b"content" | b"text" | b"refusal" | b"arguments" | b"partial_json" | b"name" | b"thinking"
            | b"reasoning" | b"reasoning_content" | b"data" | b"input" => {
                document.text_bytes += self.string.length as u64
            }
            _ => {}
        }
    }
}
