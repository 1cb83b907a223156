//! A CAN's edges: peers see each other if their [zones](super::zones) share a face.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Edges, Part, Traits,
    zones::{Point, Zones, shared_face},
};
use crate::{PeerKey, Role, Side};

/// The most neighbours of a peer in each other class. The zone of a rare machine touches a great many others.
const PER_CLASS: usize = 4;

#[derive(Default)]
pub(super) struct Can {
    pub zones: Zones,
    /// Each peer's class and neighbours.
    peers: BTreeMap<PeerKey, (Point, BTreeSet<PeerKey>)>,
    /// For each class, those whose boxes touch its own.
    touching: BTreeMap<Point, Vec<Point>>,
}

impl Can {
    pub fn side(&self, viewer: PeerKey, seen: PeerKey) -> Option<Side> {
        let (own, other) = (self.peers.get(&viewer)?.0, self.peers.get(&seen)?.0);
        if own == other {
            return Some(if seen > viewer { Side::NEXT } else { Side::PREVIOUS });
        }
        let (kind, is_above) = shared_face(&self.zones.boxes[&own], &self.zones.boxes[&other])?;
        Side::new(kind).filter(|_| is_above)
    }

    /// The peers that it must see, by the zones as they are now.
    pub fn neighbours(&self, peer: PeerKey) -> BTreeSet<PeerKey> {
        let (zones, own) = (&self.zones, self.peers[&peer].0);
        let first = |of, (class, peer)| zones.overlapping(of, zones.span(class, peer)).take(PER_CLASS);
        let across = self.touching[&own].iter().flat_map(|class| {
            first(*class, (own, peer)).filter(move |other| first(own, (*class, *other)).any(|it| it == peer))
        });
        across.chain(zones.beside(own, peer).into_iter().flatten()).collect()
    }

    /// Mends the edges around a zone that was added or removed. `resized` are the classes whose boxes have changed.
    fn follow(&mut self, edges: &mut Edges, (class, key): (Point, PeerKey), resized: Vec<Point>) {
        let zones = &self.zones;
        if !resized.is_empty() {
            let touching =
                |own| zones.boxes.iter().filter(move |(_, other)| shared_face(own, other).is_some());
            self.touching = zones
                .boxes
                .iter()
                .map(|(class, own)| (*class, touching(own).map(|it| *it.0).collect()))
                .collect();
        }
        let near = Vec::from_iter(zones.beside(class, key).into_iter().flatten().chain([key]));
        let facing = self.touching.get(&class).into_iter().flatten();
        let facing = facing
            .flat_map(|other| near.iter().filter_map(|at| zones.overlapping(*other, [Some(*at); 2]).next()));
        let resized = resized.iter().flat_map(|class| &zones.classes[class]);
        let affected =
            near.iter().chain(resized).copied().chain(facing).filter(|peer| self.peers.contains_key(peer));
        for peer in BTreeSet::from_iter(affected) {
            self.set_neighbours(edges, peer, self.neighbours(peer));
        }
    }

    fn set_neighbours(&mut self, edges: &mut Edges, peer: PeerKey, new: BTreeSet<PeerKey>) {
        for other in &self.peers[&peer].1 ^ &new {
            let is_added = new.contains(&other);
            edges.count(peer, other, Role::Adjacent, if is_added { 1 } else { -1 });
            for (viewer, seen) in [(peer, other), (other, peer)] {
                self.peers
                    .entry(viewer)
                    .and_modify(|(_, all)| _ = if is_added { all.insert(seen) } else { all.remove(&seen) });
            }
        }
    }
}

impl Part for Can {
    fn join(&mut self, edges: &mut Edges, key: PeerKey, traits: Traits) {
        let class = traits.resources.into();
        self.peers.insert(key, (class, BTreeSet::new()));
        let resized = self.zones.insert(class, key);
        self.follow(edges, (class, key), resized);
    }

    fn leave(&mut self, edges: &mut Edges, key: PeerKey, traits: Traits) {
        let class = traits.resources.into();
        self.set_neighbours(edges, key, BTreeSet::new());
        self.peers.remove(&key);
        let resized = self.zones.remove(class, key);
        self.follow(edges, (class, key), resized);
    }

    fn update(&mut self, edges: &mut Edges, key: PeerKey, old: Traits, new: Traits) {
        if Point::from(old.resources) != new.resources.into() {
            self.leave(edges, key, old);
            self.join(edges, key, new);
        }
    }
}
