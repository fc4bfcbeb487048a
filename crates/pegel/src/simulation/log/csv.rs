//! CSV with named columns, as programs and spreadsheets save it.

use std::io::{self, Read};

use anyhow::bail;
use csv::{ByteRecord, ReaderBuilder};

use super::field::{Field, Slot};
use super::{Fault, Naming, Output, Row, utf8};
use crate::rehearsal::Call;

const DELIMITERS: &[u8] = b",;\t|";

pub(super) struct Header {
    /// Where it starts in the file.
    offset: u64,
    delimiter: u8,
    titles: ByteRecord,
    columns: Vec<Vec<Slot>>,
}

fn reader<R: Read>(source: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(source)
}

/// A cell's text without the padding that typing and pasting leave. After a space, quotes are still there.
fn text(cell: &[u8]) -> Result<&str, Fault> {
    let text = utf8(cell)?.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
    Ok(text.strip_circumfix('"', '"').unwrap_or(text))
}

impl Header {
    /// `line` as a header, if some delimiter gives it a column for the time.
    pub(super) fn of(line: &[u8], offset: u64, naming: &Naming) -> anyhow::Result<Option<Self>> {
        let candidates =
            DELIMITERS.iter().filter(|delimiter| line.contains(delimiter)).filter_map(|&delimiter| {
                let titles = reader(line, delimiter).into_byte_records().next()?.ok()?;
                let columns =
                    titles.iter().map(|title| naming.slots(&String::from_utf8_lossy(title))).collect();
                Some(Self { offset, delimiter, titles, columns })
            });
        let header = candidates
            .filter(|header| header.has(Field::Time as usize))
            .max_by_key(|header| header.columns.len());
        let Some(header) = header else { return Ok(None) };
        let titles: Vec<_> = header.titles.iter().map(String::from_utf8_lossy).collect();
        if let Some((_, name)) = naming.columns.iter().find(|(number, _)| !header.has(*number)) {
            bail!("there is no column {name:?} among {titles:?}");
        }
        let mut seen = Vec::new();
        for (title, slots) in titles.iter().zip(&header.columns) {
            if slots.iter().any(|slot| seen.contains(&(slot.number, slot.rank))) {
                bail!("there are two columns {title:?}");
            }
            seen.extend(slots.iter().map(|slot| (slot.number, slot.rank)));
        }
        Ok(Some(header))
    }

    fn has(&self, number: usize) -> bool {
        self.columns.iter().flatten().any(|slot| slot.number == number)
    }

    pub(super) fn read(
        &self,
        mut source: impl Read,
        output: &mut Output<'_, '_, impl FnMut(&Call<'_>) -> io::Result<()>>,
    ) -> anyhow::Result<()> {
        let mut above = Vec::new();
        WithLineFeeds::new(source.by_ref().take(self.offset)).read_to_end(&mut above)?;
        let lines_above = memchr::memchr_iter(b'\n', &above).count() as u64;
        let mut rows = reader(WithLineFeeds::new(source).chain(&b"\n"[..]), self.delimiter);
        let mut record = ByteRecord::new();
        while rows.read_byte_record(&mut record)? {
            // A record's own position lies before any empty lines, so its first line is found from its end.
            let length = 1 + memchr::memchr_iter(b'\n', record.as_slice()).count() as u64;
            let earliest = record.position().map_or(1, csv::Position::line);
            let line = lines_above + rows.position().line().saturating_sub(length).max(earliest);
            if self.has_swallowed_rows(&record) {
                bail!("line {line} opens a quote that is never closed");
            }
            if record != self.titles && !record.as_slice().trim_ascii().is_empty() {
                output.add(line, |row| self.fill(&record, row))?;
            }
        }
        Ok(())
    }

    fn has_swallowed_rows(&self, record: &ByteRecord) -> bool {
        let is_row =
            |line: &[u8]| memchr::memchr_iter(self.delimiter, line).count() + 1 >= self.columns.len();
        memchr::memchr(b'\n', record.as_slice()).is_some()
            && record.iter().any(|cell| cell.split(|&byte| byte == b'\n').skip(1).any(is_row))
    }

    fn fill<'l>(&self, record: &'l ByteRecord, row: &mut Row<'l>) -> Result<(), Fault> {
        if record.iter().skip(self.columns.len()).any(|cell| !cell.trim_ascii().is_empty()) {
            return Err(format!("it has {} cells, and the header has {}", record.len(), self.columns.len()));
        }
        for (cell, slots) in record.iter().zip(&self.columns).filter(|(_, slots)| !slots.is_empty()) {
            row.put(slots, text(cell)?.into());
        }
        Ok(())
    }
}

/// Turns CRLF and CR into LF, which alone the CSV reader counts as lines.
struct WithLineFeeds<R> {
    source: R,
    follows_return: bool,
}

impl<R> WithLineFeeds<R> {
    fn new(source: R) -> Self {
        Self { source, follows_return: false }
    }
}

impl<R: Read> Read for WithLineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.source.read(buffer)?;
            if read == 0 || (!self.follows_return && memchr::memchr(b'\r', &buffer[..read]).is_none()) {
                return Ok(read);
            }
            let mut kept = 0;
            for index in 0..read {
                let byte = buffer[index];
                let is_second_half =
                    std::mem::replace(&mut self.follows_return, byte == b'\r') && byte == b'\n';
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!is_second_half);
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}
