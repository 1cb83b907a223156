//! Remembering recent keys in bounded memory.

use std::collections::HashSet;

const KEYS_PER_GENERATION: usize = 1 << 17;

/// When a generation fills, the one before it is forgotten.
#[derive(Debug, Default)]
pub(crate) struct Seen {
    young: HashSet<u64>,
    old: HashSet<u64>,
}

impl Seen {
    pub fn contains(&self, key: u64) -> bool {
        self.young.contains(&key) || self.old.contains(&key)
    }

    /// Returns whether the key is new.
    pub fn insert(&mut self, key: u64) -> bool {
        if self.young.len() >= KEYS_PER_GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        !self.old.contains(&key) && self.young.insert(key)
    }
}
