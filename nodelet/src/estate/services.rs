//! Putting modules' calls through to each other, across sandboxes and machines.

use std::{collections::BTreeMap, sync::MutexGuard, time::Duration};

use covey_core::isolation::NAMESPACE_LABEL;
use covey_proto::v1::Placed;
use futures::{StreamExt, stream::BoxStream};
use tokio::{
    io::copy_bidirectional,
    net::UnixStream,
    time::{sleep, timeout},
};

use super::{Estate, check::label};
use crate::linux::Doorway;

/// How long a call waits for its service, which may be starting or moving.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);
/// A module's further calls wait until one ends.
const MAX_CALLS: usize = 256;

pub(super) struct Provider {
    namespace: String,
    /// Each service, and whether other namespaces may call it.
    services: BTreeMap<String, bool>,
    doorway: Doorway,
}

/// Withdraws a module's services when it is dropped.
pub(super) struct Listing(Estate, String);

impl Drop for Listing {
    fn drop(&mut self) {
        self.0.providers().remove(&self.1);
    }
}

impl Estate {
    pub(super) fn list(&self, placed: &Placed, doorway: Doorway) -> Listing {
        let services = placed.module.iter().flat_map(|module| module.provides.clone()).collect();
        let key = format!("{}.{:x}", placed.id, fastrand::u64(..));
        self.providers().insert(
            key.clone(),
            Provider { namespace: label(placed, NAMESPACE_LABEL).into(), services, doorway },
        );
        Listing(self.clone(), key)
    }

    /// A call that finds no service is closed.
    pub(super) async fn put_through(&self, caller: &Placed, calls: BoxStream<'static, (String, UnixStream)>) {
        let call = |(name, mut socket): (String, UnixStream)| async move {
            if let Ok(mut service) =
                timeout(PATIENCE, self.reach(label(caller, NAMESPACE_LABEL), &name)).await
            {
                copy_bidirectional(&mut socket, &mut service).await.ok();
            }
        };
        calls.for_each_concurrent(MAX_CALLS, call).await;
    }

    async fn reach(&self, own: &str, name: &str) -> UnixStream {
        let (service, namespace) = name.split_once('.').unwrap_or((name, own));
        let serves = |it: &&Provider| {
            it.namespace == namespace
                && it.services.get(service).is_some_and(|public| *public || namespace == own)
        };
        loop {
            let doorways: Vec<_> =
                self.providers().values().filter(serves).map(|it| it.doorway.clone()).collect();
            for doorway in doorways {
                if let Ok(socket) = doorway(service.into()).await {
                    return socket;
                }
            }
            sleep(RETRY).await;
        }
    }

    fn providers(&self) -> MutexGuard<'_, BTreeMap<String, Provider>> {
        self.providers.lock().expect("a panic ends the process")
    }
}
