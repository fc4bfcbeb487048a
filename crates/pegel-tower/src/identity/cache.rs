//! What is known of credentials, in bounded memory. A forgotten entry only costs a new check.

use hashbrown::HashMap;
use parking_lot::Mutex;
use pegel_core::policy::KeyDigest;

use super::credentials::{Carrier, Credential};

const SHARDS: usize = 64;

/// Stands for a credential, which is never kept in the clear.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CacheKey(KeyDigest, Carrier);

impl CacheKey {
    pub(super) fn of(credential: &Credential<'_>) -> Self {
        Self(credential.digest, credential.carrier)
    }
}

/// Two generations: when the young one is full it replaces the old one, and a hit moves an entry up.
pub(super) struct Cache<V> {
    shards: Box<[Mutex<Shard<V>>]>,
    generation_size: usize,
}

struct Shard<V> {
    young: HashMap<CacheKey, V>,
    old: HashMap<CacheKey, V>,
}

impl<V: Clone> Cache<V> {
    /// Keeps about the `size` entries that were used last, and never more than twice as many.
    pub(super) fn new(size: usize) -> Self {
        let shards = (0..SHARDS).map(|_| Mutex::new(Shard { young: HashMap::new(), old: HashMap::new() }));
        Self { shards: shards.collect(), generation_size: size.div_ceil(SHARDS) }
    }

    pub(super) fn get(&self, key: &CacheKey) -> Option<V> {
        let mut shard = self.shard(key).lock();
        if let Some(value) = shard.young.get(key) {
            return Some(value.clone());
        }
        let value = shard.old.remove(key)?;
        shard.insert(*key, value.clone(), self.generation_size);
        Some(value)
    }

    /// `None` forgets the key.
    pub(super) fn set(&self, key: CacheKey, value: Option<V>) {
        let mut shard = self.shard(&key).lock();
        shard.young.remove(&key);
        shard.old.remove(&key);
        if let Some(value) = value {
            shard.insert(key, value, self.generation_size);
        }
    }

    fn shard(&self, key: &CacheKey) -> &Mutex<Shard<V>> {
        &self.shards[usize::from(key.0[0]) % SHARDS]
    }
}

impl<V> Shard<V> {
    fn insert(&mut self, key: CacheKey, value: V, generation_size: usize) {
        if self.young.len() >= generation_size {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_bounded_and_spares_what_is_in_use() {
        let key = |number: u32| CacheKey::of(&Credential::new(Carrier::Bearer, &number.to_le_bytes()));
        let cache = Cache::new(256);
        cache.set(key(0), Some(0));
        for number in 1..5_000 {
            cache.set(key(number), Some(number));
            assert_eq!(cache.get(&key(0)), Some(0));
        }
        let shards = cache.shards.iter().map(|shard| shard.lock());
        assert!(shards.map(|shard| shard.young.len() + shard.old.len()).sum::<usize>() <= 512);
        cache.set(key(0), None);
        assert_eq!(cache.get(&key(0)), None);
    }
}
