//! Field names as the most lenient upstream reads them.

use std::borrow::Cow;

use serde::Deserialize;

const LONGEST: usize = 24;

/// A JSON string that is borrowed unless it has escapes.
#[derive(Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

/// A name in lower case and without `_` and `-`. Go matches fields in any case, and Google in two spellings.
#[derive(Default)]
pub(super) struct Folded {
    bytes: [u8; LONGEST],
    length: usize,
}

impl Folded {
    /// Empty for a name that can be none of those that Pegel knows.
    pub(super) fn new(name: &str) -> Self {
        let mut folded = Self::default();
        for letter in name.chars().filter(|letter| !matches!(letter, '_' | '-')) {
            let byte = match letter {
                '\u{17f}' => b's',
                '\u{212a}' => b'k',
                _ if letter.is_ascii() => letter.to_ascii_lowercase() as u8,
                _ => return Self::default(),
            };
            let Some(place) = folded.bytes.get_mut(folded.length) else { return Self::default() };
            *place = byte;
            folded.length += 1;
        }
        folded
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}
