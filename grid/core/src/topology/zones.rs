//! The zones of a content-addressable network (CAN), after Marsh et al.
//!
//! Peers with about the same resources are of one *class*. A k-d tree divides the dimensions of the resources into one
//! box for each class. The virtual dimension, in which a peer's coordinate is its key, then divides each box among
//! its class. So the zones cover the space once, whoever joins or leaves, and each holds its peer's own point.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Bound, Range},
};

use crate::{PeerKey, Resources};

const KINDS: usize = Resources::KINDS;

/// Resources as coordinates. Memory and disk go by doublings, since no two machines have just the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Point(pub [u32; KINDS]);

impl From<Resources> for Point {
    fn from(Resources([gpus, cores, memory, disk]): Resources) -> Self {
        let [gpus, cores] = [gpus, cores].map(|count| count.min(u16::MAX.into()) as u32);
        Self([
            gpus,
            cores,
            (memory >> 30).checked_ilog2().unwrap_or(0),
            (disk >> 36).checked_ilog2().unwrap_or(0),
        ])
    }
}

pub(super) type Bounds = [Range<u32>; KINDS];

#[derive(Default)]
enum Tree {
    #[default]
    Empty,
    Leaf(Point),
    /// The second half has the points from `at` on.
    Split {
        kind: usize,
        at: u32,
        halves: Box<[Tree; 2]>,
    },
}

impl Tree {
    fn class_at(&self, point: Point) -> Option<Point> {
        match self {
            Self::Empty => None,
            Self::Leaf(class) => Some(*class),
            Self::Split { kind, at, halves } => halves[usize::from(point.0[*kind] >= *at)].class_at(point),
        }
    }

    fn insert(&mut self, new: Point) {
        match self {
            Self::Empty => *self = Self::Leaf(new),
            Self::Leaf(old) => {
                let Some(kind) = (0..KINDS).find(|kind| old.0[*kind] != new.0[*kind]) else { return };
                let [lower, upper] = [new.min(*old), new.max(*old)];
                // A task that needs more than the lower class has then starts at the upper one.
                *self = Self::Split {
                    kind,
                    at: lower.0[kind] + 1,
                    halves: [lower, upper].map(Self::Leaf).into(),
                };
            }
            Self::Split { kind, at, halves } => halves[usize::from(new.0[*kind] >= *at)].insert(new),
        }
    }

    /// The boxes on the other side of the class's last split grow to fill its own.
    fn remove(&mut self, class: Point) {
        let Self::Split { kind, at, halves } = self else { return *self = Self::Empty };
        let side = usize::from(class.0[*kind] >= *at);
        halves[side].remove(class);
        if matches!(halves[side], Self::Empty) {
            *self = std::mem::take(&mut halves[1 - side]);
        }
    }

    fn list_boxes(&self, bounds: Bounds, boxes: &mut BTreeMap<Point, Bounds>) {
        match self {
            Self::Empty => {}
            Self::Leaf(class) => _ = boxes.insert(*class, bounds),
            Self::Split { kind, at, halves } => {
                let [mut lower, mut upper] = [bounds.clone(), bounds];
                (lower[*kind].end, upper[*kind].start) = (*at, *at);
                halves[0].list_boxes(lower, boxes);
                halves[1].list_boxes(upper, boxes);
            }
        }
    }
}

/// A zone's extent in the virtual dimension. `None` is that dimension's end.
pub(super) type Span = [Option<PeerKey>; 2];

#[derive(Default)]
pub(super) struct Zones {
    tree: Tree,
    pub classes: BTreeMap<Point, BTreeSet<PeerKey>>,
    pub boxes: BTreeMap<Point, Bounds>,
}

impl Zones {
    /// Returns the classes whose boxes have changed.
    pub fn insert(&mut self, class: Point, peer: PeerKey) -> Vec<Point> {
        self.classes.entry(class).or_default().insert(peer);
        if self.boxes.contains_key(&class) {
            return Vec::new();
        }
        self.tree.insert(class);
        self.update_boxes()
    }

    /// The same.
    pub fn remove(&mut self, class: Point, peer: PeerKey) -> Vec<Point> {
        if !self.classes.get_mut(&class).is_some_and(|peers| peers.remove(&peer) && peers.is_empty()) {
            return Vec::new();
        }
        self.classes.remove(&class);
        self.tree.remove(class);
        self.update_boxes()
    }

    pub fn owner(&self, point: Point, virtual_coordinate: PeerKey) -> Option<PeerKey> {
        self.overlapping(self.tree.class_at(point)?, [Some(virtual_coordinate); 2]).next()
    }

    /// The peers of the class on either side of a key.
    pub fn beside(&self, class: Point, key: PeerKey) -> [Option<PeerKey>; 2] {
        let Some(peers) = self.classes.get(&class) else { return [None; 2] };
        [
            peers.range(..key).next_back().copied(),
            peers.range((Bound::Excluded(key), Bound::Unbounded)).next().copied(),
        ]
    }

    /// A zone reaches from its peer's key to the next one's. The first of a class also has all before that.
    pub fn span(&self, class: Point, peer: PeerKey) -> Span {
        let [before, after] = self.beside(class, peer);
        [before.map(|_| peer), after]
    }

    /// The peers of the class whose zones overlap the span, in order.
    pub fn overlapping(&self, class: Point, [start, end]: Span) -> impl Iterator<Item = PeerKey> {
        self.classes.get(&class).into_iter().flat_map(move |peers| {
            let first = start.and_then(|start| peers.range(..=start).next_back()).or(peers.first());
            let others = first.into_iter().flat_map(|first| peers.range(first..).skip(1));
            first
                .into_iter()
                .chain(others.take_while(move |peer| end.is_none_or(|end| **peer < end)))
                .copied()
        })
    }

    fn update_boxes(&mut self) -> Vec<Point> {
        let before = std::mem::take(&mut self.boxes);
        self.tree.list_boxes(std::array::from_fn(|_| 0..u32::MAX), &mut self.boxes);
        self.boxes
            .iter()
            .filter(|(class, bounds)| before.get(class) != Some(bounds))
            .map(|it| *it.0)
            .collect()
    }
}

/// If two boxes share a face: the resource that divides them, and whether the second has more of it.
pub(super) fn shared_face(first: &Bounds, second: &Bounds) -> Option<(usize, bool)> {
    let mut apart = (0..KINDS)
        .filter(|kind| first[*kind].end <= second[*kind].start || second[*kind].end <= first[*kind].start);
    let kind = apart.next().filter(|_| apart.next().is_none())?;
    let is_above = first[kind].end == second[kind].start;
    (is_above || second[kind].end == first[kind].start).then_some((kind, is_above))
}
