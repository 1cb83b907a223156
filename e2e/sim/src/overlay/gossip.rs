//! What a peer receives when every peer offers lemmas at a fixed rate, however many peers there are.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use covey_core::{
    Digest, Moment, PeerKey, View,
    gossip::{Batch, Gossip, Item, NEAR_ROUND},
    segments::Segment,
    topology::Shape,
};

use super::{Network, Node};

/// Each peer offers one of these a round: 67 kB a second. Budgets count bytes, so large items stand
/// for the many small lemmas that 10,000 peers could not hold in one machine's memory.
static BODY: [u8; 984] = [0; 984];
const WARM_UP: Duration = Duration::from_secs(2);
/// How long a lemma may take to reach the others.
pub const PATIENCE: Duration = Duration::from_secs(3);
/// The keys below this are those of the lemmas whose spread is watched.
const WATCHED: u64 = 10;
const LENGTH: Duration = Duration::from_secs(2);

struct Gossiper {
    gossip: Gossip,
    rng: fastrand::Rng,
    /// What has come over each link since the warm-up.
    bytes: BTreeMap<PeerKey, usize>,
    /// How many of the watched lemmas it has.
    watched: usize,
}

impl Node for Gossiper {
    type Message = Batch;

    fn new(key: PeerKey, seed: u64) -> Self {
        Self {
            gossip: Gossip::new(key, Digest([0; 32]), seed),
            rng: fastrand::Rng::with_seed(!seed),
            bytes: BTreeMap::new(),
            watched: 0,
        }
    }

    fn handle_view(&mut self, view: &View) {
        self.gossip.handle_view(view);
    }

    fn handle_message(&mut self, now: Moment, _: Option<PeerKey>, batch: Batch) {
        if now > WARM_UP {
            *self.bytes.entry(batch.origin).or_default() += batch.items.iter().map(Item::cost).sum::<usize>();
        }
        self.watched += self.gossip.handle_batch(batch).iter().filter(|item| item.key < WATCHED).count();
    }

    fn poll_messages(&mut self, now: Moment) -> Vec<(Option<PeerKey>, Batch)> {
        let (key, rank) = (self.rng.u64(WATCHED..), self.rng.u32(2..64));
        self.gossip.handle_local(vec![Item { key, rank, body: Bytes::from_static(&BODY) }]);
        self.gossip.poll_batches(now).into_iter().map(|(to, batch)| (Some(to), batch)).collect()
    }
}

fn warm_up(topology: Shape, peers: u64, segments: u64) -> Network<Gossiper> {
    let mut network = Network::new(vec![topology], NEAR_ROUND, 1);
    (0..peers).for_each(|number| network.join(Segment(number % segments), Duration::MAX));
    while network.now < WARM_UP {
        network.advance();
    }
    network
}

/// The mean of what a peer receives, in bytes a second.
pub fn run(topology: Shape, peers: u64, segments: u64) -> f64 {
    let mut network = warm_up(topology, peers, segments);
    while network.now < WARM_UP + LENGTH {
        network.advance();
    }
    let bytes = network.members.values().flat_map(|member| member.node.bytes.values()).sum::<usize>();
    bytes as f64 / peers as f64 / LENGTH.as_secs_f64()
}

#[derive(Debug)]
pub struct Spread {
    /// The share of the peers that a lemma has reached after [`PATIENCE`], on average.
    pub reached: f64,
    /// The bytes a second on the busiest link, in both directions together.
    pub busiest_link: f64,
}

/// Follows a few binary lemmas, each from a random peer, while all links are full of longer ones.
pub fn spread(topology: Shape, peers: u64, segments: u64) -> Spread {
    let mut network = warm_up(topology, peers, segments);
    for key in 0..WATCHED {
        let member = network.rng.choice(network.members.values_mut()).expect("a grid has peers");
        member.node.watched +=
            member.node.gossip.handle_local(vec![Item { key, rank: 1, body: Bytes::new() }]).len();
    }
    while network.now < WARM_UP + PATIENCE {
        network.advance();
    }
    let mut links = BTreeMap::<_, usize>::new();
    for (key, member) in &network.members {
        member
            .node
            .bytes
            .iter()
            .for_each(|(other, bytes)| *links.entry((key.min(other), key.max(other))).or_default() += bytes);
    }
    let reached = network.members.values().map(|member| member.node.watched).sum::<usize>();
    Spread {
        reached: reached as f64 / (peers * WATCHED) as f64,
        busiest_link: links.into_values().max().unwrap_or(0) as f64 / PATIENCE.as_secs_f64(),
    }
}
