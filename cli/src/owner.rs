//! The owner's controls: `covey status`, `pause`, `resume` and `leave`.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use covey_nodelet::{Folder, NodeletError, Request};

use crate::{
    join::{Place, SETTINGS},
    output, service,
};

/// How long a nodelet gets to hand its tasks on and end.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct PauseArgs {
    /// Such as 30m or 2h [default: until `covey resume`]
    #[arg(value_parser = crate::solve::duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    place: Place,
}

fn joined(place: &Place) -> Result<PathBuf> {
    let path = place.folder()?;
    ensure!(
        Folder::has_joined(&path),
        "{} has not joined a grid; --dir names a nodelet's folder",
        path.display()
    );
    Ok(path)
}

fn describe(path: &Path) -> Result<String> {
    Ok(covey_nodelet::ask(path, Request::Status)?.unwrap_or_else(|| {
        let pause = covey_nodelet::current_pause(path).map(|pause| format!(" {pause}")).unwrap_or_default();
        format!("State:     Stopped. `covey nodelet` starts it.{pause}\n")
    }))
}

pub fn status(place: &Place) -> Result<()> {
    let text = describe(&joined(place)?)?;
    output::print(|output| write!(output, "{text}"))
}

/// Returns once the nodelet has acted.
fn show_state(path: &Path) -> Result<()> {
    let text = describe(path)?;
    output::note(text.lines().find_map(|line| line.strip_prefix("State:")).unwrap_or_default().trim());
    Ok(())
}

pub fn pause(args: &PauseArgs) -> Result<()> {
    let path = joined(&args.place)?;
    covey_nodelet::pause(&path, args.duration)?;
    show_state(&path)
}

pub fn resume(place: &Place) -> Result<()> {
    let path = joined(place)?;
    covey_nodelet::resume(&path)?;
    show_state(&path)
}

pub async fn leave(place: &Place) -> Result<()> {
    let (path, start) = (joined(place)?, Instant::now());
    service::remove(&path)?;
    let folder = loop {
        covey_nodelet::ask(&path, Request::Stop).ok();
        match Folder::open(&path) {
            Err(NodeletError::FolderInUse(_)) if start.elapsed() < PATIENCE => {
                tokio::time::sleep(Duration::from_millis(100)).await
            }
            folder => break folder?,
        }
    };
    depart(folder, Duration::ZERO).await?;
    output::note(&format!(
        "This machine has left the grid, and Covey's files in {} are removed.",
        path.display()
    ));
    Ok(())
}

/// It keeps trying to tell the hub for `patience`.
pub async fn depart(folder: Folder, patience: Duration) -> Result<()> {
    let start = Instant::now();
    let withdraw = async |membership| loop {
        match covey_nodelet::withdraw(membership, folder.learnt_addresses()).await {
            Err(_) if start.elapsed() < patience => tokio::time::sleep(Duration::from_millis(500)).await,
            outcome => break outcome,
        }
    };
    // The owner may leave though the hub is gone, or the key is damaged.
    if let Ok(Some(membership)) = folder.membership()
        && let Err(error) = withdraw(&membership).await
    {
        output::note(&format!(
            "The hub could not be told ({error}). Its operator can run `kubectl delete peer {}`.",
            membership.name
        ));
    }
    Ok(folder.erase(&[SETTINGS])?)
}
