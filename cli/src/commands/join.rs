//! `covey join`.

use std::time::Duration;

use anyhow::{Context, Result};
use covey_link::Token;
use covey_nodelet::Folder;
use tokio_util::sync::CancellationToken;

use crate::{
    machine::{
        daemon::{NodeletArgs, serve},
        membership::{depart, enrol},
        service,
        settings::Settings,
    },
    output,
};

/// How long an ephemeral peer tries to tell the hub that it leaves. The hub may be away for a while, since an
/// upgrade stops the cluster's nodelets and its control plane together.
const DEPARTURE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// From `covey token create`
    #[arg(env = "COVEY_TOKEN", hide_env_values = true)]
    token: String,
    /// The name of a new Peer. A machine that joins again keeps its own [default: the host name]
    #[arg(long)]
    name: Option<String>,
    /// Have the system run the nodelet as a service from now on, and return
    #[arg(long)]
    install_service: bool,
    /// Leave the grid when stopped, as a spot instance or a pod should
    #[arg(long, conflicts_with = "install_service")]
    ephemeral: bool,
    #[command(flatten)]
    nodelet: NodeletArgs,
}

pub async fn run(args: Args, stop: CancellationToken) -> Result<()> {
    let (token, path): (Token, _) = (args.token.parse()?, args.nodelet.place.folder()?);
    let folder = Folder::open(&path)?;
    let config = folder.prepare_config()?;
    let name = args.name.unwrap_or_else(covey_host::host_name);
    let membership =
        stop.run_until_cancelled(enrol(&folder, &path, &token, &name)).await.context("interrupted")??;
    // Joining again without --dedicated is the way to turn it off.
    let settings =
        Settings { dedicated: args.nodelet.settings.dedicated, ..args.nodelet.settings.or_stored(&path)? };
    settings.save(&path)?;
    let dir = if args.nodelet.place.dir.is_some() { " with the same --dir" } else { "" };
    let later = if args.ephemeral {
        String::new()
    } else {
        format!(" From now on, `covey nodelet`{dir} needs no token.")
    };
    output::note(&format!("Joined as {}.{later}", membership.name));
    if !settings.dedicated {
        output::note(&format!(
            "{} says when work may run and what it may take. `covey status` shows what runs.",
            config.display()
        ));
    }
    if args.install_service {
        drop(folder);
        return service::install(&path, settings.dedicated);
    }
    service::advise(&path)?;
    serve(&folder, membership, settings, args.nodelet, stop).await?;
    if args.ephemeral { depart(folder, &path, DEPARTURE_TIMEOUT).await } else { Ok(()) }
}
