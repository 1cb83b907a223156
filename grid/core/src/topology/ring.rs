//! A ring, in the order of the keys or in a shuffled one.

use std::collections::BTreeSet;

use super::{Edges, Part, Traits, chord::position};
use crate::{PeerKey, Role};

pub(super) struct Ring {
    /// Picks the order. With 0 it is that of the keys.
    salt: u64,
    /// What each peer is to the one before it.
    role: Role,
    places: BTreeSet<(u64, PeerKey)>,
}

impl Ring {
    pub fn new(salt: u64, role: Role) -> Self {
        Self { salt, role, places: BTreeSet::new() }
    }

    fn place(&self, key: PeerKey) -> (u64, PeerKey) {
        let shuffled = || fastrand::Rng::with_seed(position(key) ^ self.salt.rotate_right(16)).u64(..);
        (if self.salt == 0 { 0 } else { shuffled() }, key)
    }

    /// Puts a peer that is not in `places` between its neighbours, or with a step of -1 takes it out.
    fn splice(&self, edges: &mut Edges, key: PeerKey, step: i8) {
        let place = self.place(key);
        let before = self.places.range(..place).next_back().or(self.places.last());
        let after = self.places.range(place..).next().or(self.places.first());
        if let Some(((_, before), (_, after))) = before.zip(after) {
            edges.count(*before, *after, self.role, -step);
            edges.count(*before, key, self.role, step);
            edges.count(key, *after, self.role, step);
        }
    }
}

impl Part for Ring {
    fn join(&mut self, edges: &mut Edges, key: PeerKey, _: Traits) {
        self.splice(edges, key, 1);
        self.places.insert(self.place(key));
    }

    fn leave(&mut self, edges: &mut Edges, key: PeerKey, _: Traits) {
        self.places.remove(&self.place(key));
        self.splice(edges, key, -1);
    }
}
