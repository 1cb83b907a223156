//! `covey down`.

use anyhow::{Result, ensure};
use covey_cluster::Cluster;

use crate::{flags::ClusterFolder, output};

pub fn run(place: &ClusterFolder) -> Result<()> {
    let folder = place.path()?;
    ensure!(Cluster::exists(&folder), "there is no cluster in {}; --dir names its folder", folder.display());
    Cluster::open(&folder)?.stop_all()?;
    output::note(&format!("Covey is down. Its state stays in {}.", folder.display()));
    Ok(())
}
