//! Jobs of both kinds in one shape, with their rates over time.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex},
    time::UNIX_EPOCH,
};

use covey_api::{GridJob, JobPhase, JobReason, SatJob, SatResult, Statistics};
use kube::{Resource, ResourceExt};
use serde::Serialize;

use crate::jobs::JobKind;

const SAMPLES: usize = 150;
/// Statuses that come closer together than this give no rate of their own.
const SHORTEST_SECONDS: f64 = 1.0;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub kind: JobKind,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    labels: BTreeMap<String, String>,
    /// In seconds since 1970.
    pub created: i64,
    pub phase: JobPhase,
    pub reason: JobReason,
    pub message: String,
    pub result: Option<SatResult>,
    suspended: bool,
    pub has_ended: bool,
    pub peers: i32,
    pub progress: String,
    search_space: String,
    statistics: Option<Statistics>,
    /// How much work the job has done so far, in `unit`s.
    #[serde(skip)]
    count: i64,
    pub unit: &'static str,
    /// Pairs of a time and of the `unit`s a second since the time before.
    pub rates: Vec<(f64, f64)>,
}

impl Job {
    fn of(kind: JobKind, job: &impl Resource) -> Self {
        Self {
            kind,
            namespace: job.namespace().unwrap_or_default(),
            name: job.name_any(),
            uid: job.uid().unwrap_or_default(),
            labels: job.labels().clone(),
            created: job.creation_timestamp().map_or(0, |time| time.0.as_second()),
            ..Self::default()
        }
    }

    pub(super) fn of_solver(job: &SatJob) -> Self {
        let status = job.status.clone().unwrap_or_default();
        Self {
            phase: status.phase,
            reason: status.reason,
            message: status.message,
            result: status.result,
            suspended: job.spec.suspend,
            has_ended: status.completion_time.is_some(),
            peers: status.peers,
            progress: status.progress,
            search_space: status.search_space,
            statistics: Some(status.statistics),
            count: status.statistics.conflicts,
            unit: "conflicts",
            ..Self::of(JobKind::SatJob, job)
        }
    }

    pub(super) fn of_runner(job: &GridJob) -> Self {
        let status = job.status.clone().unwrap_or_default();
        let count = status.succeeded + status.failed;
        Self {
            phase: status.phase,
            reason: status.reason,
            message: status.message,
            suspended: job.spec.suspend,
            has_ended: status.completion_time.is_some(),
            peers: status.peers,
            progress: format!("{count}/{}", status.tasks),
            count,
            unit: "tasks",
            ..Self::of(JobKind::GridJob, job)
        }
    }
}

/// By a job's UID: its recent counts, each with the time at which it arrived.
#[derive(Clone, Default)]
pub(super) struct Rates(Arc<Mutex<BTreeMap<String, Samples>>>);

type Samples = VecDeque<(f64, i64)>;

impl Rates {
    pub fn note(&self, job: &Job) {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let mut all = self.0.lock().expect("a panic ends the process");
        let samples = all.entry(job.uid.clone()).or_default();
        if samples.back().is_none_or(|(time, _)| now - time >= SHORTEST_SECONDS) {
            samples.push_back((now, job.count));
            samples.drain(..samples.len().saturating_sub(SAMPLES));
        }
    }

    /// Sets each job's `rates`, and forgets the samples of all other jobs.
    pub fn fill_in(&self, jobs: &mut [Job]) {
        let mut all = self.0.lock().expect("a panic ends the process");
        let known = BTreeSet::from_iter(jobs.iter().map(|job| &job.uid));
        all.retain(|uid, _| known.contains(uid));
        for job in jobs {
            let samples = all.get(&job.uid).into_iter().flatten();
            // The first sample is skipped, since its status may have been written long before the watch began.
            let pairs = samples.clone().skip(1).zip(samples.skip(2));
            job.rates = pairs.map(|(a, b)| (b.0, (b.1 - a.1).max(0) as f64 / (b.0 - a.0))).collect();
        }
    }
}
