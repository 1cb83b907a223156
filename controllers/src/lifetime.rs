//! What jobs of every kind share: their ids, their conditions, and their deletion.

use std::{collections::BTreeSet, fmt::Debug, time::Duration};

use covey_api::JobPhase;
use covey_core::JobId;
use futures::{Stream, TryStreamExt};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::{SignedDuration, Timestamp},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Preconditions},
    runtime::{controller::Action, reflector::Store, watcher},
};
use tokio::sync::Notify;

use crate::{reason::ConditionType, writer::Explanation};

/// How often an unfinished job is reconciled when nothing has changed.
pub(crate) const PERIOD: Duration = Duration::from_secs(1);
/// Progress is written at most this often for one job, and for all jobs together at the given rate.
const PROGRESS_SECONDS: i64 = 2;
const PROGRESS_WRITES_PER_SECOND: usize = 20;
/// Kubernetes stores a resource whole, so every write leaves a copy of its inline files in etcd's history and log.
/// These are the bytes a second that one job may cause in this way, and all jobs of a kind together.
const JOB_BYTES_PER_SECOND: usize = 4 << 10;
const GRID_BYTES_PER_SECOND: usize = 32 << 10;
/// A young job may write more often than its own rate allows: whenever it has run this many times the interval.
const YOUNG_JOB_INTERVALS: i64 = 8;

/// Empty for a job that was created with kubectl on a cluster that cannot write the name into it.
pub(crate) fn submitter(job: &impl ResourceExt) -> String {
    job.annotations().get(covey_api::access::SUBMITTER_ANNOTATION).cloned().unwrap_or_default()
}

pub(crate) fn job_id(job: &impl Resource) -> JobId {
    JobId::new(job.meta().uid.as_deref().unwrap_or_default())
}

/// The bytes of the inline files of one job, and of all running jobs of its kind.
pub(crate) struct InlineBytes {
    own: usize,
    all: usize,
}

impl InlineBytes {
    pub fn count<K>(job: &K, jobs: &Store<K>, bytes: fn(&K) -> usize, is_running: fn(&K) -> bool) -> Self
    where
        K: Resource<DynamicType = ()> + Clone,
    {
        let own = bytes(job);
        let others = if own > 0 { jobs.state() } else { Vec::new() };
        Self { own, all: own.max(others.iter().filter(|job| is_running(job)).map(|job| bytes(job)).sum()) }
    }
}

/// The seconds between two writes of a job's progress.
pub(crate) fn progress_interval(running_jobs: usize, inline: InlineBytes, running_seconds: i64) -> i64 {
    let own = ((inline.own / JOB_BYTES_PER_SECOND) as i64).min(running_seconds / YOUNG_JOB_INTERVALS);
    let shared = (running_jobs / PROGRESS_WRITES_PER_SECOND).max(inline.all / GRID_BYTES_PER_SECOND);
    PROGRESS_SECONDS.max(own).max(shared as i64)
}

pub(crate) fn conditions(
    phase: JobPhase,
    why: &Explanation,
    generation: Option<i64>,
    old: &[Condition],
    now: Timestamp,
) -> Vec<Condition> {
    let kinds = [
        (ConditionType::Suspended, JobPhase::Suspended),
        (ConditionType::Complete, JobPhase::Succeeded),
        (ConditionType::Failed, JobPhase::Failed),
    ];
    let holding = kinds.into_iter().filter(|(_, when)| *when == phase).map(|(kind, _)| (kind, true));
    let conditions = [(ConditionType::Scheduled, phase == JobPhase::Running)].into_iter().chain(holding);
    conditions.map(|(kind, holds)| why.condition(kind, holds, generation, old, now)).collect()
}

/// When a finished job is to be deleted.
pub(crate) fn expiry(finished: Option<&Time>, seconds: Option<i64>) -> Option<Timestamp> {
    finished?.0.checked_add(SignedDuration::from_secs(seconds?)).ok()
}

/// Deletes a finished job when its time has come.
pub(crate) async fn expire<K>(api: &Api<K>, job: &K, expiry: Option<Timestamp>) -> Result<Action, kube::Error>
where
    K: Resource + Clone + Debug + serde::de::DeserializeOwned,
{
    let Some(expiry) = expiry else { return Ok(Action::await_change()) };
    if let Ok(left) = Duration::try_from(expiry.duration_since(Timestamp::now())) {
        // The wait is capped, so that a change of the wall clock is noticed.
        return Ok(Action::requeue(left.min(PERIOD * 600)));
    }
    let preconditions = Some(Preconditions { uid: job.uid(), resource_version: job.resource_version() });
    match api.delete(&job.name_any(), &DeleteParams { preconditions, ..DeleteParams::default() }).await {
        Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => {
            Ok(Action::await_change())
        }
        deleted => deleted.map(|_| Action::await_change()),
    }
}

/// Passes the events on, and notifies `deleted` of each deletion.
pub(crate) fn noting_deletions<K>(
    events: impl Stream<Item = watcher::Result<watcher::Event<K>>>,
    deleted: std::sync::Arc<Notify>,
) -> impl Stream<Item = watcher::Result<watcher::Event<K>>> {
    events.inspect_ok(move |event| {
        if matches!(event, watcher::Event::Delete(_)) {
            deleted.notify_one();
        }
    })
}

/// Keeps cancelling the hub's jobs whose resource is gone. So deleting a job needs no finalizer, and never hangs.
pub(crate) async fn cancel_orphans<K>(
    store: &Store<K>,
    deleted: &Notify,
    running: impl Fn() -> Vec<JobId>,
    cancel: impl Fn(&JobId),
) where
    K: Resource<DynamicType = ()> + Clone,
{
    while store.wait_until_ready().await.is_ok() {
        // The hub is asked first: any job that it had by then was already in the store.
        let (running, jobs) = (running(), store.state());
        let wanted = BTreeSet::from_iter(
            jobs.iter().filter(|job| job.meta().deletion_timestamp.is_none()).map(|job| job_id(&**job)),
        );
        running.iter().filter(|id| !wanted.contains(id)).for_each(&cancel);
        tokio::time::timeout(PERIOD, deleted.notified()).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inline_files_slow_the_writes_of_old_jobs_and_of_many() {
        let interval = |jobs, own, all, seconds| progress_interval(jobs, InlineBytes { own, all }, seconds);
        assert_eq!(interval(1, 0, 0, 3600), 2);
        assert_eq!([10, 80, 3600].map(|seconds| interval(1, 83_000, 83_000, seconds)), [2, 10, 20]);
        assert_eq!([83_000, 20 * 83_000].map(|all| interval(20, 83_000, all, 3600)), [20, 50]);
    }
}
