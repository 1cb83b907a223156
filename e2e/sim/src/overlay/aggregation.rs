//! Counting peers whose sessions last from seconds to days, and end in silent crashes.

use std::time::Duration;

use covey_core::{
    Moment, PeerKey, View,
    aggregation::{Children, Message, Method, ROUND, Readings, Reducer, Summary},
    segments::Segment,
    topology::Shape,
};

use super::{Network, Node};
use crate::Churn;

const STEP: Duration = Duration::from_millis(50);
const CHURN: Churn = Churn { factor: 32.0, crashes: 1.0 };
/// How long peers have come and gone before the tree is built. Their uptimes then show their stability.
const HISTORY: Duration = Duration::from_secs(3600);
/// How long the tree gets to form.
const SETTLING: Duration = Duration::from_secs(60);
const SENSOR: &str = "one";

struct Counter<const COMPETES: bool>(Reducer);

impl<const COMPETES: bool> Node for Counter<COMPETES> {
    type Message = Message;

    fn new(key: PeerKey, _: u64) -> Self {
        Self(Reducer::new(key, if COMPETES { Method::Competition } else { Method::Id }))
    }

    fn handle_view(&mut self, view: &View) {
        self.0.handle_view(view);
    }

    fn handle_message(&mut self, now: Moment, from: Option<PeerKey>, message: Message) {
        from.into_iter().zip([message]).for_each(|(from, message)| self.0.handle_message(now, from, message));
    }

    fn poll_messages(&mut self, now: Moment) -> Vec<(Option<PeerKey>, Message)> {
        self.0.poll_messages(now, || [(SENSOR.into(), Summary::of(1.0))].into())
    }
}

#[derive(Debug)]
pub struct Outcome {
    /// The mean distance of the count from the truth, as a share of it.
    pub error: f64,
    /// The mean number of peers that report straight to the hub.
    pub hub_children: f64,
}

/// Unless `aware`, the tree is in id order.
pub fn run(method: Method, aware: bool, peers: usize, length: Duration, seed: u64) -> Outcome {
    match method {
        Method::Id => {
            count::<false>(Network { aware, ..Network::new(vec![Shape::Ranked], STEP, seed) }, peers, length)
        }
        Method::Competition => {
            count::<true>(Network { aware, ..Network::new(vec![Shape::Contest], STEP, seed) }, peers, length)
        }
    }
}

fn count<const COMPETES: bool>(
    mut network: Network<Counter<COMPETES>>,
    peers: usize,
    length: Duration,
) -> Outcome {
    for _ in 0..peers {
        let mut life = Duration::ZERO;
        network.now = Moment::ZERO;
        while network.now + life <= HISTORY {
            (network.now, life) = (network.now + life, CHURN.session(&mut network.rng));
        }
        network.join(Segment(0), life);
    }
    network.now = HISTORY;
    // The hub's draws are apart, so that both kinds of tree meet the same peers.
    let (mut root, mut draws) = (Children::default(), fastrand::Rng::with_seed(1));
    let (mut error, mut children, mut samples) = (0.0, 0, 0.0);
    while network.now < HISTORY + SETTLING + length {
        network.churn(|rng| CHURN.session(rng));
        for (from, message) in network.advance() {
            network.overlay.handle_orphan(from, matches!(message, Message::Report(_)), &mut draws);
            match message {
                Message::Report(readings) => root.insert(network.now, from, readings),
                _ => root.remove(from),
            }
        }
        network
            .crashed
            .iter()
            .filter(|(_, noticed)| *noticed <= network.now + STEP)
            .for_each(|(key, _)| root.remove(*key));
        if network.now > HISTORY + SETTLING && network.is_at_multiple_of(ROUND) {
            let counted =
                root.reduce(network.now, Readings::new()).get(SENSOR).map_or(0.0, |summary| summary.sum);
            error += (counted / peers as f64 - 1.0).abs();
            (children, samples) = (children + root.count(), samples + 1.0);
        }
    }
    Outcome { error: error / samples, hub_children: children as f64 / samples }
}
