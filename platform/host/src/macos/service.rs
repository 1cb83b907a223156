//! The nodelet as a job of launchd: a daemon for root, and for any other user an agent.

use std::{env, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result};

pub use crate::unix::Supervision;
use crate::{
    macos_texts::launchd_job,
    service::Service,
    unix::{is_root, run, text},
};

/// The job's file, and its domain in launchd.
fn place(service: &Service) -> Result<(PathBuf, String)> {
    let (folder, domain) = if is_root() {
        ("/Library/LaunchDaemons".into(), "system".into())
    } else {
        let home = env::home_dir().context("this user has no home folder")?;
        (home.join("Library/LaunchAgents"), format!("gui/{}", rustix::process::getuid().as_raw()))
    };
    Ok((PathBuf::join(&folder, format!("{}.plist", service.name)), domain))
}

pub fn advise(_: &Service) -> Result<()> {
    Ok(())
}

pub fn install(service: &Service, _dedicated: bool) -> Result<()> {
    remove(service)?;
    let (file, domain) = place(service)?;
    let command = [text(&service.program)?, "nodelet", "--dir", text(&service.folder)?];
    file.parent().map(fs::create_dir_all).transpose()?;
    fs::write(&file, launchd_job(&service.name, &command))?;
    run(Command::new("/bin/launchctl").args(["bootstrap", &domain]).arg(&file))
        .inspect_err(|_| _ = fs::remove_file(&file))?;
    if !is_root() {
        (service.note)(
            "The service runs only while you are logged in. Installed with sudo, it starts at boot.",
        );
    }
    Ok(())
}

pub fn remove(service: &Service) -> Result<()> {
    let (file, domain) = place(service)?;
    if file.exists() {
        if let Err(error) = run(Command::new("/bin/launchctl").args(["bootout", &domain]).arg(&file)) {
            (service.note)(&format!("The service may still be loaded: {error:#}"));
        }
        fs::remove_file(file)?;
    }
    Ok(())
}
