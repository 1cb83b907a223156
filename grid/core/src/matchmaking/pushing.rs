//! One peer's part in matchmaking over a CAN, after Marsh et al.
//!
//! Neighbours tell each other what they have free, and a summary of the load that lies beyond them on each side. A request
//! for a slot starts at the owner of its point. It ends at the first peer that has room, or else is *pushed* to the neighbour
//! with the most room beyond it. Each peer may stop it by chance, and the least loaded peer on its way is then its *run node*.

use std::{collections::BTreeMap, time::Duration};

use crate::{JobId, Moment, PeerKey, Resources, Role, Side, View};

pub const MAX_HOPS: usize = 32;
pub const MAX_EXCLUDED: usize = 256;
/// A peer tells its neighbours of a change in its load this soon, and repeats itself after the longer time.
const PERIOD: Duration = Duration::from_secs(2);
const REPEAT: Duration = Duration::from_secs(20);
/// How long a request counts as load on its run node: until the hub has granted the slot, or has asked anew.
const GRANT: Duration = Duration::from_secs(1);
const QUEUED: Duration = super::search::PATIENCE;
const MAX_CLAIMS: usize = 256;
/// With each hop, load counts only this much, since news from afar is stale.
const ATTENUATION: f32 = 0.8;
/// A request stops with the chance of one in the peers ahead of it, raised to this power.
const STOP_EXPONENT: f32 = 1.0;

/// Some peers, and by how many cores their room exceeds their queues.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Summary {
    pub peers: f32,
    pub spare: f32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load {
    pub size: Resources,
    pub free: Resources,
    /// The cores of the requests that wait there.
    pub queued: u64,
    /// By [`Side`].
    pub beyond: [Summary; Side::COUNT],
}

impl Load {
    fn spare(&self) -> f32 {
        self.free.cores() as f32 - self.queued as f32
    }

    /// The peer itself, and what lies beyond it.
    fn towards(&self, side: Side) -> Summary {
        let Summary { peers, spare } = self.beyond[side.index()];
        Summary { peers: 1.0 + ATTENUATION * peers, spare: self.spare() + ATTENUATION * spare }
    }

    fn claim(&mut self, needs: Resources) {
        match self.free.covers(needs) {
            true => self.free = self.free.less(needs, 1),
            false => self.queued = self.queued.saturating_add(needs.cores()),
        }
    }
}

/// A request for one slot.
#[derive(Clone, Debug, PartialEq)]
pub struct Push {
    pub job: JobId,
    pub id: u64,
    pub needs: Resources,
    /// The [`short_name`]s of the peers that are large enough but may not run it, and of those that it has been at.
    pub excluded: Vec<u32>,
    pub visited: Vec<u32>,
    /// Of the peers so far that could run it, the one with the most spare cores for its size.
    pub best: Option<(PeerKey, f32)>,
}

/// Two peers seldom share one. The hub then has to ask again.
pub fn short_name(peer: PeerKey) -> u32 {
    u32::from_le_bytes(peer.0.0.as_chunks().0[1])
}

impl Push {
    fn fits(&self, peer: PeerKey, load: &Load) -> bool {
        load.size.covers(self.needs) && !self.excluded.contains(&short_name(peer))
    }
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Forward(PeerKey),
    /// For the hub: the run node, if the request has met a peer that fits.
    Stop(Option<PeerKey>),
}

pub struct Matcher {
    me: PeerKey,
    size: Resources,
    free: Resources,
    /// The requests that have stopped here, and until when each counts.
    claims: Vec<(Moment, Resources)>,
    /// With its side, and its last word.
    neighbours: BTreeMap<PeerKey, (Option<Side>, Option<Load>)>,
    /// What the neighbours were last told, and when.
    told: Option<(Load, Moment)>,
    next_round: Moment,
    rng: fastrand::Rng,
}

impl Matcher {
    pub fn new(me: PeerKey, seed: u64) -> Self {
        let (size, free, claims, neighbours, told, next_round) = Default::default();
        Self { me, size, free, claims, neighbours, told, next_round, rng: fastrand::Rng::with_seed(seed) }
    }

    pub fn handle_view(&mut self, view: &View) {
        let mut before = std::mem::take(&mut self.neighbours);
        for peer in view.with(Role::Adjacent) {
            let known = before.remove(&peer);
            self.told.take_if(|_| known.is_none());
            self.neighbours.insert(peer, (view[&peer].side, known.and_then(|(_, load)| load)));
        }
    }

    pub fn set_room(&mut self, size: Resources, free: Resources) {
        // A slot that the hub has granted must not count twice.
        let mut taken = self.free.cores().saturating_sub(free.cores());
        self.claims.retain(|(_, needs)| taken.checked_sub(needs.cores()).map(|rest| taken = rest).is_none());
        (self.size, self.free) = (size, free);
    }

    pub fn handle_load(&mut self, from: PeerKey, load: Load) {
        self.neighbours.entry(from).and_modify(|(_, known)| *known = Some(load));
    }

    pub fn is_neighbour(&self, peer: PeerKey) -> bool {
        self.neighbours.contains_key(&peer)
    }

    pub fn neighbours(&self) -> impl Iterator<Item = PeerKey> {
        self.neighbours.keys().copied()
    }

    pub fn poll_deadline(&self) -> Moment {
        self.next_round
    }

    /// What all neighbours are to be told now.
    pub fn poll_load(&mut self, now: Moment) -> Option<Load> {
        if now < self.next_round {
            return None;
        }
        self.next_round = now + PERIOD;
        let load = Load { beyond: self.summaries(), ..self.own_load(now) };
        let is_known = self.told.as_ref().is_some_and(|(told, when)| *told == load && now < *when + REPEAT);
        (!is_known).then(|| self.told.insert((load, now)).0.clone())
    }

    pub fn handle_push(&mut self, now: Moment, push: &mut Push) -> Outcome {
        let own = self.own_load(now);
        push.visited.push(short_name(self.me));
        if push.fits(self.me, &own) {
            if own.free.covers(push.needs) {
                return self.claim(now + GRANT, push.needs);
            }
            let spare = own.spare() / own.size.cores().max(1) as f32;
            push.best = push.best.filter(|(_, best)| *best > spare).or(Some((self.me, spare)));
        }
        let next =
            self.with_room(push).or_else(|| self.push_target(push)).filter(|_| push.visited.len() < MAX_HOPS);
        match (next, push.best) {
            (Some(next), _) => {
                // Until its next word, so that a burst of requests spreads.
                self.neighbours
                    .entry(next)
                    .and_modify(|(_, load)| load.iter_mut().for_each(|it| it.claim(push.needs)));
                Outcome::Forward(next)
            }
            (None, Some((best, _))) if best == self.me => self.claim(now + QUEUED, push.needs),
            (None, best) => Outcome::Stop(best.map(|(peer, _)| peer)),
        }
    }

    fn claim(&mut self, until: Moment, needs: Resources) -> Outcome {
        self.claims.extend((self.claims.len() < MAX_CLAIMS).then_some((until, needs)));
        Outcome::Stop(Some(self.me))
    }

    fn own_load(&mut self, now: Moment) -> Load {
        self.claims.retain(|(until, _)| now < *until);
        let mut load = Load { size: self.size, free: self.free, ..Load::default() };
        self.claims.iter().for_each(|(_, needs)| load.claim(*needs));
        load
    }

    /// On each side, the mean over the neighbours there. It is rounded, so that it comes to rest.
    fn summaries(&self) -> [Summary; Side::COUNT] {
        let mut sums = [(0.0, Summary::default()); Side::COUNT];
        for (side, load) in self.neighbours.values().filter_map(|(side, load)| side.zip(load.as_ref())) {
            let (Summary { peers, spare }, (count, sum)) = (load.towards(side), &mut sums[side.index()]);
            (*count, sum.peers, sum.spare) = (*count + 1.0, sum.peers + peers, sum.spare + spare);
        }
        let mean = |sum: f32, count: f32| (4.0 * sum / count.max(1.0)).round() / 4.0;
        sums.map(|(count, sum)| Summary { peers: mean(sum.peers, count), spare: mean(sum.spare, count) })
    }

    fn unvisited<'a>(&'a self, push: &'a Push) -> impl Iterator<Item = (PeerKey, Option<Side>, &'a Load)> {
        let known =
            self.neighbours.iter().filter_map(|(peer, (side, load))| Some((*peer, *side, load.as_ref()?)));
        known.filter(|(peer, ..)| !push.visited.contains(&short_name(*peer)))
    }

    /// Of the neighbours with room, the smallest and then the fullest, which leaves room for larger tasks.
    fn with_room(&self, push: &Push) -> Option<PeerKey> {
        let roomy = self
            .unvisited(push)
            .filter(|(peer, _, load)| load.free.covers(push.needs) && push.fits(*peer, load));
        roomy.min_by_key(|(_, _, load)| (load.size.0[0], load.size.cores(), load.free.cores())).map(|it| it.0)
    }

    /// `None` if the request stops here.
    fn push_target(&mut self, push: &Push) -> Option<PeerKey> {
        let ahead = self.unvisited(push).filter_map(|(peer, side, load)| Some((peer, side?, load)));
        // More peers with the same mean load are better, since one of them is likelier to have room still.
        let scored = ahead.map(|(peer, side, load)| {
            let Summary { peers, spare } = load.towards(side);
            let gains = self.size.0.get(side.index()).is_some_and(|have| *have < push.needs.0[side.index()]);
            (peer, (push.fits(peer, load), gains), spare / peers.sqrt())
        });
        let (target, ..) = scored.max_by(|a, b| a.1.cmp(&b.1).then(a.2.total_cmp(&b.2)))?;
        let peers_ahead: f32 = self.summaries().iter().map(|it| it.peers).sum();
        let stops = push.best.is_some() && self.rng.f32() < (1.0 + peers_ahead).powf(-STOP_EXPONENT);
        (!stops).then_some(target)
    }
}
