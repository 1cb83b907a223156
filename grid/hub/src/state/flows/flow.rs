//! One flow: its result log, and how much of that the ledger has.

use std::{collections::BTreeMap, time::Duration};

use covey_core::{Digest, JobId, Moment};
use covey_proto::v1;

use super::{
    output::LiveOutput,
    result_log::{ResultLog, TaskKey},
};
use crate::{
    FlowSpec, Policy, StepState,
    state::{Context, Effect, jobs::REFRESH},
};

pub(crate) struct Flow {
    pub id: JobId,
    pub spec: FlowSpec,
    pub policy: Policy,
    pub log: ResultLog,
    pub running: Duration,
    /// The end of what each running task has written.
    pub(super) output: BTreeMap<TaskKey, LiveOutput>,
    /// Why the hub cannot save the flow, which holds it up.
    pub stall: Option<String>,
    /// Until then, the peers of an earlier hub may still say what they run.
    pub(super) patient_until: Moment,
    /// Jobs that have ended. The ledger keeps them until it has their results.
    pub(super) ended_jobs: Vec<JobId>,
    /// Tells readers that the flow has lost its log and begun another.
    edition: u64,
    durable: Durable,
    /// The segments of a save that is under way.
    sealed: Vec<v1::Data>,
    /// When the flow was last saved, and its running time then. `None` asks for a save.
    saved_at: Option<(Moment, Duration)>,
}

/// What the ledger has.
#[derive(Default)]
struct Durable {
    segments: Vec<v1::Data>,
    states: Vec<StepState>,
    retries: u32,
}

/// A save of one flow.
pub(crate) struct Draft {
    pub id: JobId,
    /// The flow may be lost, and begun again under the same id, while the draft is being saved.
    edition: u64,
    pub entries: Vec<u8>,
    pub segments: Vec<v1::Data>,
    states: Vec<StepState>,
    retries: u32,
    /// How many tasks it makes ready, and whether their sources have overflowed.
    ready: (usize, bool),
    retired: Vec<Digest>,
    ended_jobs: Vec<JobId>,
}

impl Flow {
    pub(super) fn new(id: JobId, spec: FlowSpec, policy: Policy, log: ResultLog) -> Self {
        Self {
            id,
            spec,
            policy,
            log,
            running: Duration::ZERO,
            output: BTreeMap::new(),
            stall: None,
            patient_until: Moment::ZERO,
            ended_jobs: Vec::new(),
            edition: fastrand::u64(..),
            durable: Durable::default(),
            sealed: Vec::new(),
            saved_at: None,
        }
    }

    pub(super) fn resume(now: Moment, id: JobId, saved: v1::SavedFlow, mut log: ResultLog) -> Self {
        let spec = FlowSpec {
            namespace: saved.namespace,
            submitter: saved.submitter,
            group: saved.group,
            created: saved.created,
        };
        let policy = Policy {
            priority: saved.priority,
            max_peers: saved.max_peers.map(|peers| peers as usize),
            suspended: saved.suspended,
            deadline: saved.deadline_millis.map(Duration::from_millis),
            ..Policy::default()
        };
        let (retired, running) =
            (std::mem::take(&mut log.retired), Duration::from_millis(saved.running_millis));
        log.release(retired);
        log.release_tasks(log.dependencies.ready.len(), log.dependencies.has_overflowed);
        Self {
            durable: Durable { segments: saved.segments, states: log.states(), retries: log.retries },
            running,
            edition: saved.edition,
            saved_at: Some((now, running)),
            ..Self::new(id, spec, policy, log)
        }
    }

    pub fn needs(&self, blob: Digest) -> bool {
        let mut segments = self.durable.segments.iter().chain(&self.sealed);
        self.log.length_of(blob).is_some() || segments.any(|segment| segment.blob() == Some(blob))
    }

    /// The blobs that, end to end, are the durable part of its log.
    pub fn segments(&self) -> &[v1::Data] {
        &self.durable.segments
    }

    /// What follows the log when a user reads it.
    pub fn last_page(&self, task: Option<TaskKey>) -> v1::Page {
        let live = task.and_then(|task| Some(self.output.get(&task)?.attempt.clone()));
        v1::Page { live, edition: self.edition, ..Default::default() }
    }

    pub fn durable_state(&self, step: usize) -> StepState {
        self.durable.states.get(step).copied().unwrap_or(StepState::Waiting)
    }

    pub fn is_overdue(&self) -> bool {
        self.policy.deadline.is_some_and(|deadline| self.running >= deadline)
    }

    pub fn is_over(&self) -> bool {
        let Durable { segments, states, retries } = &self.durable;
        !segments.is_empty() && *retries == self.log.retries && states.iter().all(|state| state.is_final())
    }

    /// The policy for the jobs of the flow's steps.
    pub fn step_policy(&self) -> Policy {
        Policy { suspended: self.policy.suspended || self.is_overdue(), deadline: None, ..self.policy }
    }

    /// If `retries` is higher than ever before, the failed tasks start again.
    pub fn steer(&mut self, cx: &mut Context, policy: Policy, retries: u32) {
        if self.policy != policy || self.log.retries < retries {
            self.policy = policy;
            self.log.retry(retries);
            self.request_save(cx);
        }
    }

    pub(in crate::state) fn request_save(&mut self, cx: &mut Context) {
        self.saved_at = None;
        cx.push(Effect::SaveFlowsSoon);
    }

    pub fn handle_storage_error(&mut self, cx: &mut Context, trouble: String) {
        self.saved_at = None;
        if self.stall.is_none() {
            tracing::warn!(job = %self.id, "cannot save the job: {trouble}");
            cx.announce_job(&self.id);
        }
        self.stall = Some(trouble);
    }

    /// Forgets a step's attempts, once it has no job.
    pub(super) fn abandon_step(&mut self, cx: &mut Context, step: usize) {
        self.log.tallies[step].abandon_attempts();
        self.log.roll_back(step);
        self.output.retain(|(of, _), _| *of != step);
        self.wake_queries(cx);
    }

    pub(super) fn wake_queries(&mut self, cx: &mut Context) {
        if std::mem::take(&mut self.log.has_new_objects) {
            cx.push(Effect::WakeQueries(self.id.clone()));
        }
    }

    /// `None` if no save is due. With `everything`, it does not wait for its turn.
    pub(super) fn draft(&mut self, now: Moment, everything: bool) -> Option<Draft> {
        let is_stale = |(at, running)| running != self.running && (everything || now >= at + REFRESH);
        if !self.saved_at.is_none_or(is_stale) && self.log.unsaved.is_empty() {
            return None;
        }
        self.saved_at = Some((now, self.running));
        Some(Draft {
            id: self.id.clone(),
            edition: self.edition,
            entries: self.log.unsaved.clone(),
            segments: self.durable.segments.clone(),
            states: self.log.states(),
            retries: self.log.retries,
            ready: (self.log.dependencies.ready.len(), self.log.dependencies.has_overflowed),
            retired: std::mem::take(&mut self.log.retired),
            ended_jobs: self.ended_jobs.clone(),
        })
    }

    pub(super) fn has_drafted(&self, draft: &Draft) -> bool {
        self.edition == draft.edition
    }

    /// The draft's entries are in its segments by now. Returns what the ledger is to have.
    pub(super) fn seal(&mut self, draft: &Draft) -> v1::SavedFlow {
        self.log.unsaved = self.log.unsaved.split_off(draft.entries.len());
        (self.sealed, self.stall) = (draft.segments.clone(), None);
        v1::SavedFlow {
            namespace: self.spec.namespace.clone(),
            submitter: self.spec.submitter.clone(),
            group: self.spec.group.clone(),
            created: self.spec.created,
            running_millis: self.running.as_millis() as u64,
            segments: draft.segments.clone(),
            edition: self.edition,
            priority: self.policy.priority,
            max_peers: self.policy.max_peers.map(|peers| peers as u32),
            suspended: self.policy.suspended,
            deadline_millis: self.policy.deadline.map(|deadline| deadline.as_millis() as u64),
        }
    }

    /// The draft is durable. Returns the jobs whose results it holds.
    pub(super) fn confirm(&mut self, cx: &mut Context, draft: Draft) -> Vec<JobId> {
        if self.durable.states != draft.states {
            cx.announce_job(&self.id);
        }
        self.durable = Durable { segments: draft.segments, states: draft.states, retries: draft.retries };
        // A checkpoint that was replaced again since may still be the one that the ledger has.
        let released = draft.retired.into_iter().filter(|blob| !self.log.retired.contains(blob)).collect();
        self.log.release(released);
        self.log.release_tasks(draft.ready.0, draft.ready.1);
        self.ended_jobs.drain(..draft.ended_jobs.len()).collect()
    }
}
