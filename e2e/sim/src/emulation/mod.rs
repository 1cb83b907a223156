//! One job of a real application on many emulated cores, under the shipped hub and nodelets.
//!
//! The application's threads really run, and virtual time follows their CPU time. So a run does not replay exactly.
//! The hub and the nodelets take no virtual time of their own.

mod cores;
mod worker;

use std::{cell::Cell, collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use covey_core::{JobId, Moment, topology::Shape};
use covey_hub::{DEFAULT_GROUP, Ending, JobReport, JobSpec, Phase, Policy};
use covey_sdk::Application;
use tokio::{
    sync::watch,
    time::{sleep, sleep_until, timeout},
};

use self::cores::Cores;
pub(crate) use self::worker::Launcher;
use crate::{
    Scenario, Violation, control,
    grid::Grid,
    peer::Exit,
    runtime::{self, instant, now},
    scenario::PeerSpec,
    world::World,
};

/// The job is submitted once the peers have found each other.
const ARRIVAL: Moment = Duration::from_secs(3);
/// 100 Mbit/s, in each direction of each machine's link.
const BYTES_PER_SECOND: f64 = 12.5e6;
/// A slice is this share of the time so far, within these bounds. Short slices make messages prompt. Long ones let
/// a thread keep its data in the processor's caches, as it would on a core of its own.
const SLICES: (u32, Duration, Duration) = (100, Duration::from_millis(2), Duration::from_millis(50));
const LOOK: Duration = Duration::from_millis(2);
/// How long a standby takes to lead.
const ELECTION: Duration = Duration::from_millis(500);
/// A hub that has crashed answers no call.
const PATIENCE: Duration = Duration::from_secs(10);
const NAMESPACE: &str = "default";

pub struct Emulation {
    pub application: Arc<dyn Application + Send + Sync>,
    pub params: Bytes,
    pub input: Bytes,
    pub peers: usize,
    /// On each peer.
    pub threads: usize,
    /// In order, each with its time since `origin`.
    pub losses: Vec<(Duration, Loss)>,
    pub origin: Origin,
    pub limit: Duration,
}

#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Submission,
    /// The moment at which a worker first reports a derived input.
    FirstDerived,
}

#[derive(Clone, Copy, Debug)]
pub enum Loss {
    /// The peer in this place loses power, and a new one joins.
    Peer(usize),
    Leader,
}

#[derive(Debug)]
pub struct Emulated {
    /// The virtual time from the submission until the hub has checked the answer, or the limit.
    pub elapsed: Duration,
    /// `None` if the limit came first.
    pub ending: Option<Ending>,
    pub counters: BTreeMap<String, u64>,
    /// The share of the job that lay in closed tasks.
    pub closed: f64,
    /// How many of the losses struck before the end.
    pub losses: usize,
}

impl Emulation {
    pub fn run(&self, seed: u64) -> Result<Emulated, Violation> {
        let cores = Cores::new();
        let scenario = Scenario {
            peers: vec![PeerSpec { threads: self.threads, defect: None }; self.peers],
            topology: &[Shape::SegmentAware],
            jobs: Vec::new(),
            ..Scenario::pool(0, Duration::ZERO, None)
        };
        let emulated = runtime::block_on(seed, async {
            let (first_derived, derived) = watch::channel(None);
            let launcher =
                Launcher { application: self.application.clone(), cores: cores.clone(), first_derived };
            let world = World::new(scenario, Some(launcher));
            world.network.set_bandwidth(BYTES_PER_SECOND);
            let (mut grid, losses) = (Grid::start(&world), Cell::new(0));
            sleep_until(instant(ARRIVAL)).await;
            let emulated = tokio::select! {
                biased;
                violation = world.first_violation() => Err(violation),
                emulated = self.follow(&world, &losses) => Ok(emulated),
                never = self.inflict_losses(&mut grid, derived, &losses) => match never {},
                never = advance(&cores) => match never {},
            };
            world.cluster.forget_hubs();
            emulated
        });
        // The workers have lost their hosts, so all their threads end.
        cores.run_until(Duration::MAX);
        emulated
    }

    async fn follow(&self, world: &World, losses: &Cell<usize>) -> Emulated {
        let id = JobId::new("job");
        loop {
            let hub = world.cluster.await_leader().await.hub;
            let Some(JobReport { phase, progress, .. }) = hub.job(&id) else {
                if let Ok(Some(input)) =
                    timeout(PATIENCE, control::supply(&hub, NAMESPACE, &self.input)).await
                {
                    hub.submit(&id, self.spec(input), Policy::default());
                }
                sleep(LOOK).await;
                continue;
            };
            let ending = if let Phase::Finished(ending) = phase { Some(ending) } else { None };
            let elapsed = self.limit.min(now() - ARRIVAL);
            if ending.is_some() || elapsed == self.limit {
                return Emulated {
                    elapsed,
                    ending,
                    counters: progress.counters,
                    closed: progress.closed,
                    losses: losses.get(),
                };
            }
            sleep(LOOK.max(elapsed / 1000)).await;
        }
    }

    fn spec(&self, input: covey_core::Digest) -> JobSpec {
        JobSpec {
            namespace: NAMESPACE.into(),
            submitter: String::new(),
            group: DEFAULT_GROUP.into(),
            application: "emulated".into(),
            params: self.params.clone(),
            input,
            auxiliary: None,
            created: 0,
            ran_before: Duration::ZERO,
        }
    }

    async fn inflict_losses(
        &self,
        grid: &mut Grid,
        mut derived: watch::Receiver<Option<Moment>>,
        count: &Cell<usize>,
    ) -> Infallible {
        let origin = match self.origin {
            Origin::Submission => Some(ARRIVAL),
            Origin::FirstDerived => {
                *derived.wait_for(Option::is_some).await.expect("the world holds the sender")
            }
        };
        for (time, loss) in &self.losses {
            sleep_until(instant(origin.unwrap_or_default() + *time)).await;
            count.update(|count| count + 1);
            match *loss {
                Loss::Peer(place) => grid.replace_peer(place, Exit::PowerCut),
                Loss::Leader => {
                    grid.leader.stop(Exit::Killed);
                    grid.fail_over(ELECTION);
                }
            }
        }
        std::future::pending().await
    }
}

/// Runs the threads through each slice, and then the hub and the nodelets.
async fn advance(cores: &Cores) -> Infallible {
    let (share, shortest, longest) = SLICES;
    loop {
        let end = now() + ((now() - ARRIVAL) / share).clamp(shortest, longest);
        cores.run_until(end);
        sleep_until(instant(end)).await;
    }
}
