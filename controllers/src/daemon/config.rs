//! The settings of a control plane.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use covey_sdk::host::Launcher;

use super::Etcd;
use crate::{satjob::SatApplication, stager::AllowedHosts};

pub struct Config {
    /// The operator's namespace, which holds the grid's authority and its join tokens.
    pub namespace: String,
    /// As `host:port`. The peers' gateways lead there.
    pub api_server: Option<String>,
    /// Where the hub listens.
    pub listen: SocketAddr,
    /// The addresses that peers are told to dial. If there are none, they get this machine's own.
    pub advertise: Vec<String>,
    pub host_name: String,
    /// Where to serve `/metrics`, `/healthz` and `/readyz`.
    pub metrics: Option<SocketAddr>,
    /// The folder of the blob store. With `s3` it is only a cache.
    pub blobs: PathBuf,
    pub s3: Option<String>,
    /// How long a blob that no job needs is kept.
    pub keep_blobs: Duration,
    /// The most bytes that one job's proof log may take.
    pub proof_quota: Option<u64>,
    pub allowed_hosts: AllowedHosts,
    pub allowed_registries: AllowedHosts,
    /// The functions that no WebAssembly program may import.
    pub forbidden_imports: Vec<String>,
    /// Where the Helm chart's nodelets reach the hub. If it is set, the leader makes a join token for them.
    pub pod_token_address: Option<String>,
    pub etcd: Etcd,
    /// Whether a failure of the very first start is retried. It is not by default, since it is likely a
    /// mistake in these settings.
    pub retries_first_start: bool,
    /// Starts the workers in which the hub prepares inputs and checks results.
    pub launcher: Launcher,
    pub application: SatApplication,
}
