//! Flows: jobs of steps, each of numbered tasks. A step that may run is a job of its own in the pool.

mod storage;

use std::{io, time::Duration};

use covey_core::{Digest, JobId};
use covey_proto::v1;
use covey_store::BlobStream;

use crate::{Hub, Policy, Wait};

#[derive(Clone, Debug)]
pub struct FlowSpec {
    pub namespace: String,
    pub group: String,
    /// Orders jobs by age. Lower is older.
    pub created: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// For earlier steps.
    Waiting,
    Open,
    Succeeded,
    Failed,
    /// A step that it depends on has failed.
    Skipped,
    /// A task ended the flow early.
    Stopped,
}

impl Fate {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Waiting | Self::Open)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepReport {
    pub name: String,
    /// As far as it is durable.
    pub fate: Fate,
    pub tasks: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    /// Why an open step has no lanes.
    pub wait: Option<Wait>,
    /// The last thing that went wrong with its workers.
    pub trouble: Option<String>,
    /// Each names a peer that gets no more of its tasks, and says why.
    pub exclusions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FlowReport {
    pub steps: Vec<StepReport>,
    /// Reported only once it is durable.
    pub over: bool,
    pub overdue: bool,
    pub peers: usize,
    pub running: Duration,
    /// Why the hub cannot save the flow, which holds it up.
    pub stall: Option<String>,
}

impl Hub {
    /// Starts a flow. Returns false unless its namespace has all of its blobs.
    pub fn submit_flow(&self, id: &JobId, spec: FlowSpec, outline: v1::Outline, policy: Policy) -> bool {
        self.state().submit_flow(id, spec, outline, policy)
    }

    /// Changes the policy. If `retries` is higher than ever before, the failed tasks start again.
    pub fn steer_flow(&self, id: &JobId, policy: Policy, retries: u32) {
        self.state().steer_flow(id, policy, retries);
    }

    pub fn flow(&self, id: &JobId) -> Option<FlowReport> {
        self.state().flow_report(id)
    }

    pub fn flow_ids(&self) -> Vec<JobId> {
        self.state().flow_ids()
    }

    /// Stops a flow's work, and forgets it and its results.
    pub fn remove_flow(&self, id: &JobId) {
        let mut state = self.state();
        state.remove_flow(id).iter().for_each(|step| self.0.journal.forget_job(step));
        self.0.journal.forget_flow(id);
    }

    pub fn read_flow_blob(&self, id: &JobId, blob: Digest) -> io::Result<BlobStream> {
        let is_its_own = self.state().flow_has_blob(id, blob);
        if is_its_own { self.blobs().read(blob) } else { Err(no_such_flow()) }
    }
}

fn no_such_flow() -> io::Error {
    io::Error::new(
        io::ErrorKind::NotFound,
        "the hub has no such results for this job; if it lost them, submit the job again",
    )
}
