//! Shapes are checked on the views that peers would build from the changes alone.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{Digest, View};

fn key(number: u32) -> PeerKey {
    PeerKey(Digest::of(&number.to_le_bytes()))
}

/// Half of the peers are alike, and the others are of many kinds.
fn resources(number: u32) -> Resources {
    let [gpus, cores, memory, disk] = [2, 3, 5, 7].map(|kinds| u64::from(number / 2 * (number % 2) % kinds));
    Resources::new(gpus, 2 << cores, 1 << (30 + memory), 1 << (36 + disk / 4))
}

#[derive(Default)]
struct Group {
    overlay: Overlay,
    views: BTreeMap<PeerKey, View>,
}

impl Group {
    /// Joins, changes or removes a peer, and returns how many peers had to be told.
    fn step(&mut self, key: PeerKey, traits: Option<Traits>) -> usize {
        match traits {
            Some(traits) => {
                self.overlay.join(key, traits);
                self.views.entry(key).or_default();
            }
            None => {
                self.overlay.leave(key);
                self.views.remove(&key);
            }
        }
        self.tell()
    }

    fn tell(&mut self) -> usize {
        let changes = self.overlay.poll_changes();
        for (viewer, changes) in &changes {
            let view = self.views.get_mut(viewer).unwrap();
            assert!(
                changes.iter().all(|(seen, new)| view.get(seen) != new.as_ref()),
                "only changes are sent"
            );
            view.apply(changes.clone());
        }
        changes.len()
    }

    fn with(&self, key: PeerKey, role: Role) -> Vec<PeerKey> {
        self.views[&key].with(role).collect()
    }

    fn segment(&self, key: PeerKey) -> Segment {
        self.overlay.members[&key].segment
    }

    fn assert_connected(&self, keys: &[PeerKey], role: Role) {
        let mut reached: Vec<_> = keys.first().copied().into_iter().collect();
        for next in 0.. {
            let Some(key) = reached.get(next).copied() else { break };
            for other in [self.with(key, role), self.with(key, role.inverse())].concat() {
                reached.extend(Some(other).filter(|other| !reached.contains(other)));
            }
        }
        reached.sort();
        assert_eq!(reached, keys);
    }

    fn assert_forest(&self, keys: &[PeerKey], role: Role, roots: usize, fanout: usize, ranked: bool) {
        let mut level: Vec<_> = keys.iter().copied().filter(|key| self.with(*key, role).is_empty()).collect();
        let (mut left, mut width) = (keys.len(), roots);
        while left > 0 {
            assert_eq!(level.len(), width.min(left), "every level but the last is full");
            (left, width) = (left - level.len(), width * fanout);
            let children = |parent: &PeerKey| {
                let children = self.with(*parent, role.inverse());
                let rank = |key: &PeerKey| rank(*key, self.overlay.members[key]);
                assert!(children.len() <= fanout);
                assert!(
                    children.iter().all(|child| self.with(*child, role) == [*parent] && keys.contains(child))
                );
                assert!(!ranked || children.iter().all(|child| rank(parent).0 <= rank(child).0));
                children
            };
            level = level.iter().flat_map(children).collect();
        }
    }

    fn assert_shape(&self, shape: Shape) {
        let keys: Vec<_> = self.views.keys().copied().collect();
        let within = |segment| keys.iter().copied().filter(|key| self.segment(*key) == segment).collect();
        let segments: Vec<Vec<_>> = self.overlay.ranks.keys().copied().map(within).collect();
        let each = |role, expected: &dyn Fn(usize) -> BTreeSet<PeerKey>| {
            for (index, key) in keys.iter().enumerate() {
                let others = expected(index).into_iter().filter(|other| other != key);
                assert_eq!(self.with(*key, role), others.collect::<Vec<_>>());
            }
        };
        match shape {
            Shape::Complete => each(Role::Member, &|_| keys.iter().copied().collect()),
            Shape::Ring => each(Role::Successor, &|index| [keys[(index + 1) % keys.len()]].into()),
            Shape::Tree { view_size } => self.assert_forest(&keys, Role::Parent, 1, view_size - 1, false),
            Shape::Random { view_size } => {
                self.assert_connected(&keys, Role::Contact);
                assert!(keys.iter().all(|key| self.with(*key, Role::Contact).len() <= view_size));
            }
            Shape::Chord => {
                self.assert_shape(Shape::Ring);
                let owner =
                    |point| *keys.iter().find(|key| chord_position(**key) >= point).unwrap_or(&keys[0]);
                each(Role::Finger, &|index| {
                    (0..64).map(|bit| owner(chord_position(keys[index]).wrapping_add(1 << bit))).collect()
                });
            }
            Shape::SegmentAware => {
                for segment in &segments {
                    self.assert_forest(segment, Role::Parent, 1, 2, true);
                    self.assert_connected(segment, Role::Contact);
                }
                let (roots, others): (Vec<_>, Vec<_>) =
                    keys.iter().partition(|key| self.with(**key, Role::Parent).is_empty());
                self.assert_connected(&roots, Role::Bridge);
                assert!(others.iter().all(|key| self.with(*key, Role::Bridge).is_empty()));
            }
            Shape::Ranked => segments
                .iter()
                .for_each(|keys| self.assert_forest(keys, Role::Collector, FANOUT, FANOUT, true)),
            Shape::Can => {
                self.assert_connected(&keys, Role::Adjacent);
                self.assert_zones();
            }
            Shape::Contest => {}
        }
    }

    /// Each point has one owner, each peer owns its own point, and the views follow the zones.
    fn assert_zones(&self) {
        let (can, members) = (self.overlay.can.as_ref().unwrap(), &self.overlay.members);
        let zones = Vec::from_iter(members.iter().map(|(key, traits)| {
            let class = traits.resources.into();
            (*key, &can.zones.boxes[&class], can.zones.span(class, *key))
        }));
        let volume = |bounds: &zones::Bounds| bounds.iter().map(|it| it.len() as u128).product::<u128>();
        assert!(
            zones.is_empty()
                || can.zones.boxes.values().map(volume).sum::<u128>() == u128::from(u32::MAX).pow(4)
        );
        let own_points = members.iter().map(|(key, traits)| (traits.resources, *key));
        for (resources, at) in
            own_points.chain((0..12).map(|number| (resources(number * 7), key(1000 + number))))
        {
            let point = zones::Point::from(resources);
            let owners = zones.iter().filter(|(_, bounds, [start, end])| {
                bounds.iter().zip(point.0).all(|(range, it)| range.contains(&it))
                    && *start <= Some(at)
                    && end.is_none_or(|end| at < end)
            });
            let owner = self.overlay.owner(resources, at);
            assert_eq!(Vec::from_iter(owners.map(|it| it.0)), Vec::from_iter(owner));
            assert!(!members.contains_key(&at) || owner == Some(at));
        }
        for key in members.keys() {
            assert_eq!(self.with(*key, Role::Adjacent), Vec::from_iter(can.neighbours(*key)));
            assert!(
                self.with(*key, Role::Adjacent)
                    .iter()
                    .all(|seen| self.views[key][seen].side == can.side(*key, *seen))
            );
        }
    }

    fn assert_sound(&self) {
        self.overlay.shapes.iter().for_each(|shape| self.assert_shape(*shape));
        for (key, view) in &self.views {
            assert!(view.is_empty() || !self.overlay.shapes.is_empty());
            for (other, neighbour) in view.iter() {
                assert_eq!(self.views[other][key].roles.count_ones(), neighbour.roles.count_ones());
                assert_eq!(neighbour.segment.unwrap_or(self.segment(*key)), self.segment(*other));
                assert_ne!(neighbour.segment, Some(self.segment(*key)));
            }
        }
    }
}

const TOPOLOGIES: [&[Shape]; 12] = [
    &[],
    &[Shape::Complete],
    &[Shape::Ring],
    &[Shape::Tree { view_size: 3 }],
    &[Shape::Tree { view_size: 6 }],
    &[Shape::Random { view_size: 4 }],
    &[Shape::Chord],
    &[Shape::Can],
    &[Shape::Can, Shape::Ranked],
    &[Shape::SegmentAware, Shape::Ranked],
    &[Shape::Ring, Shape::Chord, Shape::Tree { view_size: 4 }, Shape::Random { view_size: 2 }],
    &[Shape::Ring, Shape::Ranked, Shape::Contest],
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_topology_keeps_its_shape_through_joins_leaves_changes_and_a_swap(
        topologies in [0..TOPOLOGIES.len(), 0..TOPOLOGIES.len()],
        steps in prop::collection::vec((0..48u32, prop::option::weighted(0.7, (0..3u64, 0..4u32))), 0..120),
    ) {
        let (mut group, mut rng) = (Group::default(), fastrand::Rng::with_seed(1));
        for (topology, steps) in topologies.into_iter().zip(steps.chunks(steps.len() / 2 + 1)) {
            group.overlay.set_shapes(TOPOLOGIES[topology].into());
            group.tell();
            group.assert_sound();
            for (number, traits) in steps {
                let traits = traits.map(|(segment, capability)| Traits { segment: Segment(segment), capability, resources: resources(number + capability / 3) });
                group.overlay.handle_orphan(key(number / 2), true, &mut rng);
                group.step(key(*number), traits);
                group.assert_sound();
            }
        }
    }
}

#[test]
fn outside_complete_a_join_or_a_leave_tells_a_logarithmic_number_of_peers() {
    for shapes in TOPOLOGIES.into_iter().filter(|shapes| !shapes.contains(&Shape::Complete)) {
        let mut group = Group { overlay: Overlay::new(shapes.into()), ..Group::default() };
        let traits = |number: u32| {
            Some(Traits {
                resources: resources(number % 16),
                ..Traits::new(Segment((number % 3).into()), number % 7)
            })
        };
        (0..1024).for_each(|number| _ = group.step(key(number), traits(number)));
        let told =
            (0..100).map(|number| group.step(key(number), None) + group.step(key(number), traits(number)));
        let mean = told.sum::<usize>() / 200;
        assert!(mean <= 4 * 1024u32.ilog2() as usize, "{shapes:?}: {mean}");
    }
}

#[test]
fn a_multicast_enters_each_segment_at_its_most_capable_peers() {
    let mut overlay = Overlay::new(vec![Shape::SegmentAware]);
    (0..9).for_each(|n| overlay.join(key(n), Traits::new(Segment((n / 8).into()), n)));
    assert_eq!(overlay.injection_points().collect::<Vec<_>>(), [7, 6, 5, 8].map(key));
}

#[test]
fn few_fast_threads_outrank_more_slow_ones() {
    let [fast, slow, same] =
        [(4, 200), (8, 40), (8, 100)].map(|(threads, speed)| capability(threads, speed, Duration::ZERO));
    assert!(fast > slow && fast == same);
}
