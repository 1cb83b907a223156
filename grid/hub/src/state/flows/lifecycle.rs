//! Keeping a flow's jobs in line with its result log: starting them, ticking them, and taking their ends.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use covey_core::{Digest, JobId};
use covey_proto::{BATCHER, RUNNER, SEARCH_RESULTS, v1};
use prost::Message;

use super::{
    Draft, Flow, Flows, HUB, Numbered, ResultLog, StepRun, jobs_of, peers_of, promotion, step::NOTE_LAG,
};
use crate::{
    JobSpec, Policy, StepState,
    state::{
        Context, Effect,
        blobs::BlobRefs,
        jobs::{End, FlowStep, Job, JobBlobs, Jobs, Life, Owner, Prepared, Tasks},
        peers::Peers,
        scheduler,
    },
};

const MAX_LOG_BYTES: u64 = 16 << 30;

pub(super) fn step_id(flow: &JobId, step: usize) -> JobId {
    JobId::new(&format!("{flow}.{step}"))
}

fn flow_step(flow: &Flow, index: usize) -> FlowStep {
    let needs = flow.log.steps[index].requirements.clone().unwrap_or_default();
    let sandbox = v1::SandboxSpec {
        flow: flow.id.to_string(),
        network: needs.network,
        folders: needs.folders.clone(),
        platforms: needs.platforms.clone(),
        image: needs.image.clone(),
        gpus: needs.gpus.clone(),
    };
    FlowStep { flow: flow.id.clone(), index, needs: needs.into(), sandbox }
}

/// Tells a step's job whose tasks come with their sources from one that reads all results from its input.
fn input_name(flow: &Flow, index: usize) -> Digest {
    let recipe = Digest::of(&flow.log.steps[index].recipe);
    if flow.log.tallies[index].is_gated { Digest::of(&recipe.0) } else { recipe }
}

/// Gives a job to each step that is open, and takes it from each that is over. Both wait until that is durable.
fn reconcile(cx: &mut Context, flow: &mut Flow, jobs: &mut Jobs) {
    let steps = jobs_of(jobs, &flow.id).filter_map(|(job, _)| Some((job, job.owner.step()?.index)));
    let is_outdated = |job: &Job, index: usize| {
        let was_gated = !flow.log.steps[index].task_sources.is_empty() && !flow.log.tallies[index].is_gated;
        was_gated && job.spec.input != input_name(flow, index)
    };
    let over = steps
        .filter(|(job, index)| flow.durable_state(*index) != StepState::Open || is_outdated(job, *index));
    for (id, index, task) in Vec::from_iter(
        over.map(|(job, index)| (job.id.clone(), index, job.owner.promotion().map(|it| it.task))),
    ) {
        jobs.remove(cx, &id);
        match task {
            Some(task) => flow.log.tallies[index].set_promoted(task, false),
            None => flow.abandon_step(cx, index),
        }
    }
    for (index, state) in flow.log.states().into_iter().enumerate() {
        if state != StepState::Open || flow.durable_state(index) != StepState::Open {
            continue;
        }
        let (id, step) = (step_id(&flow.id, index), flow_step(flow, index));
        if jobs.get(&id).and_then(Life::job).is_none() {
            let spec = JobSpec {
                namespace: flow.spec.namespace.clone(),
                submitter: flow.spec.submitter.clone(),
                group: flow.spec.group.clone(),
                application: if step.needs.is_built_in { BATCHER } else { RUNNER }.into(),
                params: Bytes::new(),
                input: input_name(flow, index),
                auxiliary: None,
                created: flow.spec.created,
                ran_before: Duration::ZERO,
            };
            jobs.start(cx, Job::new(id, spec, flow.step_policy(), Owner::Step(step)));
        }
    }
}

impl Flows {
    /// Goes on with a flow that an earlier hub saved, and with those of its jobs that are still of use.
    pub fn resume(
        &mut self,
        cx: &mut Context,
        jobs: &mut Jobs,
        (id, saved, log): (JobId, v1::SavedFlow, ResultLog),
        saved_jobs: Vec<(JobId, v1::SavedJob, Option<JobBlobs>)>,
        reconnect: Duration,
    ) {
        let mut flow = Flow::resume(cx.now, id.clone(), saved, log);
        flow.patient_until = if reconnect.is_zero() { cx.now } else { cx.now + reconnect + NOTE_LAG };
        for (job, saved, blobs) in saved_jobs {
            let index = match &saved.promotion {
                Some(promotion) => Some(promotion.step as usize),
                None => (0..flow.log.steps.len()).find(|index| step_id(&id, *index) == job),
            };
            let step = index
                .filter(|index| flow.durable_state(*index) == StepState::Open)
                .map(|index| flow_step(&flow, index));
            let owner = match &saved.promotion {
                // Without its blobs, the task runs again as a plain one.
                Some(promotion) => step
                    .filter(|_| blobs.is_some())
                    .and_then(|it| promotion::resume(&mut flow, it, promotion)),
                None => step.map(Owner::Step),
            };
            match owner {
                Some(owner) => jobs.resume(cx, (job, saved), blobs, owner, flow.patient_until),
                None => cx.push(Effect::ForgetJob(job)),
            }
        }
        let under_way = jobs_of(jobs, &id).map(|(job, _)| job).chain(jobs.ended());
        for job in under_way {
            if let Owner::Task(step, promotion) = &job.owner
                && step.flow == id
            {
                flow.log.tallies[step.index].set_promoted(promotion.task, true);
            }
        }
        reconcile(cx, &mut flow, jobs);
        self.0.insert(id, flow);
    }

    /// The flows to save now. With `everything`, none waits for its turn.
    pub fn draft_saves(&mut self, cx: &Context, everything: bool) -> Vec<Draft> {
        self.0.values_mut().filter_map(|flow| flow.draft(cx.now, everything)).collect()
    }

    /// The draft's entries are in its segments by now. Returns what the ledger is to have, unless the flow is gone.
    pub fn seal(&mut self, draft: &Draft) -> Option<v1::SavedFlow> {
        self.0.get_mut(&draft.id).filter(|flow| flow.has_drafted(draft)).map(|flow| flow.seal(draft))
    }

    pub fn handle_saved(&mut self, cx: &mut Context, jobs: &mut Jobs, draft: Draft) {
        let Some(flow) = self.0.get_mut(&draft.id).filter(|flow| flow.has_drafted(&draft)) else { return };
        for job in flow.confirm(cx, draft).into_iter().filter(|job| jobs.get(job).is_none()) {
            cx.push(Effect::ForgetJob(job));
        }
        reconcile(cx, flow, jobs);
        let gated = (0..flow.log.steps.len()).filter(|index| {
            flow.log.tallies[*index].is_gated && flow.durable_state(*index) == StepState::Open
        });
        for id in Vec::from_iter(gated.map(|index| step_id(&flow.id, index))) {
            if let Some(mut run) = StepRun::find(jobs, self, &id) {
                run.handle_release(cx);
            }
        }
    }

    /// A step's input is made.
    pub(in crate::state) fn handle_prepared(
        &mut self,
        cx: &mut Context,
        (jobs, blobs): (&mut Jobs, &BlobRefs),
        FlowStep { flow, index, needs, .. }: &FlowStep,
        mut prepared: Prepared,
    ) {
        let (id, Some(flow)) = (step_id(flow, *index), self.0.get(flow)) else { return };
        prepared.about.footprint = Some(v1::Footprint { base: 0, per_slot: needs.amounts.memory });
        let cached = || blobs.holders(|blob| flow.log.length_of(blob).is_some()).collect();
        let numbered =
            (!flow.log.steps[*index].searches).then(|| Numbered { cached: cached(), ..Numbered::default() });
        jobs.handle_prepared(cx, &id, prepared, numbered);
        if let Some(mut run) = StepRun::find(jobs, self, &id) {
            run.begin(cx);
        }
    }

    /// Enters the end of one of a flow's jobs into its log. With `None`, the job's time has run out.
    pub(in crate::state) fn handle_end(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        job: &Job,
        end: Option<End>,
    ) {
        let Some((flow, index)) = job.owner.step().and_then(|it| Some((self.0.get_mut(&it.flow)?, it.index)))
        else {
            return;
        };
        match (&job.owner, end) {
            (Owner::Step(_), Some(End::Unchecked(results))) => {
                let data = Some(v1::Data::in_place(v1::Results { results }.encode_to_vec()));
                let files = vec![v1::File { path: SEARCH_RESULTS.into(), data, ..Default::default() }];
                let record = Some(v1::Record {
                    files,
                    wall_micros: job.running.as_micros() as u64,
                    ..Default::default()
                });
                flow.log.handle_ending(index, (HUB, ""), v1::Ending { record, ..Default::default() });
            }
            (Owner::Step(_), Some(End::Broken(why) | End::BadInput(why))) => {
                flow.log.break_down(index, why);
                flow.abandon_step(cx, index);
            }
            (_, end) => promotion::conclude(flow, peers, job, end),
        }
        flow.ended_jobs.push(job.id.clone());
        flow.request_save(cx);
    }

    pub(in crate::state) fn tick(
        &mut self,
        cx: &mut Context,
        jobs: &mut Jobs,
        peers: &Peers,
        elapsed: Duration,
    ) {
        let mut by_flow = BTreeMap::<_, Vec<_>>::new();
        for job in jobs.under_way() {
            by_flow.entry(job.owner.step().map(|step| step.flow.clone())).or_default().push(job.id.clone());
        }
        for (flow, ids) in by_flow {
            let Some(flow) = flow.and_then(|flow| self.0.get_mut(&flow)) else { continue };
            if !flow.step_policy().suspended && !peers_of(jobs, &flow.id).is_empty() {
                flow.running += elapsed;
            }
            let policy = flow.step_policy();
            let is_too_long =
                flow.segments().iter().map(|segment| segment.bytes).sum::<u64>() > MAX_LOG_BYTES;
            for id in ids {
                if let Some(job) = jobs.job_mut(&id) {
                    job.set_policy(cx, Policy { deadline: job.policy.deadline, ..policy });
                }
                if is_too_long {
                    let why =
                        format!("the job's records have passed the limit of {} GiB", MAX_LOG_BYTES >> 30);
                    jobs.end(cx, &id, End::Broken(why));
                }
                self.tick_promoted(cx, jobs, peers, &id);
                self.tick_numbered(cx, jobs, peers, &id, elapsed);
            }
        }
    }

    fn tick_promoted(&mut self, cx: &mut Context, jobs: &mut Jobs, peers: &Peers, id: &JobId) {
        let Some((life, job)) = jobs.get(id).and_then(|life| Some((life, life.job()?))) else { return };
        let Owner::Task(step, promotion) = &job.owner else { return };
        let is_wanted =
            self.0.get(&step.flow).is_some_and(|flow| flow.log.tallies[step.index].wants(promotion.task));
        if !is_wanted || promotion::is_stuck(life) {
            jobs.end(cx, id, End::Broken(String::new()));
        } else if job.is_overdue()
            && let Some(job) = jobs.take(cx, id)
        {
            self.handle_end(cx, peers, &job, None);
        }
    }

    fn tick_numbered(
        &mut self,
        cx: &mut Context,
        jobs: &mut Jobs,
        peers: &Peers,
        id: &JobId,
        elapsed: Duration,
    ) {
        let Some((job, work)) = jobs.get(id).and_then(Life::prepared) else { return };
        let Tasks::Numbered(tasks) = &work.tasks else { return };
        let fitting =
            tasks.held.attribution.is_undecided().then(|| scheduler::fitting_peers(peers, job, work));
        let promoted_jobs = jobs_of(jobs, id).count();
        if let Some(mut run) = StepRun::find(jobs, self, id) {
            run.tick(cx, fitting.unwrap_or_default());
            promotion::request_handovers(&mut run, cx, elapsed, promoted_jobs);
        }
    }
}
