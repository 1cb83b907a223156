//! A tree laid out as a heap is: always balanced, and the last leaf fills any hole.

use std::collections::BTreeMap;

use super::{Edges, Part, Rank, Traits, rank};
use crate::{PeerKey, Role};

pub(super) struct Tree {
    /// How many peers have no parent.
    roots: usize,
    fanout: usize,
    /// What each peer's parent is to it.
    role: Role,
    /// Whether each parent must outrank its children.
    ranked: bool,
    slots: Vec<Rank>,
    places: BTreeMap<PeerKey, usize>,
}

impl Tree {
    pub fn plain(fanout: usize) -> Self {
        Self { ranked: false, ..Self::ranked(1, fanout, Role::Parent) }
    }

    pub fn ranked(roots: usize, fanout: usize, role: Role) -> Self {
        Self { roots, fanout, role, ranked: true, slots: Vec::new(), places: BTreeMap::new() }
    }

    fn parent(&self, place: usize) -> Option<usize> {
        Some(place.checked_sub(self.roots)? / self.fanout)
    }

    fn children(&self, place: usize) -> std::ops::Range<usize> {
        let first = self.roots + place * self.fanout;
        first..(first + self.fanout).min(self.slots.len())
    }

    fn wire(&self, edges: &mut Edges, place: usize, step: i8) {
        let key = |place: usize| self.slots[place].1;
        self.parent(place)
            .into_iter()
            .for_each(|parent| edges.count(key(place), key(parent), self.role, step));
        self.children(place).for_each(|child| edges.count(key(child), key(place), self.role, step));
    }

    fn put(&mut self, edges: &mut Edges, place: usize, rank: Rank) {
        self.wire(edges, place, -1);
        self.slots[place] = rank;
        self.places.insert(rank.1, place);
        self.wire(edges, place, 1);
    }

    /// Every move disturbs an aggregation, so in its tree equals keep their places.
    fn displaces(&self, below: Rank, above: Rank) -> bool {
        if self.role == Role::Collector { below.0 < above.0 } else { below < above }
    }

    /// Moves a peer up or down until it is in order.
    fn settle(&mut self, edges: &mut Edges, mut place: usize) {
        let rank = self.slots[place];
        while self.ranked {
            let above = self.parent(place).filter(|parent| self.displaces(rank, self.slots[*parent]));
            let below = self.children(place).min_by_key(|child| self.slots[*child]);
            let Some(next) = above.or(below.filter(|child| self.displaces(self.slots[*child], rank))) else {
                return;
            };
            self.put(edges, place, self.slots[next]);
            self.put(edges, next, rank);
            place = next;
        }
    }
}

impl Part for Tree {
    fn join(&mut self, edges: &mut Edges, key: PeerKey, traits: Traits) {
        let place = self.slots.len();
        self.slots.push(rank(key, traits));
        self.places.insert(key, place);
        self.wire(edges, place, 1);
        self.settle(edges, place);
    }

    fn leave(&mut self, edges: &mut Edges, key: PeerKey, _: Traits) {
        let Some(place) = self.places.remove(&key) else { return };
        self.wire(edges, self.slots.len() - 1, -1);
        if let Some(last) = self.slots.pop().filter(|(_, last)| *last != key) {
            self.put(edges, place, last);
            self.settle(edges, place);
        }
    }

    fn update(&mut self, edges: &mut Edges, key: PeerKey, _: Traits, new: Traits) {
        let place = self.places[&key];
        self.slots[place] = rank(key, new);
        self.settle(edges, place);
    }
}
