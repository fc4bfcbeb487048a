//! The cap on answers that are read on for callers who have left.

use std::collections::HashMap;

use pegel_core::pricing::ReadOn;
use tokio::sync::watch;

/// How many answers are being read on, by caller. A caller with none has no entry.
///
/// Each task that has taken over from a client holds a receiver, with or without a permit.
pub(super) type Readers = watch::Sender<HashMap<String, u32>>;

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
}

impl Allowance {
    pub(super) fn permit(&self) -> Option<Permit> {
        let has_room = self.readers.send_if_modified(|readers| {
            let running = readers.get(&self.caller).copied().unwrap_or(0);
            let has_room = running < self.bounds.per_caller;
            if has_room {
                readers.insert(self.caller.clone(), running + 1);
            }
            has_room
        });
        has_room.then(|| Permit { readers: self.readers.clone(), caller: self.caller.clone() })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.readers.send_modify(|readers| match readers.get_mut(&self.caller) {
            Some(running) if *running > 1 => *running -= 1,
            _ => _ = readers.remove(&self.caller),
        });
    }
}
