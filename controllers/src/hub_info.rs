//! Telling users where the hub is, through the ConfigMap `covey-hub`.
//!
//! Every namespace gets a copy, which Covey's roles can read wherever they are bound. One copy for all would need a
//! binding to `system:authenticated`, and managed clusters refuse that.

use std::{convert::Infallible, pin::pin, time::Duration};

use covey_api::access::HubInfo;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use crate::rate_limit::RateLimit;

/// How long a copy that somebody has deleted stays away.
const RESYNC: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(2);
const RETRY_NAMESPACE: Duration = Duration::from_secs(30);
const WRITES_PER_SECOND: u32 = 25;

pub(crate) async fn publish(client: &Client, namespace: &str, info: &HubInfo) -> Result<(), kube::Error> {
    let (maps, map) = (Api::<ConfigMap>::namespaced(client.clone(), namespace), info.to_config_map());
    maps.patch(HubInfo::NAME, &PatchParams::apply("covey").force(), &Patch::Apply(map)).await.map(drop)
}

/// Keeps the copies equal to the latest `info`.
pub(crate) async fn keep_copies(client: &Client, mut info: watch::Receiver<Option<HubInfo>>) -> Infallible {
    loop {
        let latest = info.borrow_and_update().clone();
        let copy = async {
            let Some(latest) = latest else { return std::future::pending().await };
            if let Err(error) = copy_to_all(client, &latest).await {
                tracing::warn!(%error, "cannot publish the hub's addresses in every namespace");
            }
            sleep(RETRY).await;
        };
        tokio::select! {
            () = copy => {}
            Ok(()) = info.changed() => {}
        }
    }
}

/// It goes on with the namespaces that are made later, until it is time for another round.
async fn copy_to_all(client: &Client, info: &HubInfo) -> anyhow::Result<()> {
    let mut namespaces =
        pin!(watcher(Api::<Namespace>::all(client.clone()), Default::default()).applied_objects());
    let rate_limit = RateLimit::new(WRITES_PER_SECOND, WRITES_PER_SECOND);
    let mut next_round = Instant::now() + RESYNC;
    while let Ok(next) = timeout_at(next_round, namespaces.try_next()).await
        && let Some(namespace) = next?
    {
        let name = namespace.name_any();
        if name == HubInfo::NAMESPACE || namespace.metadata.deletion_timestamp.is_some() {
            continue;
        }
        rate_limit.wait(1).await;
        if let Err(error) = publish(client, &name, info).await {
            tracing::info!(namespace = name, %error, "cannot publish the hub's addresses there");
            // A managed cluster keeps some namespaces to itself, and trying again soon would not help there.
            if !matches!(error, kube::Error::Api(status) if status.code < 500) {
                next_round = next_round.min(Instant::now() + RETRY_NAMESPACE);
            }
        }
    }
    Ok(())
}
