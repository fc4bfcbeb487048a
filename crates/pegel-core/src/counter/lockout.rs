//! A brute-force guard: attempts in a sliding window, then locks that double.

use serde::{Deserialize, Serialize};

use super::Sliding;
use super::packed::{Packed, Unpacker};
use crate::limit::Attempts;
use crate::{Span, Standing, Terms, Timestamp};

const QUIET_TIME: Span = Span::from_seconds(86_400);
const KNOWN_FOR: Span = Span::from_seconds(30 * 86_400);
const MOST_KNOWN_SOURCES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Lockout {
    strangers: Tally,
    /// Sources that have signed in, least recent first. Each has a tally of its own.
    known: Vec<Source>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Source {
    id: u64,
    known_until: Timestamp,
    tally: Tally,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Tally {
    attempts: Sliding,
    locked_until: Timestamp,
    /// Locks since the last quiet day.
    level: u32,
    /// The latest attempt or the end of the latest lock, from which a quiet day is counted.
    last: Timestamp,
}

impl Tally {
    fn next_lock(&self, rule: &Attempts) -> Span {
        Span::from_micros(rule.first.micros().saturating_mul(2_u64.saturating_pow(self.level))).min(rule.max)
    }

    fn lasts_until(&self, rule: &Attempts) -> Timestamp {
        let level_until = if self.level > 0 { self.last + QUIET_TIME } else { Timestamp::EPOCH };
        level_until.max(self.attempts.lasts_until(rule.window))
    }
}

impl Lockout {
    fn source(&self, terms: &Terms) -> Option<usize> {
        let party = terms.party.as_ref()?;
        self.known.iter().position(|source| source.id == party.id)
    }

    fn tally(&mut self, source: Option<usize>) -> &mut Tally {
        source
            .and_then(|index| self.known.get_mut(index))
            .map_or(&mut self.strangers, |source| &mut source.tally)
    }

    pub(super) fn look(&mut self, rule: &Attempts, terms: &Terms, now: Timestamp) -> Standing {
        self.known.retain(|source| source.known_until > now);
        let tally = self.tally(self.source(terms));
        if tally.last + QUIET_TIME <= now {
            tally.level = 0;
        }
        let standing = tally.attempts.look(rule.window, terms, now);
        let locked_until = if tally.locked_until > now {
            tally.locked_until
        } else if standing.ready_at != Timestamp::EPOCH && !terms.is_shared {
            now + tally.next_lock(rule)
        } else {
            return standing;
        };
        Standing {
            used: standing.used.max(terms.capacity),
            resets_at: locked_until,
            ready_at: locked_until,
            ..standing
        }
    }

    /// The mark is the attempt's time, doubled, plus one if a known source made it.
    pub(super) fn charge(&mut self, rule: &Attempts, terms: &Terms, now: Timestamp, standing: &mut Standing) {
        let source = self.source(terms);
        let tally = self.tally(source);
        tally.attempts.charge(rule.window, terms.cost, now, standing);
        tally.last = tally.last.max(now);
        standing.mark = standing.mark.saturating_mul(2) | u64::from(source.is_some());
    }

    pub(super) fn refuse(&mut self, rule: &Attempts, terms: &Terms, now: Timestamp) -> bool {
        let tally = self.tally(self.source(terms));
        if tally.locked_until > now || terms.is_shared || terms.cost > terms.capacity {
            return false;
        }
        tally.locked_until = now + tally.next_lock(rule);
        tally.last = tally.locked_until;
        tally.level = tally.level.saturating_add(1);
        // The lock pays for these attempts. Otherwise a short lock would end in the next one.
        tally.attempts.clear();
        true
    }

    pub(super) fn give_back(&mut self, terms: &Terms, mark: u64) {
        let source = self.source(terms);
        let was_known = mark % 2 == 1;
        if !was_known || source.is_some() {
            self.tally(source.filter(|_| was_known))
                .attempts
                .refund(terms.cost, Timestamp::from_micros(mark / 2));
        }
    }

    pub(super) fn succeed(&mut self, terms: &Terms, mark: u64, now: Timestamp) {
        self.give_back(terms, mark);
        let source = self.source(terms);
        let Some(party) = terms.party.as_ref().filter(|_| !terms.is_shared) else { return };
        let tally = source.map_or_default(|index| self.known.remove(index).tally);
        if self.known.len() == MOST_KNOWN_SOURCES {
            self.known.remove(0);
        }
        self.known.push(Source { id: party.id, known_until: now + KNOWN_FOR, tally });
    }

    pub(super) fn reset(&mut self) {
        self.strangers = Tally::default();
        self.known.iter_mut().for_each(|source| source.tally = Tally::default());
    }

    pub(super) fn locked_until(&self) -> Timestamp {
        self.known
            .iter()
            .map(|source| source.tally.locked_until)
            .fold(self.strangers.locked_until, Timestamp::max)
    }

    pub(super) fn lasts_until(&self, rule: &Attempts) -> Timestamp {
        self.known
            .iter()
            .map(|source| source.known_until)
            .fold(self.strangers.lasts_until(rule), Timestamp::max)
    }
}

impl Packed for Tally {
    fn pack(&self, out: &mut Vec<u8>) {
        [self.locked_until.micros(), self.level.into(), self.last.micros()].pack(out);
        self.attempts.pack(out);
    }

    fn unpack(bytes: &mut Unpacker<'_>) -> Option<Self> {
        let [locked_until, level, last] = bytes.numbers()?;
        let [locked_until, last] = [locked_until, last].map(Timestamp::from_micros);
        Some(Self { attempts: Sliding::unpack(bytes)?, locked_until, level: level.try_into().ok()?, last })
    }
}

impl Packed for Lockout {
    fn pack(&self, out: &mut Vec<u8>) {
        self.strangers.pack(out);
        for source in &self.known {
            out.extend(source.id.to_le_bytes());
            [source.known_until.micros()].pack(out);
            source.tally.pack(out);
        }
    }

    fn unpack(bytes: &mut Unpacker<'_>) -> Option<Self> {
        let strangers = Tally::unpack(bytes)?;
        let known = bytes.all(|source| {
            let (id, [known_until]) = (source.id()?, source.numbers()?);
            Some(Source {
                id,
                known_until: Timestamp::from_micros(known_until),
                tally: Tally::unpack(source)?,
            })
        })?;
        Some(Self { strangers, known })
    }
}
