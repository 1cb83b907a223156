//! Some shapes within each segment, and others among the segments' gateways.

use std::collections::{BTreeMap, BTreeSet};

use super::{Edges, Part, Parts, Rank, Traits, rank};
use crate::{PeerKey, segments::Segment};

pub(super) struct Segmented {
    inside: fn() -> Parts,
    /// Each segment's first peer is its gateway.
    segments: BTreeMap<Segment, (BTreeSet<Rank>, Parts)>,
    between: Parts,
}

impl Segmented {
    pub fn new(inside: fn() -> Parts, between: Parts) -> Self {
        Self { inside, segments: BTreeMap::new(), between }
    }

    fn change(
        &mut self,
        edges: &mut Edges,
        segment: Segment,
        [old, new]: [Option<Rank>; 2],
        change: impl Fn(&mut dyn Part, &mut Edges),
    ) {
        let (ranks, parts) =
            self.segments.entry(segment).or_insert_with(|| (BTreeSet::new(), (self.inside)()));
        let gateway = |ranks: &BTreeSet<Rank>| ranks.first().map(|(_, key)| *key);
        let before = gateway(ranks);
        old.iter().for_each(|old| _ = ranks.remove(old));
        ranks.extend(new);
        parts.iter_mut().for_each(|part| change(&mut **part, edges));
        let after = gateway(ranks);
        if after.is_none() {
            self.segments.remove(&segment);
        }
        for part in self.between.iter_mut().filter(|_| before != after) {
            before.iter().for_each(|key| part.leave(edges, *key, Traits::default()));
            after.iter().for_each(|key| part.join(edges, *key, Traits::default()));
        }
    }
}

impl Part for Segmented {
    fn join(&mut self, edges: &mut Edges, key: PeerKey, traits: Traits) {
        let ranks = [None, Some(rank(key, traits))];
        self.change(edges, traits.segment, ranks, |part, edges| part.join(edges, key, traits));
    }

    fn leave(&mut self, edges: &mut Edges, key: PeerKey, traits: Traits) {
        let ranks = [Some(rank(key, traits)), None];
        self.change(edges, traits.segment, ranks, |part, edges| part.leave(edges, key, traits));
    }

    fn update(&mut self, edges: &mut Edges, key: PeerKey, old: Traits, new: Traits) {
        if old.segment == new.segment {
            let ranks = [old, new].map(|traits| Some(rank(key, traits)));
            self.change(edges, new.segment, ranks, |part, edges| part.update(edges, key, old, new));
        } else {
            self.leave(edges, key, old);
            self.join(edges, key, new);
        }
    }
}
