//! Collects every place where a request gives one attribute, and accepts a single value.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use compact_str::CompactString;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use smallvec::SmallVec;
use unicode_normalization::UnicodeNormalization;

use super::Source;
use super::field::{Field, Relation};
use crate::{Attribute, Reason, Refusal};

const LONGEST_VALUE: usize = 1_024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Header,
    Basic,
    /// By the field's position in the policy.
    Query(usize),
    Body(usize),
}

pub(super) struct Reading<'s> {
    source: &'s Source,
    value: Option<CompactString>,
    places: SmallVec<Place, 2>,
}

impl<'s> Reading<'s> {
    pub(super) fn of_headers(source: &'s Source, headers: &HeaderMap) -> Result<Self, Refusal> {
        let mut reading = Self { source, value: None, places: SmallVec::new() };
        for line in source.header.iter().flat_map(|name| headers.get_all(name)) {
            reading.found(Place::Header, line.as_bytes())?;
        }
        if source.reads_basic {
            for line in headers.get_all(AUTHORIZATION) {
                reading.read_basic(line.as_bytes())?;
            }
        }
        Ok(reading)
    }

    fn read_basic(&mut self, authorization: &[u8]) -> Result<(), Refusal> {
        let (scheme, encoded) = authorization.split_at_checked(5).unwrap_or_default();
        if !scheme.eq_ignore_ascii_case(b"basic") {
            return Ok(());
        }
        let encoded = str::from_utf8(encoded).map(|text| text.trim().trim_end_matches('='));
        let credentials = encoded.ok().and_then(|text| STANDARD_NO_PAD.decode(text).ok());
        let credentials =
            credentials.ok_or_else(|| self.unreadable("the Basic credentials are not Base64"))?;
        self.found(Place::Basic, credentials.split(|&byte| byte == b':').next().unwrap_or_default())
    }

    pub(super) fn fields(&self) -> &'s [Field] {
        &self.source.fields
    }

    /// The position of the wanted field that a form's field stands for.
    pub(super) fn field_named(&self, name: &str) -> Result<Option<usize>, Refusal> {
        for (index, field) in self.fields().iter().enumerate() {
            match field.relation(name) {
                Relation::Same => return Ok(Some(index)),
                Relation::Inside => return Err(self.not_text(index)),
                Relation::Other => {}
            }
        }
        Ok(None)
    }

    /// Two places may agree on the value. One place may not be used twice.
    pub(super) fn found(&mut self, place: Place, value: &[u8]) -> Result<(), Refusal> {
        let value = self.normalised(value)?;
        let differs = !value.is_empty() && self.value.as_ref().is_some_and(|earlier| *earlier != value);
        if differs || self.places.contains(&place) {
            return Err(self.twice());
        }
        self.places.push(place);
        if !value.is_empty() {
            self.value = Some(value);
        }
        Ok(())
    }

    pub(super) fn normalised(&self, value: &[u8]) -> Result<CompactString, Refusal> {
        let text = str::from_utf8(value).map_err(|_| self.unreadable("it is not UTF-8"))?;
        let text = if self.source.folds { text.trim_matches(is_padding) } else { text };
        if text.len() > LONGEST_VALUE {
            return Err(self.unreadable(&format!("it is longer than {LONGEST_VALUE} bytes")));
        }
        // Backends drop these, or end the value at them.
        if text.contains(char::is_control) {
            return Err(self.unreadable("it has a control character"));
        }
        if !self.source.folds {
            return Ok(text.into());
        }
        // By way of upper case, `ß` meets `ss` and `ς` meets `σ`.
        let cased = text.nfkc().flat_map(char::to_lowercase).flat_map(char::to_uppercase);
        let folded: CompactString = cased.flat_map(char::to_lowercase).nfkc().collect();
        Ok(folded.trim_matches(is_padding).into())
    }

    pub(super) fn twice(&self) -> Refusal {
        let message = format!("The request names the {} more than once.", self.source.attribute);
        Refusal::new(Reason::BadRequest, message)
    }

    pub(super) fn not_text(&self, field: usize) -> Refusal {
        self.unreadable(&format!("`{}` must be one piece of text", self.fields()[field]))
    }

    pub(super) fn unreadable(&self, why: &str) -> Refusal {
        let message = format!("The {} cannot be read from this request: {why}.", self.source.attribute);
        Refusal::new(Reason::BadRequest, message)
    }

    pub(super) fn finish(self) -> Option<(Attribute, CompactString)> {
        self.value.map(|value| (self.source.attribute.clone(), value))
    }
}

/// What some language's `trim` removes.
fn is_padding(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{180e}' | '\u{200b}' | '\u{feff}')
}
