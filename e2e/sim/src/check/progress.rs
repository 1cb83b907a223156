//! Every wait ends once the faults stop.

use std::time::Duration;

use covey_core::{JobId, Moment, PeerKey};

use super::{Violation, ensure};
use crate::{
    history::{Host, PeerId},
    runtime::now,
    workload::{Job, Step, StepKind},
    world::World,
};

/// How long a drain lasts. Its peer must have no jobs by then.
pub(crate) const DRAIN: Duration = Duration::from_secs(8);
/// Allows for the last faults to run their course, and for the longest timeouts that follow.
const RECOVERY: Duration = Duration::from_secs(120);
/// The hub's pause before it checks a proof log again, once its workers have died of that so often.
const PROOF_CHECK_PAUSE: Duration = Duration::from_secs(600);
const PROOF_CHECK_ATTEMPTS: u32 = 3;

/// How many sound peers the jobs need.
pub(crate) fn peers_needed(world: &World) -> usize {
    let steps = world.scenario.jobs.iter().flat_map(Job::steps);
    // Each peer has one vote in a quorum, and spends it if the task's input is lost.
    let spent = |step: &Step| if world.history().damages > 0 { step.retries as usize } else { 0 };
    steps.filter(|step| matches!(step.kind, StepKind::Quorum)).map(|step| 2 + spent(step)).max().unwrap_or(1)
}

/// Call it when the faults have stopped. Returns when the last job was reported finished.
pub(crate) async fn all_jobs_end(world: &World) -> Result<Moment, Violation> {
    // One thread could do all the work again in this time, twice if a peer is caught lying at the end.
    let work: Duration = world.scenario.jobs.iter().map(|job| job.arrives + job.serial_time() * 2).sum();
    let pauses = world.history().worker_faults(Host::Hub).saturating_sub(PROOF_CHECK_ATTEMPTS - 1);
    if tokio::time::timeout(RECOVERY + work + PROOF_CHECK_PAUSE * pauses, world.cluster.all_finished())
        .await
        .is_ok()
    {
        return Ok(now());
    }
    let jobs = world.cluster.unfinished();
    for (leader, job) in
        world.cluster.leader().iter().flat_map(|leader| jobs.iter().map(move |job| (leader, job)))
    {
        let id = JobId::new(&format!("job-{job}"));
        let report = leader.hub.job(&id).map(|report| (report.phase, report.progress.closed, report.trouble));
        tracing::error!(%id, search = ?report, flow = ?leader.hub.flow(&id), "unfinished");
    }
    Err(Violation::NeverEnded { jobs })
}

/// Judges a peer at the end of its drain.
pub(crate) fn drained(world: &World, peer: PeerId, key: PeerKey) -> Result<(), Violation> {
    let has_jobs =
        world.cluster.leader().and_then(|leader| leader.hub.peer(key)).is_some_and(|it| it.has_jobs);
    ensure(!has_jobs || !world.scenario.storm.is_mild(), Violation::DrainHangs { peer })
}
