//! What goes wrong, at any step.

use std::time::Duration;

use covey_core::PeerKey;

use super::{Simulation, TOPOLOGIES, coordinator::Word, peer::Peer, world};

const LONGEST: Duration = Duration::from_secs(8);

impl Simulation {
    pub(super) fn maybe_strike(&mut self) {
        let world = &mut self.world;
        if !world.strikes(world.scenario.faults.strike) {
            return;
        }
        self.faults += 1;
        let (place, other) = (world.rng.usize(..self.peers.len()), world.rng.usize(..self.peers.len()));
        let (length, other) = (world.up_to(LONGEST), self.peers[other].key);
        let peer = &mut self.peers[place];
        match world.rng.u8(..11) {
            0 => self.coordinator.crash(world),
            1 => peer.crash_worker(world),
            2 => peer.sleep(world, length),
            3 => peer.skew += length * 100,
            4 => drop(world.partitions.insert((peer.key, other), world.now + length)),
            5 => peer.cut_session(world, true),
            6 => peer.cut_session(world, false),
            // A process that is killed closes its connections. A machine that loses power does not.
            7 => {
                peer.say(world, Word::Closed);
                self.replace(place);
            }
            8 => drop(self.replace(place)),
            9 => {
                world.scenario.topology = TOPOLOGIES[world.rng.usize(..TOPOLOGIES.len())];
                self.coordinator.swap_topology(world);
            }
            _ => self.replace(place).leave(&mut self.world),
        }
    }

    pub(super) fn end_session_of(&mut self, key: PeerKey) {
        let crashes = self.world.scenario.churn.map_or(0.0, |churn| churn.crashes);
        let departed = self.replace(world::place(key));
        self.faults += 1;
        if self.world.rng.f64() >= crashes {
            departed.leave(&mut self.world);
        }
    }

    fn replace(&mut self, place: usize) -> Peer {
        std::mem::replace(&mut self.peers[place], Peer::start(&mut self.world, place))
    }
}
