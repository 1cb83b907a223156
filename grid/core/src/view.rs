//! What one peer sees of the others in a group or a job, and whom it therefore deals with.

use std::{collections::BTreeMap, ops::Deref};

use crate::{PeerKey, Resources, segments::Segment};

/// Among this many peers or fewer, a peer that sees everyone also deals with everyone.
const SMALL: usize = 8;

/// What a neighbour is to the peer that sees it. The numbers are bits on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// One of a complete view.
    Member = 0,
    Parent = 1,
    Child = 2,
    Successor = 3,
    Predecessor = 4,
    Finger = 5,
    /// It has this peer as a finger.
    Follower = 6,
    /// Chosen at random.
    Contact = 7,
    /// The gateway of another segment.
    Bridge = 8,
    /// Its zone in a CAN touches the peer's.
    Adjacent = 9,
    /// The parent in the aggregation tree that the hub lays out.
    Collector = 10,
    Reporter = 11,
    /// A possible parent in the aggregation tree that peers compete for.
    Candidate = 12,
    Applicant = 13,
}

impl Role {
    pub(crate) const COUNT: usize = 14;

    /// What the peer is to its neighbour in turn.
    pub(crate) fn inverse(self) -> Self {
        use Role::*;
        let pairs = [(Parent, Child), (Successor, Predecessor), (Finger, Follower)];
        let mut pairs = pairs.into_iter().chain([(Collector, Reporter), (Candidate, Applicant)]);
        pairs.find(|(a, b)| self == *a || self == *b).map_or(self, |(a, b)| if self == a { b } else { a })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Neighbour {
    /// One bit for each [`Role`].
    pub roles: u32,
    /// `None` for the peer's own segment.
    pub segment: Option<Segment>,
    /// By how much its capability exceeds the peer's. Given only for candidates and applicants.
    pub lead: i32,
    /// Given for an adjacent peer, unless its zone lies below the peer's in some resource.
    pub side: Option<Side>,
}

/// A direction in a CAN: towards more of one of the [`Resources`], or either way along the virtual dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Side(u8);

impl Side {
    pub const COUNT: usize = Resources::KINDS + 2;
    pub const NEXT: Self = Self(Resources::KINDS as u8);
    pub const PREVIOUS: Self = Self(Resources::KINDS as u8 + 1);

    /// The first ones are those of the resources.
    pub fn new(index: usize) -> Option<Self> {
        (index < Self::COUNT).then_some(Self(index as u8))
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl Neighbour {
    pub fn is(&self, role: Role) -> bool {
        self.roles >> role as u32 & 1 == 1
    }

    /// Whether the topology made it a neighbour, and not only an aggregation tree.
    pub(crate) fn carries_work(&self) -> bool {
        self.roles & ((1 << Role::Collector as u32) - 1) != 0
    }

    fn is_in_tree(&self) -> bool {
        self.is(Role::Parent) || self.is(Role::Child)
    }
}

/// A neighbour that is new or different, or with `None` one that is gone.
pub type ViewChange = (PeerKey, Option<Neighbour>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View(BTreeMap<PeerKey, Neighbour>);

impl Deref for View {
    type Target = BTreeMap<PeerKey, Neighbour>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl View {
    /// A complete view within one segment.
    pub fn complete(others: impl IntoIterator<Item = PeerKey>) -> Self {
        let member = Neighbour { roles: 1 << Role::Member as u32, ..Neighbour::default() };
        Self(others.into_iter().map(|key| (key, member)).collect())
    }

    pub fn apply(&mut self, changes: impl IntoIterator<Item = ViewChange>) {
        for (key, neighbour) in changes {
            match neighbour {
                Some(neighbour) => self.0.insert(key, neighbour),
                None => self.0.remove(&key),
            };
        }
    }

    pub fn with(&self, role: Role) -> impl Iterator<Item = PeerKey> {
        self.iter().filter(move |(_, neighbour)| neighbour.is(role)).map(|(key, _)| *key)
    }

    /// Whether there is nobody to steal from or gossip with.
    pub fn is_blind(&self) -> bool {
        !self.values().any(Neighbour::carries_work)
    }

    /// Whom to steal from: in this segment, and in others. Each of them has this peer among its own.
    pub(crate) fn victims(&self, me: PeerKey) -> [Vec<PeerKey>; 2] {
        let Routes { far, .. } = self.routes(me);
        let near = self.near(Neighbour::carries_work);
        if self.is_complete() {
            [thin(me, near, |ahead, behind| ahead.is_power_of_two() || behind.is_power_of_two()), far]
        } else {
            [near, self.far(Neighbour::carries_work)]
        }
    }

    /// Where to pass on what is meant for everyone. A tree is best, since nothing comes twice over it.
    pub(crate) fn routes(&self, me: PeerKey) -> Routes {
        if self.is_complete() {
            let near = self.near(Neighbour::carries_work);
            // The lowest key of each segment is its gateway, so that the relay's load follows the segments.
            let others = self.iter().rev().filter_map(|(key, neighbour)| Some((neighbour.segment?, *key)));
            let mut far: Vec<_> = others.collect::<BTreeMap<_, _>>().into_values().collect();
            far.retain(|_| near.first().is_none_or(|lowest| me < *lowest));
            far.sort();
            let spread = if near.len() <= SMALL { Spread::Direct } else { Spread::Epidemic };
            let ahead = |keys| thin(me, keys, |ahead, _| ahead.is_power_of_two());
            Routes { near: ahead(near), far: ahead(far), spread }
        } else if self.values().any(Neighbour::is_in_tree) {
            let far = self.far(|neighbour| neighbour.is_in_tree() || neighbour.is(Role::Bridge));
            Routes { near: self.near(Neighbour::is_in_tree), far, spread: Spread::Tree }
        } else {
            let all = Neighbour::carries_work;
            Routes { near: self.near(all), far: self.far(all), spread: Spread::Epidemic }
        }
    }

    /// The neighbours through which a multicast that the hub gave to this segment reaches the rest of it.
    /// Under a topology that ignores segments, some are in other segments.
    pub(crate) fn multicast_partners(&self, me: PeerKey) -> Vec<PeerKey> {
        let [near, far] = self.victims(me);
        let needed = |key: &PeerKey| !self.is_complete() && self[key].roles != 1 << Role::Bridge as u32;
        near.into_iter().chain(far.into_iter().filter(needed)).collect()
    }

    fn is_complete(&self) -> bool {
        self.with(Role::Member).next().is_some()
    }

    fn near(&self, keep: fn(&Neighbour) -> bool) -> Vec<PeerKey> {
        self.iter().filter(|(_, it)| it.segment.is_none() && keep(it)).map(|(key, _)| *key).collect()
    }

    fn far(&self, keep: fn(&Neighbour) -> bool) -> Vec<PeerKey> {
        self.iter().filter(|(_, it)| it.segment.is_some() && keep(it)).map(|(key, _)| *key).collect()
    }
}

pub(crate) struct Routes {
    pub near: Vec<PeerKey>,
    pub far: Vec<PeerKey>,
    pub spread: Spread,
}

/// How a message spreads through a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spread {
    /// Its source tells everyone.
    Direct,
    /// Each peer tells all its routes.
    Tree,
    /// Each peer tells a few of its routes.
    Epidemic,
}

/// Of many sorted keys, keeps some by their distances from `me` around the ring. Doubling distances
/// leave every peer few hops from any other, with links that grow only with the logarithm of the size.
fn thin(me: PeerKey, mut ring: Vec<PeerKey>, keep: fn(usize, usize) -> bool) -> Vec<PeerKey> {
    let (size, behind) = (ring.len(), ring.partition_point(|key| *key < me));
    ring.rotate_left(behind);
    (0..size)
        .filter(|index| size <= SMALL || keep(index + 1, size - index))
        .map(|index| ring[index])
        .collect()
}
