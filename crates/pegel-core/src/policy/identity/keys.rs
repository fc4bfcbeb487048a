//! API keys, known by their hashes alone.

use std::fmt;

use hashbrown::HashTable;
use sha2::{Digest, Sha256};

use crate::{Identity, Verified};

/// The SHA-256 of a key.
pub type KeyDigest = [u8; 32];

/// The form in which a key is kept and looked up.
#[inline]
pub fn key_digest(key: &[u8]) -> KeyDigest {
    Sha256::digest(key).into()
}

/// The keys of a keys file.
#[derive(Clone, Default)]
pub struct KeyTable(HashTable<(KeyDigest, Verified)>);

impl KeyTable {
    /// Whose key has this digest.
    #[inline]
    pub fn get(&self, digest: &KeyDigest) -> Option<&Verified> {
        self.0.find(position(digest), |(own, _)| own == digest).map(|(_, holder)| holder)
    }

    /// The identity of each key, in no order.
    pub fn identities(&self) -> impl ExactSizeIterator<Item = &Identity> {
        self.0.iter().map(|(_, holder)| holder.identity())
    }

    /// The digest must be new.
    pub(super) fn insert(&mut self, digest: KeyDigest, identity: Identity) {
        self.0.insert_unique(position(&digest), (digest, identity.into()), |(own, _)| position(own));
    }
}

/// A digest is evenly spread already, and only the operator adds entries.
fn position(digest: &KeyDigest) -> u64 {
    digest.as_chunks().0.iter().fold(0, |sum, &word| sum ^ u64::from_le_bytes(word))
}

impl fmt::Debug for KeyTable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "KeyTable({} keys)", self.0.len())
    }
}
