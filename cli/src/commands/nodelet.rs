//! `covey nodelet`.

use anyhow::{Context, Result};
use covey_host::service::Supervision;
use covey_nodelet::Folder;
use tokio_util::sync::CancellationToken;

use crate::{
    machine::daemon::{NodeletArgs, serve},
    output,
};

pub async fn run(args: NodeletArgs, stop: CancellationToken) -> Result<()> {
    let supervision = Supervision::start(stop.clone());
    let outcome = open_and_serve(args, stop).await;
    supervision.finish(outcome.as_ref().err().map(output::describe));
    outcome
}

async fn open_and_serve(args: NodeletArgs, stop: CancellationToken) -> Result<()> {
    args.parent.map(covey_platform::process::die_with_parent).transpose()?;
    let path = args.place.folder()?;
    let folder = Folder::open(&path)?;
    let membership = folder.membership()?;
    let membership = membership
        .with_context(|| format!("{} has not joined a grid: run `covey join TOKEN`", path.display()))?;
    serve(&folder, membership, args.settings.or_stored(&path)?, args, stop).await
}
