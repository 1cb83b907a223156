//! The nodelet as a service of the system.

use std::path::Path;

use anyhow::{Context, Result};
use covey_core::Digest;
use covey_host::service::{self, Service};
use covey_platform::files::canonicalize;
use covey_store::folder::state_home;

use crate::{output, process};

fn describe(folder: &Path) -> Result<Service> {
    let folder = canonicalize(folder)?;
    let is_default =
        state_home().and_then(|home| canonicalize(&home.join("nodelet"))).is_ok_and(|it| it == folder);
    let name = match is_default {
        true => "covey-nodelet".into(),
        false => format!("covey-nodelet-{}", &Digest::of(folder.as_os_str().as_encoded_bytes()).hex()[..8]),
    };
    Ok(Service { name, program: process::program()?, folder, note: output::note })
}

/// Tells the user what the nodelet needs of an administrator, if anything.
pub fn advise(folder: &Path) -> Result<()> {
    service::advise(&describe(folder)?)
}

pub fn install(folder: &Path, dedicated: bool) -> Result<()> {
    let wanted = describe(folder)?;
    service::install(&wanted, dedicated)
        .context("the machine has joined, but has no service; `covey nodelet` runs it without one")?;
    output::note(&format!("The service {} runs the nodelet.", wanted.name));
    Ok(())
}

pub fn remove(folder: &Path) -> Result<()> {
    service::remove(&describe(folder)?)
}
