//! Events in the order of their times.

use std::collections::BTreeMap;

use pegel_core::Timestamp;

/// Of two events at one time, the one that was added first comes first.
pub(super) struct Agenda<T> {
    events: BTreeMap<(Timestamp, u64), T>,
    added: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { events: BTreeMap::new(), added: 0 }
    }
}

impl<T> Agenda<T> {
    pub(super) fn add(&mut self, time: Timestamp, event: T) {
        self.added += 1;
        self.events.insert((time, self.added), event);
    }

    #[inline]
    pub(super) fn take_due(&mut self, until: Timestamp) -> Option<(Timestamp, T)> {
        let ((time, _), event) =
            self.events.first_entry().filter(|next| next.key().0 <= until)?.remove_entry();
        Some((time, event))
    }
}
