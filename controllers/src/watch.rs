//! The events that wake the reconcilers: changes of resources in Kubernetes, and changes in the hub.

use std::{fmt::Debug, time::Duration};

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
use serde::de::DeserializeOwned;
use tokio::sync::broadcast::error::RecvError;

/// How long after a failover the hub's view may be incomplete, since peers are still reconnecting.
pub(crate) const FAILOVER_GRACE: Duration = Duration::from_secs(10);

/// Watches all objects of a kind. The store is up to date with each event that the stream has yielded.
pub(crate) fn watch<K>(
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

/// A slow reader misses some changes. That is harmless, since every reconciler also runs periodically.
pub(crate) fn hub_changes(hub: &Hub) -> impl Stream<Item = Change> + Send + 'static {
    let next = async |mut changes: tokio::sync::broadcast::Receiver<Change>| loop {
        match changes.recv().await {
            Ok(change) => return Some((change, changes)),
            Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => return None,
        }
    };
    futures::stream::unfold(hub.changes(), next).boxed()
}
