//! The reconcilers. Each works out a status in a pure function, and writes it only if it changed.

mod aggregation;
mod authorizer;
mod bootstrap;
mod gridjob;
mod group;
mod isolation;
mod lifetime;
mod operation;
mod pace;
mod peer;
mod registry;
mod roster;
mod satjob;
mod stager;
mod summary;
mod tokens;
mod waiting;
mod writer;

use std::{fmt::Debug, time::Duration};

pub use authorizer::{ClusterAuthorizer, resource_name};
pub use bootstrap::{BootstrapError, load_authority, load_roster, publish};
use covey_hub::{Change, Hub};
use futures::{Stream, StreamExt, TryStreamExt};
pub use gridjob::summarise;
pub use isolation::{Problem, Unit};
use kube::{
    Api, Client, Resource,
    runtime::{
        WatchStreamExt,
        reflector::{self, Store},
        watcher,
    },
};
pub use satjob::{LEASE, LEASE_ANNOTATION, OUTSIDE_CUBES, SatApplication};
use serde::de::DeserializeOwned;
pub use stager::AllowedHosts;
pub use tokens::keep_pod_token;
use tokio::sync::broadcast::error::RecvError;

/// How long a new leader takes to have its peers back, and its jobs running.
const GATHERING: Duration = Duration::from_secs(10);

/// Runs the controllers for as long as the future is polled. `operator` is the operator's namespace.
pub async fn run(client: Client, hub: Hub, operator: &str, application: SatApplication, hosts: AllowedHosts) {
    let (registry, peers) = registry::Registry::start(&client, hub.clone());
    let (jobs, job_events) = watch(client.clone());
    let (flows, flow_events) = watch(client.clone());
    let (operations, operation_events) = watch(client.clone());
    tokio::join!(
        operation_events.for_each(async |_| ()),
        operation::run(&client, &registry, &operations),
        peer::run(client.clone(), registry.clone(), peers),
        summary::run(&client, &registry.groups, |it| Some(group::decide_group(
            it,
            registry.known().groups.as_ref()?,
            &registry
        ))),
        summary::run(&client, &registry.topologies, |it| registry
            .known()
            .groups
            .as_ref()
            .map(|_| group::decide_topology(it, &registry))),
        summary::run(&client, &registry.aggregations, |it| Some(aggregation::decide(
            it,
            registry.known().groups.as_ref()?,
            &registry
        ))),
        isolation::run(
            &client,
            &registry,
            operator,
            (application.solver.name, &jobs, &flows),
            &operations,
            hosts.clone()
        ),
        gridjob::run(
            client.clone(),
            hub.clone(),
            application.solver,
            hosts.clone(),
            (flows.clone(), flow_events)
        ),
        satjob::run(client.clone(), hub.clone(), application, hosts.clone(), (jobs.clone(), job_events)),
    );
}

/// Watches all objects of a kind. The store is up to date with each event that the stream has yielded.
fn watch<K>(
    client: Client,
) -> (Store<K>, impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send + 'static)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let events = watcher(Api::all(client), watcher::Config::default())
        .default_backoff()
        .modify(|object: &mut K| object.meta_mut().managed_fields = None)
        .reflect(writer)
        .inspect_err(|error| tracing::warn!(%error, kind = %K::kind(&()), "the watch failed"));
    (store, events)
}

/// The hub's changes. Those missed are made up for by the reconcilers' own periods.
fn hub_changes(hub: &Hub) -> impl Stream<Item = Change> + Send + 'static {
    let next = async |mut changes: tokio::sync::broadcast::Receiver<Change>| loop {
        match changes.recv().await {
            Ok(change) => return Some((change, changes)),
            Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => return None,
        }
    };
    futures::stream::unfold(hub.changes(), next).boxed()
}
