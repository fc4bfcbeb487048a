//! The name of a field, and the spellings under which backends find it.

use std::fmt;
use std::str::FromStr;

/// A path of names, such as `user.email`.
#[derive(Clone, Debug)]
pub(super) struct Field {
    written: String,
    pub(super) path: Vec<String>,
}

/// How a form's field stands to a wanted one.
pub(super) enum Relation {
    Same,
    /// Such as `email[0]` or `email[$ne]`.
    Inside,
    Other,
}

impl Field {
    pub(super) fn relation(&self, form_name: &str) -> Relation {
        let name = before_nul(form_name);
        let mut parts = name.split(['[', ']', '.']).filter(|part| letters(part).next().is_some());
        if self.path.iter().all(|own| parts.next().is_some_and(|part| spells(part, own))) {
            return if parts.next().is_none() { Relation::Same } else { Relation::Inside };
        }
        // PHP reads `user.name` and `user[name` as `user_name`.
        let head = if name.contains(']') { name.split('[').next().unwrap_or(name) } else { name };
        match &self.path[..] {
            [own] if spells(head, own) && head == name => Relation::Same,
            [own] if spells(head, own) => Relation::Inside,
            _ => Relation::Other,
        }
    }
}

/// Backends bind `UserName`, `user_name` and `uſername` to one field, so only letters and digits count.
pub(super) fn spells(name: &str, own: &str) -> bool {
    letters(before_nul(name)).eq(own.chars())
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).filter(|c| c.is_alphanumeric())
}

/// Parsers that are written in C end a name there.
fn before_nul(name: &str) -> &str {
    name.split('\0').next().unwrap_or(name)
}

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split(['[', '.']);
        let path: Vec<String> = parts.map(|part| letters(part).collect()).collect();
        if path.iter().any(String::is_empty) {
            return Err(format!("{text:?} is not a field such as \"email\" or \"user.email\""));
        }
        Ok(Self { written: text.to_owned(), path })
    }
}

impl fmt::Display for Field {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.written)
    }
}

crate::written_as_text!(Field, "A field of the body, such as \"email\" or \"user.email\".");
