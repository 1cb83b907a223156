//! The `SatJob` controller: stages each job's formula, hands the job to the hub, and reports back.

mod status;

use std::{sync::Arc, time::Duration};

use covey_api::{Formula, JobPhase, JobReason, SatJob, SatJobStatus, Statistics};
use covey_core::Digest;
use covey_hub::{Change, Ending, Hub, JobReport, JobSpec, Phase, Policy, Progress, Wait};
use futures::{Stream, StreamExt};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        reflector::{ObjectRef, Store},
        watcher,
    },
};
use tokio::sync::Notify;

use self::status::Observation;
pub use self::status::{MODEL_OUTSIDE_CUBES, SatVerdict};
use crate::{
    lease::Leases,
    lifetime::{self, InlineBytes, PERIOD, job_id},
    stager::{AllowedHosts, Finding, Stager, Staging},
    writer::{self, Writer},
};

/// What the controller must know of the solver. It is passed in, since the solver is an application like any other.
#[derive(Clone, Copy)]
pub struct SatApplication {
    pub solver: covey_jobs::Solver,
    pub statistics: fn(&Progress) -> Statistics,
    /// Parses the word with which the solver ends a job. The hub passes that word on unread.
    pub verdict: fn(&str) -> SatVerdict,
}

struct Context {
    client: Client,
    hub: Hub,
    application: SatApplication,
    /// For formulas, and for cubes.
    stagers: [Stager; 2],
    jobs: Store<SatJob>,
    leases: Leases,
    writer: Writer,
}

pub(crate) async fn run(
    client: Client,
    hub: Hub,
    application: SatApplication,
    hosts: AllowedHosts,
    (store, jobs): (
        Store<SatJob>,
        impl Stream<Item = watcher::Result<watcher::Event<SatJob>>> + Send + 'static,
    ),
) {
    let deleted = Arc::new(Notify::new());
    let jobs = lifetime::noting_deletions(jobs, deleted.clone());
    let known = store.clone();
    let changed = crate::watch::hub_changes(&hub)
        .flat_map(move |change| futures::stream::iter(affected(&known, &change)));
    let stagers =
        [(); 2].map(|()| Stager::new(client.clone(), hub.clone(), hosts.clone(), "covey solve --grid"));
    let context = Arc::new(Context {
        writer: Writer::new(client.clone()),
        client,
        hub,
        application,
        stagers,
        jobs: store.clone(),
        leases: Leases::default(),
    });
    let retry = |_, error: &kube::Error, _| {
        tracing::warn!(%error, "cannot reconcile a SatJob");
        Action::requeue(PERIOD * 2)
    };
    let controller = Controller::for_stream(jobs.applied_objects(), store.clone())
        .with_config(controller::Config::default().concurrency(32))
        .reconcile_on(changed)
        .run(reconcile, retry, context.clone());
    let cancelling = lifetime::cancel_orphans(
        &store,
        &deleted,
        || {
            context
                .stagers
                .iter()
                .flat_map(Stager::job_ids)
                .chain(context.hub.job_ids())
                .chain(context.leases.job_ids())
                .collect()
        },
        |id| {
            context.hub.remove(id);
            context.leases.forget(id);
            context.stagers.iter().for_each(|stager| stager.forget(id));
        },
    );
    tokio::join!(controller.for_each(|_| async {}), cancelling);
}

fn sources(job: &SatJob) -> impl Iterator<Item = &Formula> {
    [&job.spec.formula].into_iter().chain(&job.spec.cubes)
}

fn affected(store: &Store<SatJob>, change: &Change) -> Vec<ObjectRef<SatJob>> {
    let concerns = |job: &SatJob| match change {
        Change::Job(id) => job_id(job) == *id,
        Change::Blob(digest) => sources(job).any(|source| source.blob == Some(digest.to_string())),
        Change::Peer(_) => false,
    };
    store.state().iter().filter(|job| concerns(job)).map(|job| ObjectRef::from_obj(&**job)).collect()
}

async fn reconcile(job: Arc<SatJob>, context: Arc<Context>) -> Result<Action, kube::Error> {
    if job.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let api = Api::<SatJob>::namespaced(context.client.clone(), &job.namespace().unwrap_or_default());
    let old = job.status.clone().unwrap_or_default();
    if !status::is_settled(&job) {
        if context.leases.has_lapsed(&*job) {
            return lifetime::expire(&api, &job, Some(Timestamp::UNIX_EPOCH)).await;
        }
        let observation = observe(&job, &old, &context).await?;
        let now = writer::now();
        let new = status::decide(&job, observation, now, covey_link::random_secret);
        let inline = InlineBytes::count(
            &*job,
            &context.jobs,
            |job| sources(job).flat_map(|source| &source.inline).map(String::len).sum(),
            |job| job.status.as_ref().is_some_and(|status| status.phase == JobPhase::Running),
        );
        if status::is_worth_writing(
            &old,
            &new,
            lifetime::progress_interval(context.hub.running_jobs(), inline, new.running_seconds),
        ) {
            let updated = SatJob { status: Some(new.clone()), ..(*job).clone() };
            if context.writer.write_status(&api, &updated).await? && old.reason != new.reason {
                context.writer.announce(&updated, status::explain(&new), status::is_failed(&new)).await;
            }
        }
        return Ok(Action::requeue(PERIOD));
    }
    lifetime::expire(&api, &job, status::expiry(&job)).await
}

/// Returns a file's digest once the status records it, and until then how far the file's staging is. No work
/// starts before that, so all work is on the same content even if the source changes.
async fn pin(
    job: &SatJob,
    (source, pinned): (&Formula, &Option<String>),
    stager: &Stager,
    hub: &Hub,
) -> Result<Result<Digest, Staging>, kube::Error> {
    let (id, namespace) = (job_id(job), job.namespace().unwrap_or_default());
    let pinned: Option<Digest> = pinned.as_ref().and_then(|digest| digest.parse().ok());
    // Touching the blob keeps it from being collected while the job's other file arrives.
    let is_there = |digest: &Digest| hub.has_blob(&namespace, *digest) && hub.blobs().touch(*digest);
    let has_input = |report: &JobReport| report.phase != Phase::Waiting(Wait::Input);
    let report = hub.job(&id);
    if let Some(digest) = pinned.filter(|digest| report.as_ref().is_some_and(has_input) || is_there(digest)) {
        return Ok(Ok(digest));
    }
    Ok(Err(match stager.stage(id, &namespace, source).await? {
        Staging::Staged(digest) if pinned.is_some_and(|pinned| pinned != digest) => {
            let message = "The hub lost the formula or its cubes, and their source has changed since.";
            Staging::Failed(Finding::new(JobReason::BadFormula, message))
        }
        Staging::Waiting(mut finding) if let Some(trouble) = report.and_then(|report| report.trouble) => {
            finding.message += &format!(" Last trouble: {trouble}");
            Staging::Waiting(finding)
        }
        other => other,
    }))
}

/// Submits the job to the hub if its inputs are ready, and returns what is known of it.
async fn observe(job: &SatJob, status: &SatJobStatus, context: &Context) -> Result<Observation, kube::Error> {
    let (id, namespace) = (job_id(job), job.namespace().unwrap_or_default());
    let ([formulas, cubes], hub, mut cubes_digest) = (&context.stagers, &context.hub, None);
    if let Some(source) = &job.spec.cubes {
        cubes_digest = match pin(job, (source, &status.cubes_digest), cubes, hub).await? {
            Ok(digest) => Some(digest),
            Err(Staging::Staged(digest)) => return Ok(Observation::CubesStaged(digest)),
            Err(staging) => return Ok(Observation::Staging(staging)),
        };
    }
    let input = match pin(job, (&job.spec.formula, &status.formula_digest), formulas, hub).await? {
        Ok(digest) => digest,
        Err(staging) => return Ok(Observation::Staging(staging)),
    };
    let spec = JobSpec {
        namespace,
        submitter: lifetime::submitter(job),
        group: job.spec.peer_group.clone(),
        application: context.application.solver.name.into(),
        params: (context.application.solver.params)(&job.spec).into(),
        input,
        auxiliary: cubes_digest,
        created: job.creation_timestamp().map_or(0, |time| time.0.as_second()),
        ran_before: Duration::from_secs(status.running_seconds.unsigned_abs()),
    };
    let policy = Policy {
        priority: job.spec.priority,
        max_peers: job.spec.max_peers.map(|peers| peers as usize),
        suspended: job.spec.suspend,
        outlasts_failures: false,
        deadline: job.spec.active_deadline_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs())),
    };
    context.hub.submit(&id, spec, policy);
    Ok(context.hub.job(&id).map_or(Observation::Staging(Staging::Staged(input)), |report| {
        let statistics = (context.application.statistics)(&report.progress);
        let verdict = match &report.phase {
            Phase::Finished(Ending::Succeeded { verdict, .. }) => {
                Some((context.application.verdict)(verdict))
            }
            _ => None,
        };
        Observation::Submitted(report.into(), statistics, verdict)
    }))
}
