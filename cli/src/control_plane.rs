//! `covey control-plane`: the hub and the controllers in one process.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use covey_api::access::{DEFAULT_NAMESPACE, HubInfo};
use covey_controllers::{AllowedHosts, ClusterAuthorizer};
use covey_hub::{EtcdLedger, EtcdTls, Hub, LedgerError};
use covey_store::{Blobs, Durability};
use tokio::net::TcpListener;

use crate::{join::host_name, kubernetes::Access, process, sat};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Holds the grid's authority and join tokens [default: covey-system]")))]
pub struct Args {
    /// Where the hub listens
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7447")]
    listen: SocketAddr,
    #[command(flatten)]
    reach: Reach,
    /// The folder for formulas and results
    #[arg(long, value_name = "D")]
    blobs: PathBuf,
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
pub struct Reach {
    /// An address at which machines reach the hub. May be repeated [default: this machine's]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub advertise: Vec<String>,
    /// Let jobs download formulas from HOST, HOST:PORT or *.DOMAIN. May be repeated
    #[arg(long, value_name = "HOST", value_parser = host_pattern)]
    pub allow_host: Vec<String>,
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

pub async fn run(args: Args) -> Result<()> {
    let client = args.access.client().await?;
    let namespace = args.access.namespace.unwrap_or_else(|| DEFAULT_NAMESPACE.into());
    let roster = covey_controllers::load_roster(&client).await?;
    let authority = covey_controllers::load_authority(&client, &namespace).await?;
    // The port comes before the ledger, so that a second start by mistake does not depose the first.
    let listener =
        TcpListener::bind(args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?;
    let addresses = match args.reach.advertise {
        given if given.is_empty() => own_addresses(listener.local_addr()?)?,
        given => given,
    };

    let read = |path: &Path| fs::read(path).with_context(|| path.display().to_string());
    let tls = EtcdTls {
        authority: read(&args.etcd_ca)?,
        certificate: read(&args.etcd_cert)?,
        key: read(&args.etcd_key)?,
    };
    let ledger = Box::new(EtcdLedger::open(&args.etcd, &tls).await?);
    let blobs = Blobs::open(&args.blobs, Durability::Synced)?;
    blobs.clear_partial()?;
    let config = covey_hub::Config {
        identity: authority.issue_hub_identity()?,
        blobs,
        ledger,
        authorizer: Box::new(ClusterAuthorizer { client: client.clone(), namespace: namespace.clone() }),
        launcher: process::launcher(false)?,
        roster,
    };
    let hub = Hub::start(config, listener).await?;
    tracing::info!(addresses = addresses.join(","), "the hub is listening");
    covey_controllers::publish(&client, &HubInfo { addresses, authority: authority.pin(), namespace })
        .await?;
    tokio::select! {
        () = covey_controllers::run(client, hub.clone(), sat::APPLICATION, AllowedHosts(args.reach.allow_host)) => {
            bail!("the controllers stopped")
        }
        () = hub.deposed() => Err(LedgerError::Deposed.into()),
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
    let named = [host_name(), "localhost".into()].map(|host| format!("{host}:{}", bound.port()));
    Ok(ips.map(|ip| SocketAddr::new(ip, bound.port()).to_string()).chain(named).collect())
}
