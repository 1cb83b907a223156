//! What a run is made of.

use std::time::Duration;

use covey_core::topology::Shape;

/// The parameters of a session's length in seconds, which is log-normal.
const MU: f64 = 7.6;
const SIGMA: f64 = 2.2;
/// One of each kind. The first is `Blind`.
pub const TOPOLOGIES: [&[Shape]; 8] = [
    &[],
    &[Shape::Complete],
    &[Shape::Ring],
    &[Shape::Tree { view_size: 3 }],
    &[Shape::Random { view_size: 4 }],
    &[Shape::Chord],
    &[Shape::SegmentAware],
    &[Shape::Ring, Shape::Tree { view_size: 3 }],
];

#[derive(Clone, Debug)]
pub struct Scenario {
    pub peers: usize,
    pub segments: usize,
    pub topology: &'static [Shape],
    pub slots: usize,
    /// Tasks that each peer splits off eagerly.
    pub spare: usize,
    pub work: Duration,
    pub latency: Duration,
    pub faults: Faults,
    pub churn: Option<Churn>,
    pub bug: Option<Bug>,
}

/// All of these end at `until`.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub until: Duration,
    /// The chances that a message between peers is lost, and that it is repeated.
    pub loss: f64,
    pub duplication: f64,
    /// The most extra delay of a message. Between peers it reorders them.
    pub jitter: Duration,
    /// The chance, after each step, of a crash, a partition, a sleep or the like.
    pub strike: f64,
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
    pub(super) fn session(&self, rng: &mut fastrand::Rng) -> Duration {
        // Box and Muller's transform.
        let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
        Duration::from_secs_f64((MU + SIGMA * normal).exp() / self.factor)
    }
}

/// A mistake planted in the simulated drivers, to show that the checkers would catch it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A task that seems lost is restored under its own id, so two copies split it differently.
    RestoreInSameSpectrum,
    /// A new leader takes the epoch of the old one.
    ReuseIdsAfterFailover,
    /// A victim keeps naming a task that it sent, so the audit never misses a lost one.
    TrustSteals,
    /// Both halves of a split keep the partial result.
    CopyPartialResult,
}

impl Scenario {
    pub fn calm(peers: usize, work: Duration) -> Self {
        let latency = Duration::from_millis(1);
        Self {
            peers,
            segments: 1,
            topology: &[Shape::SegmentAware],
            slots: 1,
            spare: 0,
            work,
            latency,
            faults: Faults::default(),
            churn: None,
            bug: None,
        }
    }

    /// The seed picks the grid and the rates of its faults.
    pub fn stormy(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(!seed);
        let topology = TOPOLOGIES[rng.usize(..TOPOLOGIES.len())];
        let mut pick = |choices: &[f64]| choices[rng.usize(..choices.len())];
        let peers = pick(&[1.0, 2.0, 3.0, 3.0, 5.0, 5.0, 12.0]);
        Self {
            topology,
            segments: pick(&[1.0, 1.0, 3.0]) as usize,
            slots: pick(&[1.0, 1.0, 2.0]) as usize,
            spare: pick(&[0.0, 0.0, 1.0]) as usize,
            faults: Faults {
                until: Duration::from_secs_f64(pick(&[5.0, 20.0, 60.0])),
                loss: pick(&[0.0, 0.02, 0.3]),
                duplication: pick(&[0.0, 0.05, 0.5]),
                jitter: Duration::from_secs_f64(pick(&[0.0, 0.02, 0.3, 1.5])),
                strike: pick(&[0.002, 0.01, 0.03]),
            },
            ..Self::calm(peers as usize, Duration::from_secs_f64(peers * pick(&[1.0, 5.0, 15.0])))
        }
    }
}
