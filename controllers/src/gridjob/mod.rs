//! The `GridJob` controller: gathers each job's files and modules, hands the job to the hub, and reports back.

mod images;
mod materials;
mod status;

use std::sync::Arc;

use covey_api::{GridJob, JobPhase, JobReason};
use covey_hub::{Change, FlowSpec, Hub};
use covey_jobs::{EarlierResults, Materials, Solver, SubmitError};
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

pub use self::status::summarise;
use self::{materials::Gatherer, status::Observation};
use crate::{
    lease::Leases,
    lifetime::{self, InlineBytes, PERIOD, job_id},
    stager::{AllowedHosts, Finding},
    writer::{self, Writer},
};

struct Context {
    client: Client,
    hub: Hub,
    solver: Solver,
    forbidden_imports: Vec<String>,
    gatherer: Gatherer,
    jobs: Store<GridJob>,
    leases: Leases,
    writer: Writer,
}

pub(crate) async fn run(
    client: Client,
    hub: Hub,
    solver: Solver,
    (hosts, registries, forbidden_imports): (AllowedHosts, AllowedHosts, Vec<String>),
    (store, jobs): (
        Store<GridJob>,
        impl Stream<Item = watcher::Result<watcher::Event<GridJob>>> + Send + 'static,
    ),
) {
    let (deleted, known) = (Arc::new(Notify::new()), store.clone());
    let changed = crate::watch::hub_changes(&hub)
        .flat_map(move |change| futures::stream::iter(affected(&known, &change)));
    let gatherer = Gatherer::new(client.clone(), hub.clone(), hosts, registries);
    let context = Arc::new(Context {
        writer: Writer::new(client.clone()),
        client,
        hub,
        solver,
        forbidden_imports,
        gatherer,
        jobs: store.clone(),
        leases: Leases::default(),
    });
    let retry = |_, error: &kube::Error, _| {
        tracing::warn!(%error, "cannot reconcile a GridJob");
        Action::requeue(PERIOD * 2)
    };
    let controller = Controller::for_stream(
        lifetime::noting_deletions(jobs, deleted.clone()).applied_objects(),
        store.clone(),
    )
    .with_config(controller::Config::default().concurrency(32))
    .reconcile_on(changed)
    .run(reconcile, retry, context.clone());
    let cancelling = lifetime::cancel_orphans(
        &store,
        &deleted,
        || [context.hub.flow_ids(), context.gatherer.job_ids(), context.leases.job_ids()].concat(),
        |id| {
            context.hub.remove_flow(id);
            context.gatherer.forget(id);
            context.leases.forget(id);
        },
    );
    tokio::join!(controller.for_each(|_| async {}), cancelling);
}

fn affected(store: &Store<GridJob>, change: &Change) -> Vec<ObjectRef<GridJob>> {
    // A step's id starts with its job's.
    let (uid, bundle) = match change {
        Change::Job(id) => (id.to_string().split('.').next().map(String::from), None),
        Change::Blob(digest) => (None, Some(digest.to_string())),
        Change::Peer(_) => return Vec::new(),
    };
    let concerns = |job: &GridJob| job.metadata.uid == uid || (bundle.is_some() && job.spec.bundle == bundle);
    store.state().iter().filter(|job| concerns(job)).map(|job| ObjectRef::from_obj(&**job)).collect()
}

async fn reconcile(job: Arc<GridJob>, context: Arc<Context>) -> Result<Action, kube::Error> {
    if job.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let api = Api::<GridJob>::namespaced(context.client.clone(), &job.namespace().unwrap_or_default());
    let old = job.status.clone().unwrap_or_default();
    if status::is_settled(&job) {
        let expiry = lifetime::expiry(old.completion_time.as_ref(), job.spec.ttl_seconds_after_finished);
        return lifetime::expire(&api, &job, expiry).await;
    }
    if context.leases.has_lapsed(&*job) {
        return lifetime::expire(&api, &job, Some(Timestamp::UNIX_EPOCH)).await;
    }
    let new = status::decide(&job, observe(&job, &context).await?, writer::now(), covey_link::random_secret);
    let inline = InlineBytes::count(
        &*job,
        &context.jobs,
        |job| job.spec.files.iter().flat_map(|file| &file.inline).map(String::len).sum(),
        |job| job.status.as_ref().is_some_and(|status| status.phase == JobPhase::Running),
    );
    let interval = lifetime::progress_interval(context.hub.running_jobs(), inline, new.running_seconds);
    if status::is_worth_writing(&old, &new, interval) {
        let updated = GridJob { status: Some(new.clone()), ..(*job).clone() };
        if context.writer.write_status(&api, &updated).await? && old.reason != new.reason {
            context.writer.announce(&updated, status::explain(&new), new.phase == JobPhase::Failed).await;
        }
    }
    Ok(Action::requeue(PERIOD))
}

/// Submits the job to the hub if its inputs are ready, and returns what is known of it.
async fn observe(job: &GridJob, context: &Context) -> Result<Observation, kube::Error> {
    let (id, hub) = (job_id(job), &context.hub);
    if hub.flow(&id).is_none() {
        let mut materials = match context.gatherer.gather(job).await? {
            Ok(materials) => Materials {
                solver: Some(context.solver),
                forbidden_imports: context.forbidden_imports.clone(),
                ..materials
            },
            Err(obstacle) => return Ok(obstacle),
        };
        if let Some(name) = &job.spec.reuse {
            let jobs =
                Api::<GridJob>::namespaced(context.client.clone(), &job.namespace().unwrap_or_default());
            match jobs.get_opt(name).await? {
                Some(earlier) => match EarlierResults::read(hub, &job_id(&earlier)).await {
                    Ok(results) => materials.earlier = results,
                    Err(error) => {
                        let why = format!("cannot read the results of {name:?}: {error}");
                        return Ok(Observation::Waiting(Finding::new(JobReason::Preparing, why)));
                    }
                },
                // A job that the hub has lost starts again, though the earlier one is gone by now.
                None if job.status.as_ref().is_some_and(|status| status.start_time.is_some()) => {}
                None => {
                    let why = format!("this namespace has no GridJob {name:?} to reuse");
                    return Ok(Observation::Failed(Finding::new(JobReason::BadSpec, why)));
                }
            }
        }
        let flow = FlowSpec {
            namespace: job.namespace().unwrap_or_default(),
            submitter: lifetime::submitter(job),
            group: job.spec.peer_group.clone(),
            created: job.creation_timestamp().map_or(0, |time| time.0.as_second()),
        };
        match covey_jobs::submit(hub, &id, flow, &job.spec, materials).await {
            Ok(_) => context.gatherer.forget(&id),
            Err(SubmitError::BadSpec(why)) => {
                return Ok(Observation::Failed(Finding::new(JobReason::BadSpec, why)));
            }
            Err(SubmitError::Hub(error)) => {
                return Ok(Observation::Waiting(Finding::new(JobReason::Preparing, error.to_string())));
            }
            Err(SubmitError::Missing) => return Ok(materials::not_uploaded()),
        }
    }
    hub.steer_flow(&id, covey_jobs::policy(&job.spec), job.spec.retry.unsigned_abs());
    Ok(hub.flow(&id).map_or_else(materials::not_uploaded, Observation::Submitted))
}
