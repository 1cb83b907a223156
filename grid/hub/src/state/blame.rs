//! What follows from a wrong result: its peer is cordoned, and all that may rest on that peer's word is done again.

use covey_core::{JobId, PeerKey};

use super::{
    Context, Effect,
    flows::{Flows, StepRun},
    jobs::{Jobs, Life, Salvage},
    peers::Peers,
};

/// A result that failed its check.
pub(super) struct WrongResult<'a> {
    pub job: &'a JobId,
    /// `None` if the check cannot tell.
    pub culprit: Option<PeerKey>,
    pub reason: &'a str,
    pub salvage: Option<Salvage>,
}

/// Returns false, and does nothing, if the job was wrong too often to believe that its peers are at fault.
pub(super) fn handle(
    cx: &mut Context,
    peers: &Peers,
    jobs: &mut Jobs,
    flows: &mut Flows,
    mut wrong: WrongResult,
) -> bool {
    if !jobs.count_restart(wrong.job) {
        return false;
    }
    // A job with a proof log is safe from a faulty peer, since its check takes nobody's word.
    let tainted = jobs.prepared().filter(|(job, work)| {
        let trusts_culprit =
            work.proof_log().is_none() && wrong.culprit.is_some_and(|it| job.may_rest_on(peers, it));
        work.splittable().is_some() && (job.id == *wrong.job || trusts_culprit)
    });
    for id in Vec::from_iter(tainted.map(|(job, _)| job.id.clone())) {
        let why =
            if id == *wrong.job { wrong.reason } else { "it started over, since one of its peers is faulty" };
        jobs.start_over(cx, &id, wrong.culprit, why, wrong.salvage.take_if(|_| id == *wrong.job));
    }
    if let Some(culprit) = wrong.culprit {
        jobs.distrust(culprit);
        withdraw_results(cx, (culprit, peers.name(culprit)), jobs, flows, &wrong);
        cx.push(Effect::Cordon(culprit, wrong.reason.into()));
    }
    true
}

/// In the unfinished steps whose results the hub checks, those that cannot be checked are made again.
fn withdraw_results(
    cx: &mut Context,
    culprit: (PeerKey, &str),
    jobs: &mut Jobs,
    flows: &mut Flows,
    wrong: &WrongResult,
) {
    let caught_in = jobs.get(wrong.job).and_then(Life::job).and_then(|job| job.owner.step().cloned());
    for id in Vec::from_iter(jobs.prepared().map(|(job, _)| job.id.clone())) {
        let Some(run) = StepRun::find(jobs, flows, &id) else { continue };
        let (log, step) = (&mut run.flow.log, run.index);
        let is_own = caught_in.as_ref().is_some_and(|it| it.flow == run.flow.id);
        // A peer may have served the step only in the promoted job in which it was caught.
        let is_caught_here = is_own && caught_in.as_ref().is_some_and(|it| it.index == step);
        let has_served =
            is_caught_here || run.job.participants.contains(&culprit.0) || log.rests_on(step, culprit.0);
        if log.steps[step].result_check.is_none() || !has_served || log.tallies[step].is_complete() {
            continue;
        }
        log.exclude(
            step,
            culprit,
            if is_own { wrong.reason } else { "it gave a wrong answer in another job" }.into(),
            true,
        );
        run.flow.request_save(cx);
        // A new generation makes sure that no result of the culprit's is still on its way.
        if let Some((job, work)) = jobs.prepared_mut(&id) {
            job.dismiss_all(cx, work);
        }
        StepRun::find(jobs, flows, &id).into_iter().for_each(|mut run| run.begin(cx));
    }
}
