//! Aligned columns for standard output. No cell can break its row or reach the terminal as a control sequence.

use std::fmt;

use crate::output::printable;
use crate::style::{self, Stream};

const GAP: usize = 2;

/// Rows of cells. A row may be shorter than the others, and its last cell never widens a column.
#[derive(Default)]
pub struct Table {
    indent: usize,
    has_header: bool,
    rows: Vec<Vec<String>>,
    /// The widths of the rows that were flushed.
    drawn: Vec<usize>,
}

impl Table {
    pub fn new(header: &[&str]) -> Self {
        let mut table = Self { has_header: true, ..Self::default() };
        table.row(header);
        table
    }

    pub fn indented(self, indent: usize) -> Self {
        Self { indent, ..self }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| printable(cell.as_ref()).into_owned()).collect());
    }

    /// Draws the rows so far, and forgets them. Later rows line up with them, and are wider only if they must be.
    pub fn flush(&mut self) -> String {
        let text = self.to_string();
        self.drawn = self.widths();
        if !self.rows.is_empty() {
            (self.rows, self.has_header) = (Vec::new(), false);
        }
        text
    }

    fn widths(&self) -> Vec<usize> {
        let mut widths = self.drawn.clone();
        widths.resize(self.rows.iter().map(Vec::len).fold(widths.len(), usize::max), 0);
        for (_, padded) in self.rows.iter().filter_map(|row| row.split_last()) {
            for (width, cell) in widths.iter_mut().zip(padded) {
                *width = cell.chars().count().max(*width);
            }
        }
        widths
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.widths();
        let header = self.rows.first().filter(|_| self.has_header);
        for (number, row) in self.rows.iter().enumerate() {
            let mut line = " ".repeat(self.indent);
            for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
                let heading = header.and_then(|header| header.get(column)).map_or("", String::as_str);
                let style = if self.has_header && number == 0 { style::HEADING } else { style::of_cell(heading, cell) };
                line += &Stream::Stdout.paint(style, cell);
                line += &" ".repeat(width.saturating_sub(cell.chars().count()) + GAP);
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(rows: &[&[&str]], expected: &str) {
        let mut table = Table::default();
        rows.iter().for_each(|row| table.row(*row));
        assert_eq!(table.to_string(), expected);
    }

    #[test]
    fn columns_align_without_trailing_space() {
        check(&[&["NAME", "READY", "NOTE"], &["zürich-1", "True", ""]], "NAME      READY  NOTE\nzürich-1  True\n");
    }

    #[test]
    fn the_last_cell_of_a_short_row_widens_nothing() {
        check(&[&["a", "b", "c"], &["d", "a long remark"]], "a  b  c\nd  a long remark\n");
    }

    #[test]
    fn control_characters_are_spelt_out() {
        check(&[&["a\x1b[2Jb\n\tc\u{202e}"]], "a\\u{1b}[2Jb\\n\\tc\\u{202e}\n");
    }
}
