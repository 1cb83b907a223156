//! Blame lands where the fault is: on no healthy peer, and on no sound task or job.

use super::{Violation, ensure};
use crate::{
    Scenario,
    history::{AttemptFailure, History, Host, PeerId},
    scenario::Defect,
    workload::{StepKind, TaskName},
};

/// The hub rightly takes a job from a host whose workers have failed this often.
const FAILURES_ON_ONE_HOST: u32 = 3;
/// It rightly gives up a task that workers have died of on this many hosts.
const FAILED_HOSTS: usize = 4;

/// Whether the hub has no reason to keep any job from the peer.
pub(crate) fn is_beyond_blame(history: &History, peer: PeerId) -> bool {
    history.defect(peer).is_none() && history.worker_faults(Host::Peer(peer)) < FAILURES_ON_ONE_HOST
}

pub(crate) fn cordon(history: &History, peer: PeerId) -> Result<(), Violation> {
    ensure(history.defect(peer) == Some(Defect::Lies), Violation::HealthyPeerCordoned { peer })
}

/// Judges a peer's exclusion from a step, for a wrong result or else for failing tasks.
pub(super) fn exclusion(
    history: &History,
    job: usize,
    peer: PeerId,
    is_faulty: bool,
) -> Result<(), Violation> {
    let has_cause = match history.defect(peer) {
        Some(Defect::Lies) => is_faulty,
        Some(Defect::FailsTasks | Defect::SmallCache) => !is_faulty,
        Some(Defect::KillsWorkers) | None => false,
    };
    ensure(has_cause, Violation::HealthyPeerExcluded { job, peer })
}

/// All submitted inputs are sound.
pub(crate) fn input_refused(job: usize, why: String) -> Result<(), Violation> {
    Err(Violation::SoundJobFailed { job, why })
}

/// Judges a job or a step that the hub has given up. Only workers that keep dying are a reason for that.
pub(crate) fn job_given_up(history: &History, job: usize, why: String) -> Result<(), Violation> {
    let faults = &history.worker_faults;
    let has_cause =
        faults.len() >= FAILED_HOSTS || faults.values().any(|count| *count >= FAILURES_ON_ONE_HOST);
    ensure(has_cause, Violation::SoundJobFailed { job, why })
}

/// Judges a failure that has become its task's result.
pub(super) fn failure(
    scenario: &Scenario,
    history: &History,
    task: TaskName,
    failure: &AttemptFailure,
) -> Result<(), Violation> {
    let has_cause = match failure {
        AttemptFailure::BadTask => true,
        // The nodelet makes this a failure on purpose: the task has run, and might write the same on every peer.
        AttemptFailure::NoRoomForOutput => true,
        AttemptFailure::BadPeer => !can_tell_bad_peer(scenario, task),
        AttemptFailure::LostInput | AttemptFailure::Refused(_) => history.damages > 0,
    };
    ensure(has_cause, Violation::SoundTaskFailed(task, failure.clone()))
}

/// The hub tells a bad peer from a bad task by running the task on a sound peer, so one must be there all the time.
fn can_tell_bad_peer(scenario: &Scenario, task: TaskName) -> bool {
    let kind = &scenario.jobs[task.job].steps()[task.step].kind;
    scenario.storm.is_mild()
        && scenario.storm.faults.is_empty()
        && scenario.peers.iter().any(|peer| peer.defect.is_none())
        && !matches!(kind, StepKind::Sweep { bad_task: Some(_) } | StepKind::Quorum)
}
