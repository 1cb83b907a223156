//! Bimodal multicast while one peer in eight churns, and one message in twenty is lost.

use std::time::Duration;

use bytes::Bytes;
use covey_core::{
    Moment, PeerKey, View,
    cast::bimodal::{Message, Multicast},
    segments::Segment,
    topology::Shape,
};

use super::{Network, Node};

const STEP: Duration = Duration::from_millis(10);
const LOSS: f64 = 0.05;
const INTERVAL: Duration = Duration::from_millis(100);
/// The time for the last messages to spread.
const DRAIN: Duration = Duration::from_secs(10);

struct Receiver {
    multicast: Multicast,
    delivered: u64,
}

impl Node for Receiver {
    type Message = Message;

    fn new(key: PeerKey, seed: u64) -> Self {
        Self { multicast: Multicast::new(key, seed), delivered: 0 }
    }

    fn handle_view(&mut self, view: &View) {
        self.multicast.handle_view(view);
    }

    fn handle_message(&mut self, now: Moment, from: Option<PeerKey>, message: Message) {
        self.delivered += u64::from(self.multicast.handle_message(now, from, message).is_some());
    }

    fn poll_messages(&mut self, now: Moment) -> Vec<(Option<PeerKey>, Message)> {
        self.multicast.poll_messages(now).into_iter().map(|(to, message)| (Some(to), message)).collect()
    }
}

#[derive(Debug)]
pub struct Outcome {
    /// The share of all messages that the peers who stayed got.
    pub delivered: f64,
    /// How many copies of a message the hub sent.
    pub hub_copies: f64,
}

/// A churning peer crashes in silence after 10 s on average, and another takes its place.
pub fn run(peers: u64, segments: u64, length: Duration, seed: u64) -> Outcome {
    let mut network =
        Network::<Receiver> { loss: LOSS, ..Network::new(vec![Shape::SegmentAware], STEP, seed) };
    let brief = |rng: &mut fastrand::Rng| Duration::from_secs_f64(-10.0 * (1.0 - rng.f64()).ln());
    for number in 0..peers {
        let life = if number % 8 == 0 { brief(&mut network.rng) } else { Duration::MAX };
        network.join(Segment(number / 8 % segments), life);
    }
    let (mut sent, mut copies) = (0, 0);
    while network.now < length + DRAIN {
        network.churn(brief);
        network.advance();
        if network.now <= length && network.is_at_multiple_of(INTERVAL) {
            sent += 1;
            for point in network.overlay.injection_points() {
                copies += 1;
                network.in_flight.push((None, Some(point), Message::Data { id: sent, body: Bytes::new() }));
            }
        }
    }
    let stayed = network.members.values().filter(|member| member.dies == Duration::MAX);
    let delivered: u64 = stayed.clone().map(|member| member.node.delivered).sum();
    Outcome {
        delivered: delivered as f64 / (sent * stayed.count() as u64) as f64,
        hub_copies: copies as f64 / sent as f64,
    }
}
