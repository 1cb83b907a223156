//! Gossip of opaque items among a job's peers, best first, within byte budgets.
//!
//! A peer merges what is new to it with its own items, and each round passes on only the best that
//! fit. So it receives no more than a few links' budgets, however large the grid. Links inside a segment
//! have short rounds and a large budget, and those between segments long rounds and a small one.

use std::time::Duration;

use bytes::Bytes;

use crate::{Digest, Moment, PeerKey, View, seen::Seen, view::Spread};

/// The length of a round inside a segment.
pub const NEAR_ROUND: Duration = Duration::from_millis(15);
/// The length of a round, and the most that it carries on one link: 867 and 32 KiB a second.
const NEAR: (Duration, usize) = (NEAR_ROUND, 13 << 10);
const FAR: (Duration, usize) = (Duration::from_millis(500), 16 << 10);
/// What may wait for later rounds. Beyond it the worst items are dropped.
const BACKLOG_BYTES: usize = 64 << 10;
/// How many routes a round uses, where they do not form a tree.
const FANOUT: usize = 4;
/// A congested link's budget is halved, and then regains this share of the most in each round.
const STEPS: usize = 32;
/// What an item costs on the wire beside its body.
const ITEM_OVERHEAD: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// Equal keys mean equal items.
    pub key: u64,
    /// Lower is better. A [`Bank`](crate::Bank) keeps all items of rank 0.
    pub rank: u32,
    pub body: Bytes,
}

impl Item {
    pub fn cost(&self) -> usize {
        self.body.len() + ITEM_OVERHEAD
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The digest of the input that the items are about.
    pub generation: Digest,
    pub origin: PeerKey,
    pub sequence: u64,
    pub items: Vec<Item>,
}

/// The links of one kind, near or far.
#[derive(Debug)]
struct Channel {
    round: Duration,
    most: usize,
    /// Each target with its budget for a round.
    targets: Vec<(PeerKey, usize)>,
    fanout: usize,
    /// Each item with the start of the key of the peer that it came from.
    backlog: Vec<(Item, u64)>,
    next_round: Moment,
}

fn tag(peer: PeerKey) -> u64 {
    crate::topology::chord_position(peer)
}

/// How many items from the front fit in `budget`.
fn fitting<'a>(items: impl Iterator<Item = &'a Item>, budget: usize) -> usize {
    items.scan(budget, |left, item| left.checked_sub(item.cost()).map(|rest| *left = rest)).count()
}

impl Channel {
    fn new((round, most): (Duration, usize)) -> Self {
        Self {
            round,
            most,
            targets: Vec::new(),
            fanout: FANOUT,
            backlog: Vec::new(),
            next_round: Moment::ZERO,
        }
    }

    fn set_targets(&mut self, targets: Vec<PeerKey>) {
        let known = |peer| self.targets.iter().find(|(target, _)| *target == peer).copied();
        self.targets = targets.into_iter().map(|peer| known(peer).unwrap_or((peer, self.most))).collect();
    }

    fn offer(&mut self, items: &[Item], source: PeerKey) {
        if self.targets.iter().any(|(target, _)| *target != source) {
            let small = items.iter().filter(|item| item.cost() <= self.most);
            self.backlog.extend(small.map(|item| (item.clone(), tag(source))));
            if self.backlog.len() > 2 * BACKLOG_BYTES / ITEM_OVERHEAD {
                self.keep_best(BACKLOG_BYTES);
            }
        }
    }

    fn keep_best(&mut self, bytes: usize) {
        self.backlog.sort_by_key(|(item, _)| item.rank);
        self.backlog.truncate(fitting(self.backlog.iter().map(|(item, _)| item), bytes));
    }

    fn deadline(&self) -> Option<Moment> {
        (!self.backlog.is_empty()).then_some(self.next_round)
    }

    fn poll(&mut self, now: Moment, rng: &mut fastrand::Rng) -> Vec<(PeerKey, Vec<Item>)> {
        if self.deadline().is_none_or(|due| now < due) {
            return Vec::new();
        }
        self.next_round = now + self.round;
        self.keep_best(self.most + BACKLOG_BYTES);
        let count = fitting(self.backlog.iter().map(|(item, _)| item), self.most);
        let round: Vec<_> = self.backlog.drain(..count).collect();
        rng.shuffle(&mut self.targets);
        let batches = self.targets.iter_mut().take(self.fanout).map(|(target, budget)| {
            let unseen = round.iter().filter(|(_, source)| *source != tag(*target)).map(|(item, _)| item);
            let items: Vec<_> = unseen.clone().take(fitting(unseen, *budget)).cloned().collect();
            *budget = self.most.min(*budget + self.most / STEPS);
            (*target, items)
        });
        batches.filter(|(_, items)| !items.is_empty()).collect()
    }
}

#[derive(Debug)]
pub struct Gossip {
    me: PeerKey,
    generation: Digest,
    rng: fastrand::Rng,
    near: Channel,
    far: Channel,
    spread: Spread,
    seen: Seen,
    sequence: u64,
}

impl Gossip {
    pub fn new(me: PeerKey, generation: Digest, seed: u64) -> Self {
        let (near, far, rng) = (Channel::new(NEAR), Channel::new(FAR), fastrand::Rng::with_seed(seed));
        Self { me, generation, rng, near, far, spread: Spread::Direct, seen: Seen::default(), sequence: 0 }
    }

    pub fn handle_view(&mut self, view: &View) {
        let routes = view.routes(self.me);
        self.spread = routes.spread;
        self.near.fanout = if routes.spread == Spread::Epidemic { FANOUT } else { usize::MAX };
        self.near.set_targets(routes.near);
        self.far.set_targets(routes.far);
    }

    /// How many peers get this one's items in a single fast hop.
    pub fn reach(&self) -> usize {
        self.near.targets.len().min(self.near.fanout)
    }

    /// Takes items from this peer's own worker, and returns those that it had not seen.
    pub fn handle_local(&mut self, items: Vec<Item>) -> Vec<Item> {
        let fresh = self.handle_delivery(items);
        self.near.offer(&fresh, self.me);
        self.far.offer(&fresh, self.me);
        fresh
    }

    /// Takes items that every peer gets another way, and returns those that are new.
    pub fn handle_delivery(&mut self, mut items: Vec<Item>) -> Vec<Item> {
        items.retain(|item| self.seen.insert(item.key));
        items
    }

    /// Returns the batch's items that are new to this peer.
    pub fn handle_batch(&mut self, batch: Batch) -> Vec<Item> {
        if batch.generation != self.generation {
            return Vec::new();
        }
        let fresh = self.handle_delivery(batch.items);
        if self.spread != Spread::Direct || self.near.targets.iter().all(|(peer, _)| *peer != batch.origin) {
            self.near.offer(&fresh, batch.origin);
        }
        self.far.offer(&fresh, batch.origin);
        fresh
    }

    /// The link to this peer had no room for a batch.
    pub fn handle_congestion(&mut self, peer: PeerKey) {
        let targets = self.near.targets.iter_mut().chain(&mut self.far.targets);
        targets.filter(|(target, _)| *target == peer).for_each(|(_, budget)| *budget /= 2);
    }

    pub fn poll_deadline(&self) -> Option<Moment> {
        self.near.deadline().into_iter().chain(self.far.deadline()).min()
    }

    pub fn poll_batches(&mut self, now: Moment) -> Vec<(PeerKey, Batch)> {
        let rounds = [&mut self.near, &mut self.far].map(|channel| channel.poll(now, &mut self.rng));
        let batch = |(target, items)| {
            self.sequence += 1;
            (target, Batch { generation: self.generation, origin: self.me, sequence: self.sequence, items })
        };
        rounds.into_iter().flatten().map(batch).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        ids::peer,
        segments::Segment,
        topology::{Overlay, Shape, Traits},
    };

    const GENERATION: Digest = Digest([7; 32]);

    fn item(key: u64) -> Item {
        Item { key, rank: key as u32, body: vec![0; 48].into() }
    }

    fn group(shape: Shape, size: u8, segments: u8) -> Vec<Gossip> {
        let mut overlay = Overlay::new(vec![shape]);
        (0..size).for_each(|n| overlay.join(peer(n), Traits::new(Segment((n % segments).into()), 0)));
        let member = |(me, changes)| {
            let (mut gossip, mut view) = (Gossip::new(me, GENERATION, tag(me)), View::default());
            view.apply(changes);
            gossip.handle_view(&view);
            gossip
        };
        overlay.poll_changes().into_iter().map(member).collect()
    }

    /// Spreads one item from the last peer. Returns the deliveries to workers, and the batches sent.
    fn spread(mut peers: Vec<Gossip>) -> (usize, usize) {
        peers.last_mut().unwrap().handle_local(vec![item(1)]);
        let (mut delivered, mut sent) = (0, 0);
        for round in 0..60 {
            let batches: Vec<_> =
                peers.iter_mut().flat_map(|peer| peer.poll_batches(FAR.0 * round)).collect();
            for (to, batch) in batches {
                delivered += peers[usize::from(to.0.0[0])].handle_batch(batch).len();
                sent += 1;
            }
        }
        (delivered, sent)
    }

    #[test]
    fn in_a_small_group_or_a_tree_an_item_reaches_each_peer_over_one_link() {
        assert_eq!(spread(group(Shape::Complete, 4, 1)), (3, 3));
        assert_eq!(spread(group(Shape::Complete, 12, 2)), (11, 11));
        assert_eq!(spread(group(Shape::SegmentAware, 200, 2)), (199, 199));
    }

    #[test]
    fn under_any_topology_an_item_reaches_nearly_all_over_a_few_links_each() {
        for shape in [Shape::Complete, Shape::Ring, Shape::Chord, Shape::Random { view_size: 8 }] {
            let (delivered, sent) = spread(group(shape, 100, 1));
            assert!((90..100).contains(&delivered) && sent <= 100 * FANOUT, "{shape:?}: {delivered}, {sent}");
        }
    }

    #[test]
    fn a_batch_about_another_input_is_dropped() {
        let batch = Batch { generation: Digest([8; 32]), origin: peer(1), sequence: 1, items: vec![item(1)] };
        assert_eq!(group(Shape::Complete, 2, 1)[0].handle_batch(batch), []);
    }

    #[test]
    fn a_round_carries_the_best_items_that_fit_and_the_backlog_is_bounded() {
        for (segments, (round, bytes)) in [(1, NEAR), (2, FAR)] {
            let gossip = &mut group(Shape::Complete, 2, segments)[0];
            gossip.handle_local((0..10_000).rev().map(item).collect());
            let (_, batch) = gossip.poll_batches(Moment::ZERO).pop().unwrap();
            assert_eq!(batch.items, (0..bytes as u64 / 64).map(item).collect::<Vec<_>>());
            assert!(gossip.near.backlog.len() + gossip.far.backlog.len() <= BACKLOG_BYTES / 64);
            assert_eq!((gossip.poll_batches(round / 2), gossip.poll_deadline()), (vec![], Some(round)));
        }
    }

    #[test]
    fn a_congested_link_alone_gets_less_until_it_recovers() {
        let (gossip, full) = (&mut group(Shape::Complete, 3, 1)[0], NEAR.1 / item(0).cost());
        gossip.handle_congestion(peer(1));
        let mut sizes = (0..20).map(|round| {
            gossip.handle_local((round * full..(round + 1) * full).map(|key| item(key as u64)).collect());
            let mut batches = gossip.poll_batches(NEAR.0 * round as u32);
            batches.sort_by_key(|(to, _)| *to);
            batches.iter().map(|(_, batch)| batch.items.len()).collect::<Vec<_>>()
        });
        assert_eq!((sizes.next(), sizes.last()), (Some(vec![full / 2, full]), Some(vec![full, full])));
    }
}
