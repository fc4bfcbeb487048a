//! Puts calls in the order of their times, in bounded memory: sorted runs go to temporary files, and are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use pegel_core::Timestamp;

use crate::rehearsal::Call;

/// The memory of one run.
pub(super) const RUN_BYTES: usize = 96 << 20;
const FILE_BUFFER: usize = 64 << 10;

/// Of two calls at one time, the one that was added first comes first.
pub(super) struct Order {
    run_bytes: usize,
    encoded: Vec<u8>,
    places: Vec<Place>,
    /// Each file with its number of calls.
    runs: Vec<(File, usize)>,
    pub(super) count: u64,
    pub(super) first: Timestamp,
    pub(super) last: Timestamp,
}

/// Where a call lies in `encoded`.
#[derive(Clone, Copy)]
struct Place {
    time: Timestamp,
    start: u32,
    length: u32,
}

impl Place {
    fn of(self, encoded: &[u8]) -> &[u8] {
        &encoded[self.start as usize..][..self.length as usize]
    }
}

impl Order {
    pub(super) fn new(run_bytes: usize) -> Self {
        // Memory counts only once it is written to, and growing by steps would write to twice as much.
        let (encoded, places) =
            (Vec::with_capacity(run_bytes), Vec::with_capacity(run_bytes / size_of::<Place>() / 2));
        let runs = Vec::new();
        Self { run_bytes, encoded, places, runs, count: 0, first: Timestamp::NEVER, last: Timestamp::EPOCH }
    }

    #[inline]
    pub(super) fn add(&mut self, call: &Call<'_>) -> io::Result<()> {
        let start = self.encoded.len();
        postcard::to_extend(call, &mut self.encoded).map_err(io::Error::other)?;
        let length = u32::try_from(self.encoded.len() - start).map_err(io::Error::other)?;
        self.places.push(Place { time: call.time, start: start as u32, length });
        (self.first, self.last) = (self.first.min(call.time), self.last.max(call.time));
        self.count += 1;
        if self.encoded.len() + size_of_val(&self.places[..]) >= self.run_bytes {
            self.spill().map_err(|error| {
                io::Error::other(format!("cannot sort it in {}: {error}", std::env::temp_dir().display()))
            })?;
        }
        Ok(())
    }

    #[cold]
    fn spill(&mut self) -> io::Result<()> {
        self.places.sort_by_key(|place| place.time);
        let mut file = BufWriter::with_capacity(FILE_BUFFER, tempfile::tempfile()?);
        for place in &self.places {
            file.write_all(&place.time.micros().to_le_bytes())?;
            file.write_all(&place.length.to_le_bytes())?;
            file.write_all(place.of(&self.encoded))?;
        }
        self.runs.push((file.into_inner()?, self.places.len()));
        self.places.clear();
        self.encoded.clear();
        Ok(())
    }

    pub(super) fn each(mut self, mut visit: impl FnMut(&Call<'_>)) -> anyhow::Result<()> {
        if self.runs.is_empty() {
            self.places.sort_by_key(|place| place.time);
            for place in &self.places {
                visit(&postcard::from_bytes(place.of(&self.encoded))?);
            }
            return Ok(());
        }
        self.spill()?;
        drop((self.encoded, self.places));
        let (mut runs, mut heads) = (Vec::new(), BinaryHeap::new());
        for (mut file, left) in self.runs {
            file.rewind()?;
            let mut run = Run { file: BufReader::with_capacity(FILE_BUFFER, file), left, head: Vec::new() };
            heads.extend(run.advance()?.map(|time| Reverse((time, runs.len()))));
            runs.push(run);
        }
        while let Some(mut next) = heads.peek_mut() {
            let run = &mut runs[next.0.1];
            visit(&postcard::from_bytes(&run.head)?);
            match run.advance()? {
                Some(time) => next.0.0 = time,
                None => _ = PeekMut::pop(next),
            }
        }
        Ok(())
    }
}

struct Run {
    file: BufReader<File>,
    left: usize,
    head: Vec<u8>,
}

impl Run {
    /// Reads the next call into `head`, and gives its time.
    #[inline]
    fn advance(&mut self) -> io::Result<Option<u64>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        let (mut time, mut length) = ([0; 8], [0; 4]);
        self.file.read_exact(&mut time)?;
        self.file.read_exact(&mut length)?;
        self.head.resize(u32::from_le_bytes(length) as usize, 0);
        self.file.read_exact(&mut self.head)?;
        Ok(Some(u64::from_le_bytes(time)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_order_comes_out_as_a_stable_sort_does() {
        let mut random = fastrand::Rng::with_seed(8);
        let calls: Vec<_> = (0..2_000).map(|number| (random.u64(..300), format!("/{number}"))).collect();
        let mut sorted = calls.clone();
        sorted.sort_by_key(|(time, _)| *time);
        for (run_bytes, spills) in [(RUN_BYTES, false), (4_000, true)] {
            let (mut order, mut seen) = (Order::new(run_bytes), Vec::new());
            for (time, path) in &calls {
                order
                    .add(&Call { time: Timestamp::from_micros(*time), path: path.into(), ..Call::default() })
                    .unwrap();
            }
            assert_eq!(order.runs.len() > 1, spills);
            order.each(|call| seen.push((call.time.micros(), call.path.to_string()))).unwrap();
            assert_eq!(seen, sorted);
        }
    }
}
