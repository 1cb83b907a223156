//! The reconcilers. Each works out a status in a pure function, and writes it only if it changed.

mod authorizer;
mod bootstrap;
mod peer;
mod satjob;
mod writer;

use std::fmt::Debug;

pub use authorizer::{ClusterAuthorizer, resource_name};
pub use bootstrap::{BootstrapError, load_authority, load_roster, publish};
use covey_hub::{Change, Hub};
use futures::{Stream, StreamExt, TryStreamExt};
use kube::{
    Api, Client, Resource,
    runtime::{
        WatchStreamExt,
        reflector::{self, Store},
        watcher,
    },
};
pub use satjob::{AllowedHosts, SatApplication};
use serde::de::DeserializeOwned;
use tokio::sync::broadcast::error::RecvError;

/// Runs the controllers for as long as the future is polled.
pub async fn run(client: Client, hub: Hub, application: SatApplication, hosts: AllowedHosts) {
    tokio::join!(peer::run(client.clone(), hub.clone()), satjob::run(client, hub, application, hosts));
}

/// Watches all objects of a kind. `changed` is called when the store has changed and is complete.
fn watch_all<K>(
    client: Client,
    changed: impl Fn(&Store<K>, &watcher::Event<K>) + Send + 'static,
) -> (Store<K>, impl Stream<Item = Result<K, watcher::Error>> + Send + 'static)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let seen = store.clone();
    let events = watcher(Api::all(client), watcher::Config::default())
        .default_backoff()
        .modify(|object: &mut K| object.meta_mut().managed_fields = None)
        .reflect(writer)
        .inspect_err(|error| tracing::warn!(%error, kind = %K::kind(&()), "the watch failed"))
        .inspect_ok(move |event| {
            if !matches!(event, watcher::Event::Init | watcher::Event::InitApply(_)) {
                changed(&seen, event);
            }
        });
    (store, events.applied_objects())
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
