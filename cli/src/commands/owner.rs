//! The owner's controls: `covey status`, `pause`, `resume` and `leave`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use covey_nodelet::{Folder, Request};

use crate::{
    machine::{membership, settings::Place},
    output,
};

#[derive(clap::Args)]
pub struct PauseArgs {
    /// Such as 30m or 2h [default: until `covey resume`]
    #[arg(value_parser = crate::flags::duration)]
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
    let path = joined(place)?;
    membership::leave(&path).await?;
    output::note(&format!(
        "This machine has left the grid, and Covey's files in {} are removed.",
        path.display()
    ));
    Ok(())
}
