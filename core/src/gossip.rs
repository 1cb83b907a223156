//! Gossip of opaque items among a job's peers, best first, within a byte budget.
//!
//! In a small group each peer sends its own items to all the others, so nothing travels twice. In a
//! large one it sends to peers at doubling distances around the ring of keys, and they pass on what
//! is new to them, so that a peer's traffic grows only with the logarithm of the group's size.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use bytes::Bytes;

use crate::{Digest, Moment, PeerKey, view};

const ROUND: Duration = Duration::from_millis(25);
/// What one round may carry to one peer: 640 KiB a second at the most.
const ROUND_BYTES: usize = 16 << 10;
/// What may wait for later rounds. Beyond it the worst items are dropped.
const BACKLOG_BYTES: usize = 256 << 10;
/// What an item costs on the wire beside its body.
const ITEM_OVERHEAD: usize = 16;
const KEYS_PER_GENERATION: usize = 1 << 17;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// Equal keys mean equal items.
    pub key: u64,
    /// Lower is better. A [`Bank`](crate::Bank) keeps all items of rank 0.
    pub rank: u32,
    pub body: Bytes,
}

impl Item {
    pub(crate) fn cost(&self) -> usize {
        self.body.len() + ITEM_OVERHEAD
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The digest of the input that the items are about.
    pub topic: Digest,
    pub origin: PeerKey,
    pub sequence: u64,
    pub items: Vec<Item>,
}

/// Remembers recent keys in bounded memory: when a generation fills, the one before it is forgotten.
#[derive(Debug, Default)]
struct Seen {
    young: HashSet<u64>,
    old: HashSet<u64>,
}

impl Seen {
    fn insert(&mut self, key: u64) -> bool {
        if self.young.len() >= KEYS_PER_GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        !self.old.contains(&key) && self.young.insert(key)
    }
}

#[derive(Debug)]
pub struct Gossip {
    me: PeerKey,
    topic: Digest,
    targets: Vec<PeerKey>,
    forwards: bool,
    seen: Seen,
    /// Each item with the peer that it came from.
    backlog: Vec<(Item, PeerKey)>,
    sequence: u64,
    next_round: Moment,
}

impl Gossip {
    pub fn new(me: PeerKey, topic: Digest) -> Self {
        Self {
            me,
            topic,
            targets: Vec::new(),
            forwards: false,
            seen: Seen::default(),
            backlog: Vec::new(),
            sequence: 0,
            next_round: Moment::ZERO,
        }
    }

    pub fn handle_view(&mut self, view: &BTreeSet<PeerKey>) {
        self.targets = view::ahead(self.me, view);
        self.forwards = self.targets.len() < view.len();
    }

    /// Takes items from this peer's own worker.
    pub fn handle_local(&mut self, items: Vec<Item>) {
        if !self.targets.is_empty() {
            let fresh = items.into_iter().filter(|item| self.seen.insert(item.key));
            self.backlog.extend(fresh.map(|item| (item, self.me)));
        }
    }

    /// Returns the batch's items that are new to this peer.
    pub fn handle_batch(&mut self, mut batch: Batch) -> Vec<Item> {
        if batch.topic != self.topic {
            return Vec::new();
        }
        batch.items.retain(|item| self.seen.insert(item.key));
        if self.forwards {
            self.backlog.extend(batch.items.iter().map(|item| (item.clone(), batch.origin)));
        }
        batch.items
    }

    pub fn poll_deadline(&self) -> Option<Moment> {
        (!self.backlog.is_empty()).then_some(self.next_round)
    }

    pub fn poll_batches(&mut self, now: Moment) -> Vec<(PeerKey, Batch)> {
        if self.backlog.is_empty() || now < self.next_round {
            return Vec::new();
        }
        self.next_round = now + ROUND;
        self.sequence += 1;
        self.backlog.retain(|(item, _)| item.cost() <= ROUND_BYTES);
        self.backlog.sort_by_key(|(item, _)| item.rank);
        let round: Vec<_> = self.backlog.drain(..self.fitting(ROUND_BYTES)).collect();
        self.backlog.truncate(self.fitting(BACKLOG_BYTES));
        let batches = self.targets.iter().map(|&target| {
            let news = round.iter().filter(|(_, source)| *source != target);
            let items = news.map(|(item, _)| item.clone()).collect();
            (target, Batch { topic: self.topic, origin: self.me, sequence: self.sequence, items })
        });
        batches.filter(|(_, batch)| !batch.items.is_empty()).collect()
    }

    /// How many items from the front of the backlog fit in `budget`.
    fn fitting(&self, budget: usize) -> usize {
        let left = self.backlog.iter().scan(budget, |left, (item, _)| {
            *left = left.checked_sub(item.cost())?;
            Some(())
        });
        left.count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::peer;

    const TOPIC: Digest = Digest([7; 32]);

    fn item(key: u64) -> Item {
        Item { key, rank: key as u32, body: vec![0; 48].into() }
    }

    fn group(size: u8) -> Vec<Gossip> {
        let member = |me| {
            let mut gossip = Gossip::new(peer(me), TOPIC);
            gossip.handle_view(&(0..size).filter(|other| *other != me).map(peer).collect());
            gossip
        };
        (0..size).map(member).collect()
    }

    /// Spreads one item from the first peer. Returns the deliveries to each worker, and the batches sent.
    fn spread(size: u8) -> (Vec<usize>, usize) {
        let mut peers = group(size);
        peers[0].handle_local(vec![item(1)]);
        let (mut delivered, mut sent) = (vec![0; peers.len()], 0);
        for round in 0..10 {
            let batches: Vec<_> =
                peers.iter_mut().flat_map(|peer| peer.poll_batches(ROUND * round)).collect();
            for (to, batch) in batches {
                let to = usize::from(to.0.0[0]);
                delivered[to] += peers[to].handle_batch(batch).len();
                sent += 1;
            }
        }
        (delivered, sent)
    }

    #[test]
    fn in_a_small_group_an_item_crosses_each_link_once() {
        assert_eq!(spread(4), (vec![0, 1, 1, 1], 3));
    }

    #[test]
    fn in_a_large_group_every_worker_gets_an_item_once() {
        let (delivered, sent) = spread(200);
        assert_eq!((delivered[0], &delivered[1..]), (0, &[1; 199][..]));
        assert!(sent <= 200 * 8);
    }

    #[test]
    fn a_batch_about_another_input_is_dropped() {
        let batch = Batch { topic: Digest([8; 32]), origin: peer(1), sequence: 1, items: vec![item(1)] };
        assert_eq!(group(2)[0].handle_batch(batch), []);
    }

    #[test]
    fn a_round_carries_the_best_items_that_fit_and_the_backlog_is_bounded() {
        let gossip = &mut group(2)[0];
        gossip.handle_local((0..10_000).rev().map(item).collect());
        let (_, batch) = gossip.poll_batches(Moment::ZERO).pop().unwrap();
        assert_eq!(batch.items, (0..256).map(item).collect::<Vec<_>>());
        assert_eq!(gossip.backlog.len(), 4096);
        assert_eq!(gossip.poll_batches(ROUND / 2), []);
    }
}
