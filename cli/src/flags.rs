//! Flags, and parsers of flags' values, that several commands share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use covey_cluster::Cluster;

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
#[derive(clap::Args)]
pub struct HubOptions {
    /// An address at which machines reach the hub. May be repeated [default: this machine's]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub advertise: Vec<String>,
    /// Let formulas and code be downloaded from HOST, HOST:PORT or *.DOMAIN. May be repeated
    #[arg(long, value_name = "HOST", value_parser = host_pattern)]
    pub allow_host: Vec<String>,
    /// How long a formula that no job needs is kept
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pub keep_blobs: Duration,
    /// The most that one job's derivations may take, such as 50Gi [default: what they leave free on the disk, or 100Gi on S3]
    #[arg(long, value_name = "SIZE", value_parser = covey_core::quantity::parse)]
    pub proof_quota: Option<u64>,
}

pub fn host_and_port(text: &str) -> Result<String> {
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
