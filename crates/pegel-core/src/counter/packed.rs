//! Counters as the script in Redis stores them. A change here needs a new format version there.
//!
//! Everything is little-endian. A number is a double, as in Lua, and infinity stands for [`u64::MAX`].

use super::{Counter, State};
use crate::limit::Rule;

/// The largest whole number that a packed counter holds.
pub const LARGEST_EXACT: u64 = (1 << 53) - 1;

/// A value with a packed form.
pub trait Packed: Sized {
    /// Appends that form.
    fn pack(&self, out: &mut Vec<u8>);
    /// `None` if the bytes do not start with one.
    fn unpack(bytes: &mut Unpacker<'_>) -> Option<Self>;
}

/// What is left of some packed bytes. Each method takes from their start, and gives `None` if they end too soon.
pub struct Unpacker<'a>(pub &'a [u8]);

impl<'a> Unpacker<'a> {
    /// The next bytes.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    /// The next numbers.
    #[inline]
    pub fn numbers<const N: usize>(&mut self) -> Option<[u64; N]> {
        Packed::unpack(self)
    }

    /// Bytes after their length.
    pub fn part(&mut self) -> Option<Self> {
        let length = u32::from_le_bytes(self.array()?);
        self.0.split_off(..length as usize).map(Self)
    }

    /// All that is left, as a list.
    pub fn all<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| item(self))).collect()
    }

    /// Ids keep all their 64 bits, since the script only compares them.
    pub(super) fn id(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }
}

/// Appends what `write` writes, after its length.
pub fn pack_part(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; 4]);
    write(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

impl<const N: usize> Packed for [u64; N] {
    #[inline]
    fn pack(&self, out: &mut Vec<u8>) {
        let double =
            |number: u64| if number == u64::MAX { f64::INFINITY } else { number.min(LARGEST_EXACT) as f64 };
        out.extend_from_slice(self.map(|number| double(number).to_le_bytes()).as_flattened());
    }

    #[inline]
    fn unpack(bytes: &mut Unpacker<'_>) -> Option<Self> {
        let (doubles, _) = bytes.0.split_off(..8 * N)?.as_chunks();
        Some(std::array::from_fn(|index| f64::from_le_bytes(doubles[index]) as u64))
    }
}

const FIXED: u8 = 1;
const SLIDING: u8 = 2;
const BUCKET: u8 = 3;
const HELD: u8 = 4;
const CONCURRENT: u8 = 5;
const SLOTS: u8 = 6;
const LOCKOUT: u8 = 7;

impl Counter {
    /// The kind of the counters that a rule keeps.
    pub fn kind_for(rule: &Rule) -> u8 {
        match rule {
            Rule::Fixed(_) | Rule::Size => FIXED,
            Rule::Sliding(_) => SLIDING,
            Rule::Bucket(_) => BUCKET,
            Rule::Tokens(_) | Rule::Spend(_) => HELD,
            Rule::Concurrent => CONCURRENT,
            Rule::Slots { .. } => SLOTS,
            Rule::Attempts(_) => LOCKOUT,
        }
    }

    /// Whether its usage ends with a period, as that of many other subjects does.
    pub fn counts_by_period(&self) -> bool {
        matches!(self.0, State::Fixed { .. } | State::Held(_))
    }

    /// Appends its packed form, and gives the kind that reads it back.
    pub fn pack(&self, out: &mut Vec<u8>) -> u8 {
        let mut part = |kind, write: &dyn Fn(&mut Vec<u8>)| {
            pack_part(out, write);
            kind
        };
        match &self.0 {
            State::Sliding(log) => part(SLIDING, &|out| log.pack(out)),
            State::Bucket(bucket) => part(BUCKET, &|out| bucket.pack(out)),
            State::Held(held) => part(HELD, &|out| held.pack(out)),
            State::Concurrent(leases) => part(CONCURRENT, &|out| leases.pack(out)),
            State::Slots(slots) => part(SLOTS, &|out| slots.pack(out)),
            State::Lockout(lockout) => part(LOCKOUT, &|out| lockout.pack(out)),
            State::Fixed { last_s, used } => {
                out.extend(last_s.to_le_bytes());
                [*used].pack(out);
                FIXED
            }
        }
    }

    /// Reads a counter of this kind.
    #[inline]
    pub fn unpack(kind: u8, bytes: &mut Unpacker<'_>) -> Option<Self> {
        fn boxed<T: Packed>(bytes: &mut Unpacker<'_>) -> Option<Box<T>> {
            T::unpack(&mut bytes.part()?).map(Box::new)
        }
        Some(Self(match kind {
            FIXED => {
                State::Fixed { last_s: u32::from_le_bytes(bytes.array()?), used: bytes.numbers::<1>()?[0] }
            }
            SLIDING => State::Sliding(boxed(bytes)?),
            BUCKET => State::Bucket(boxed(bytes)?),
            HELD => State::Held(boxed(bytes)?),
            CONCURRENT => State::Concurrent(boxed(bytes)?),
            SLOTS => State::Slots(boxed(bytes)?),
            LOCKOUT => State::Lockout(boxed(bytes)?),
            _ => return None,
        }))
    }
}
