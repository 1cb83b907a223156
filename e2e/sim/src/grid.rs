//! The machines that are running.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::time::sleep_until;

use crate::{
    peer::{Exit, Peer},
    replica::Replica,
    runtime::{self, chance, instant, now},
    scenario::PeerSpec,
    world::World,
};

pub(crate) struct Grid {
    world: Arc<World>,
    pub peers: Vec<Peer>,
    /// The replica that leads, or is about to.
    pub leader: Replica,
    /// The one before it, which may still be running.
    former_leader: Option<Replica>,
}

impl Grid {
    pub fn start(world: &Arc<World>) -> Self {
        let leader = Replica::start(world, 0, Duration::ZERO);
        let peers = world.scenario.peers.iter().map(|spec| Peer::join(world, *spec)).collect();
        Self { world: world.clone(), peers, leader, former_leader: None }
    }

    /// Has the other replica take the lead after `delay`. The present leader must be stopped sooner or later.
    pub fn fail_over(&mut self, delay: Duration) {
        self.former_leader.take().inspect(|former| former.stop(Exit::Killed));
        self.leader.replaced.cancel();
        let next = Replica::start(&self.world, 1 - self.leader.place, delay);
        self.former_leader = Some(std::mem::replace(&mut self.leader, next));
    }

    /// Has the other replica take the lead at once, while the present leader goes on for `overlap`.
    pub fn depose(&mut self, overlap: Duration) {
        let deposed = self.leader.clone();
        self.fail_over(Duration::ZERO);
        runtime::spawn_on("simulator", async move {
            tokio::time::sleep(overlap).await;
            deposed.stop(Exit::Killed);
        });
    }

    /// A peer goes for good, and a sound one takes its place.
    pub fn replace_peer(&mut self, place: usize, exit: Exit) {
        self.peers[place].stop(exit);
        self.peers[place] = Peer::join(&self.world, PeerSpec { defect: None, ..self.peers[place].spec });
    }

    /// Replaces each peer when its session is over, if the scenario has churn.
    pub async fn churn(&mut self) -> Infallible {
        let Some(churn) = self.world.scenario.churn else { return std::future::pending().await };
        let mut rng = fastrand::Rng::new();
        let mut ends = Vec::from_iter(self.peers.iter().map(|_| now() + churn.session(&mut rng)));
        loop {
            let place = (0..ends.len()).min_by_key(|place| ends[*place]).expect("a grid has peers");
            sleep_until(instant(ends[place])).await;
            self.replace_peer(place, if chance(churn.crashes) { Exit::PowerCut } else { Exit::Orderly });
            ends[place] = now() + churn.session(&mut rng);
        }
    }
}
