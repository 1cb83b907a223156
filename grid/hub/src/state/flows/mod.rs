//! Flows: jobs of steps. A step gets a job of its own once all that it reads is durable.

mod flow;
mod held;
mod lifecycle;
mod numbered;
mod output;
mod promotion;
mod result_log;
mod step;

use std::collections::{BTreeMap, BTreeSet};

use covey_core::{Digest, JobId, PeerKey};
use covey_proto::v1::{self, reply};

pub(super) use self::step::StepRun;
pub(crate) use self::{
    flow::{Draft, Flow},
    held::{Finding, ResultCheck},
    numbered::{Numbered, Welcome},
    result_log::{ResultLog, TaskKey},
};
use super::{
    Context, Effect, Refusal,
    blobs::BlobRefs,
    jobs::{Earlier, Job, Jobs, Life, Owner},
    peers::Peers,
};
use crate::{AddError, FlowReport, FlowSpec, Phase, Policy, StepReport};

/// The placeholder peer for results that the hub makes.
const HUB: PeerKey = PeerKey(Digest([0; 32]));

/// What a task's call comes to.
pub(crate) enum CallOutcome {
    Reply(reply::Body),
    /// A query has to wait until this flow has new objects.
    Wait(JobId),
}

#[derive(Default)]
pub(crate) struct Flows(BTreeMap<JobId, Flow>);

/// The jobs of a flow that are under way.
fn jobs_of<'a>(jobs: &'a Jobs, flow: &JobId) -> impl Iterator<Item = (&'a Job, &'a Life)> + use<'a> {
    jobs.of_flow(flow).filter_map(|(_, life)| Some((life.job()?, life)))
}

/// The peers that work on a flow.
pub(super) fn peers_of(jobs: &Jobs, flow: &JobId) -> BTreeSet<PeerKey> {
    jobs_of(jobs, flow).flat_map(|(job, _)| job.slots().keys().copied()).collect()
}

impl Flows {
    pub fn get(&self, id: &JobId) -> Option<&Flow> {
        self.0.get(id)
    }

    pub fn get_mut(&mut self, id: &JobId) -> Option<&mut Flow> {
        self.0.get_mut(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Flow> {
        self.0.values()
    }

    /// Returns false unless the flow's namespace has all of its blobs.
    pub fn submit(
        &mut self,
        cx: &mut Context,
        blobs: &BlobRefs,
        id: &JobId,
        (spec, outline): (FlowSpec, v1::Outline),
        policy: Policy,
    ) -> bool {
        // What the namespace's tasks have made is its own too. Reused blobs all come from one flow, so that is asked first.
        let mut own = Vec::from_iter(self.0.values().filter(|flow| flow.spec.namespace == spec.namespace));
        let has_blobs = outline.blobs.iter().map(v1::Data::fingerprint).all(|blob| {
            blobs.has_right(&spec.namespace, blob)
                || own
                    .iter()
                    .position(|flow| flow.log.length_of(blob).is_some())
                    .map(|at| own.swap(0, at))
                    .is_some()
        });
        if has_blobs {
            self.0
                .entry(id.clone())
                .or_insert_with(|| Flow::new(id.clone(), spec, policy, ResultLog::new(outline)));
            cx.push(Effect::SaveFlowsSoon);
        }
        has_blobs
    }

    /// `has_blob` says whether a namespace has one.
    pub fn add_tasks(
        &mut self,
        cx: &mut Context,
        jobs: &mut Jobs,
        id: &JobId,
        new: v1::NewTasks,
        has_blob: impl Fn(&str, Digest) -> bool,
    ) -> Result<v1::AddedTasks, AddError> {
        let Flow { log, spec, .. } = self.0.get_mut(id).ok_or(AddError::NoSuchFlow)?;
        let added = log.add_tasks(new.first, new.tasks, |blob| has_blob(&spec.namespace, blob))?;
        if let Some(mut run) = StepRun::find(jobs, self, &lifecycle::step_id(id, 0)) {
            run.handle_release(cx);
        }
        Ok(added)
    }

    /// Stops a flow's work, and forgets it and its results.
    pub fn remove(&mut self, cx: &mut Context, jobs: &mut Jobs, id: &JobId) {
        let ended = self.0.remove(id).into_iter().flat_map(|flow| flow.ended_jobs);
        for job in Vec::from_iter(jobs.of_flow(id).map(|(job, _)| job.clone()).chain(ended)) {
            jobs.remove(cx, &job);
        }
        cx.push(Effect::ForgetFlow(id.clone()));
        cx.push(Effect::WakeQueries(id.clone()));
        cx.announce_job(id);
    }

    /// Removes a flow that has lost a part of its log or of its results. Whoever submitted it then submits it again.
    pub fn lose(&mut self, cx: &mut Context, jobs: &mut Jobs, id: &JobId, error: &std::io::Error) {
        tracing::warn!(target: covey_store::DAMAGE, job = %id, "the job's results are lost, so it starts again: {error}");
        self.remove(cx, jobs, id);
    }

    /// The unfinished flows that cannot go on without the blob, and could make it again.
    pub fn makers_of(&self, blob: Digest) -> Vec<JobId> {
        self.iter()
            .filter(|flow| !flow.is_over() && flow.log.has_made(blob))
            .map(|flow| flow.id.clone())
            .collect()
    }

    /// The flow and the step of a job that the peer is in.
    pub fn for_worker(
        &mut self,
        jobs: &Jobs,
        peer: PeerKey,
        job: &JobId,
    ) -> Result<(&mut Flow, usize), Refusal> {
        let step = jobs
            .get(job)
            .and_then(Life::job)
            .filter(|job| job.has_peer(peer))
            .and_then(|job| job.owner.step());
        step.and_then(|step| Some((self.0.get_mut(&step.flow)?, step.index))).ok_or(Refusal::NoSuchJob)
    }

    /// Only a query that is `patient` waits.
    pub fn handle_call(
        &mut self,
        cx: &mut Context,
        jobs: &Jobs,
        peer: PeerKey,
        call: &v1::TaskCall,
        patient: bool,
    ) -> Result<CallOutcome, Refusal> {
        let (flow, step) = self.for_worker(jobs, peer, &JobId::new(&call.job))?;
        let reply = flow.log.handle_call(cx.now, step, peer, call, patient);
        flow.wake_queries(cx);
        Ok(reply.map_or_else(|| CallOutcome::Wait(flow.id.clone()), CallOutcome::Reply))
    }

    pub(super) fn handle_note(
        &mut self,
        cx: &mut Context,
        jobs: &mut Jobs,
        peers: &Peers,
        (peer, id): (PeerKey, &JobId),
        note: v1::Note,
    ) {
        let Some(mut run) = StepRun::find(jobs, self, id) else {
            return;
        };
        for promotion::PromotedJob(job, items) in run.handle_note(cx, peers, peer, note) {
            jobs.prepare(cx, job, Earlier::Items(items));
        }
    }

    /// The unfinished flows, each with whether it keeps its place in the peers' plans. It does between its steps too.
    pub fn unfinished<'a>(&'a self, jobs: &'a Jobs) -> impl Iterator<Item = (JobId, bool)> {
        self.iter().filter(|flow| !flow.is_over()).map(|flow| {
            let has_run = !flow.running.is_zero() && !flow.step_policy().suspended;
            (flow.id.clone(), has_run || !peers_of(jobs, &flow.id).is_empty())
        })
    }

    pub fn report(&self, jobs: &Jobs, id: &JobId) -> Option<FlowReport> {
        let flow = self.0.get(id)?;
        let mut by_step = BTreeMap::<_, Vec<_>>::new();
        for (job, life) in jobs_of(jobs, id) {
            by_step.entry(job.owner.step()?.index).or_default().push((job, life));
        }
        let step = |index| report_step(flow, index, by_step.get(&index).map_or(&[][..], Vec::as_slice));
        let images = flow.log.steps.iter().filter_map(|step| step.requirements.as_ref()?.image.as_ref());
        Some(FlowReport {
            steps: (0..flow.log.steps.len()).map(step).collect(),
            over: flow.is_over(),
            overdue: flow.is_overdue(),
            peers: peers_of(jobs, id).len(),
            running: flow.running,
            stall: flow.stall.clone(),
            images: images
                .filter(|it| !it.digest.is_empty())
                .map(|it| (it.name.clone(), it.digest.clone()))
                .collect(),
        })
    }
}

/// `jobs` has the step's own job, and then those of its promoted tasks.
fn report_step(flow: &Flow, index: usize, jobs: &[(&Job, &Life)]) -> StepReport {
    let (step, tally) = (&flow.log.steps[index], &flow.log.tallies[index]);
    let is_one_task = |job: &Job| step.searches || matches!(job.owner, Owner::Task(..));
    let as_jobs = jobs.iter().filter(|(job, _)| is_one_task(job) && !job.slots().is_empty()).count();
    let wait =
        |(_, life): &(&Job, &Life)| if let Phase::Waiting(wait) = life.phase() { Some(wait) } else { None };
    let waits = jobs.iter().map(wait).collect::<Option<Vec<_>>>().filter(|_| !tally.is_complete());
    let exclusion =
        |it: &v1::Exclusion| format!("The peer {} gets no more tasks, since {}.", it.peer_name, it.reason);
    StepReport {
        name: step.name.clone(),
        state: flow.durable_state(index),
        tasks: tally.total(),
        running: (tally.running() + as_jobs) as u64,
        succeeded: tally.succeeded(),
        failed: tally.failed(),
        wait: waits.and_then(|mut waits| waits.pop()),
        has_broken_down: flow.log.breakdowns.contains_key(&index),
        trouble: flow
            .log
            .breakdowns
            .get(&index)
            .or_else(|| jobs.iter().find_map(|it| it.0.trouble.as_ref()))
            .cloned(),
        exclusions: flow.log.exclusions_of(index).map(exclusion).collect(),
    }
}
