//! One term of a replica: from taking a lease in etcd to losing it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use covey_api::access::HubInfo;
use covey_core::tracker::RECONNECT;
use covey_hub::{Hub, LedgerError, Members, Replica};
use covey_link::Authority;
use covey_store::{Blobs, Bucket, Durability};
use kube::Client;
use tokio::{
    net::TcpListener,
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    addresses::own_addresses,
    config::Config,
    metrics::{Monitor, Role},
};
use crate::{authorizer::ClusterAuthorizer, bootstrap, hub_info, reconcilers, tokens};

/// How often the leader looks for new replicas.
const PERIOD: Duration = Duration::from_secs(1);
/// How long a replica that is ending waits for etcd.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Term<'a> {
    config: &'a Config,
    client: Client,
    authority: Authority,
    monitor: &'a Monitor,
    etcd: Members,
    replica: Replica,
    listener: Option<TcpListener>,
}

impl<'a> Term<'a> {
    pub async fn begin(config: &'a Config, client: Client, monitor: &'a Monitor) -> Result<Self> {
        // Fails early if the cluster lacks the resource definitions.
        bootstrap::load_roster(&client).await?;
        let etcd = config.etcd.members(&client, &config.namespace).await?;
        // A full etcd would refuse the lease, and Kubernetes's writes too if it shares this etcd.
        covey_hub::reclaim_if_full(&etcd).await.ok();
        let authority = bootstrap::load_authority(&client, &config.namespace).await?;
        // A replica that could not store blobs must not come to lead.
        match &config.s3 {
            Some(url) => async { Bucket::new(url)?.check().await }
                .await
                .with_context(|| format!("cannot use {url}"))?,
            None => drop(Blobs::open(&config.blobs, Durability::Synced)?),
        }
        let listener = TcpListener::bind(config.listen)
            .await
            .with_context(|| format!("cannot listen on {}", config.listen))?;
        let advertised = match &config.advertise[..] {
            [] => own_addresses(listener.local_addr()?, &config.host_name)?,
            given => given.into(),
        };
        let replica = Replica::register(etcd.clone(), &advertised).await?;
        config.etcd.mark_founded(&client, &config.namespace).await?;
        monitor.set(Role::Standby);
        Ok(Self { config, client, authority, monitor, etcd, replica, listener: Some(listener) })
    }

    /// Stands by and then leads. Returns `Ok` only if it was told to stop.
    pub async fn serve(mut self, stop: CancellationToken) -> Result<()> {
        let (replica, mut hub) = (self.replica.clone(), None);
        let outcome = tokio::select! {
            Err(error) = self.stand_by_and_lead(&mut hub) => Err(error),
            () = replica.keep_alive() => Err(anyhow!("this replica lost its lease in etcd")),
            () = stop.cancelled() => Ok(()),
        };
        if let Some(hub) = hub.filter(|_| outcome.is_ok()) {
            timeout(SHUTDOWN_TIMEOUT, hub.flush()).await.ok();
        }
        timeout(SHUTDOWN_TIMEOUT, replica.resign()).await.ok();
        if stop.is_cancelled() { Ok(()) } else { outcome }
    }

    async fn stand_by_and_lead(&mut self, started: &mut Option<Hub>) -> Result<Infallible> {
        let listener = self.listener.take().context("a term leads once")?;
        let own = own_addresses(listener.local_addr()?, &self.config.host_name)?;
        let ledger = covey_hub::stand_by(&self.replica, &listener, &own).await;
        tracing::info!(address = %listener.local_addr()?, epoch = ledger.epoch(), "leading");
        let blobs = match &self.config.s3 {
            Some(url) => Blobs::in_bucket(&self.config.blobs, Bucket::new(url)?).await?,
            None => Blobs::open(&self.config.blobs, Durability::Synced)?,
        };
        blobs.clear_partial()?;
        let config = covey_hub::Config {
            identity: self.authority.issue_hub_identity()?,
            blobs,
            ledger,
            authorizer: Box::new(ClusterAuthorizer::new(
                self.client.clone(),
                &self.config.namespace,
                self.config.api_server.clone(),
            )),
            launcher: Arc::new(self.config.launcher.clone()),
            roster: bootstrap::load_roster(&self.client).await?,
            probing: true,
            reconnect: RECONNECT,
            keep_blobs: Some(self.config.keep_blobs),
            proof_log_quota: self.config.proof_quota,
            accounting: Some(covey_hub::unix_time),
        };
        let hub = &*started.insert(Hub::start(config, listener).await?);
        self.monitor.set(Role::Leader(hub.clone()));
        tokio::spawn(covey_hub::keep_within_quota(self.etcd.clone()));
        let Config { namespace, application, allowed_hosts, allowed_registries, forbidden_imports, .. } =
            self.config;
        let published = watch::Sender::new(None);
        tokio::select! {
            () = reconcilers::run(self.client.clone(), hub.clone(), namespace, *application, [allowed_hosts.clone(), allowed_registries.clone()], forbidden_imports) => bail!("the controllers stopped"),
            never = self.keep_publishing(hub, &published) => match never {},
            never = hub_info::keep_copies(&self.client, published.subscribe()) => match never {},
            () = hub.deposed() => Err(LedgerError::Deposed.into()),
        }
    }

    async fn publish(&self, addresses: &[String]) -> Result<HubInfo> {
        let info = HubInfo {
            addresses: addresses.into(),
            authority: self.authority.pin(),
            namespace: self.config.namespace.clone(),
        };
        hub_info::publish(&self.client, HubInfo::NAMESPACE, &info).await?;
        if let Some(address) = self.config.pod_token_address.clone() {
            tokens::keep_pod_token(&self.client, HubInfo { addresses: vec![address], ..info.clone() })
                .await?;
        }
        Ok(info)
    }

    /// Tells peers and users where the replicas are.
    async fn keep_publishing(&self, hub: &Hub, published: &watch::Sender<Option<HubInfo>>) -> Infallible {
        loop {
            if let Ok(addresses) = self.replica.addresses().await
                && !addresses.is_empty()
                && published.borrow().as_ref().is_none_or(|info| info.addresses != addresses)
            {
                hub.set_addresses(addresses.clone());
                match self.publish(&addresses).await {
                    Ok(info) => _ = published.send_replace(Some(info)),
                    Err(error) => tracing::warn!(%error, "cannot publish the hub's addresses"),
                }
            }
            sleep(PERIOD).await;
        }
    }
}
