//! A document as Markdown, with GitHub's tables.

use super::{Block, Document, is_numeric, pieces};

impl Document {
    pub(crate) fn markdown(&self) -> String {
        let blocks = self.blocks.iter().filter_map(|block| {
            Some(match block {
                Block::Heading(title) => format!("## {}", inline(title)),
                Block::Paragraph(text) => inline(text),
                Block::List(items) => lines(items.iter().map(|item| format!("- {}", inline(item)))),
                Block::Table(rows) => table(rows),
                Block::Code { syntax, text } => {
                    let longest_run =
                        text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
                    let fence = "`".repeat(longest_run.max(2) + 1);
                    format!("{fence}{syntax}\n{text}\n{fence}")
                }
                Block::Figures(figures) => {
                    lines(figures.iter().map(|(label, value)| format!("- {label}: {}", inline(value))))
                }
                Block::Chart(_) => return None,
            })
        });
        [format!("# {}", inline(&self.title))].into_iter().chain(blocks).collect::<Vec<_>>().join("\n\n")
            + "\n"
    }
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    lines.collect::<Vec<_>>().join("\n")
}

fn table(rows: &[Vec<String>]) -> String {
    let line = |row: &Vec<String>| {
        row.iter().map(|cell| format!("| {} ", inline(cell).replace('|', "\\|"))).collect::<String>() + "|"
    };
    let rule = (0..rows[0].len()).map(|column| if is_numeric(rows, column) { "|--:" } else { "|---" });
    lines([line(&rows[0]), rule.collect::<String>() + "|"].into_iter().chain(rows[1..].iter().map(line)))
}

fn inline(text: &str) -> String {
    let escaped = |character: char| {
        if "\\*_[]<>&#~".contains(character) { format!("\\{character}") } else { character.into() }
    };
    pieces(text)
        .map(
            |(piece, is_code)| {
                if is_code { format!("`{piece}`") } else { piece.chars().map(escaped).collect() }
            },
        )
        .collect()
}
