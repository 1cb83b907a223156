//! `covey up`.

use anyhow::Result;
use covey_cluster::{
    Cluster,
    tools::{Tool, Toolbox},
};

use crate::{
    flags::ClusterFolder,
    local_cluster::{self, Flags},
    output, process,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: ClusterFolder,
    #[command(flatten)]
    flags: Flags,
    /// Forget the flags of earlier runs, which otherwise hold until they are given anew
    #[arg(long)]
    reset_flags: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let mut cluster = Cluster::open(&args.place.path()?)?;
    let flags = if args.reset_flags { args.flags } else { args.flags.or_stored(cluster.folder())? };
    flags.check()?;
    // Installing can take minutes, and until the handler below is set Ctrl-C still ends it at once.
    let toolbox = Toolbox::from_environment()?;
    for tool in [Tool::Etcd, Tool::ApiServer, Tool::ControllerManager] {
        toolbox.find(tool)?;
    }
    let kubectl = toolbox.find(Tool::Kubectl)?;

    let (was_down, interrupted) = (cluster.running().is_empty(), process::interrupted()?);
    let started = tokio::select! {
        started = local_cluster::start(&mut cluster, &toolbox, &flags) => started,
        () = interrupted => Err(anyhow::anyhow!("interrupted")),
    };
    if started.is_err() && was_down {
        cluster.stop_all()?;
    }
    let (hub, logs) = (started?, cluster.folder().join("logs"));
    flags.save(cluster.folder())?;
    let reach = if hub.ip().is_loopback() { "this machine only" } else { "open to other machines" };
    output::note(&format!(
        "Covey is up. Local peers: {}. Hub: {hub}, {reach}. Logs: {}",
        flags.peers(),
        logs.display()
    ));
    if let words @ [_, ..] = &flags.hub.words()[..] {
        output::note(&format!("These hold until they are given anew, or --reset-flags: {}", words.join(" ")));
    }
    let quoted = |path: &std::path::Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    output::print(|output| {
        writeln!(output, "export KUBECONFIG={}", quoted(&Cluster::kubeconfig_in(cluster.folder())))?;
        let cached = kubectl.parent().filter(|folder| folder.starts_with(&toolbox.cache));
        cached.map_or(Ok(()), |folder| writeln!(output, "export PATH=\"$PATH\":{}", quoted(folder)))
    })
}
