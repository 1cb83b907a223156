//! What a peer receives when every peer offers lemmas at a fixed rate, however many peers there are.

use std::time::Duration;

use bytes::Bytes;
use covey_core::{
    Digest, Moment, PeerKey, View,
    gossip::{Batch, Gossip, Item},
    segments::Segment,
    topology::Shape,
};

use super::{Network, Node};

const STEP: Duration = Duration::from_millis(25);
/// Each peer offers one of these a step: 40 kB a second. Budgets count bytes, so large items stand
/// for the many small lemmas that 10,000 peers could not hold in one machine's memory.
static BODY: [u8; 984] = [0; 984];
const WARM_UP: Duration = Duration::from_secs(2);
const LENGTH: Duration = Duration::from_secs(2);

struct Gossiper {
    gossip: Gossip,
    rng: fastrand::Rng,
    bytes: usize,
}

impl Node for Gossiper {
    type Message = Batch;

    fn new(key: PeerKey, seed: u64) -> Self {
        Self {
            gossip: Gossip::new(key, Digest([0; 32]), seed),
            rng: fastrand::Rng::with_seed(!seed),
            bytes: 0,
        }
    }

    fn handle_view(&mut self, view: &View) {
        self.gossip.handle_view(view);
    }

    fn handle_message(&mut self, now: Moment, _: Option<PeerKey>, batch: Batch) {
        if now > WARM_UP {
            self.bytes += batch.items.iter().map(Item::cost).sum::<usize>();
        }
        self.gossip.handle_batch(batch);
    }

    fn poll_messages(&mut self, now: Moment) -> Vec<(Option<PeerKey>, Batch)> {
        let (key, rank) = (self.rng.u64(..), self.rng.u32(1..64));
        self.gossip.handle_local(vec![Item { key, rank, body: Bytes::from_static(&BODY) }]);
        self.gossip.poll_batches(now).into_iter().map(|(to, batch)| (Some(to), batch)).collect()
    }
}

/// The mean of what a peer receives, in bytes a second.
pub fn run(topology: Shape, peers: u64, segments: u64) -> f64 {
    let mut network = Network::<Gossiper>::new(vec![topology], STEP, 1);
    (0..peers).for_each(|number| network.join(Segment(number % segments), Duration::MAX));
    while network.now < WARM_UP + LENGTH {
        network.advance();
    }
    network.members.values().map(|member| member.node.bytes).sum::<usize>() as f64
        / peers as f64
        / LENGTH.as_secs_f64()
}
