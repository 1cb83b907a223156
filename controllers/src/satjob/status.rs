//! Working out a `SatJob`'s status. Nothing here reads a clock or the network.

use covey_api::{JobPhase, JobReason, SatJob, SatJobStatus, SatResult, Statistics};
use covey_core::Digest;
use covey_hub::{Ending, JobReport, Phase};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use crate::{
    lifetime,
    reason::Reason,
    stager::{Finding, Staging},
    waiting::{self, OVERDUE, SUSPENDED},
    writer::Explanation,
};

pub const MODEL_OUTSIDE_CUBES: &str = "Every cube is refuted, but the formula has a model outside them. Say which is meant: \
    --only-cubes (onlyCubes) makes this UNSAT, and --whole-formula (wholeFormula) makes it SAT";
const PREPARING: &str = "The formula is being read.";

/// How the solver ended a job that ran to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SatVerdict {
    Sat,
    Unsat,
    /// Only a sample of the cubes was solved, which does not decide the formula.
    Sampled,
    /// Every cube is refuted, but the formula has a model outside the cubes.
    ModelOutsideCubes,
}

#[derive(Clone, Debug)]
pub(super) enum Observation {
    Staging(Staging),
    CubesStaged(Digest),
    /// The hub has the job. It has a verdict once it has succeeded there.
    Submitted(Box<JobReport>, Statistics, Option<SatVerdict>),
}

pub(super) fn is_failed(status: &SatJobStatus) -> bool {
    status.phase == JobPhase::Failed
}

/// Whether the job is over, and its status reflects its current spec.
pub(super) fn is_settled(job: &SatJob) -> bool {
    job.status.as_ref().is_some_and(|status| match status.reason {
        JobReason::DeadlineExceeded => {
            status.conditions.iter().all(|c| c.observed_generation == job.metadata.generation)
        }
        _ => status.completion_time.is_some(),
    })
}

/// When a finished job is to be deleted.
pub(super) fn expiry(job: &SatJob) -> Option<Timestamp> {
    lifetime::expiry(job.status.as_ref()?.completion_time.as_ref(), job.spec.ttl_seconds_after_finished)
}

pub(super) fn explain(status: &SatJobStatus) -> Explanation<'_> {
    Explanation { reason: Reason::Job(status.reason), message: &status.message }
}

/// Any change is written at once, except one of progress alone, which waits until the last write is `seconds` old.
pub(super) fn is_worth_writing(old: &SatJobStatus, new: &SatJobStatus, seconds: i64) -> bool {
    let mut same = new.clone();
    same.update_time = old.update_time.clone();
    let changed = same != *old;
    same.search_space.clone_from(&old.search_space);
    (same.progress, same.running_seconds, same.statistics) =
        (old.progress.clone(), old.running_seconds, old.statistics);
    let second = |status: &SatJobStatus| status.update_time.as_ref().map_or(0, |time| time.0.as_second());
    same != *old || (changed && (second(new) - second(old)).abs() >= seconds)
}

pub(super) fn decide(
    job: &SatJob,
    observation: Observation,
    now: Timestamp,
    new_key: fn() -> String,
) -> SatJobStatus {
    let mut status = job.status.clone().unwrap_or_default();
    (status.result, status.peers, status.update_time) = (None, 0, Some(Time(now)));
    let mut closed = 0.0;
    let (phase, finding) = match observation {
        Observation::Staging(Staging::Waiting(_)) if job.spec.suspend => {
            (JobPhase::Suspended, Finding::new(JobReason::Suspended, SUSPENDED))
        }
        Observation::Staging(Staging::Waiting(finding)) => (JobPhase::Pending, finding),
        Observation::Staging(Staging::Failed(finding)) => (JobPhase::Failed, finding),
        Observation::Staging(Staging::Staged(digest)) => {
            status.formula_digest = Some(digest.to_string());
            (JobPhase::Pending, Finding::new(JobReason::Preparing, PREPARING))
        }
        Observation::CubesStaged(digest) => {
            status.cubes_digest = Some(digest.to_string());
            (JobPhase::Pending, Finding::new(JobReason::Preparing, PREPARING))
        }
        Observation::Submitted(report, statistics, verdict) => {
            let progress = &report.progress;
            (status.peers, status.running_seconds) =
                (progress.peers as i32, progress.running.as_secs() as i64);
            let digit = |share: &f64| if *share >= 1.0 { 9 } else { (share * 8.0).ceil() as u8 };
            status.search_space =
                progress.cells.iter().map(|share| char::from(b'0' + digit(share))).collect();
            (status.statistics, closed) = (statistics, progress.closed);
            status.result = verdict.map(|verdict| match verdict {
                SatVerdict::Sat => SatResult::Sat,
                SatVerdict::Unsat => SatResult::Unsat,
                SatVerdict::Sampled | SatVerdict::ModelOutsideCubes => SatResult::Unknown,
            });
            let backing = match status.result {
                Some(SatResult::Sat) => Some("model checked"),
                Some(SatResult::Unsat) if job.spec.proof_by_cubes => Some("cubes checked"),
                Some(SatResult::Unsat) => {
                    Some(if job.spec.is_proved() { "proof checked" } else { "unchecked" })
                }
                _ => None,
            };
            status.backing = backing.map(Into::into);
            status.release = verdict.map(|_| covey_proto::RELEASE.into());
            status.mended = Some(report.remark.clone()).filter(|it| !it.is_empty());
            status.result_key.get_or_insert_with(new_key);
            describe(*report, verdict, &job.spec.peer_group)
        }
    };
    (status.phase, status.reason, status.message) = (phase, finding.reason, finding.message);
    // Rounded down, so that only a job that is over shows 100%.
    let tenths = (closed * 1000.0).floor().min(999.0);
    status.progress =
        if phase == JobPhase::Succeeded { "100%".into() } else { format!("{}%", tenths / 10.0) };
    if matches!(phase, JobPhase::Running | JobPhase::Succeeded) {
        status.start_time.get_or_insert(Time(now));
    }
    let over = matches!(phase, JobPhase::Succeeded | JobPhase::Failed);
    status.completion_time = over.then(|| status.completion_time.clone().unwrap_or(Time(now)));
    if phase == JobPhase::Failed {
        status.result = Some(SatResult::Unknown);
        if status.reason != JobReason::DeadlineExceeded {
            status.message =
                format!("{}.{}", status.message.trim_end_matches('.'), SatJobStatus::DELETE_TO_RETRY);
        }
    }

    status.conditions =
        lifetime::conditions(phase, &explain(&status), job.metadata.generation, &status.conditions, now);
    status
}

fn describe(report: JobReport, verdict: Option<SatVerdict>, group: &str) -> (JobPhase, Finding) {
    use JobPhase::{Failed, Pending, Running, Succeeded, Suspended};
    let finding;
    let (phase, reason, message) = match &report.phase {
        Phase::Preparing => (Pending, JobReason::Preparing, PREPARING),
        Phase::Waiting(wait) => {
            finding = waiting::explain(wait, "The job", group);
            (Pending, finding.reason, finding.message.as_str())
        }
        Phase::Running => (Running, JobReason::Solving, "Peers are solving the formula."),
        Phase::Checking => (Running, JobReason::Checking, "The answer is being checked."),
        Phase::Suspended => (Suspended, JobReason::Suspended, SUSPENDED),
        Phase::Overdue => (Failed, JobReason::DeadlineExceeded, OVERDUE),
        Phase::Finished(Ending::Succeeded { .. }) if verdict == Some(SatVerdict::Sampled) => {
            (Succeeded, JobReason::Sampled, "The sample is solved. `covey results` prints the estimate.")
        }
        Phase::Finished(Ending::Succeeded { .. }) if verdict == Some(SatVerdict::ModelOutsideCubes) => {
            (Failed, JobReason::ModelOutsideCubes, MODEL_OUTSIDE_CUBES)
        }
        Phase::Finished(Ending::Succeeded { .. }) => {
            (Succeeded, JobReason::Solved, "The formula is decided. `covey results` prints the answer.")
        }
        Phase::Finished(Ending::BadInput(why)) => (Failed, JobReason::BadFormula, why.as_str()),
        Phase::Finished(Ending::Broken(why)) => (Failed, JobReason::WorkerFailed, why.as_str()),
    };
    let trouble = report.trouble.map(|trouble| format!(" Last trouble: {trouble}")).unwrap_or_default();
    (phase, Finding::new(reason, format!("{message}{trouble}")))
}

#[cfg(test)]
mod tests {
    use covey_api::{Formula, SatJobSpec};
    use covey_hub::Progress;

    use super::*;

    /// Applies the hub's report at the given second, and says whether that would be written.
    fn step(job: &mut SatJob, phase: Phase, closed: f64, second: i64) -> bool {
        let report = JobReport {
            input: Digest([0; 32]),
            phase,
            progress: Progress { closed, ..Progress::default() },
            trouble: None,
            stalled: false,
            remark: String::new(),
        };
        let new = decide(
            job,
            Observation::Submitted(report.into(), Statistics::default(), None),
            Timestamp::from_second(second).unwrap(),
            || "key".into(),
        );
        let written = is_worth_writing(&job.status.clone().unwrap_or_default(), &new, 2);
        if written {
            job.status = Some(new);
        }
        written
    }

    fn job() -> SatJob {
        let mut job = SatJob::new("demo", SatJobSpec::new(Formula::default()));
        job.metadata.generation = Some(1);
        job
    }

    #[test]
    fn a_change_of_phase_is_written_at_once_and_progress_at_intervals() {
        let job = &mut job();
        assert!(step(job, Phase::Running, 0.0, 100));
        assert!(!step(job, Phase::Running, 0.0, 200));
        assert!(step(job, Phase::Running, 0.5, 201));
        assert!(!step(job, Phase::Running, 0.99999, 202));
        assert!(step(job, Phase::Suspended, 0.99999, 202));
        assert_eq!(job.status.as_ref().unwrap().progress, "99.9%");
    }

    #[test]
    fn a_job_past_its_deadline_is_failed_until_its_spec_changes() {
        let job = &mut job();
        job.spec.ttl_seconds_after_finished = Some(5);
        step(job, Phase::Overdue, 0.0, 100);
        assert_eq!(job.status.as_ref().unwrap().result, Some(SatResult::Unknown));
        assert!(is_settled(job));
        assert_eq!(expiry(job), Timestamp::from_second(105).ok());

        job.metadata.generation = Some(2);
        assert!(!is_settled(job));
        step(job, Phase::Running, 0.0, 101);
        let status = job.status.as_ref().unwrap();
        assert_eq!((status.result, expiry(job), status.conditions.len()), (None, None, 1));
    }
}
