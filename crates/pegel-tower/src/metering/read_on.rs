//! The cap on answers that are read on for callers who have left.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pegel_core::pricing::ReadOn;

/// How many answers are being read on, by caller. A caller with none has no entry.
pub(super) type Readers = Arc<Mutex<HashMap<String, u32>>>;

/// One request's claim to be read on.
pub(super) struct Allowance {
    pub(super) readers: Readers,
    pub(super) caller: String,
    pub(super) bounds: ReadOn,
}

/// Counts against its caller's cap until it is dropped.
pub(super) struct Permit {
    readers: Readers,
    caller: String,
    pub(super) timeout: Duration,
}

impl Allowance {
    pub(super) fn permit(&self) -> Option<Permit> {
        let mut readers = self.readers.lock();
        let running = readers.get(&self.caller).copied().unwrap_or(0);
        if running >= self.bounds.per_caller {
            return None;
        }
        readers.insert(self.caller.clone(), running + 1);
        Some(Permit {
            readers: Arc::clone(&self.readers),
            caller: self.caller.clone(),
            timeout: self.bounds.timeout.into(),
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut readers = self.readers.lock();
        match readers.get_mut(&self.caller) {
            Some(running) if *running > 1 => *running -= 1,
            _ => _ = readers.remove(&self.caller),
        }
    }
}
