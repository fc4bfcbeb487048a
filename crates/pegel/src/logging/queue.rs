//! A bounded queue of log lines, so that a stalled reader never stalls a request.

use std::io::{self, Write};
use std::mem;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

pub(super) struct Queue {
    capacity_bytes: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<u8>,
    dropped_lines: u64,
    is_writing: bool,
}

impl State {
    fn has_news(&self) -> bool {
        !self.waiting.is_empty() || self.dropped_lines > 0
    }
}

impl Queue {
    pub(super) fn new(capacity_bytes: usize) -> Self {
        Self { capacity_bytes, state: Mutex::default(), changed: Condvar::new() }
    }

    /// Waits for lines and writes them. `report_dropped` learns how many found no room, and may log.
    pub(super) fn write_next(&self, sink: &mut impl Write, report_dropped: impl FnOnce(u64)) {
        let taken = {
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |state| !state.has_news());
            mem::replace(&mut *state, State { is_writing: true, ..State::default() })
        };
        if taken.dropped_lines > 0 {
            report_dropped(taken.dropped_lines);
        }
        // There is nowhere left to report a log that cannot be written.
        _ = sink.write_all(&taken.waiting);
        self.state.lock().is_writing = false;
        self.changed.notify_all();
    }

    pub(super) fn wait_until_written(&self, at_most: Duration) {
        let is_busy = |state: &mut State| state.is_writing || state.has_news();
        self.changed.wait_while_for(&mut self.state.lock(), is_busy, at_most);
    }
}

/// Each call is one whole line, which is queued or dropped. It never blocks on the reader.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        if state.waiting.len() + line.len() <= self.capacity_bytes {
            state.waiting.extend_from_slice(line);
        } else {
            state.dropped_lines += 1;
        }
        self.changed.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_find_no_room_are_dropped_whole_and_counted() {
        let queue = Queue::new(10);
        for line in ["one\n", "two\n", "three\n", "four\n"] {
            (&queue).write_all(line.as_bytes()).unwrap();
        }
        let mut written = Vec::new();
        queue.write_next(&mut written, |lines| {
            (&queue).write_all(format!("lost {lines}\n").as_bytes()).unwrap();
        });
        queue.write_next(&mut written, |_| panic!("nothing more was dropped"));
        assert_eq!(String::from_utf8(written).unwrap(), "one\ntwo\nlost 2\n");
    }
}
