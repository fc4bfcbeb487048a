//! Splits a stream into lines without copying them.

use std::io::{self, Read};

use super::Fault;

const LONGEST_LINE: usize = 1 << 20;
/// Small enough that a block is still in the cache when its lines are read.
const BLOCK: usize = 128 << 10;

pub(super) struct Lines<R> {
    source: R,
    buffer: Vec<u8>,
}

impl<R: Read> Lines<R> {
    pub(super) fn new(source: R) -> Self {
        Self { source, buffer: vec![0; LONGEST_LINE + BLOCK] }
    }

    /// Visits every line that is not blank, with its number. LF, CRLF and CR each end one.
    #[inline]
    pub(super) fn each(
        mut self,
        mut visit: impl FnMut(u64, Result<&[u8], Fault>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut number, mut kept, mut is_too_long, mut follows_return) = (0, 0, false, false);
        loop {
            let read = self.source.read(&mut self.buffer[kept..kept + BLOCK])?;
            if read == 0 {
                self.buffer[kept] = b'\n';
            }
            let (end, mut start) = (kept + read.max(1), 0);
            for found in memchr::memchr2_iter(b'\n', b'\r', &self.buffer[kept..end]).map(|at| kept + at) {
                let is_return = self.buffer[found] == b'\r';
                number += u64::from(is_return || !follows_return || found > start);
                let line = self.buffer[start..found].trim_ascii();
                if std::mem::take(&mut is_too_long) {
                    visit(number, Err("it is longer than 1 MiB".into()))?;
                } else if !line.is_empty() {
                    visit(number, Ok(line))?;
                }
                (start, follows_return) = (found + 1, is_return);
            }
            if read == 0 {
                return Ok(());
            }
            if start > 0 {
                self.buffer.copy_within(start..end, 0);
            }
            kept = end - start;
            if kept > LONGEST_LINE {
                (kept, is_too_long, follows_return) = (0, true, false);
            }
        }
    }
}
