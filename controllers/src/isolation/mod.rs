//! The isolation controller: deploys `Module`s, and places them and jobs' workers as the constraints demand.

mod atlas;
mod catalogue;
mod problem;
mod record;
mod round;
mod status;

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc},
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
    atlas::Atlas,
    catalogue::Catalogue,
    round::{Round, Worker},
    status::{Findings, version},
};
use crate::{
    GATHERING,
    lifetime::job_id,
    registry::Registry,
    stager::{AllowedHosts, Stager},
    summary,
};

/// How often a round is played though nothing was seen to change.
const PERIOD: Duration = Duration::from_secs(1);

pub(crate) async fn run(
    client: &Client,
    registry: &Registry,
    operator: &str,
    (application, jobs, flows): (&str, &Store<SatJob>, &Store<GridJob>),
    operations: &Store<PeerOperation>,
    hosts: AllowedHosts,
) {
    let (hub, changed, (deleted, deletions)) = (&registry.hub, Notify::new(), mpsc::channel());
    let (modules, module_events) = crate::watch::<Module>(client.clone());
    let (constraints, constraint_events) = crate::watch::<IsolationConstraint>(client.clone());
    let (plans, plan_events) = crate::watch::<IsolationPlan>(client.clone());
    let plan_events = plan_events.map_ok(move |event| {
        if let Event::Delete(plan) = event {
            deleted.send(plan.name_any()).ok();
        }
    });
    let events = [
        module_events.map(drop).boxed(),
        constraint_events.map(drop).boxed(),
        plan_events.map(drop).boxed(),
        crate::hub_changes(hub).map(drop).boxed(),
    ];
    let (findings, wanted) = (watch::Sender::<Option<Findings>>::default(), watch::Sender::default());

    let planning = async {
        let (changed, deletions) = (&changed, deletions);
        tokio::try_join!(
            modules.wait_until_ready(),
            constraints.wait_until_ready(),
            plans.wait_until_ready(),
            jobs.wait_until_ready(),
            flows.wait_until_ready(),
            operations.wait_until_ready()
        )
        .ok();
        let mut atlas = Atlas::new(
            plans.state().iter().map(|plan| (plan.name_any(), plan.spec.clone().into())).collect(),
        );
        let mut catalogue = Catalogue::new(
            Stager::new(client.clone(), hub.clone(), hosts, "covey module upload"),
            hub.clone(),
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
                deletions.try_iter().for_each(|name| _ = atlas.plans.remove(&name));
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
                    is_new_leader: began.elapsed() < GATHERING,
                };
                findings.send_replace(Some(round.play(&mut atlas, &mut sent).await));
                wanted.send_replace(Some(atlas.plans.clone()));
            }
            // Changes come in floods on a large grid, where rounds are long.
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

/// In the order of their ids, which the name of a plan depends on.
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
