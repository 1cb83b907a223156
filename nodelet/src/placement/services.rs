//! Connecting modules to each other's services, across sandboxes and virtual machines.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use covey_core::isolation::NAMESPACE_LABEL;
use covey_host::ServiceConnector;
use covey_platform::stream::AsyncStream;
use covey_proto::v1::Placed;
use futures::{StreamExt, stream::BoxStream};
use tokio::{
    io::copy_bidirectional,
    time::{sleep, timeout},
};

use super::check::label;

/// How long a call waits for its service, which may be starting or moving.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);
/// The most calls that a module may have open. Further ones wait until one ends.
const MAX_CALLS: usize = 256;

/// A running module that provides services.
struct Provider {
    namespace: String,
    /// Each service, and whether other namespaces may call it.
    services: BTreeMap<String, bool>,
    connector: ServiceConnector,
}

#[derive(Clone, Default)]
pub(super) struct ServiceRouter(Arc<Mutex<BTreeMap<String, Provider>>>);

/// Dropping it withdraws a module's services.
pub(super) struct Registration {
    router: ServiceRouter,
    key: String,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.router.providers().remove(&self.key);
    }
}

impl ServiceRouter {
    pub fn register(&self, placed: &Placed, connector: ServiceConnector) -> Registration {
        let services = placed.module.iter().flat_map(|module| module.provides.clone()).collect();
        let provider = Provider { namespace: label(placed, NAMESPACE_LABEL).into(), services, connector };
        let key = format!("{}.{:x}", placed.id, fastrand::u64(..));
        self.providers().insert(key.clone(), provider);
        Registration { router: self.clone(), key }
    }

    /// Connects each of a module's calls to the service that it names. A call that finds no service is closed.
    pub async fn route_calls(&self, caller: &Placed, calls: BoxStream<'static, (String, AsyncStream)>) {
        let route = |(name, mut socket): (String, AsyncStream)| async move {
            let connecting = self.connect(label(caller, NAMESPACE_LABEL), &name);
            if let Ok(mut service) = timeout(CONNECT_TIMEOUT, connecting).await {
                copy_bidirectional(&mut socket, &mut service).await.ok();
            }
        };
        calls.for_each_concurrent(MAX_CALLS, route).await;
    }

    /// Keeps trying until a provider answers. `name` is `SERVICE` or `SERVICE.NAMESPACE`.
    async fn connect(&self, callers_namespace: &str, name: &str) -> AsyncStream {
        let (service, namespace) = name.split_once('.').unwrap_or((name, callers_namespace));
        let serves = |it: &&Provider| {
            it.namespace == namespace
                && it.services.get(service).is_some_and(|public| *public || namespace == callers_namespace)
        };
        loop {
            let connectors: Vec<_> =
                self.providers().values().filter(serves).map(|it| it.connector.clone()).collect();
            for connector in connectors {
                if let Ok(socket) = connector(service.into()).await {
                    return socket;
                }
            }
            sleep(RETRY).await;
        }
    }

    fn providers(&self) -> MutexGuard<'_, BTreeMap<String, Provider>> {
        self.0.lock().expect("a panic ends the process")
    }
}
