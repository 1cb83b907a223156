//! Chord's fingers: for each power of two, the first peer at least that far ahead on the circle.
//!
//! They are exact after every join and leave. Only the peers that aim into the arc that changed hands
//! are looked at, and those are about as many as one peer has fingers.

use std::collections::{BTreeMap, BTreeSet};

use super::{Edges, Part, Traits};
use crate::{Digest, PeerKey, Role};

type Place = (u64, PeerKey);

/// A peer's place on the circle: the start of its key.
pub fn position(key: PeerKey) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|index| key.0.0[index]))
}

#[derive(Default)]
pub(super) struct Chord {
    fingers: BTreeMap<Place, BTreeSet<PeerKey>>,
}

impl Chord {
    /// The peers from a position onwards, once around.
    fn onwards(&self, from: u64) -> impl Iterator<Item = Place> {
        let start = (from, PeerKey(Digest([0; 32])));
        self.fingers.range(start..).chain(self.fingers.range(..start)).map(|(place, _)| *place)
    }

    fn aim(&mut self, edges: &mut Edges, place @ (from, key): Place) {
        let targets = (0..64).filter_map(|bit| self.onwards(from.wrapping_add(1 << bit)).next());
        let wanted: BTreeSet<_> = targets.map(|(_, finger)| finger).collect();
        let held = self.fingers.insert(place, wanted.clone()).unwrap_or_default();
        held.difference(&wanted).for_each(|finger| edges.remove(key, *finger, Role::Finger));
        wanted.difference(&held).for_each(|finger| edges.add(key, *finger, Role::Finger));
    }

    /// Mends the fingers that end in the arc from the peer before `place` up to it.
    fn mend(&mut self, edges: &mut Edges, place: Place) {
        let before = self.fingers.range(..place).next_back().or(self.fingers.last_key_value());
        let Some((&(start, _), _)) = before else { return };
        let length = place.0.wrapping_sub(start);
        let aiming = (0..64).map(|bit| start.wrapping_sub(1 << bit)).flat_map(|from| {
            self.onwards(from).take_while(move |(position, _)| position.wrapping_sub(from) <= length)
        });
        aiming.collect::<BTreeSet<_>>().into_iter().for_each(|place| self.aim(edges, place));
    }
}

impl Part for Chord {
    fn join(&mut self, edges: &mut Edges, key: PeerKey, _: Traits) {
        let place = (position(key), key);
        self.fingers.insert(place, BTreeSet::new());
        self.aim(edges, place);
        self.mend(edges, place);
    }

    /// The overlay cuts the leaver's own fingers.
    fn leave(&mut self, edges: &mut Edges, key: PeerKey, _: Traits) {
        self.fingers.remove(&(position(key), key));
        self.mend(edges, (position(key), key));
    }
}
