//! `covey up`.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use covey_cluster::{
    Cluster,
    tools::{Tool, Toolbox},
};

use crate::{
    flags::{ClusterFolder, HubOptions},
    local_cluster, output, process,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: ClusterFolder,
    /// Nodelets to run on this machine. They share its cores
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(..=256))]
    peers: u16,
    /// Open the hub to other machines, on IP or IP:PORT, such as 0.0.0.0:7447
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    options: HubOptions,
}

/// A bare IP gets port 0, which stands for the port that the cluster has chosen.
fn listen_address(text: &str) -> Result<SocketAddr> {
    let bare = || text.parse::<IpAddr>().map(|ip| (ip, 0).into());
    text.parse().or_else(|_| bare()).ok().context("write IP or IP:PORT, such as 0.0.0.0:7447")
}

pub async fn run(args: Args) -> Result<()> {
    let mut cluster = Cluster::open(&args.place.path()?)?;
    // Installing can take minutes, and until the handler below is set Ctrl-C still ends it at once.
    let toolbox = Toolbox::from_environment()?;
    for tool in [Tool::Etcd, Tool::ApiServer, Tool::ControllerManager] {
        toolbox.find(tool)?;
    }
    let kubectl = toolbox.find(Tool::Kubectl)?;

    let (was_down, interrupted) = (cluster.running().is_empty(), process::interrupted()?);
    let started = tokio::select! {
        started = local_cluster::start(&mut cluster, &toolbox, args.peers, args.listen, &args.options) => started,
        () = interrupted => Err(anyhow::anyhow!("interrupted")),
    };
    if started.is_err() && was_down {
        cluster.stop_all()?;
    }
    let (hub, logs) = (started?, cluster.folder().join("logs"));
    let reach = if hub.ip().is_loopback() { "this machine only" } else { "open to other machines" };
    output::note(&format!(
        "Covey is up. Local peers: {}. Hub: {hub}, {reach}. Logs: {}",
        args.peers,
        logs.display()
    ));
    let quoted = |path: &std::path::Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    output::print(|output| {
        writeln!(output, "export KUBECONFIG={}", quoted(&Cluster::kubeconfig_in(cluster.folder())))?;
        let cached = kubectl.parent().filter(|folder| folder.starts_with(&toolbox.cache));
        cached.map_or(Ok(()), |folder| writeln!(output, "export PATH=\"$PATH\":{}", quoted(folder)))
    })
}
