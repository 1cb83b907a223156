//! The isolation controller: deploys `Module`s, and places them and jobs' workers as the constraints demand.

mod catalogue;
mod plan_cache;
mod problem;
mod record;
mod round;
mod status;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use covey_api::{GridJob, IsolationConstraint, IsolationPlan, Module, PeerOperation, SatJob};
use covey_hub::Hub;
use covey_proto::RUNNER;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Client, ResourceExt,
    runtime::{reflector::Store, watcher::Event},
};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

pub use self::problem::{Problem, Unit};
use self::{
    catalogue::Catalogue,
    plan_cache::PlanCache,
    round::{Round, Worker},
    status::{Findings, version},
};
use crate::{
    lifetime::job_id,
    registry::Registry,
    stager::{AllowedHosts, Stager},
    summary,
    watch::FAILOVER_GRACE,
};

/// How often a round runs when no change was seen.
const PERIOD: Duration = Duration::from_secs(1);

pub(crate) async fn run(
    client: &Client,
    registry: &Registry,
    operator: &str,
    (application, jobs, flows): (&str, &Store<SatJob>, &Store<GridJob>),
    operations: &Store<PeerOperation>,
    (hosts, forbidden_imports): (AllowedHosts, Vec<String>),
) {
    let (hub, changed) = (&registry.hub, Notify::new());
    // The plans that were deleted since the last round, which are to be made afresh.
    let deletions = Mutex::new(BTreeSet::new());
    let deleted = || deletions.lock().expect("a panic ends the process");
    let (modules, module_events) = crate::watch::watch::<Module>(client.clone());
    let (constraints, constraint_events) = crate::watch::watch::<IsolationConstraint>(client.clone());
    let (plans, plan_events) = crate::watch::watch::<IsolationPlan>(client.clone());
    let plan_events = plan_events.map_ok(|event| {
        if let Event::Delete(plan) = event {
            deleted().insert(plan.name_any());
        }
    });
    let events = [
        module_events.map(drop).boxed(),
        constraint_events.map(drop).boxed(),
        plan_events.map(drop).boxed(),
        crate::watch::hub_changes(hub).map(drop).boxed(),
    ];
    let (findings, wanted) = (watch::Sender::<Option<Findings>>::default(), watch::Sender::default());

    let planning = async {
        tokio::try_join!(
            modules.wait_until_ready(),
            constraints.wait_until_ready(),
            plans.wait_until_ready(),
            jobs.wait_until_ready(),
            flows.wait_until_ready(),
            operations.wait_until_ready()
        )
        .ok();
        let mut cache = PlanCache::new(
            plans.state().iter().map(|plan| (plan.name_any(), plan.spec.clone().into())).collect(),
        );
        let mut catalogue = Catalogue::new(
            Stager::new(client.clone(), hub.clone(), hosts, "covey module upload"),
            hub.clone(),
            forbidden_imports,
        );
        let (mut sent, mut retried, began) = (BTreeMap::new(), Instant::now(), Instant::now());
        loop {
            let (start, known) = (Instant::now(), registry.known().clone());
            if let Some(groups) = &known.groups {
                let modules: Vec<_> = modules
                    .state()
                    .into_iter()
                    .filter(|it| it.metadata.deletion_timestamp.is_none())
                    .collect();
                let retry = retried.elapsed() >= PERIOD;
                retried = if retry { start } else { retried };
                catalogue.update(&modules, retry).await;
                for name in std::mem::take(&mut *deleted()) {
                    cache.plans.remove(&name);
                }
                let (constraints, workers) =
                    (&constraints.state(), &workers(hub, application, &jobs.state(), &flows.state()));
                let round = Round {
                    hub,
                    operator,
                    groups,
                    names: &known.names,
                    catalogue: &catalogue,
                    modules: &modules,
                    constraints,
                    workers,
                    called: &crate::operation::called_modules(&operations.state()),
                    is_new_leader: began.elapsed() < FAILOVER_GRACE,
                };
                findings.send_replace(Some(round.run(&mut cache, &mut sent).await));
                wanted.send_replace(Some(cache.plans.clone()));
            }
            // A large grid has many changes and long rounds, so the pause grows with the length of the round.
            sleep((start.elapsed() * 20).min(PERIOD)).await;
            timeout(PERIOD, changed.notified()).await.ok();
        }
    };
    tokio::join!(
        stream::select_all(events).for_each(async |()| changed.notify_one()),
        planning,
        record::run(client.clone(), &plans, wanted.subscribe()),
        summary::run(client, &modules, |module| findings
            .borrow()
            .as_ref()?
            .modules
            .get(&version(module))
            .cloned()),
        summary::run(client, &constraints, |constraint| findings.borrow().as_ref()?.constraint(constraint)),
        summary::run(client, &plans, |plan| Some(findings.borrow().as_ref()?.plan(plan))),
    );
}

/// The hub's unfinished jobs. They are sorted by id, since the name of a plan depends on their order.
fn workers(hub: &Hub, application: &str, jobs: &[Arc<SatJob>], flows: &[Arc<GridJob>]) -> Vec<Worker> {
    let jobs = BTreeMap::from_iter(jobs.iter().map(|job| (job_id(&**job), &**job)));
    let flows = BTreeMap::from_iter(flows.iter().map(|job| (job_id(&**job), &**job)));
    let worker = |(id, is_running)| {
        let solver = jobs.get(&id).map(|job| (Unit::worker(*job, application), &job.spec.peer_group));
        let (unit, group) = solver
            .or_else(|| flows.get(&id).map(|job| (Unit::worker(*job, RUNNER), &job.spec.peer_group)))?;
        Some(Worker { unit, group: group.clone(), is_running })
    };
    BTreeMap::from_iter(hub.live_jobs()).into_iter().filter_map(worker).collect()
}
