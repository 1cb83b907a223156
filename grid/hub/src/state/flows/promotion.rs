//! Turning a batch's hard task into a splittable job, and that job's end into the task's result.
//!
//! A task begins as one process with one thread, which is cheapest for an easy input. Once every task has begun
//! and threads are spare, the hub asks for the handover of attempts. Each then stops, and reports its input and
//! the best that it has learnt. If the new job cannot run, the task goes back to being a plain one.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use covey_core::{JobId, Moment, PeerKey, tally::AttemptId};
use covey_proto::v1::{self, Verdict};
use prost::Message;

use super::{Flow, step::StepRun};
use crate::{
    JobSpec, Phase, Policy, Wait,
    state::{
        Context,
        jobs::{End, FlowStep, Job, Life, Owner, Promotion},
        peers::Peers,
    },
};

/// A request for a handover that is not met within this time is repeated.
const PATIENCE: Duration = Duration::from_secs(30);
/// Each handover wastes work, so a task that is asked so often is left to run.
const MAX_REQUESTS: u32 = 3;

/// A job to start, and what its task has learnt so far.
pub(in crate::state) struct PromotedJob(pub Box<Job>, pub v1::Items);

/// Decides when a step's attempts are asked for their handover.
#[derive(Default)]
pub(super) struct Promoter {
    /// The idle time of the threads that a promotion would put to use, all together.
    wasted: Duration,
    /// By task: how often it has been asked, and until when the last request is open.
    requests: BTreeMap<u64, (u32, Moment)>,
}

/// The step's promoted jobs, and their threads.
#[derive(Clone, Copy, Default)]
pub(super) struct Promoted {
    pub jobs: usize,
    pub threads: usize,
}

/// Asks for as many handovers as there are threads to give each promoted job a second one.
pub(super) fn request_handovers(run: &mut StepRun, cx: &mut Context, elapsed: Duration, promoted: Promoted) {
    let step = &run.flow.log.steps[run.index];
    // A splittable job counts only its threads and its memory.
    let is_uncounted = |it: &v1::Requirements| it.counted.is_empty() && it.licences.is_empty();
    if !step.promotes || !step.requirements.as_ref().is_none_or(is_uncounted) {
        return;
    }
    let (tally, promoter) = (&run.flow.log.tallies[run.index], &mut run.tasks.promoter);
    promoter.requests.retain(|task, _| tally.wants(*task));
    let open = promoter.requests.values().filter(|(_, until)| cx.now < *until).count();
    let spare = (run.tasks.idle_threads + promoted.threads).saturating_sub(2 * promoted.jobs + open);
    if spare == 0 || !tally.has_begun_all() || run.job.policy.suspended {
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

    let spec = JobSpec {
        application: recipe.application,
        params: recipe.params,
        input,
        ran_before: Duration::from_micros(record.wall_micros),
        ..run.job.spec.clone()
    };
    let policy = Policy { deadline: recipe.timeout_millis.map(Duration::from_millis), ..run.job.policy };
    let cpu = Duration::from_micros(record.cpu_micros);
    let owner = Owner::Task(step, Promotion { task, peer, cpu, memory_limit: recipe.memory_limit });
    let mut job = Job::new(JobId::new(&format!("{}.{task}", run.job.id)), spec, policy, owner);
    job.barred = run.job.barred.clone();
    // The job starts from its lemmas.
    job.participants.insert(peer);
    Some(PromotedJob(job, handover.items.unwrap_or_default()))
}

/// The owner of a promoted job that an earlier hub saved, if its task still lacks a result.
pub(super) fn resume(flow: &mut Flow, step: FlowStep, saved: &v1::SavedPromotion) -> Option<Owner> {
    let peer =
        covey_proto::peer_key(&saved.peer).ok().filter(|_| flow.log.tallies[step.index].wants(saved.task))?;
    let memory_limit = recipe_of(&flow.log.steps[step.index])?.memory_limit;
    Some(Owner::Task(
        step,
        Promotion { task: saved.task, peer, cpu: Duration::from_micros(saved.cpu_micros), memory_limit },
    ))
}

/// Whether a promoted job waits for something that its task would not need as a plain one.
pub(super) fn is_stuck(life: &Life) -> bool {
    matches!(life.phase(), Phase::Waiting(Wait::Input | Wait::Barred | Wait::Memory { .. }))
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
        ..Default::default()
    };
    let peer = match end {
        Some(End::Passed { result, bytes, content, claimant, .. }) => {
            let step = &flow.log.steps[*index];
            if step.result_check.as_ref().is_some_and(|check| content.as_ref() == Some(&check.unchecked)) {
                record.contributors =
                    job.participants.iter().map(|peer| Bytes::from_owner(peer.0.0)).collect();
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
        // As a plain task it gets a verdict of its own, or shows that the trouble was only the job's.
        Some(End::BadInput(_) | End::Broken(_) | End::Unchecked(_)) => return,
    };
    (record.peer, record.peer_name) = (Bytes::from_owner(peer.0.0), peers.name(peer).into());
    flow.log.enter(peer, record);
}

fn recipe_of(step: &v1::Step) -> Option<v1::Recipe> {
    v1::Recipe::decode(step.recipe.clone()).ok()
}
