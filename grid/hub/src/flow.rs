//! Flows: jobs of steps, each of numbered tasks. A step that may run is a job of its own in the pool.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    time::Duration,
};

use covey_core::{Digest, JobId};
use covey_proto::v1;
use covey_store::BlobStream;
use futures::Stream;
use tokio::time::{Instant, sleep};

use crate::{Hub, Policy, Wait, driver::result_log};

#[derive(Clone, Debug)]
pub struct FlowSpec {
    pub namespace: String,
    /// As for a job.
    pub submitter: String,
    pub group: String,
    /// Orders jobs by age. Lower is older.
    pub created: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepState {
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

impl StepState {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Waiting | Self::Open)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepReport {
    pub name: String,
    /// As far as it is durable.
    pub state: StepState,
    pub tasks: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    /// Why an open step has no slots.
    pub wait: Option<Wait>,
    /// Whether no peer could run it.
    pub has_broken_down: bool,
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
    /// The digests of the steps' images that come from registries, by their names.
    pub images: BTreeMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum AddError {
    /// The controller may not have submitted it yet.
    #[error("the hub does not have the job yet")]
    NoSuchFlow,
    #[error("the job has no streamed step")]
    NotStreamed,
    #[error("a task may have {} KiB, beside its blobs", covey_proto::MAX_STREAMED_TASK_BYTES >> 10)]
    TooLarge,
}

/// How long the creator of a streamed step waits for a result in one call, and the longest pause between two looks.
const RESULT_WAIT: Duration = Duration::from_secs(1);
const RESULT_POLL: Duration = Duration::from_millis(20);

impl Hub {
    /// Adds tasks to a flow's streamed step.
    pub async fn add_tasks(&self, id: &JobId, new: v1::NewTasks) -> Result<v1::AddedTasks, AddError> {
        let (known, start) = (new.log_bytes, Instant::now());
        // The touch keeps the collector off until the flow names the blob.
        let named = new.tasks.iter().flat_map(|task| &task.stdin).filter_map(v1::Data::blob);
        let stored = BTreeSet::from_iter(
            BTreeSet::from_iter(named).into_iter().filter(|blob| self.blobs().touch(*blob)),
        );
        let added = self.0.update(|state| {
            let has_blob =
                |namespace: &str, blob| stored.contains(&blob) && state.blobs.has_right(namespace, blob);
            state.flows.add_tasks(&mut state.cx, &mut state.jobs, id, new, has_blob)
        })?;
        let length =
            || self.0.read(|state| Some(state.flows.get(id)?.segments().iter().map(|it| it.bytes).sum()));
        while known.is_some() && length() == known && start.elapsed() < RESULT_WAIT {
            sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), RESULT_POLL)).await;
        }
        Ok(added)
    }

    /// Starts a flow. Returns false unless its namespace has all of its blobs.
    pub fn submit_flow(&self, id: &JobId, spec: FlowSpec, outline: v1::Outline, policy: Policy) -> bool {
        self.0.update(|state| state.flows.submit(&mut state.cx, &state.blobs, id, (spec, outline), policy))
    }

    /// Changes the policy. If `retries` is higher than ever before, the failed tasks start again.
    pub fn steer_flow(&self, id: &JobId, policy: Policy, retries: u32) {
        self.0.update(|state| state.flows.get_mut(id).map(|flow| flow.steer(&mut state.cx, policy, retries)));
    }

    pub fn flow(&self, id: &JobId) -> Option<FlowReport> {
        self.0.read(|state| state.flows.report(&state.jobs, id))
    }

    pub fn flow_ids(&self) -> Vec<JobId> {
        self.0.read(|state| state.flows.iter().map(|flow| flow.id.clone()).collect())
    }

    /// Stops a flow's work, and forgets it and its results.
    pub fn remove_flow(&self, id: &JobId) {
        self.0.update(|state| state.flows.remove(&mut state.cx, &mut state.jobs, id));
    }

    /// The flow's durable result log from `offset` on. The last page has the live output of `task`, which is
    /// a step's place in the flow and a task's in the step.
    pub fn pages(
        &self,
        id: &JobId,
        offset: u64,
        task: Option<(usize, u64)>,
    ) -> io::Result<impl Stream<Item = io::Result<v1::Page>> + Send + use<>> {
        result_log::pages(&self.0, id, offset, task)
    }

    pub fn read_flow_blob(&self, id: &JobId, blob: Digest) -> io::Result<BlobStream> {
        match self.0.read(|state| state.flows.get(id)?.log.length_of(blob)) {
            Some(_) => self.blobs().read(blob),
            None => Err(result_log::no_such_flow()),
        }
    }
}
