//! `covey control-plane`: the hub and the controllers in one process.
//!
//! A replica's life is a series of terms. In each it takes a lease, stands by until it can lead, and
//! leads until the lease is lost. Each term has a runtime of its own, so nothing of a lost one lives on.

use std::{
    convert::Infallible,
    fs,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use covey_api::access::{DEFAULT_NAMESPACE, HubInfo};
use covey_controllers::{AllowedHosts, ClusterAuthorizer};
use covey_core::tracker::RECONNECT;
use covey_hub::{EtcdTls, Hub, HubError, LedgerError, Replica};
use covey_link::Authority;
use covey_store::{Blobs, Bucket, Durability};
use kube::Client;
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    join::host_name,
    kubernetes::Access,
    metrics::{Monitor, Role},
    output, process, sat,
};

/// How often the leader looks for new replicas, and how long a replica rests between terms.
const PERIOD: Duration = Duration::from_secs(1);
/// How long a replica that is ending waits for etcd.
const FAREWELL: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Holds the grid's authority and join tokens [default: covey-system]")))]
pub struct Args {
    /// Where the hub listens
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7447")]
    listen: SocketAddr,
    #[command(flatten)]
    options: Options,
    /// Serve /metrics, /healthz and /readyz here, over plain HTTP
    #[arg(long, value_name = "IP:PORT")]
    metrics: Option<SocketAddr>,
    /// The folder for formulas and results. Replicas must share it, unless --s3 makes it a cache
    #[arg(long, value_name = "D")]
    blobs: PathBuf,
    /// Keep blobs at s3://BUCKET/PREFIX. The AWS_* variables give the endpoint and the credentials
    #[arg(long, value_name = "URL")]
    s3: Option<String>,
    /// Wait for Kubernetes, etcd and S3 at the start too, as a pod does
    #[arg(long, hide = true)]
    patient: bool,
    /// Make the token with which the chart's nodelets join at this address
    #[arg(long, hide = true, value_parser = host_and_port)]
    pod_token: Option<String>,
    /// An etcd member's https address, for the ledger. May be repeated
    #[arg(long, value_name = "URL", required = true)]
    etcd: Vec<String>,
    /// The certificate of etcd's authority
    #[arg(long, value_name = "FILE")]
    etcd_ca: PathBuf,
    /// A client certificate for etcd
    #[arg(long, value_name = "FILE")]
    etcd_cert: PathBuf,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    etcd_key: PathBuf,
    #[command(flatten)]
    access: Access,
}

/// The flags that `covey up` passes on.
#[derive(clap::Args)]
pub struct Options {
    /// An address at which machines reach the hub. May be repeated [default: this machine's]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub advertise: Vec<String>,
    /// Let formulas and code be downloaded from HOST, HOST:PORT or *.DOMAIN. May be repeated
    #[arg(long, value_name = "HOST", value_parser = host_pattern)]
    pub allow_host: Vec<String>,
    /// How long a formula that no job needs is kept
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = crate::solve::duration)]
    pub keep_blobs: Duration,
    /// The most that one job's derivations may take, such as 50Gi [default: what they leave free on the disk, or 100Gi on S3]
    #[arg(long, value_name = "SIZE", value_parser = covey_core::quantity::parse)]
    pub proof_quota: Option<u64>,
}

fn host_and_port(text: &str) -> Result<String> {
    let valid = |(host, port): (&str, &str)| host_pattern(host).is_ok() && port.parse::<u16>().is_ok();
    ensure!(text.rsplit_once(':').is_some_and(valid), "write HOST:PORT, such as hub.example:7447");
    Ok(text.into())
}

fn host_pattern(text: &str) -> Result<String> {
    let host = text.strip_prefix("*.").unwrap_or(text);
    let valid = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c));
    ensure!(valid, "write one host's name, without a scheme or a path");
    Ok(text.into())
}

pub fn run(args: &Args) -> Result<()> {
    process::raise_file_limit();
    // Until a term has begun, a failure is likely a mistake in the flags, and is not retried.
    let (mut begun, monitor) = (args.patient, Monitor::default());
    args.metrics.map(|address| monitor.serve(address)).transpose()?;
    covey_link::install_crypto();
    loop {
        let outcome = process::run_daemon(process::cores().min(4), async |stop| {
            let rest = if begun { PERIOD } else { Duration::ZERO };
            let Some(term) = stop
                .run_until_cancelled(async {
                    sleep(rest).await;
                    Term::begin(args, &monitor).await
                })
                .await
            else {
                return Ok(());
            };
            let term = term?;
            begun = true;
            term.serve(stop).await
        });
        monitor.set(Role::Starting);
        match outcome {
            Err(error)
                if begun
                    && !matches!(
                        error.downcast_ref(),
                        Some(HubError::Ledger(LedgerError::Unreadable(_)))
                    ) =>
            {
                tracing::warn!("{}; starting again", output::describe(&error));
            }
            outcome => return outcome,
        }
    }
}

struct Term<'a> {
    args: &'a Args,
    client: Client,
    namespace: String,
    authority: Authority,
    monitor: &'a Monitor,
    replica: Replica,
    listener: Option<TcpListener>,
}

impl<'a> Term<'a> {
    async fn begin(args: &'a Args, monitor: &'a Monitor) -> Result<Self> {
        let client = args.access.client().await?;
        let namespace = args.access.namespace.clone().unwrap_or_else(|| DEFAULT_NAMESPACE.into());
        covey_controllers::load_roster(&client).await?;
        let authority = covey_controllers::load_authority(&client, &namespace).await?;
        // A replica that could not store blobs must not come to lead.
        match &args.s3 {
            Some(url) => async { Bucket::new(url)?.check().await }
                .await
                .with_context(|| format!("cannot use {url}"))?,
            None => drop(Blobs::open(&args.blobs, Durability::Synced)?),
        }
        let listener = TcpListener::bind(args.listen)
            .await
            .with_context(|| format!("cannot listen on {}", args.listen))?;
        let advertised = match &args.options.advertise[..] {
            [] => own_addresses(listener.local_addr()?)?,
            given => given.into(),
        };
        let read = |path: &Path| fs::read(path).with_context(|| path.display().to_string());
        let tls = EtcdTls {
            authority: read(&args.etcd_ca)?,
            certificate: read(&args.etcd_cert)?,
            key: read(&args.etcd_key)?,
        };
        let replica = Replica::register(&args.etcd, &tls, &advertised).await?;
        monitor.set(Role::Standby);
        Ok(Self { args, client, namespace, authority, monitor, replica, listener: Some(listener) })
    }

    /// Returns `Ok` only when told to stop.
    async fn serve(mut self, stop: CancellationToken) -> Result<()> {
        let (replica, mut hub) = (self.replica.clone(), None);
        let outcome = tokio::select! {
            Err(error) = self.stand_by_and_lead(&mut hub) => Err(error),
            () = replica.keep_alive() => Err(anyhow!("this replica lost its lease in etcd")),
            () = stop.cancelled() => Ok(()),
        };
        if let Some(hub) = hub.filter(|_| outcome.is_ok()) {
            timeout(FAREWELL, hub.flush()).await.ok();
        }
        timeout(FAREWELL, replica.resign()).await.ok();
        if stop.is_cancelled() { Ok(()) } else { outcome }
    }

    async fn stand_by_and_lead(&mut self, started: &mut Option<Hub>) -> Result<Infallible> {
        let listener = self.listener.take().context("a term leads once")?;
        let ledger =
            covey_hub::stand_by(&self.replica, &listener, &own_addresses(listener.local_addr()?)?).await;
        tracing::info!(address = %listener.local_addr()?, epoch = ledger.epoch(), "leading");
        let blobs = match &self.args.s3 {
            Some(url) => Blobs::in_bucket(&self.args.blobs, Bucket::new(url)?).await?,
            None => Blobs::open(&self.args.blobs, Durability::Synced)?,
        };
        blobs.clear_partial()?;
        let config = covey_hub::Config {
            identity: self.authority.issue_hub_identity()?,
            blobs,
            ledger,
            authorizer: Box::new(ClusterAuthorizer::new(self.client.clone(), &self.namespace)),
            launcher: std::sync::Arc::new(process::launcher()?),
            roster: covey_controllers::load_roster(&self.client).await?,
            probing: true,
            reconnect: RECONNECT,
            keep_blobs: Some(self.args.options.keep_blobs),
            trail_quota: self.args.options.proof_quota,
        };
        let hub = &*started.insert(Hub::start(config, listener).await?);
        self.monitor.set(Role::Leader(hub.clone()));
        tokio::spawn(self.replica.clone().keep_compacting());
        let hosts = AllowedHosts(self.args.options.allow_host.clone());
        tokio::select! {
            () = covey_controllers::run(self.client.clone(), hub.clone(), &self.namespace, sat::APPLICATION, hosts) => bail!("the controllers stopped"),
            never = self.keep_publishing(hub) => match never {},
            () = hub.deposed() => Err(LedgerError::Deposed.into()),
        }
    }

    async fn publish(&self, addresses: &[String]) -> Result<()> {
        let info = HubInfo {
            addresses: addresses.into(),
            authority: self.authority.pin(),
            namespace: self.namespace.clone(),
        };
        covey_controllers::publish(&self.client, &info).await?;
        if let Some(address) = self.args.pod_token.clone() {
            covey_controllers::keep_pod_token(&self.client, HubInfo { addresses: vec![address], ..info })
                .await?;
        }
        Ok(())
    }

    /// Tells peers and users where the replicas are.
    async fn keep_publishing(&self, hub: &Hub) -> Infallible {
        let mut published = None;
        loop {
            if let Ok(addresses) = self.replica.addresses().await
                && !addresses.is_empty()
                && published.as_ref() != Some(&addresses)
            {
                hub.set_addresses(addresses.clone());
                match self.publish(&addresses).await {
                    Ok(()) => published = Some(addresses),
                    Err(error) => tracing::warn!(%error, "cannot publish the hub's addresses"),
                }
            }
            sleep(PERIOD).await;
        }
    }
}

/// For a hub on all interfaces: their addresses, then the host's name, which outlasts a new lease.
pub fn own_addresses(bound: SocketAddr) -> Result<Vec<String>> {
    if !bound.ip().is_unspecified() {
        return Ok(vec![bound.to_string()]);
    }
    let usable = |ip: &IpAddr| !ip.is_loopback() && (ip.is_ipv4() || bound.is_ipv6());
    let interfaces = if_addrs::get_if_addrs()?.into_iter().filter(|interface| !interface.is_link_local());
    let ips = interfaces.map(|interface| interface.ip()).filter(usable);
    let mut addresses: Vec<_> = ips.map(|ip| SocketAddr::new(ip, bound.port()).to_string()).collect();
    // "localhost" is only for a machine with no network: it would lead another replica back to itself.
    let host = if addresses.is_empty() { "localhost".into() } else { host_name() };
    addresses.push(format!("{host}:{}", bound.port()));
    Ok(addresses)
}
