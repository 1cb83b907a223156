//! Who sees whom. The hub keeps an [`Overlay`] for each group and each job, and tells peers what changed.
//!
//! Each shape is a [`Part`] that only adds and removes edges, so shapes compose, and a swap or a
//! reshuffle costs only the difference that it makes.

mod can;
mod chord;
mod contest;
mod edges;
mod ring;
mod segmented;
#[cfg(test)]
mod tests;
mod tree;
mod zones;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use self::chord::position as chord_position;
use self::{
    can::Can, chord::Chord, contest::Contest, edges::Edges, ring::Ring, segmented::Segmented, tree::Tree,
};
use crate::{Neighbour, PeerKey, Resources, Role, ViewChange, aggregation::FANOUT, segments::Segment};

/// Under `Complete`, a newcomer sees no more peers than this, since the edges grow with the square.
pub const MAX_COMPLETE: usize = 512;
/// How many peers of each segment get a multicast from the hub.
const INJECTION_POINTS: usize = 3;

/// A topology is a list of these. The empty list is `Blind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Complete,
    Ring,
    Tree {
        view_size: usize,
    },
    Random {
        view_size: usize,
    },
    Chord,
    /// A content-addressable network, in which a peer's resources are its coordinates.
    Can,
    SegmentAware,
    /// The aggregation tree of the ID-based method.
    Ranked,
    /// The introductions that the competition-based method needs.
    Contest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traits {
    pub segment: Segment,
    pub capability: u32,
    pub resources: Resources,
}

impl Traits {
    pub fn new(segment: Segment, capability: u32) -> Self {
        Self { segment, capability, resources: Resources::default() }
    }
}

/// The speed of a reference core.
pub const REFERENCE_SPEED: u32 = 100;

/// Power times stability, on a scale of doublings so that it seldom changes. A machine that has been
/// up for long is likely to stay for long. `speed` is that of one thread.
pub fn capability(threads: usize, speed: u32, uptime: Duration) -> u32 {
    // A machine with an eighth of a reference core is at the bottom of the scale.
    let power = threads as u64 * u64::from(speed) * 8 / u64::from(REFERENCE_SPEED);
    power.max(1).ilog2() + (1 + uptime.as_secs() / 10).ilog2()
}

trait Part: Send {
    fn join(&mut self, edges: &mut Edges, key: PeerKey, traits: Traits);
    fn leave(&mut self, edges: &mut Edges, key: PeerKey, traits: Traits);
    fn update(&mut self, _: &mut Edges, _: PeerKey, _old: Traits, _new: Traits) {}
}

type Parts = Vec<Box<dyn Part>>;

#[derive(Default)]
struct Complete(BTreeSet<PeerKey>);

impl Part for Complete {
    fn join(&mut self, edges: &mut Edges, key: PeerKey, _: Traits) {
        for other in self.0.range(key..).chain(self.0.range(..key)).take(MAX_COMPLETE) {
            edges.add(key, *other, Role::Member);
        }
        self.0.insert(key);
    }

    /// The overlay cuts a leaver's edges.
    fn leave(&mut self, _: &mut Edges, key: PeerKey, _: Traits) {
        self.0.remove(&key);
    }
}

/// Rings in unrelated orders make a random graph that is regular and always connected.
fn random(view_size: usize, role: Role) -> Parts {
    (1..=(view_size / 2).max(1)).map(|salt| Box::new(Ring::new(salt as u64, role)) as _).collect()
}

fn parts(shape: Shape) -> Parts {
    let by_key = || Box::new(Ring::new(0, Role::Successor));
    match shape {
        Shape::Complete => vec![Box::<Complete>::default()],
        Shape::Ring => vec![by_key()],
        Shape::Tree { view_size } => vec![Box::new(Tree::plain(view_size.max(3) - 1))],
        Shape::Random { view_size } => random(view_size, Role::Contact),
        Shape::Chord => vec![by_key(), Box::<Chord>::default()],
        Shape::SegmentAware => {
            let inside = || {
                let tree = Box::new(Tree::ranked(1, 2, Role::Parent)) as _;
                random(8, Role::Contact).into_iter().chain([tree]).collect()
            };
            vec![Box::new(Segmented::new(inside, random(4, Role::Bridge)))]
        }
        Shape::Ranked => {
            let inside = || vec![Box::new(Tree::ranked(FANOUT, FANOUT, Role::Collector)) as _];
            vec![Box::new(Segmented::new(inside, Vec::new()))]
        }
        Shape::Contest | Shape::Can => Vec::new(),
    }
}

/// Orders peers with the most capable first.
type Rank = (Reverse<u32>, PeerKey);

fn rank(key: PeerKey, traits: Traits) -> Rank {
    (Reverse(traits.capability), key)
}

/// How far `other` is ahead of `own` in the contest. Of equals the senior is, so that a child who only
/// catches up with its parent does not have to leave it.
fn lead(
    members: &BTreeMap<PeerKey, Traits>,
    seniority: &BTreeMap<PeerKey, u64>,
    own: PeerKey,
    other: PeerKey,
) -> i32 {
    match members[&other].capability as i32 - members[&own].capability as i32 {
        0 => seniority[&own].cmp(&seniority[&other]) as i32,
        gap => 2 * gap,
    }
}

#[derive(Default)]
pub struct Overlay {
    shapes: Vec<Shape>,
    parts: Parts,
    contest: Option<Contest>,
    can: Option<Can>,
    edges: Edges,
    members: BTreeMap<PeerKey, Traits>,
    ranks: BTreeMap<Segment, BTreeSet<Rank>>,
    /// The order in which peers came by their traits, and how many have so far.
    seniority: BTreeMap<PeerKey, u64>,
    changes: u64,
}

impl Overlay {
    pub fn new(shapes: Vec<Shape>) -> Self {
        let mut overlay = Self::default();
        overlay.set_shapes(shapes);
        overlay
    }

    pub fn set_shapes(&mut self, shapes: Vec<Shape>) {
        if shapes == self.shapes {
            return;
        }
        self.edges.clear();
        self.parts = shapes.iter().copied().flat_map(parts).collect();
        self.contest = shapes.contains(&Shape::Contest).then(Contest::default);
        self.can = shapes.contains(&Shape::Can).then(Can::default);
        self.shapes = shapes;
        for (key, traits) in self.members.clone() {
            self.each_part(|part, edges| part.join(edges, key, traits));
        }
    }

    pub fn members(&self) -> &BTreeMap<PeerKey, Traits> {
        &self.members
    }

    /// The neighbours, each pair once and with the lower key first.
    pub fn pairs(&self) -> impl Iterator<Item = [PeerKey; 2]> {
        self.edges.pairs()
    }

    pub fn segments(&self) -> usize {
        self.ranks.len()
    }

    /// Adds a peer, or changes its traits.
    pub fn join(&mut self, key: PeerKey, traits: Traits) {
        match self.members.insert(key, traits) {
            None => self.each_part(|part, edges| part.join(edges, key, traits)),
            Some(old) if old == traits => return,
            Some(old) => {
                self.unrank(key, old);
                self.each_part(|part, edges| part.update(edges, key, old, traits));
                self.edges.touch(key);
            }
        }
        self.ranks.entry(traits.segment).or_default().insert(rank(key, traits));
        self.changes += 1;
        self.seniority.insert(key, self.changes);
    }

    /// The leaver is told nothing. Poll for changes before it joins again, or its neighbours miss that it left.
    pub fn leave(&mut self, key: PeerKey) {
        if let Some(traits) = self.members.remove(&key) {
            self.unrank(key, traits);
            self.each_part(|part, edges| part.leave(edges, key, traits));
            self.edges.cut(key);
            self.seniority.remove(&key);
        }
    }

    /// Notes whether a peer lacks a parent in the contest. One that does is introduced to new candidates.
    pub fn handle_orphan(&mut self, key: PeerKey, orphaned: bool, rng: &mut fastrand::Rng) {
        if let Some(contest) = self.contest.as_mut().filter(|_| self.members.contains_key(&key)) {
            let is_stronger = |other| lead(&self.members, &self.seniority, key, other) > 0;
            contest.handle_orphan(
                &mut self.edges,
                (key, self.members[&key].segment),
                orphaned,
                is_stronger,
                rng,
            );
        }
    }

    /// In a CAN, the peer whose zone holds a point. A key stands for the point's virtual coordinate.
    pub fn owner(&self, resources: Resources, virtual_coordinate: PeerKey) -> Option<PeerKey> {
        self.can.as_ref()?.zones.owner(resources.into(), virtual_coordinate)
    }

    /// The most capable peers of each segment. Under `Blind`, where none can pass a message on, all peers.
    pub fn injection_points(&self) -> impl Iterator<Item = PeerKey> {
        let count = if self.shapes.is_empty() { usize::MAX } else { INJECTION_POINTS };
        self.ranks.values().flat_map(move |ranks| ranks.iter().take(count)).map(|(_, key)| *key)
    }

    /// How each peer's view has changed since the last call.
    pub fn poll_changes(&mut self) -> Vec<(PeerKey, Vec<ViewChange>)> {
        self.edges.poll_changes(|viewer, seen, roles| {
            let (own, other) = (self.members.get(&viewer)?, self.members.get(&seen)?);
            let segment = Some(other.segment).filter(|segment| *segment != own.segment);
            let mut neighbour = Neighbour { roles, segment, ..Neighbour::default() };
            if let Some(can) = self.can.as_ref().filter(|_| neighbour.is(Role::Adjacent)) {
                neighbour.side = can.side(viewer, seen);
            }
            if neighbour.is(Role::Candidate) || neighbour.is(Role::Applicant) {
                neighbour.lead = lead(&self.members, &self.seniority, viewer, seen);
            }
            Some(neighbour)
        })
    }

    fn each_part(&mut self, mut change: impl FnMut(&mut dyn Part, &mut Edges)) {
        self.parts.iter_mut().for_each(|part| change(&mut **part, &mut self.edges));
        self.contest.iter_mut().for_each(|contest| change(contest, &mut self.edges));
        self.can.iter_mut().for_each(|can| change(can, &mut self.edges));
    }

    fn unrank(&mut self, key: PeerKey, traits: Traits) {
        let ranks = self.ranks.entry(traits.segment).or_default();
        ranks.remove(&rank(key, traits));
        if ranks.is_empty() {
            self.ranks.remove(&traits.segment);
        }
    }
}
