//! A bounded store of the best gossiped items, from which a new worker starts warm.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
};

use bytes::Bytes;

use crate::gossip::Item;

/// Items of rank 0 are outside the budget, up to this many bytes of them.
const ESSENTIAL_BYTES: usize = 32 << 20;

#[derive(Debug)]
pub struct Bank {
    budget: usize,
    /// Best first, and within a rank the newest first.
    items: BTreeMap<(u32, Reverse<u64>), Item>,
    keys: HashSet<u64>,
    inserted: u64,
    essential_bytes: usize,
    other_bytes: usize,
}

impl Bank {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            items: BTreeMap::new(),
            keys: HashSet::new(),
            inserted: 0,
            essential_bytes: 0,
            other_bytes: 0,
        }
    }

    /// Takes effect as items come in.
    pub fn set_budget(&mut self, budget: usize) {
        self.budget = budget;
    }

    /// Rises whenever an item is taken in.
    pub fn revision(&self) -> u64 {
        self.inserted
    }

    pub fn insert(&mut self, item: &Item) {
        let worst = self.items.last_key_value().map_or(0, |((rank, _), _)| *rank);
        let fits = match item.rank {
            0 => self.essential_bytes + item.cost() <= ESSENTIAL_BYTES,
            rank => {
                item.cost() <= self.budget && (rank <= worst || self.other_bytes + item.cost() <= self.budget)
            }
        };
        if !fits || !self.keys.insert(item.key) {
            return;
        }
        self.inserted += 1;
        *self.account(item) += item.cost();
        // A copy, since a slice would keep the whole buffer that the item came in.
        let copy = Item { body: Bytes::copy_from_slice(&item.body), ..*item };
        self.items.insert((item.rank, Reverse(self.inserted)), copy);
        while self.other_bytes > self.budget
            && let Some((_, worst)) = self.items.pop_last()
        {
            self.forget(&worst);
        }
    }

    pub fn items(&self) -> impl DoubleEndedIterator<Item = &Item> {
        self.items.values()
    }

    /// Removes the best items, until they come to `bytes`.
    pub fn withdraw(&mut self, mut bytes: usize) -> Vec<Item> {
        let mut taken = Vec::new();
        while bytes > 0
            && let Some((_, best)) = self.items.pop_first()
        {
            bytes = bytes.saturating_sub(best.cost());
            self.forget(&best);
            taken.push(best);
        }
        taken
    }

    fn forget(&mut self, item: &Item) {
        self.keys.remove(&item.key);
        *self.account(item) -= item.cost();
    }

    fn account(&mut self, item: &Item) -> &mut usize {
        if item.rank == 0 { &mut self.essential_bytes } else { &mut self.other_bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bank_keeps_every_essential_item_and_the_best_and_newest_of_the_rest() {
        let item = |key, rank| Item { key, rank, body: Bytes::new() };
        let mut bank = Bank::new(2 * item(0, 0).cost());
        for (key, rank) in [(1, 0), (2, 5), (3, 1), (4, 5), (5, 0), (6, 9), (7, 0), (7, 0)] {
            bank.insert(&item(key, rank));
        }
        assert_eq!(bank.items().map(|item| item.key).collect::<Vec<_>>(), [7, 5, 1, 3, 4]);
        assert_eq!(bank.withdraw(1), [item(7, 0)]);
    }
}
