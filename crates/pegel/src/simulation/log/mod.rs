//! Reads access logs of any supported format as calls.

mod common;
mod csv;
mod field;
mod json;
mod lines;
mod number;
mod row;
#[cfg(test)]
mod tests;
mod time;

use std::io::{self, BufRead, BufReader, Read};

use anyhow::bail;
use encoding_rs_io::DecodeReaderBytesBuilder;
use field::Field;
pub(crate) use field::Naming;
use flate2::bufread::MultiGzDecoder;
use lines::Lines;
use pegel_core::Policy;
use row::{Row, RowReader};
use serde::Serialize;
pub(crate) use time::Times;

use crate::rehearsal::Call;

const GZIP_MAGIC: u8 = 0x1f;
/// How much of a log is searched for a line that shows its format.
const HEAD_BYTES: u64 = 256 << 10;
const MOST_SAMPLES: usize = 5;
const SAMPLE_CHARACTERS: usize = 100;

/// Why a line cannot be read.
type Fault = String;

/// Reads any number of logs with the same options, and remembers what it met in them.
pub(crate) struct Reader<'p> {
    naming: &'p Naming,
    rows: RowReader<'p>,
    pub(crate) skipped: u64,
    pub(crate) samples: Vec<Skipped>,
}

/// A line that could not be read.
#[derive(Debug, Serialize)]
pub(crate) struct Skipped {
    pub(crate) file: String,
    pub(crate) line: u64,
    pub(crate) reason: String,
}

/// The rows of one log, on their way to becoming calls.
struct Output<'o, 'p, F> {
    reader: &'o mut Reader<'p>,
    file: &'o str,
    take: F,
}

enum Format {
    Common,
    Json,
    Csv(csv::Header),
}

impl<'p> Reader<'p> {
    pub(crate) fn new(policy: &'p Policy, naming: &'p Naming, times: Times) -> Self {
        Self { naming, rows: RowReader::new(policy, naming, times), skipped: 0, samples: Vec::new() }
    }

    pub(crate) fn times(&self) -> &Times {
        &self.rows.times
    }

    /// The names given to `--column` under which no line has had a value.
    pub(crate) fn unmet_columns(&self) -> impl Iterator<Item = &str> {
        let unmet = self.naming.columns.iter().filter(|(number, _)| !self.rows.has_met[*number]);
        unmet.map(|(_, name)| name.as_str())
    }

    /// Whether some line or `--set` has named a path.
    pub(crate) fn has_paths(&self) -> bool {
        self.has_any([Field::Path, Field::Request])
    }

    /// Whether the policy had a say in who sent some line.
    pub(crate) fn has_resolved_callers(&self) -> bool {
        self.has_any([Field::ForwardedFor, Field::Credential, Field::ApiKey])
    }

    fn has_any(&self, fields: impl IntoIterator<Item = Field>) -> bool {
        let is_set = |number| self.naming.constants.iter().any(|(own, _)| *own == number);
        fields.into_iter().any(|field| self.rows.has_met[field as usize] || is_set(field as usize))
    }

    /// Passes each call of a log to `take`. The log may be compressed with gzip.
    pub(crate) fn read(
        &mut self,
        file: &str,
        source: impl Read,
        take: impl FnMut(&Call<'_>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let mut source = BufReader::new(source);
        let is_gzip = source.fill_buf()?.first() == Some(&GZIP_MAGIC);
        let plain: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
        let mut text = DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(plain);
        let mut head = Vec::new();
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        if head.trim_ascii().is_empty() {
            return Ok(());
        }
        let (naming, format) = (self.naming, self.format_of(&head)?);
        let (text, mut output) = (head.chain(text), Output { reader: self, file, take });
        match format {
            Format::Common => {
                let layout = common::Layout::new(naming);
                Lines::new(text).each(|number, line| output.add(number, |row| layout.read(line?, row)))
            }
            Format::Json => {
                let mut keys = json::Keys::new(naming);
                Lines::new(text).each(|number, line| output.add(number, |row| keys.read(line?, row)))
            }
            Format::Csv(header) => header.read(text, &mut output),
        }
    }

    /// The first line that is of any format decides.
    fn format_of(&self, head: &[u8]) -> anyhow::Result<Format> {
        let mut offset = 0;
        for line in head.split(|byte| matches!(byte, b'\n' | b'\r')) {
            if line.trim_ascii_start().starts_with(b"{") && line.trim_ascii_end().len() > 1 {
                return Ok(Format::Json);
            } else if common::is_line(line) {
                return Ok(Format::Common);
            } else if matches!(line.trim_ascii(), b"{" | b"[" | [b'[', b'{', ..]) {
                bail!(
                    "this is one JSON document, and a log has one object on each line; `jq -c '.[]'` converts an array"
                );
            } else if let Some(header) = csv::Header::of(line, offset, self.naming)? {
                return Ok(Format::Csv(header));
            }
            offset += line.len() as u64 + 1;
        }
        bail!(
            "this is neither the common or combined log format, nor JSON lines, nor CSV with a column `{}`; \
             `--column time=NAME` names that column",
            self.naming.column_of(Field::Time as usize).unwrap_or("time")
        )
    }
}

impl<F: FnMut(&Call<'_>) -> io::Result<()>> Output<'_, '_, F> {
    #[inline]
    fn add<'l>(&mut self, line: u64, fill: impl FnOnce(&mut Row<'l>) -> Result<(), Fault>) -> io::Result<()> {
        let mut row = Row::default();
        match fill(&mut row).and_then(|()| self.reader.rows.call(&row)) {
            Ok(call) => return (self.take)(&call),
            Err(reason) if self.reader.samples.len() < MOST_SAMPLES => {
                self.reader.samples.push(Skipped { file: self.file.into(), line, reason });
            }
            Err(_) => {}
        }
        self.reader.skipped += 1;
        Ok(())
    }
}

/// The start of a log's text, for a message.
fn excerpt(text: &str) -> String {
    format!("{:?}", text.chars().take(SAMPLE_CHARACTERS).collect::<String>())
}

fn utf8(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes).map_err(|_| format!("{} is not UTF-8", excerpt(&String::from_utf8_lossy(bytes))))
}
