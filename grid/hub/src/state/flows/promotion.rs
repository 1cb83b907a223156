//! Turning a batch's hard task into a splittable job, and that job's end into the task's result.
//!
//! A task begins as one process with one thread, which is cheapest for an easy input. Once every task has begun
//! and threads are spare, the hub asks for the handover of attempts. Each then stops, and reports its input and
//! the best that it has learnt. If the new job cannot run, the task goes back to being a plain one.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use covey_core::{JobId, Moment, PeerKey, tally::AttemptId};
use covey_proto::{
    RELEASE,
    counters::MOST_THREADS,
    v1::{self, Verdict},
};
use prost::Message;

use super::{Flow, step::StepRun};
use crate::{
    JobSpec, Phase, Policy, Wait,
    state::{
        Context, Urgency,
        jobs::{End, FlowStep, Job, Life, Owner, Promotion},
        peers::Peers,
    },
};

/// A request for a handover that is not met within this time is repeated.
const PATIENCE: Duration = Duration::from_secs(30);
/// A task whose attempts have not met so many requests is left to run.
const MAX_REQUESTS: u32 = 3;

/// A job to start, and what its task has learnt so far.
pub(in crate::state) struct PromotedJob(pub Box<Job>, pub v1::Items);

/// Decides when a step's attempts are asked for their handover.
#[derive(Default)]
pub(crate) struct Promoter {
    /// Whether every task has begun, so that only a promotion can put more threads to use.
    pub is_in_tail: bool,
    /// The threads that the step's promoted jobs would get together, if there were one more of them.
    pub available_threads: usize,
    /// The time for which the step has gone without threads that a promotion would bring, added over those threads.
    wasted: Duration,
    /// By task: how often it has been asked, and until when the last request is open.
    requests: BTreeMap<u64, (u32, Moment)>,
}

/// Asks for as many handovers as there are threads to give each promoted job a second one.
pub(super) fn request_handovers(
    run: &mut StepRun,
    cx: &mut Context,
    elapsed: Duration,
    promoted_jobs: usize,
) {
    let step = &run.flow.log.steps[run.index];
    // A splittable job counts only its threads and its memory.
    let is_uncounted = |it: &v1::Requirements| it.counted.is_empty() && it.licences.is_empty();
    if !step.promotes || !step.requirements.as_ref().is_none_or(is_uncounted) {
        return;
    }
    let (tally, promoter) = (&run.flow.log.tallies[run.index], &mut run.tasks.promoter);
    promoter.requests.retain(|task, _| tally.wants(*task));
    let open = promoter.requests.values().filter(|(_, until)| cx.now < *until).count();
    // While the hub's disk is full, a handover could not be stored.
    let is_in_tail = tally.has_begun_all() && !run.job.policy.suspended && run.flow.stall.is_none();
    if std::mem::replace(&mut promoter.is_in_tail, is_in_tail) != is_in_tail {
        cx.reschedule(Urgency::NextTick);
    }
    let spare = promoter.available_threads.saturating_sub(2 * promoted_jobs + open);
    if spare == 0 || !is_in_tail {
        promoter.wasted = Duration::ZERO;
        return;
    }
    promoter.wasted += elapsed * spare as u32;

    let may_ask = |task| {
        promoter.requests.get(task).is_none_or(|(count, until)| *count < MAX_REQUESTS && cx.now >= *until)
    };
    let attempts = tally.promotable(cx.now, promoter.wasted);
    let chosen = Vec::from_iter(attempts.iter().filter(|(.., task)| may_ask(task)).take(spare).copied());
    for (peer, attempt, task) in chosen {
        let (count, until) = run.tasks.promoter.requests.entry(task).or_default();
        (*count, *until) = (*count + 1, cx.now + PATIENCE);
        run.direct(cx, peer, v1::Directive { handovers: vec![attempt.0], ..Default::default() });
    }
}

/// Takes the ending of an attempt that was handed over.
pub(super) fn promote(
    run: &mut StepRun,
    peer: PeerKey,
    record: v1::Record,
    handover: v1::Handover,
) -> Option<PromotedJob> {
    let task = record.task;
    run.tally().handle_loss(peer, AttemptId(record.attempt), false);
    run.tasks.promoter.requests.entry(task).and_modify(|(_, until)| *until = Moment::ZERO);
    let (log, step) = (&mut run.flow.log, run.job.owner.step()?.clone());
    let input = handover.input?.blob().filter(|blob| log.length_of(*blob).is_some())?;
    let recipe = recipe_of(&log.steps[step.index]).filter(|_| log.steps[step.index].promotes)?;
    let tally = &mut log.tallies[step.index];
    if !tally.wants(task) || tally.is_promoted(task) {
        return None;
    }
    tally.set_promoted(task, true);
    // If the job fails, the task starts again with its whole time limit. That must not repeat.
    run.tasks.promoter.requests.insert(task, (MAX_REQUESTS, Moment::ZERO));

    let spec = JobSpec {
        application: recipe.application,
        params: recipe.params,
        input,
        ran_before: Duration::from_micros(record.wall_micros),
        ..run.job.spec.clone()
    };
    let policy = Policy { deadline: recipe.timeout_millis.map(Duration::from_millis), ..run.job.policy };
    let cpu = Duration::from_micros(record.cpu_micros);
    let inputs = inputs_of(&log.steps[step.index]);
    let owner = Owner::Task(step, Promotion { task, peer, cpu, memory_limit: recipe.memory_limit, inputs });
    let mut job = Job::new(JobId::new(&format!("{}.{task}", run.job.id)), spec, policy, owner);
    job.barred = run.job.barred.clone();
    // The job uses this peer's lemmas, so its result depends on the peer.
    job.participants.insert(peer);
    Some(PromotedJob(job, handover.items.unwrap_or_default()))
}

/// The owner of a promoted job that an earlier hub saved, if its task still lacks a result.
pub(super) fn resume(flow: &mut Flow, step: FlowStep, saved: &v1::SavedPromotion) -> Option<Owner> {
    let peer =
        covey_proto::peer_key(&saved.peer).ok().filter(|_| flow.log.tallies[step.index].wants(saved.task))?;
    let memory_limit = recipe_of(&flow.log.steps[step.index])?.memory_limit;
    let (cpu, inputs) = (Duration::from_micros(saved.cpu_micros), inputs_of(&flow.log.steps[step.index]));
    Some(Owner::Task(step, Promotion { task: saved.task, peer, cpu, memory_limit, inputs }))
}

/// Whether a promoted job waits for something that its task would not need as a plain one.
pub(super) fn is_stuck(life: &Life) -> bool {
    match life.phase() {
        Phase::Waiting(Wait::Input) => true,
        // A job whose workers have counted any work did fit a peer. That peer may come back, so the work is kept.
        Phase::Waiting(Wait::Memory { .. }) => {
            life.job().is_some_and(|job| job.counters.amounts().keys().all(|name| name == MOST_THREADS))
        }
        _ => false,
    }
}

/// Makes a promoted job's end its task's result. With `None`, its time has run out.
pub(super) fn conclude(flow: &mut Flow, peers: &Peers, job: &Job, end: Option<End>) {
    let Owner::Task(FlowStep { index, .. }, promotion) = &job.owner else { return };
    flow.log.tallies[*index].set_promoted(promotion.task, false);
    let mut record = v1::Record {
        step: *index as u32,
        task: promotion.task,
        attempt: fastrand::u64(..),
        wall_micros: job.running.as_micros() as u64,
        cpu_micros: promotion.cpu.as_micros() as u64,
        stderr: Some(v1::Data::in_place(job.remark.clone())),
        is_confirmed: true,
        threads: job.most_threads().max(1) as u32,
        release: RELEASE.into(),
        ..Default::default()
    };
    let peer = match end {
        Some(End::Passed { result, bytes, content, claimant, .. }) => {
            let step = &flow.log.steps[*index];
            if step.result_check.as_ref().is_some_and(|check| content.as_ref() == Some(&check.unchecked)) {
                let enrolled = peers.roster().keys().filter(|peer| job.may_rest_on(peers, **peer));
                let contributors = BTreeSet::from_iter(job.participants.iter().chain(enrolled));
                record.contributors =
                    contributors.into_iter().map(|peer| Bytes::from_owner(peer.0.0)).collect();
            }
            // As the step's worker would have named it.
            let path = format!("{}/{}", recipe_of(step).unwrap_or_default().stdout, promotion.task + 1);
            let data = content.map(v1::Data::in_place).unwrap_or_else(|| {
                flow.log.add_blob(result, bytes);
                v1::Data::in_blob(result, bytes)
            });
            record.files.push(v1::File { path: path.into(), data: Some(data), ..Default::default() });
            record.exit_code = Some(0);
            claimant.unwrap_or(promotion.peer)
        }
        None => {
            record.set_verdict(Verdict::TimedOut);
            promotion.peer
        }
        // The task runs again as a plain one, which either succeeds or reports its own error.
        Some(End::BadInput(_) | End::Broken(_) | End::Unchecked(_)) => return,
    };
    (record.peer, record.peer_name) = (Bytes::from_owner(peer.0.0), peers.name(peer).into());
    flow.log.enter(peer, record);
}

fn inputs_of(step: &v1::Step) -> Option<v1::Data> {
    step.result_check.as_ref()?.inputs.clone()
}

fn recipe_of(step: &v1::Step) -> Option<v1::Recipe> {
    v1::Recipe::decode(step.recipe.clone()).ok()
}
