//! Reads what a model's answer has consumed, as the answer passes by.

use bytes::Bytes;

use super::events::{Piece, Splitter};
use super::scanner::{Document, Scanner, Word};
use super::{Api, counts};
use crate::Usage;
use crate::pricing::Service;

/// An event that is longer is no usage chunk, and goes on before it has ended.
const LONGEST_HELD_EVENT: usize = 16 << 10;

/// What an answer has told so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Report {
    /// The latest counts.
    pub usage: Option<Usage>,
    /// The service that was given, or else the one asked for.
    pub service: Service,
    /// The counts cover all output so far, so they are the total if the answer ends here.
    pub is_up_to_date: bool,
    /// The provider has said that the counts are the total.
    pub is_final: bool,
    /// The answer has reported an error.
    pub has_failed: bool,
    /// The bytes of generated text that it has shown.
    pub text_bytes: u64,
    /// It has begun work whose tokens do not all show.
    pub has_unseen_work: bool,
    searches: u64,
}

impl Report {
    /// Returns whether the document is a chunk that holds nothing but usage.
    fn absorb(&mut self, api: Api, document: &Document) -> bool {
        let kind = document.kind.bytes();
        self.service.tier = document.tier.unwrap_or(self.service.tier);
        self.text_bytes = self.text_bytes.saturating_add(document.text_bytes);
        self.searches = self.searches.max(document.searches);
        self.has_failed |= document.has_error || matches!(kind, b"error" | b"response.failed");
        self.has_unseen_work |= document.starts_unseen_work;
        self.is_up_to_date &= document.text_bytes == 0;
        self.is_final |= self.is_up_to_date && kind == b"message_stop";
        let mut usage = self.usage.unwrap_or_default();
        let is_read = !document.usage.is_empty()
            && counts::apply(api, &document.usage, &mut usage, &mut self.service).is_some();
        // Servers that cannot count send zeros.
        if is_read && usage.tokens() > 0 {
            self.usage = Some(Usage { searches: usage.searches.max(self.searches), ..usage });
            // Gemini leaves out a count of 0, and also one that a field mask hides.
            let lacks_output = self.text_bytes > 0
                && api != Api::Embeddings
                && usage.output_tokens() == if api == Api::Gemini { usage.reasoning } else { 0 };
            self.is_up_to_date = !lacks_output
                && !matches!(kind, b"message_start" | b"response.created" | b"response.in_progress");
            self.is_final = self.is_up_to_date
                && match api {
                    Api::Chat => !document.has_choices && self.text_bytes > 0,
                    _ => matches!(kind, b"response.completed" | b"response.incomplete" | b"response.failed"),
                };
        }
        // Before any text, an empty choice is the one that announces the role.
        let is_for_client = document.has_filled_choice || (document.has_choices && self.text_bytes == 0);
        !document.usage.is_empty() && !is_for_client && !document.has_error
    }
}

/// Reads an answer in pieces of any size, in a fixed amount of memory.
#[derive(Debug)]
pub struct AnswerReader {
    api: Api,
    report: Report,
    scanner: Scanner,
    /// `None` for an answer that is plain JSON.
    events: Option<Splitter>,
    /// The current event's data, if it is short.
    data: Word,
    is_usage_chunk: bool,
    /// The start of an event that may turn out to be the usage chunk.
    held: Vec<u8>,
    is_too_long_to_hold: bool,
    was_hidden: bool,
}

impl AnswerReader {
    /// For an answer to a request that asked for `service`.
    pub fn new(api: Api, service: Service, is_event_stream: bool) -> Self {
        Self {
            api,
            report: Report { service, ..Report::default() },
            scanner: Scanner::default(),
            events: is_event_stream.then(Splitter::new),
            data: Word::default(),
            is_usage_chunk: false,
            held: Vec::new(),
            is_too_long_to_hold: false,
            was_hidden: false,
        }
    }

    /// What the answer has told so far.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Reads the next bytes of the answer.
    pub fn read(&mut self, mut bytes: &[u8]) {
        if self.events.is_none() {
            return self.scan(bytes);
        }
        while self.next_boundary(&mut bytes).is_some() {}
    }

    /// Reads the next bytes of an event stream, and returns what may go on to a client that did not ask for
    /// the usage chunk. Only an event that has not ended, which no client could use yet, is held back.
    pub fn read_hiding_usage(&mut self, bytes: Bytes) -> Bytes {
        // Whole events with nothing to hide, the usual case, go on without a copy.
        let mut changed = Vec::new();
        let (mut rest, mut kept_from, mut event_start) = (&bytes[..], 0, 0);
        while let Some(is_usage_chunk) = self.next_boundary(&mut rest) {
            let event_end = bytes.len() - rest.len();
            self.was_hidden = is_usage_chunk && !self.is_too_long_to_hold;
            let held = std::mem::take(&mut self.held);
            if self.was_hidden {
                changed.extend_from_slice(&bytes[kept_from..event_start]);
                kept_from = event_end;
            } else if !held.is_empty() {
                changed = held;
            }
            (event_start, self.is_too_long_to_hold) = (event_end, false);
        }
        let unfinished = &bytes[event_start..];
        self.is_too_long_to_hold |= self.held.len() + unfinished.len() > LONGEST_HELD_EVENT;
        let kept_to = if self.is_too_long_to_hold {
            changed.extend(std::mem::take(&mut self.held));
            bytes.len()
        } else {
            self.held.extend_from_slice(unfinished);
            event_start
        };
        if changed.is_empty() {
            return bytes.slice(kept_from..kept_to);
        }
        changed.extend_from_slice(&bytes[kept_from..kept_to]);
        changed.into()
    }

    /// What [`Self::read_hiding_usage`] still holds back when the stream has ended.
    pub fn take_held(&mut self) -> Bytes {
        let held = std::mem::take(&mut self.held);
        if self.is_usage_chunk { Bytes::new() } else { held.into() }
    }

    /// Reads through the end of the next event, and tells whether that was the usage chunk.
    fn next_boundary(&mut self, bytes: &mut &[u8]) -> Option<bool> {
        loop {
            match self.events.as_mut()?.next(bytes)? {
                Piece::Data(data) => {
                    self.data.push(data);
                    self.scan(data);
                }
                Piece::End => {
                    // SDKs close the connection here, without waiting for the end of the body.
                    let is_done = std::mem::take(&mut self.data).bytes().trim_ascii() == b"[DONE]";
                    self.report.is_final |= is_done && self.report.is_up_to_date;
                    self.scanner.reset();
                    return Some(std::mem::take(&mut self.is_usage_chunk));
                }
                Piece::LateLineFeed => return Some(self.was_hidden),
                Piece::Other => {}
            }
        }
    }

    fn scan(&mut self, mut bytes: &[u8]) {
        while let Some(rest) = self.scanner.scan(self.api, bytes) {
            self.is_usage_chunk = self.report.absorb(self.api, &self.scanner.document);
            self.scanner.reset();
            bytes = rest;
        }
    }
}
