//! Working out a `GridJob`'s status. Nothing here reads a clock or the network.

use covey_api::{GridJob, GridJobSpec, GridJobStatus, JobPhase, JobReason};
use covey_hub::{FlowReport, StepReport, StepState, Wait};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use crate::{
    lifetime,
    reason::Reason,
    stager::Finding,
    waiting::{self, OVERDUE, SUSPENDED},
    writer::Explanation,
};

/// How many steps a message names.
const NAMED_STEPS: usize = 5;

pub(super) enum Observation {
    /// The job cannot be submitted to the hub yet.
    Waiting(Finding),
    /// The job can never be submitted.
    Failed(Finding),
    Submitted(FlowReport),
}

/// Whether the job is over, and its status reflects its current spec.
pub(super) fn is_settled(job: &GridJob) -> bool {
    job.status.as_ref().is_some_and(|status| {
        status.completion_time.is_some()
            && status.conditions.iter().all(|it| it.observed_generation == job.metadata.generation)
    })
}

pub(super) fn explain(status: &GridJobStatus) -> Explanation<'_> {
    Explanation { reason: Reason::Job(status.reason), message: &status.message }
}

/// Any change is written at once, except one of progress alone, which waits until the last write is `seconds` old.
pub(super) fn is_worth_writing(old: &GridJobStatus, new: &GridJobStatus, seconds: i64) -> bool {
    let mut same = new.clone();
    same.update_time = old.update_time.clone();
    let changed = same != *old;
    (same.running, same.succeeded, same.failed) = (old.running, old.succeeded, old.failed);
    (same.tasks, same.peers, same.running_seconds) = (old.tasks, old.peers, old.running_seconds);
    let second = |status: &GridJobStatus| status.update_time.as_ref().map_or(0, |time| time.0.as_second());
    same != *old || (changed && (second(new) - second(old)).abs() >= seconds)
}

pub(super) fn decide(
    job: &GridJob,
    observation: Observation,
    now: Timestamp,
    new_key: fn() -> String,
) -> GridJobStatus {
    let old = job.status.clone().unwrap_or_default();
    let mut status = match observation {
        Observation::Waiting(_) if job.spec.suspend => {
            of(JobPhase::Suspended, Finding::new(JobReason::Suspended, SUSPENDED))
        }
        Observation::Waiting(finding) => of(JobPhase::Pending, finding),
        Observation::Failed(finding) => of(JobPhase::Failed, finding),
        Observation::Submitted(report) => {
            let mut status = summarise(&report, &job.spec);
            status.result_key = old.result_key.or_else(|| Some(new_key()));
            status
        }
    };
    status.images = old.images.into_iter().chain(status.images).collect();
    let has_run = status.phase == JobPhase::Running || status.succeeded + status.failed > 0;
    (status.start_time, status.update_time) =
        (old.start_time.or(has_run.then_some(Time(now))), Some(Time(now)));
    let is_over = matches!(status.phase, JobPhase::Succeeded | JobPhase::Failed);
    status.completion_time = is_over.then(|| old.completion_time.unwrap_or(Time(now)));
    status.conditions =
        lifetime::conditions(status.phase, &explain(&status), job.metadata.generation, &old.conditions, now);
    status
}

fn of(phase: JobPhase, finding: Finding) -> GridJobStatus {
    let mut status = GridJobStatus::default();
    (status.phase, status.reason, status.message) = (phase, finding.reason, finding.message);
    status
}

/// The part of a status that follows from the hub's report.
pub fn summarise(report: &FlowReport, spec: &GridJobSpec) -> GridJobStatus {
    let (phase, mut finding) = describe(report, spec);
    let mut exclusions = report.steps.iter().flat_map(|step| &step.exclusions);
    finding.message.extend(exclusions.next().map(|first| format!(" {first}")));
    if let more @ 1.. = exclusions.count() {
        finding.message += &format!(" Peers were left out {more} more times.");
    }
    let (mut status, total) = (of(phase, finding), |count: fn(&StepReport) -> u64| {
        report.steps.iter().map(count).sum::<u64>() as i64
    });
    (status.tasks, status.running) = (total(|step| step.tasks), total(|step| step.running));
    (status.succeeded, status.failed) = (total(|step| step.succeeded), total(|step| step.failed));
    status.images = report.images.clone();
    (status.peers, status.running_seconds) = (report.peers as i32, report.running.as_secs() as i64);
    status
}

fn describe(report: &FlowReport, spec: &GridJobSpec) -> (JobPhase, Finding) {
    let subject = |step: &StepReport| {
        if report.steps.len() == 1 { "The job".into() } else { format!("The step {}", step.name) }
    };
    let with = |state| report.steps.iter().filter(move |step| step.state == state);
    let waits = || with(StepState::Open).filter_map(|step| Some((step, step.wait.as_ref()?)));
    let explain = |(step, wait)| waiting::explain(wait, &subject(step), &spec.peer_group);
    let stuck = waits().find(|(_, wait)| !matches!(wait, Wait::Busy(_))).map(explain);
    let (phase, mut finding) = if report.over {
        return conclude(report);
    } else if report.overdue {
        (JobPhase::Failed, Finding::new(JobReason::DeadlineExceeded, OVERDUE))
    } else if spec.suspend {
        (JobPhase::Suspended, Finding::new(JobReason::Suspended, SUSPENDED))
    } else if let Some(stall) = &report.stall {
        (JobPhase::Pending, Finding::new(JobReason::Stalled, format!("The job is held up, since {stall}.")))
    } else if let Some(finding) = stuck.clone().or(waits().next().map(explain)).filter(|_| report.peers == 0)
    {
        (JobPhase::Pending, finding)
    } else if report.peers == 0 && report.running.is_zero() {
        (JobPhase::Pending, Finding::new(JobReason::Preparing, "The job is starting."))
    } else {
        let also = stuck.map(|finding| format!(" {}", finding.message)).unwrap_or_default();
        (JobPhase::Running, Finding::new(JobReason::Running, format!("Peers are running its tasks.{also}")))
    };
    if let Some(trouble) = with(StepState::Open).find_map(|step| step.trouble.as_ref()) {
        finding.message += &format!(" Last trouble: {trouble}");
    }
    (phase, finding)
}

fn conclude(report: &FlowReport) -> (JobPhase, Finding) {
    let (tasks, failed) =
        report.steps.iter().fold((0, 0), |(tasks, failed), step| (tasks + step.tasks, failed + step.failed));
    let with = |state| report.steps.iter().filter(move |step| step.state == state);
    let mut skipped =
        Vec::from_iter(with(StepState::Skipped).take(NAMED_STEPS).map(|step| step.name.as_str()));
    skipped.extend(with(StepState::Skipped).nth(NAMED_STEPS).map(|_| "and more"));
    let skipped = if skipped.is_empty() {
        String::new()
    } else {
        let how = if with(StepState::Skipped).any(|step| step.succeeded > 0) { " in full" } else { "" };
        format!(" So these steps did not run{how}: {}.", skipped.join(", "))
    };
    if let Some(StepReport { name, trouble, .. }) =
        with(StepState::Failed).find(|step| step.has_broken_down && step.succeeded + step.failed < step.tasks)
    {
        let cause = trouble.as_deref().unwrap_or_default().trim_end_matches('.');
        (
            JobPhase::Failed,
            Finding::new(
                JobReason::WorkerFailed,
                format!("No peer could run the step {name}: {cause}.{skipped}"),
            ),
        )
    } else if failed > 0 {
        let message = if tasks == 1 {
            "The task failed.".into()
        } else {
            format!("{failed} of {tasks} tasks failed.{skipped}")
        };
        (JobPhase::Failed, Finding::new(JobReason::TasksFailed, message))
    } else if with(StepState::Stopped).next().is_some() {
        (
            JobPhase::Succeeded,
            Finding::new(JobReason::StoppedEarly, "A task ended the job early, with one of its stop codes."),
        )
    } else {
        (JobPhase::Succeeded, Finding::new(JobReason::Completed, "Every task succeeded."))
    }
}
