//! What the hub is told about a job, and what it tells.

use std::{collections::BTreeMap, io, time::Duration};

use bytes::Bytes;
use covey_core::{Digest, JobId};
use covey_store::BlobStream;
use serde::{Deserialize, Serialize};

use crate::{Hub, driver::stages};

impl Hub {
    /// Starts a job whose namespace has its input, or changes one that the hub already has.
    pub fn submit(&self, id: &JobId, spec: JobSpec, policy: Policy) {
        self.0.update(|state| state.jobs.submit(&mut state.cx, &state.blobs, id, spec, policy));
    }

    pub fn job(&self, id: &JobId) -> Option<JobReport> {
        self.0.read(|state| state.jobs.report(id))
    }

    /// Every job that was submitted to the hub, finished or not.
    pub fn job_ids(&self) -> Vec<JobId> {
        self.0.read(|state| state.jobs.submitted().map(|(id, _)| id.clone()).collect())
    }

    /// The unfinished jobs and flows, each with whether peers work on it.
    pub fn live_jobs(&self) -> Vec<(JobId, bool)> {
        self.0.read(|state| {
            let jobs = state
                .jobs
                .submitted()
                .filter_map(|(id, life)| Some((id.clone(), !life.job()?.slots().is_empty())));
            jobs.chain(state.flows.unfinished(&state.jobs)).collect()
        })
    }

    /// How many jobs have threads. Each step of a flow counts.
    pub fn running_jobs(&self) -> usize {
        self.0.read(|state| state.jobs.under_way().filter(|job| !job.slots().is_empty()).count())
    }

    /// Stops a job's work, and forgets the job and its outcome.
    pub fn remove(&self, id: &JobId) {
        self.0.update(|state| state.jobs.remove(&mut state.cx, id));
    }

    /// The result of a job that succeeded.
    pub async fn read_result(&self, id: &JobId) -> io::Result<BlobStream> {
        match self.job(id).map(|report| report.phase) {
            Some(Phase::Finished(Ending::Succeeded { result, .. })) => {
                self.0.store.read_verified(result).await
            }
            _ => Err(io::Error::new(
                io::ErrorKind::NotFound,
                "the hub has no result for this job; submit it again",
            )),
        }
    }

    /// How a job stands, in its application's terms. It is empty for a finished job that kept no snapshot.
    pub async fn read_snapshot(&self, id: &JobId) -> io::Result<BlobStream> {
        stages::read_snapshot(&self.0, id).await
    }
}

/// What a job is. Only `params` may change, and only for workers that start later.
#[derive(Clone, Debug)]
pub struct JobSpec {
    pub namespace: String,
    /// The user whom its use is charged to. Empty if that is unknown.
    pub submitter: String,
    pub group: String,
    pub application: String,
    pub params: Bytes,
    /// The blob as it was submitted.
    pub input: Digest,
    /// A second blob, which only goes into preparing the input.
    pub auxiliary: Option<Digest>,
    /// Orders jobs by age. Lower is older.
    pub created: i64,
    /// The running time that the job had under earlier hubs.
    pub ran_before: Duration,
}

/// The part of a job that may change while it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    pub priority: i32,
    pub max_peers: Option<usize>,
    pub suspended: bool,
    /// A limit on running time. Waiting does not count.
    pub deadline: Option<Duration>,
    /// The job waits, with its progress, where it would otherwise fail for its workers' failures.
    pub outlasts_failures: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobReport {
    /// The blob as it was submitted.
    pub input: Digest,
    pub phase: Phase,
    pub progress: Progress,
    /// The last thing that went wrong and is being retried.
    pub trouble: Option<String>,
    /// Whether the job is held up until the hub's disk works again.
    pub stalled: bool,
    /// What preparing the input had to say.
    pub remark: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    Preparing,
    Waiting(Wait),
    Running,
    /// Its proof log is being checked, and it has no threads meanwhile.
    Checking,
    Suspended,
    /// Past its deadline. It goes on if the deadline is raised.
    Overdue,
    /// Reported only once it is durable.
    Finished(Ending),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    NoGroup,
    /// The group does not take jobs from the namespace.
    Forbidden,
    NoPeers,
    /// Every connected peer of the group is cordoned.
    Cordoned,
    /// Every connected peer of the group that is not cordoned has given way to its owner.
    Paused,
    /// One thread needs this many bytes, and no available peer has more than `largest`.
    Memory {
        needs: u64,
        largest: u64,
    },
    /// No available peer meets a step's needs. The text follows the step's name.
    Unmatched(String),
    /// Every available peer is barred from the job, and those that could run it are away.
    Barred,
    /// The peers that could run the job cannot take it for now, such as for a full disk.
    Unfit,
    /// Only peers that take no work for now meet a step's needs. This is one of them.
    Withheld(String, Absence),
    /// The hub's copy of the input is lost, and must be supplied again.
    Input,
    /// The job's proof log has reached its quota.
    ProofLogQuota,
    /// Other jobs have the threads or the memory. A job that has just got its tasks is in no queue yet.
    Busy(Option<Queued>),
}

/// Where a job stands among those of its group that wait for others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queued {
    /// From 1. It is rounded down to one digit.
    pub place: usize,
    pub obstacle: Obstacle,
}

/// What has the cores that a job waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The namespace may have no more than so many.
    Cap(u64),
    OwnJobs,
    OtherUsers,
    OtherNamespaces,
    /// Other namespaces have peers that its own namespace owns.
    Guests,
}

/// Why a peer takes no work. Those that end sooner come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Absence {
    Paused,
    Cordoned,
    Offline,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    Succeeded {
        verdict: String,
        result: Digest,
        /// How the job stood at its end, if its application wants that kept.
        #[serde(rename = "recap", default, skip_serializing_if = "Option::is_none")]
        snapshot: Option<Digest>,
    },
    /// The application refused the input, in these words.
    BadInput(String),
    /// The job's workers kept failing, the last one for this reason.
    Broken(String),
}

impl Ending {
    pub(crate) fn blobs(&self) -> [Option<Digest>; 2] {
        if let Self::Succeeded { result, snapshot, .. } = self {
            [Some(*result), *snapshot]
        } else {
            [None; 2]
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub peers: usize,
    /// The share of the job's tasks that is done, from 0 to 1.
    pub closed: f64,
    /// The same for equal parts of an unfinished job.
    #[serde(skip)]
    pub cells: Vec<f64>,
    pub running: Duration,
    pub counters: BTreeMap<String, u64>,
}

/// What the ledger keeps of a finished job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub input: Digest,
    pub ending: Ending,
    pub progress: Progress,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub remark: String,
}
