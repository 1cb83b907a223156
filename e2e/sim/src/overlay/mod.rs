//! The overlay's protocols on many peers, under the hub's real topologies.
//!
//! Time moves in steps, and a message takes one. A crashed peer stays in views until the hub would
//! have missed it.

pub mod aggregation;
pub mod gossip;
pub mod multicast;

use std::{collections::BTreeMap, time::Duration};

use covey_core::{
    Digest, Moment, PeerKey, View,
    segments::Segment,
    topology::{Overlay, REFERENCE_SPEED, Shape, Traits, capability},
    tracker::SILENCE,
};

/// One peer's part in a protocol. `None` stands for the hub.
trait Node {
    type Message;

    fn new(key: PeerKey, seed: u64) -> Self;
    fn handle_view(&mut self, view: &View);
    fn handle_message(&mut self, now: Moment, from: Option<PeerKey>, message: Self::Message);
    fn poll_messages(&mut self, now: Moment) -> Vec<(Option<PeerKey>, Self::Message)>;
}

struct Member<N> {
    node: N,
    view: View,
    segment: Segment,
    born: Moment,
    dies: Moment,
}

struct Network<N: Node> {
    now: Moment,
    step: Duration,
    loss: f64,
    /// If not, peers are ranked by their keys.
    aware: bool,
    rng: fastrand::Rng,
    overlay: Overlay,
    members: BTreeMap<PeerKey, Member<N>>,
    /// Each with the time at which the hub notices.
    crashed: Vec<(PeerKey, Moment)>,
    /// The sender, the receiver and the message.
    in_flight: Vec<(Option<PeerKey>, Option<PeerKey>, N::Message)>,
}

impl<N: Node> Network<N> {
    fn new(topology: Vec<Shape>, step: Duration, seed: u64) -> Self {
        Self {
            now: Moment::ZERO,
            step,
            loss: 0.0,
            aware: true,
            rng: fastrand::Rng::with_seed(seed),
            overlay: Overlay::new(topology),
            members: BTreeMap::new(),
            crashed: Vec::new(),
            in_flight: Vec::new(),
        }
    }

    fn join(&mut self, segment: Segment, life: Duration) {
        let key = PeerKey(Digest::of(&self.rng.u64(..).to_le_bytes()));
        let (node, born) = (N::new(key, self.rng.u64(..)), self.now);
        self.members.insert(
            key,
            Member { node, view: View::default(), segment, born, dies: born.saturating_add(life) },
        );
        let by_key = u32::from_be_bytes([0, key.0.0[0], key.0.0[1], key.0.0[2]]);
        self.overlay.join(key, Traits::new(segment, if self.aware { 0 } else { by_key }));
    }

    /// Replaces each peer whose time is up by a new one, which lives for as long as `life` says.
    fn churn(&mut self, life: impl Fn(&mut fastrand::Rng) -> Duration) {
        for (key, member) in
            self.members.extract_if(.., |_, member| member.dies <= self.now).collect::<Vec<_>>()
        {
            self.crashed.push((key, self.now + SILENCE));
            let life = life(&mut self.rng);
            self.join(member.segment, life);
        }
    }

    fn is_at_multiple_of(&self, period: Duration) -> bool {
        self.now.as_nanos().is_multiple_of(period.as_nanos())
    }

    /// Takes one step, and returns what reached the hub.
    fn advance(&mut self) -> Vec<(PeerKey, N::Message)> {
        self.now += self.step;
        self.share_views();
        let mut for_hub = Vec::new();
        for (from, to, message) in std::mem::take(&mut self.in_flight) {
            match to.map(|to| self.members.get_mut(&to)) {
                _ if self.loss > 0.0 && self.rng.f64() < self.loss => {}
                Some(Some(member)) if from.is_none_or(|from| member.view.contains_key(&from)) => {
                    member.node.handle_message(self.now, from, message);
                }
                Some(_) => {}
                None => for_hub.extend(from.map(|from| (from, message))),
            }
        }
        for (key, member) in &mut self.members {
            let messages = member.node.poll_messages(self.now).into_iter();
            self.in_flight.extend(messages.map(|(to, message)| (Some(*key), to, message)));
        }
        for_hub
    }

    fn share_views(&mut self) {
        self.crashed
            .extract_if(.., |(_, noticed)| *noticed <= self.now)
            .for_each(|(key, _)| self.overlay.leave(key));
        if self.aware && self.is_at_multiple_of(Duration::from_secs(1)) {
            for (key, Member { segment, born, .. }) in &self.members {
                self.overlay
                    .join(*key, Traits::new(*segment, capability(1, REFERENCE_SPEED, self.now - *born)));
            }
        }
        for (key, changes) in self.overlay.poll_changes() {
            if let Some(member) = self.members.get_mut(&key) {
                member.view.apply(changes);
                member.node.handle_view(&member.view);
            }
        }
    }
}
