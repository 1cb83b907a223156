//! From a seed to a scenario: the grid, the jobs, and the kinds and rates of faults.
//!
//! Each storm has only some kinds of fault. With all of them at once, the frequent ones would hide the others.

use std::time::Duration;

use fastrand::Rng;

use crate::{
    Fault, Scenario,
    network::Noise,
    scenario::{Defect, Goal, PeerSpec, Storm, TOPOLOGIES},
    workload::{Job, Search, Step, StepKind, Work},
};

/// Lengths that a record holds in place, that need a blob, that are read in pieces, and that peers pass on in chunks.
const INLINE: usize = 64;
const BLOB: usize = 5000;
const PIECES: usize = 600_000;
const CHUNKS: usize = 1_100_000;

impl Scenario {
    pub fn from_seed(seed: u64) -> Self {
        let mut dice = Dice(Rng::with_seed(!seed));
        match dice.0.u8(..20) {
            0 => dice.competition(),
            1..4 => {
                let storm = dice.mild_storm();
                dice.scenario(storm, 0.7)
            }
            _ => {
                let storm = dice.storm();
                dice.scenario(storm, 0.25)
            }
        }
    }
}

struct Dice(Rng);

impl Dice {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    fn millis(&mut self, choices: &[u64]) -> Duration {
        Duration::from_millis(self.pick(choices))
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.0.f64() < probability
    }

    /// `defects` is the chance that a peer lies, and again that one has another defect.
    fn scenario(&mut self, storm: Storm, defects: f64) -> Scenario {
        let dispatchers = self.chance(0.2).then_some(Scenario::DISPATCHERS);
        let count = self.pick(if dispatchers.is_some() {
            &[3, 4, 4, 6, 10]
        } else {
            &[1, 2, 2, 3, 3, 3, 4, 4, 5, 8]
        });
        let mut peers =
            Vec::from_iter((0..count).map(|_| PeerSpec { threads: self.pick(&[1, 1, 2]), defect: None }));
        let other =
            self.pick(&[Defect::FailsTasks, Defect::FailsTasks, Defect::KillsWorkers, Defect::SmallCache]);
        for defect in [Defect::Lies, other] {
            if self.chance(defects) {
                peers[self.0.usize(..count)].defect = Some(defect);
            }
        }
        let threads = peers.iter().map(|peer| peer.threads as u32).sum();
        Scenario {
            peers,
            segments: self.pick(&[1, 1, 1, 2]),
            topology: self.pick(&TOPOLOGIES),
            dispatchers,
            matches_among_peers: self.chance(0.25),
            jobs: (0..self.pick(&[1, 1, 2, 2, 3])).map(|_| self.job(threads)).collect(),
            weights: Vec::new(),
            keep_blobs: self.millis(&[3000, 3000, 60_000]),
            storm,
            churn: None,
            goal: Goal::Finish,
        }
    }

    fn storm(&mut self) -> Storm {
        let share = self.pick(&[0.15, 0.3, 0.6]);
        Storm {
            until: self.millis(&[5000, 12_000, 25_000]),
            faults: Fault::ALL.into_iter().filter(|_| self.chance(share)).collect(),
            mean_gap: self.millis(&[500, 1500, 3000]),
            noise: Noise {
                jitter: self.millis(&[0, 0, 20, 300, 1500]),
                loss: self.pick(&[0.0, 0.0, 0.01, 0.05]),
            },
            disk_wait: self.millis(&[0, 3, 3, 100]),
            ledger_wait: self.millis(&[0, 10, 10, 1000]),
            room: self.chance(0.05).then_some(1000),
        }
    }

    fn mild_storm(&mut self) -> Storm {
        Storm {
            until: Duration::from_secs(15),
            faults: self.chance(0.3).then_some(Fault::Drain).into_iter().collect(),
            mean_gap: Duration::from_secs(3),
            room: self.chance(0.3).then_some(300),
            ..Storm::default()
        }
    }

    /// Namespaces that arrive one after the other, each with more work than the grid can do.
    fn competition(&mut self) -> Scenario {
        let peers =
            (0..self.0.usize(1..4)).map(|_| PeerSpec { threads: self.0.usize(2..7), defect: None }).collect();
        let mut jobs = Vec::new();
        for namespace in 0..self.0.usize(2..4) {
            for _ in 0..self.pick(&[1, 1, 3]) {
                let work = if self.chance(0.2) {
                    Work::Search(Search {
                        work: Duration::from_secs(100_000),
                        gossips: true,
                        ..Search::default()
                    })
                } else {
                    let task_time = self.millis(&[700, 2000]);
                    let step = self.step(StepKind::Sweep { bad_task: None }, 100_000, &[]);
                    Work::Flow(vec![Step { task_time, output_bytes: INLINE, ..step }])
                };
                let arrives = Duration::from_millis(500 + 1000 * namespace as u64);
                jobs.push(Job { namespace, priority: self.pick(&[0, 0, 0, 100]), arrives, work });
            }
        }
        Scenario {
            peers,
            segments: 1,
            topology: self.pick(&TOPOLOGIES),
            dispatchers: self.chance(0.3).then_some(Scenario::DISPATCHERS),
            matches_among_peers: self.chance(0.4),
            jobs,
            weights: Vec::new(),
            keep_blobs: Duration::from_secs(60),
            storm: Storm::default(),
            churn: None,
            goal: Goal::Share { window: Duration::from_secs(9)..Duration::from_secs(13) },
        }
    }

    fn job(&mut self, threads: u32) -> Job {
        let work = if self.chance(0.5) {
            Work::Search(self.search(threads))
        } else {
            Work::Flow(self.flow(threads))
        };
        Job {
            namespace: self.0.usize(..2),
            priority: self.pick(&[0, 0, 0, 1]),
            arrives: Duration::from_millis(self.0.u64(500..2000)),
            work,
        }
    }

    fn search(&mut self, threads: u32) -> Search {
        let work = self.millis(&[500, 2000, 5000, 10_000]) * threads;
        Search {
            work,
            answer_at: self.chance(0.3).then(|| self.0.u64(..work.as_micros() as u64)),
            input_bytes: if self.chance(0.2) { self.pick(&[PIECES, PIECES, CHUNKS]) } else { INLINE },
            spare: self.pick(&[0, 0, 1]),
            gossips: self.chance(0.3),
            has_proof: self.chance(0.35),
            keeps_snapshot: self.chance(0.4),
            check_time: self.millis(&[0, 0, 2000, 8000]),
        }
    }

    fn flow(&mut self, threads: u32) -> Vec<Step> {
        let (tasks, sweep) = (u64::from(threads) * self.0.u64(1..5), StepKind::Sweep { bad_task: None });
        match self.0.u8(..10) {
            0 | 1 if self.chance(0.4) => vec![self.step(StepKind::Streamed, tasks, &[])],
            0 | 1 => {
                let bad_task = self.chance(0.3).then(|| self.0.u64(..tasks));
                vec![self.step(StepKind::Sweep { bad_task }, tasks, &[])]
            }
            2 | 3 => {
                let first = if self.chance(0.4) { StepKind::Quorum } else { sweep.clone() };
                let output_bytes = if self.chance(0.1) { CHUNKS } else { BLOB };
                vec![
                    self.step(first, tasks.div_ceil(2), &[]),
                    Step { output_bytes, ..self.step(sweep.clone(), 1, &[]) },
                    Step { is_by_task: self.chance(0.6), ..self.step(sweep, 3 * tasks.min(4), &[0, 1]) },
                ]
            }
            4 | 5 => {
                let hard = self.chance(0.6).then(|| Search { has_proof: false, ..self.search(threads) });
                vec![Step { hard, ..self.step(StepKind::Batch, tasks + 4, &[]) }]
            }
            6..9 => {
                let (rounds, spawns) = (self.0.u64(1..5), self.chance(0.3));
                let producers =
                    self.step(StepKind::Produce { rounds, spawns }, u64::from(threads.min(3)), &[]);
                let (kind, tasks) = if spawns { (StepKind::Spawned, 0) } else { (StepKind::Consume, 2) };
                vec![producers, self.step(kind, tasks, &[0])]
            }
            _ => {
                let search = Search { has_proof: false, ..self.search(threads) };
                vec![self.step(StepKind::Search(search), 1, &[])]
            }
        }
    }

    fn step(&mut self, kind: StepKind, tasks: u64, after: &[usize]) -> Step {
        Step {
            // A quorum must outlast the votes of a peer that lies and of one that fails.
            retries: if matches!(kind, StepKind::Quorum) { 2 } else { self.pick(&[0, 0, 2]) },
            kind,
            tasks,
            after: after.into(),
            is_by_task: false,
            task_time: self.millis(&[50, 400, 1500]),
            output_bytes: self.pick(&[INLINE, INLINE, BLOB]),
            hard: None,
        }
    }
}
