//! The nodelet as an agent of launchd, in its user's session.

use std::{env, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

pub use crate::unix::Supervision;
use crate::{
    macos_texts::launchd_job,
    service::Service,
    unix::{is_root, run, text},
};

/// The job's file, and its domain in launchd.
fn place(service: &Service) -> Result<(PathBuf, String)> {
    let home = env::home_dir().context("this user has no home folder")?;
    let file = home.join("Library/LaunchAgents").join(format!("{}.plist", service.name));
    Ok((file, format!("gui/{}", rustix::process::getuid().as_raw())))
}

pub fn advise(_: &Service) -> Result<()> {
    Ok(())
}

pub fn install(service: &Service, _dedicated: bool) -> Result<()> {
    ensure!(!is_root(), "jobs would run as root: join without sudo");
    remove(service)?;
    let (file, domain) = place(service)?;
    let command = [text(&service.program)?, "nodelet", "--dir", text(&service.folder)?];
    file.parent().map(fs::create_dir_all).transpose()?;
    fs::write(&file, launchd_job(&service.name, &command))?;
    run(Command::new("/bin/launchctl").args(["bootstrap", &domain]).arg(&file))
        .inspect_err(|_| _ = fs::remove_file(&file))?;
    (service.note)("The service runs while you are logged in.");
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
