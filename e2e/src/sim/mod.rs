//! The production state machines of `core/` on a virtual clock and a faulty network.
//!
//! One job of the `wait` example runs on simulated peers under a simulated coordinator. A seed
//! replays a run exactly. Faults strike until the world heals, and the [`check`]ers then want the
//! job ended, with all its work done and counted once.

mod check;
mod coordinator;
mod faults;
pub mod matching;
pub mod overlay;
mod peer;
mod scenario;
#[path = "../../../sdk/examples/wait/task.rs"]
mod task;
mod world;

use std::time::Duration;

pub use check::Violation;
use covey_core::Moment;
pub use scenario::{Bug, Churn, Faults, Scenario, TOPOLOGIES};

use self::{
    coordinator::Coordinator,
    peer::Peer,
    world::{Event, World},
};

/// What a run that passed its checks came to.
#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    /// From submission to the announced end.
    pub elapsed: Duration,
    pub steps: u64,
    pub faults: u64,
}

struct Simulation {
    world: World,
    coordinator: Coordinator,
    peers: Vec<Peer>,
    faults: u64,
}

pub fn run(scenario: &Scenario, seed: u64) -> Result<Run, Violation> {
    let mut world = World::new(scenario.clone(), seed);
    let coordinator = Coordinator::start(&mut world);
    let peers = (0..scenario.peers).map(|place| Peer::start(&mut world, place)).collect();
    let mut simulation = Simulation { world, coordinator, peers, faults: 0 };
    let (deadline, mut steps) = (check::deadline(scenario), 0);
    while let Some(event) = simulation.world.next().filter(|_| simulation.world.now < deadline) {
        steps += 1;
        simulation.step(event);
        if let Some(results) = &simulation.coordinator.announced {
            check::end(scenario, &simulation.world.executed, results)?;
            return Ok(Run { elapsed: simulation.world.now - SUBMISSION, steps, faults: simulation.faults });
        }
        simulation.maybe_strike();
    }
    Err(Violation::NeverEnded)
}

/// The peers have connected by the time that the job is submitted.
const SUBMISSION: Moment = Duration::from_millis(100);

impl Simulation {
    fn step(&mut self, event: Event) {
        match event {
            Event::Coordinator(input) => self.coordinator.handle(&mut self.world, input),
            // What is sent to a peer that has been replaced is lost.
            Event::Peer(key, input) => {
                if let Some(peer) = self.peers.get_mut(world::place(key)).filter(|peer| peer.key == key) {
                    peer.handle(&mut self.world, input);
                }
            }
            Event::SessionOver(key) => self.end_session_of(key),
        }
    }
}
