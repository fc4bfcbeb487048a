//! A document as plain text.

use super::{Block, Document, literal};
use crate::cli::table::Table;

impl Document {
    /// Without its title.
    pub(crate) fn terminal(&self) -> String {
        let mut text = String::new();
        for block in &self.blocks {
            text += &match block {
                Block::Heading(title) => format!("== {}\n", plain(title)),
                Block::Paragraph(words) => format!("{}\n\n", plain(words)),
                Block::List(items) => {
                    items.iter().map(|item| format!("- {}\n", plain(item))).collect::<String>() + "\n"
                }
                Block::Table(rows) => {
                    let mut table = Table::new(rows[0].iter().map(|title| plain(title).to_uppercase()));
                    rows[1..].iter().for_each(|row| table.row(row.iter().map(|cell| plain(cell))));
                    format!("{table}\n")
                }
                Block::Code { text, .. } => {
                    text.lines().map(|line| literal(line) + "\n").collect::<String>() + "\n"
                }
                Block::Figures(figures) => {
                    figures
                        .iter()
                        .map(|(label, value)| format!("{label:<10}{}\n", plain(value)))
                        .collect::<String>()
                        + "\n"
                }
                Block::Chart(_) => String::new(),
            };
        }
        text
    }
}

fn plain(text: &str) -> String {
    text.replace('`', "")
}
