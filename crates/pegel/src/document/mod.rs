//! A text with tables, written once and shown as HTML, as Markdown or in a terminal.
//!
//! Within a piece of text, backticks mark code. Whatever comes from a user goes through [`literal`] or [`code`].

mod chart;
mod html;
mod markdown;
mod terminal;

use std::fmt::Display;

pub(crate) use chart::{Bar, Chart};

use crate::logging::is_visible;

pub(crate) struct Document {
    title: String,
    /// As HTML's `lang` attribute has it.
    language: &'static str,
    blocks: Vec<Block>,
}

enum Block {
    Heading(String),
    Paragraph(String),
    List(Vec<String>),
    /// The first row has the titles.
    Table(Vec<Vec<String>>),
    Code {
        syntax: &'static str,
        text: String,
    },
    /// Labels and values that are the gist of the document.
    Figures(Vec<(&'static str, String)>),
    /// Only HTML shows it.
    Chart(Chart),
}

impl Document {
    pub(crate) fn new(title: impl Into<String>, language: &'static str) -> Self {
        Self { title: title.into(), language, blocks: Vec::new() }
    }

    pub(crate) fn heading(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Heading(text.into()));
    }

    pub(crate) fn paragraph(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Paragraph(text.into()));
    }

    /// An empty list is left out.
    pub(crate) fn list(&mut self, items: impl IntoIterator<Item = String>) {
        let items: Vec<String> = items.into_iter().collect();
        self.blocks.extend((!items.is_empty()).then_some(Block::List(items)));
    }

    /// Columns without any text are left out, and so is a table without rows.
    pub(crate) fn table(
        &mut self,
        titles: impl IntoIterator<Item = impl Into<String>>,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) {
        let rows: Vec<Vec<String>> =
            [titles.into_iter().map(Into::into).collect()].into_iter().chain(rows).collect();
        let is_used = |column: &usize| rows[1..].iter().any(|row| !row[*column].is_empty());
        let used: Vec<usize> = (0..rows[0].len()).filter(is_used).collect();
        let kept = rows.iter().map(|row| used.iter().map(|&column| row[column].clone()).collect());
        self.blocks.extend((!used.is_empty()).then(|| Block::Table(kept.collect())));
    }

    pub(crate) fn code(&mut self, syntax: &'static str, text: &str) {
        self.blocks.push(Block::Code { syntax, text: text.trim_end().into() });
    }

    pub(crate) fn figures(&mut self, figures: impl Into<Vec<(&'static str, String)>>) {
        self.blocks.push(Block::Figures(figures.into()));
    }

    pub(crate) fn chart(&mut self, chart: Chart) {
        self.blocks.push(Block::Chart(chart));
    }
}

/// A user's text, which can neither mark code nor control a terminal.
pub(crate) fn literal(text: impl Display) -> String {
    let escaped = |character: char| match character {
        '`' => "%60".into(),
        _ if is_visible(character) => character.to_string(),
        _ => character.escape_default().to_string(),
    };
    text.to_string().chars().map(escaped).collect()
}

/// A user's text, as code.
pub(crate) fn code(text: impl Display) -> String {
    format!("`{}`", literal(text))
}

/// The digits in groups of three.
pub(crate) fn grouped(number: u64, separator: char) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(&separator.to_string())
}

/// The pieces of a text, each with whether it is code.
fn pieces(text: &str) -> impl Iterator<Item = (&str, bool)> {
    text.split('`').zip([false, true].into_iter().cycle())
}

/// Whether a column's cells are all plain amounts, which align on the right.
fn is_numeric(rows: &[Vec<String>], column: usize) -> bool {
    let is_amount = |cell: &str| cell.bytes().all(|byte| byte.is_ascii_digit() || b",.%+-".contains(&byte));
    rows[1..].iter().all(|row| is_amount(&row[column]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_stays_text_in_every_form() {
        let hostile = "<script>`|*a*\n\x1b[2J";
        let mut document = Document::new(literal(hostile), "en");
        document.table(["A", "Unused", "B"], [vec![literal(hostile), String::new(), code(hostile)]]);
        document.code("http", "```\n</pre><script>");
        assert!(!document.html().contains("<script>") && !document.html().contains("Unused"));
        assert!(!document.terminal().contains('\x1b'));
        let markdown = document.markdown();
        assert!(
            markdown.contains(r"| \<script\>%60\|\*a\*\\n\\u{1b}\[2J | `<script>%60\|*a*\n\u{1b}[2J` |"),
            "{markdown}"
        );
        assert!(markdown.contains("````http\n```\n"), "{markdown}");
    }
}
