//! Flags, and parsers of flags' values, that several commands share.

use std::{
    net::{Ipv6Addr, SocketAddr, TcpListener},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use covey_cluster::Cluster;
use covey_controllers::daemon::EtcdFiles;
use serde::{Deserialize, Serialize};

/// A number from 1 to `most`.
pub fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    let duration = duration.context("write a duration such as 90s, 10m or 2h")?;
    ensure!(
        !duration.is_zero() && duration.as_secs() < i32::MAX as u64,
        "it must be above zero and below 68 years"
    );
    Ok(duration)
}

pub fn pair(text: &str) -> Result<(String, String)> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).context("write NAME=VALUE")
}

#[derive(clap::Args)]
pub struct ClusterFolder {
    /// Holds the cluster's state [default: ~/.local/state/covey/cluster]
    #[arg(long, value_name = "D")]
    dir: Option<PathBuf>,
}

impl ClusterFolder {
    pub fn path(&self) -> Result<PathBuf> {
        Ok(self.dir.clone().map_or_else(Cluster::default_folder, Ok)?)
    }
}

/// The flags of `covey control-plane` that `covey up` takes too, and passes on.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HubOptions {
    /// An address at which machines reach the hub. May be repeated [default: this machine's]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub advertise: Vec<String>,
    /// Let formulas and code be downloaded from HOST, HOST:PORT or *.DOMAIN. May be repeated
    #[arg(long, value_name = "HOST", value_parser = host_pattern)]
    pub allow_host: Vec<String>,
    /// Let images be pulled from this registry, such as docker.io. May be repeated
    #[arg(long, value_name = "HOST", value_parser = host_pattern)]
    #[serde(default)]
    pub allow_registry: Vec<String>,
    /// Refuse WebAssembly programs that import this function, such as path_symlink. May be repeated
    #[arg(long, value_name = "FUNCTION", value_parser = import)]
    #[serde(default)]
    pub forbid_import: Vec<String>,
    /// How long a formula that no job needs is kept [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub keep_blobs: Option<Duration>,
    /// The most that one job's derivations may take, such as 50Gi [default: what they leave free on the disk, or 100Gi on S3]
    #[arg(long, value_name = "SIZE", value_parser = covey_core::quantity::parse)]
    pub proof_quota: Option<u64>,
}

fn import(name: &str) -> Result<String> {
    let is_known = covey_tasks::programs::is_import(name);
    ensure!(is_known, "name a function of WASI preview 1, such as path_symlink, or checkpoint");
    Ok(name.into())
}

impl HubOptions {
    /// The flags that give these options.
    pub fn words(&self) -> Vec<String> {
        let mut words = Vec::from_iter(self.advertise.iter().map(|address| format!("--advertise={address}")));
        words.extend(self.allow_host.iter().map(|host| format!("--allow-host={host}")));
        words.extend(self.allow_registry.iter().map(|host| format!("--allow-registry={host}")));
        words.extend(self.forbid_import.iter().map(|name| format!("--forbid-import={name}")));
        words.extend(self.keep_blobs.map(|time| format!("--keep-blobs={}", time.as_secs_f64())));
        words.extend(self.proof_quota.map(|bytes| format!("--proof-quota={}Ki", bytes.div_ceil(1024))));
        words
    }
}

#[derive(clap::Args)]
#[group(requires_all = ["etcd_ca", "etcd_cert", "etcd_key"])]
pub struct EtcdKeyFlags {
    /// The certificate of etcd's authority
    #[arg(long, value_name = "FILE", required = false)]
    etcd_ca: PathBuf,
    /// A client certificate for etcd
    #[arg(long, value_name = "FILE", required = false)]
    etcd_cert: PathBuf,
    /// That certificate's key
    #[arg(long, value_name = "FILE", required = false)]
    etcd_key: PathBuf,
}

impl EtcdKeyFlags {
    pub fn files(&self) -> EtcdFiles {
        EtcdFiles {
            authority: self.etcd_ca.clone(),
            certificate: self.etcd_cert.clone(),
            key: self.etcd_key.clone(),
        }
    }
}

/// An IPv6 address may lack its brackets, as it does where Kubernetes fills it in.
pub fn host_and_port(text: &str) -> Result<String> {
    let valid = |(host, port): &(&str, &str)| host_pattern(host).is_ok() && port.parse::<u16>().is_ok();
    let (host, port) =
        text.rsplit_once(':').filter(valid).context("write HOST:PORT, such as hub.example:7447")?;
    Ok(if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]:{port}") } else { text.into() })
}

/// `:PORT` stands for all of this machine's addresses: those of both families, unless it has no IPv6.
pub fn socket_address(text: &str) -> Result<SocketAddr> {
    let whole = match text.starts_with(':') {
        true if TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok() => format!("[::]{text}"),
        true => format!("0.0.0.0{text}"),
        false => text.into(),
    };
    whole.parse().ok().context("write IP:PORT, or :PORT for all addresses")
}

fn host_pattern(text: &str) -> Result<String> {
    let host = text.strip_prefix("*.").unwrap_or(text);
    let valid = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c));
    ensure!(valid, "write one host's name, without a scheme or a path");
    Ok(text.into())
}

/// A list of literals, which may end with a 0 as a cube does.
pub fn literals(text: &str) -> anyhow::Result<Box<[i32]>> {
    let words = text.split([',', ' ', '\t', '\n', '\r']).filter(|word| !word.is_empty());
    let mut literals = words.map(str::parse).collect::<Result<Vec<i32>, _>>().unwrap_or(vec![0, 0]);
    literals.pop_if(|last| *last == 0);
    anyhow::ensure!(!literals.contains(&0), "write whole numbers other than 0, such as 1,-2");
    Ok(literals.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_of_both_families_are_taken() {
        let typed = ["fd00::1:30447", "[fd00::1]:30447", "10.0.0.1:7"];
        assert_eq!(
            typed.map(|it| host_and_port(it).unwrap()),
            ["[fd00::1]:30447", "[fd00::1]:30447", "10.0.0.1:7"]
        );
        let all = socket_address(":7447").unwrap();
        assert!(all.ip().is_unspecified() && all.port() == 7447);
    }
}
