//! Aligned columns for a terminal.

use std::fmt;

use crate::logging::is_visible;

/// Rows of text. A cell cannot break its line or send the terminal a control sequence.
pub(crate) struct Table(Vec<Vec<String>>);

impl Table {
    pub(crate) fn new(first_row: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut table = Self(Vec::new());
        table.row(first_row);
        table
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let escaped =
            |cell: &str| if cell.chars().all(is_visible) { cell.into() } else { format!("{cell:?}") };
        self.0.push(cells.into_iter().map(|cell| escaped(cell.as_ref())).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// A longer cell overflows, instead of widening its column for all rows.
        const WIDEST: usize = 80;
        let mut widths = Vec::new();
        for row in &self.0 {
            widths.resize(widths.len().max(row.len()), 0);
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.chars().count().clamp(*width, WIDEST);
            }
        }
        for row in &self.0 {
            let line: String =
                row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
            writeln!(formatter, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_and_cells_stay_text() {
        let mut table = Table::new(["ID", "PLAN"]);
        table.row(["Jürgen", ""]);
        table.row(["a", "b\n\x1b[2J"]);
        assert_eq!(table.to_string(), "ID      PLAN\nJürgen\na       \"b\\n\\u{1b}[2J\"\n");
    }
}
