//! The names of keys. All keys of a partition share a hash tag, so that one script may use them together.

use pegel_core::Subject;
use pegel_core::policy::{RedisUrl, Topology};

/// A Cluster's partitions. More would spread over more primaries, and make batches smaller. It divides the number of
/// overflow counters, so that a subject's overflow counter lies in its own partition.
const CLUSTER_PARTITIONS: usize = 64;

pub(super) const CENSUS: &str = "census";
pub(super) const OCCUPIED: &str = "occupied";
pub(super) const LEDGER: &str = "ledger";
pub(super) const CALLERS: &str = "ledger:callers";
pub(super) const RECORDS: &str = "records";
pub(super) const RECORD_ORDER: &str = "records:order";
pub(super) const CHANGES: &str = "records:changes";
/// With a node's number, the key that has its latest reply.
pub(super) const NODE: &str = "node:";
pub(super) const SETTINGS: &str = "settings";
/// The keys that follow the lane's own in every call of the script.
pub(super) const TABLES: [&str; 8] =
    [CENSUS, OCCUPIED, LEDGER, CALLERS, RECORDS, RECORD_ORDER, "records:expiry", CHANGES];

/// The start of all keys of one partition.
#[derive(Clone)]
pub(super) struct Names {
    start: String,
    pub(super) partition: usize,
}

impl Names {
    pub(super) fn of_partitions(url: &RedisUrl) -> impl ExactSizeIterator<Item = Self> {
        let count = if url.topology == Topology::Cluster { CLUSTER_PARTITIONS } else { 1 };
        (0..count).map(|partition| Self { start: format!("{}:{{{partition}}}:", url.prefix), partition })
    }

    pub(super) fn key(&self, name: &str) -> String {
        format!("{}{name}", self.start)
    }

    pub(super) fn subject(&self, subject: Subject) -> smallvec::SmallVec<u8, 112> {
        let mut digits = [0; 32];
        _ = hex::encode_to_slice(subject.0.map(u64::to_be_bytes).as_flattened(), &mut digits);
        let mut key = smallvec::SmallVec::from(self.start.as_bytes());
        key.extend_from_slice_copy(&digits);
        key
    }

    /// The subject whose key this is.
    pub(super) fn subject_in(&self, key: &[u8]) -> Option<Subject> {
        let digits = key.strip_prefix(self.start.as_bytes()).filter(|digits| digits.len() == 32)?;
        str::from_utf8(digits).ok()?.parse().ok()
    }
}
