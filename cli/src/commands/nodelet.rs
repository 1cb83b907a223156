//! `covey nodelet`.

use anyhow::{Context, Result, ensure};
use covey_nodelet::Folder;
use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};
use tokio_util::sync::CancellationToken;

use crate::machine::daemon::{NodeletArgs, serve};

pub async fn run(args: NodeletArgs, stop: CancellationToken) -> Result<()> {
    if let Some(parent) = args.parent {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        ensure!(getppid() == Pid::from_raw(parent), "the parent has already ended");
    }
    let path = args.place.folder()?;
    let folder = Folder::open(&path)?;
    let membership = folder.membership()?;
    let membership = membership
        .with_context(|| format!("{} has not joined a grid: run `covey join TOKEN`", path.display()))?;
    serve(&folder, membership, args.settings.or_stored(&path)?, args, stop).await
}
