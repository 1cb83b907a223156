//! Jobs of both kinds in one shape, with their rates over time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::UNIX_EPOCH,
};

use covey_api::{GridJob, JobPhase, JobReason, SatJob, SatResult, Statistics};
use kube::{Resource, ResourceExt};
use serde::Serialize;

use super::rate::Rate;
use crate::jobs::JobKind;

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
    /// Whether it has one proof of UNSAT to download.
    has_proof: bool,
    /// How many of its tasks have failed.
    failed: i64,
    pub peers: i32,
    pub progress: String,
    search_space: String,
    statistics: Option<Statistics>,
    /// How much work the job has done so far, in `unit`s.
    #[serde(skip)]
    count: i64,
    pub unit: &'static str,
    /// Pairs of a time and of the `unit`s a second then.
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
            // A job that failed has no answer, and its reason says more than UNKNOWN.
            result: status.result.filter(|_| status.phase != JobPhase::Failed),
            has_proof: job.spec.proof && !job.spec.proof_by_cubes && status.result == Some(SatResult::Unsat),
            suspended: job.spec.suspend,
            has_ended: status.completion_time.is_some(),
            peers: if status.completion_time.is_some() { 0 } else { status.peers },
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
            failed: status.failed,
            count,
            unit: "tasks",
            ..Self::of(JobKind::GridJob, job)
        }
    }
}

/// By a job's UID.
#[derive(Clone, Default)]
pub(super) struct Rates(Arc<Mutex<BTreeMap<String, Rate>>>);

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

impl Rates {
    pub fn note(&self, job: &Job) {
        self.0
            .lock()
            .expect("a panic ends the process")
            .entry(job.uid.clone())
            .or_default()
            .note(now(), job.count);
    }

    /// Whether some job's count has risen in the last minute.
    pub fn has_news(&self) -> bool {
        self.0
            .lock()
            .expect("a panic ends the process")
            .values()
            .flat_map(Rate::last_rise)
            .any(|time| now() - time < 60.0)
    }

    /// Sets each job's `rates`, and forgets those of all other jobs.
    pub fn fill_in(&self, jobs: &mut [Job]) {
        let mut all = self.0.lock().expect("a panic ends the process");
        let known = BTreeSet::from_iter(jobs.iter().map(|job| &job.uid));
        all.retain(|uid, _| known.contains(uid));
        for job in jobs {
            job.rates = all.get(&job.uid).map(|rate| rate.history.clone().into()).unwrap_or_default();
        }
    }
}
