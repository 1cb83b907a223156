//! `covey control-plane`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use covey_api::access::DEFAULT_NAMESPACE;
use covey_client::Access;
use covey_controllers::{
    AllowedHosts,
    daemon::{Config, ControlPlane, Etcd, EtcdKeys, TermEnd},
};

use crate::{
    flags::{EtcdKeyFlags, HubOptions, host_and_port, socket_address},
    output, process, sat,
};

const DEFAULT_KEEP_BLOBS: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Holds the grid's authority and join tokens [default: covey-system]")))]
pub struct Args {
    /// Where the hub listens. :PORT stands for all addresses, of IPv4 and IPv6
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7447", value_parser = socket_address)]
    listen: SocketAddr,
    #[command(flatten)]
    options: HubOptions,
    /// Serve /metrics, /healthz and /readyz here, over plain HTTP
    #[arg(long, value_name = "IP:PORT", value_parser = socket_address)]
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
    #[command(flatten)]
    etcd_files: Option<EtcdKeyFlags>,
    /// Take etcd's keys from this Secret, and make it for the chart's etcd if it is missing
    #[arg(long, hide = true, conflicts_with = "EtcdKeyFlags")]
    etcd_secret: Option<String>,
    #[command(flatten)]
    access: Access,
}

impl Args {
    fn config(&self) -> Result<Config> {
        let files = self.etcd_files.as_ref().map(|flags| EtcdKeys::Files(flags.files()));
        let keys = files.or(self.etcd_secret.clone().map(EtcdKeys::Secret));
        let keys =
            keys.context("etcd needs a client certificate: give --etcd-ca, --etcd-cert and --etcd-key")?;
        Ok(Config {
            namespace: self.access.namespace.clone().unwrap_or_else(|| DEFAULT_NAMESPACE.into()),
            api_server: self.access.secure_server(),
            listen: self.listen,
            advertise: self.options.advertise.clone(),
            host_name: covey_host::host_name(),
            metrics: self.metrics,
            blobs: self.blobs.clone(),
            s3: self.s3.clone(),
            keep_blobs: self.options.keep_blobs.unwrap_or(DEFAULT_KEEP_BLOBS),
            proof_quota: self.options.proof_quota,
            allowed_hosts: AllowedHosts(self.options.allow_host.clone()),
            allowed_registries: AllowedHosts(self.options.allow_registry.clone()),
            forbidden_imports: self.options.forbid_import.clone(),
            pod_token_address: self.pod_token.clone(),
            etcd: Etcd { endpoints: self.etcd.clone(), keys },
            retries_first_start: self.patient,
            launcher: process::launcher()?,
            application: sat::APPLICATION,
        })
    }
}

pub fn run(args: &Args) -> Result<()> {
    process::raise_file_limit();
    let (mut control_plane, threads) = (ControlPlane::new(args.config()?)?, process::cores().min(4));
    loop {
        let term = async |stop| control_plane.run_term(args.access.client(), stop).await;
        match process::run_daemon(threads, term)? {
            TermEnd::Stopped => return Ok(()),
            TermEnd::Failed(error) => tracing::warn!("{}; starting again", output::describe(&error)),
        }
    }
}
