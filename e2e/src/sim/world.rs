//! The clock and the network.
//!
//! A session's stream keeps its order, as TCP does, and when it is cut it loses all that follows.
//! Messages between peers can be lost, repeated and reordered one by one.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use covey_core::{Digest, Moment, PeerKey, pool::Message};

use super::{Scenario, coordinator, peer};

pub(super) enum Event {
    Coordinator(coordinator::Input),
    Peer(PeerKey, peer::Input),
    /// Under churn, this peer's time is up.
    SessionOver(PeerKey),
}

/// One direction of a session's stream: its id, and whether it leads to the coordinator.
type Direction = (u64, bool);

pub(super) struct World {
    pub scenario: Scenario,
    pub now: Moment,
    pub rng: fastrand::Rng,
    /// The work that workers have really done.
    pub executed: Vec<Range<u64>>,
    pub cut_streams: BTreeSet<Direction>,
    /// Messages from the first peer to the second are lost until the given time.
    pub partitions: BTreeMap<(PeerKey, PeerKey), Moment>,
    events: BTreeMap<(Moment, u64), Event>,
    last_arrival: BTreeMap<Direction, Moment>,
    serial: u64,
}

/// Where a peer, and each that replaces it, stands in the list of peers.
pub(super) fn place(key: PeerKey) -> usize {
    u16::from_le_bytes([key.0.0[30], key.0.0[31]]).into()
}

impl World {
    pub fn new(scenario: Scenario, seed: u64) -> Self {
        Self {
            scenario,
            now: Moment::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            executed: Vec::new(),
            cut_streams: BTreeSet::new(),
            partitions: BTreeMap::new(),
            events: BTreeMap::new(),
            last_arrival: BTreeMap::new(),
            serial: 0,
        }
    }

    pub fn next(&mut self) -> Option<Event> {
        let ((at, _), event) = self.events.pop_first()?;
        self.now = at;
        Some(event)
    }

    pub fn fresh_id(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn fresh_key(&mut self, place: usize) -> PeerKey {
        let mut key = [0; 32];
        self.rng.fill(&mut key[..8]);
        key[30..].copy_from_slice(&(place as u16).to_le_bytes());
        PeerKey(Digest(key))
    }

    pub fn is_stormy(&self) -> bool {
        self.now < self.scenario.faults.until
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.rng.f64())
    }

    /// Events at the same time happen in the order of these calls.
    pub fn after(&mut self, delay: Duration, event: Event) {
        let serial = self.fresh_id();
        self.events.insert((self.now + delay, serial), event);
    }

    pub fn over_stream(&mut self, session: u64, event: Event) {
        let direction = (session, matches!(event, Event::Coordinator(_)));
        if !self.cut_streams.contains(&direction) {
            let earliest = self.now + self.delay();
            let arrival = *self
                .last_arrival
                .entry(direction)
                .and_modify(|last| *last = earliest.max(*last))
                .or_insert(earliest);
            self.after(arrival - self.now, event);
        }
    }

    pub fn between_peers(&mut self, from: PeerKey, to: PeerKey, message: Message) {
        let parted = self.partitions.get(&(from, to)).is_some_and(|until| self.now < *until);
        let copies = 1 + u8::from(self.strikes(self.scenario.faults.duplication));
        for _ in 0..copies {
            if !(self.strikes(self.scenario.faults.loss) || parted && self.is_stormy()) {
                let delay = self.delay();
                self.after(delay, Event::Peer(to, peer::Input::Direct(from, message.clone())));
            }
        }
    }

    pub fn strikes(&mut self, chance: f64) -> bool {
        self.is_stormy() && self.rng.f64() < chance
    }

    fn delay(&mut self) -> Duration {
        // Most messages are prompt even in a storm, which is what lets them overtake the others.
        self.scenario.latency
            + if self.strikes(0.2) { self.up_to(self.scenario.faults.jitter) } else { Duration::ZERO }
    }
}
