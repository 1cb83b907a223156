//! What a run is made of. `seeds` makes one from a seed.

use std::{ops::Range, time::Duration};

use covey_core::{Moment, topology::Shape};
use covey_hub::DispatchRules;

use crate::{
    Fault,
    network::Noise,
    workload::{Job, Search, Step, StepKind, Work},
};

/// One of each kind. The first is `Blind`.
pub const TOPOLOGIES: [&[Shape]; 9] = [
    &[],
    &[Shape::Complete],
    &[Shape::Ring],
    &[Shape::Tree { view_size: 3 }],
    &[Shape::Random { view_size: 4 }],
    &[Shape::Chord],
    &[Shape::Can],
    &[Shape::SegmentAware],
    &[Shape::Ring, Shape::Tree { view_size: 3 }],
];

#[derive(Clone, Debug)]
pub struct Scenario {
    pub(crate) peers: Vec<PeerSpec>,
    /// Peers of different segments cannot dial each other, so the hub relays for them.
    pub(crate) segments: u8,
    pub(crate) topology: &'static [Shape],
    pub(crate) dispatchers: Option<DispatchRules>,
    pub(crate) matches_among_peers: bool,
    pub(crate) jobs: Vec<Job>,
    /// Those of the first namespaces.
    pub(crate) weights: Vec<u32>,
    /// How long the hub keeps a blob that nothing needs.
    pub(crate) keep_blobs: Duration,
    pub(crate) storm: Storm,
    pub(crate) churn: Option<Churn>,
    pub(crate) goal: Goal,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PeerSpec {
    pub threads: usize,
    pub defect: Option<Defect>,
}

/// What is wrong with a peer for the whole run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Defect {
    /// It skips work, and gives wrong answers.
    Lies,
    /// Every numbered task fails on it, as if it lacked their program.
    FailsTasks,
    /// Every worker dies as it starts.
    KillsWorkers,
    /// Its cache has no room for a large input.
    SmallCache,
}

/// What goes wrong in the first part of a run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Storm {
    pub until: Moment,
    pub faults: Vec<Fault>,
    pub mean_gap: Duration,
    pub noise: Noise,
    /// The longest that one operation of a disk takes, and of the ledger.
    pub disk_wait: Duration,
    pub ledger_wait: Duration,
    /// What the hub's disk says is free, which is also the quota of a proof log.
    pub room: Option<u64>,
}

impl Storm {
    /// Whether all sessions last, and messages are prompt. The hub can then be held to time limits.
    pub fn is_mild(&self) -> bool {
        let waits = [self.noise.jitter, self.disk_wait, self.ledger_wait];
        self.faults.iter().all(|fault| *fault == Fault::Drain) && waits.iter().all(Duration::is_zero)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Goal {
    /// All jobs end.
    Finish,
    /// The jobs never end, and the namespaces get equal shares during this time.
    Share { window: Range<Moment> },
    /// The jobs are suspended at this time. Their use is then in the accounts, and fits the weights.
    Account { until: Moment },
}

/// Peers stay for log-normal sessions, and each one that goes is replaced at once.
#[derive(Clone, Copy, Debug)]
pub struct Churn {
    /// Divides the sessions' lengths.
    pub factor: f64,
    /// The share of departures that are silent crashes.
    pub crashes: f64,
}

impl Churn {
    /// The parameters of a session's length in seconds.
    const MU: f64 = 7.6;
    const SIGMA: f64 = 2.2;

    pub(crate) fn session(&self, rng: &mut fastrand::Rng) -> Duration {
        // Box and Muller's transform.
        let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
        Duration::from_secs_f64((Self::MU + Self::SIGMA * normal).exp() / self.factor)
    }

    /// The session of a peer that is found running at some moment. Those are longer, in proportion to their lengths.
    pub(crate) fn session_under_way(&self, rng: &mut fastrand::Rng) -> Duration {
        self.session(rng).mul_f64((Self::SIGMA * Self::SIGMA).exp())
    }
}

impl Scenario {
    /// So small that a few peers have monitors too.
    pub(crate) const DISPATCHERS: DispatchRules =
        DispatchRules { above: 2, work_group_size: 4, monitor_group_size: 2, forwarders: 2 };

    /// A sweep without end for each of the weights, while peers are killed and leaders crash. Each peer is given by
    /// its threads.
    pub fn department(weights: &[u32], peers: &[usize], length: Duration) -> Self {
        let kind = StepKind::Sweep { bad_task: None };
        let task_time = Duration::from_secs(2);
        let step = Step {
            kind,
            tasks: 1_000_000,
            after: Vec::new(),
            is_by_task: false,
            task_time,
            retries: 0,
            output_bytes: 8,
            hard: None,
        };
        let job = |namespace| Job {
            namespace,
            priority: 0,
            arrives: Duration::from_secs(1),
            work: Work::Flow(vec![step.clone()]),
        };
        let faults = vec![Fault::CrashHub, Fault::RestartPeer, Fault::CrashWorker];
        Self {
            peers: peers.iter().map(|threads| PeerSpec { threads: *threads, defect: None }).collect(),
            jobs: (0..weights.len()).map(job).collect(),
            weights: weights.into(),
            keep_blobs: Duration::from_secs(20),
            storm: Storm { until: length * 4 / 5, faults, mean_gap: length / 12, ..Storm::default() },
            goal: Goal::Account { until: length },
            ..Self::pool(0, Duration::ZERO, None)
        }
    }

    /// One splittable job on peers of one thread each, with no faults. It arrives once the peers have found each other.
    pub fn pool(peers: usize, work: Duration, churn: Option<Churn>) -> Self {
        let work = Work::Search(Search { work, ..Search::default() });
        Self {
            peers: vec![PeerSpec { threads: 1, defect: None }; peers],
            segments: 1,
            dispatchers: None,
            matches_among_peers: false,
            topology: &[Shape::SegmentAware],
            jobs: vec![Job { namespace: 0, priority: 0, arrives: Duration::from_secs(1), work }],
            weights: Vec::new(),
            keep_blobs: Duration::from_secs(3600),
            storm: Storm::default(),
            churn,
            goal: Goal::Finish,
        }
    }
}
