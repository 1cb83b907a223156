//! What only Linux has so far: virtual machines, images, GPUs, modules' services, and keeping the attempts in one
//! sandbox apart.
//! Also what Windows and macOS do alike in their place.

use std::{
    io,
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::Arc,
};

use covey_platform::{attempts::Confine, files, programs};
use covey_proto::{RUNNER, v1::Launch};
use covey_sdk::host::Launcher;
use futures::{FutureExt, StreamExt};
use tokio::process::Command;

use crate::{
    MachineSettings, ProcessHandle, ServiceConnector, Supervisor,
    supervisor::{Calls, Start},
};

const NEED_LINUX: &str = "they need Linux";
const NO_IMAGES: &str = "images need Linux";

/// None is ever found.
pub struct Hypervisor {
    pub memory: u64,
}

impl Hypervisor {
    pub fn find(_: &MachineSettings) -> Result<Self, String> {
        Err(NEED_LINUX.into())
    }

    pub async fn boot(self: &Arc<Self>, _: &Supervisor, _: u32) -> io::Result<Machine> {
        Err(io::Error::other(NEED_LINUX))
    }
}

pub async fn find_gpus() -> Result<Vec<crate::FoundGpu>, String> {
    Err(NEED_LINUX.into())
}

pub fn driver_files() -> std::collections::BTreeMap<String, String> {
    Default::default()
}

pub fn give_way() {}

pub fn enter_image(
    _: &Path,
    _: &Path,
    _: bool,
    _: &[std::ffi::OsString],
) -> io::Result<std::convert::Infallible> {
    Err(io::Error::other(NO_IMAGES))
}

pub enum Unpacker {}

impl Unpacker {
    pub fn open(_: &Path) -> io::Result<Self> {
        Err(io::Error::other(NO_IMAGES))
    }

    pub fn add(&mut self, _: impl io::Read, _: &mut dyn FnMut(u64) -> io::Result<()>) -> io::Result<()> {
        match *self {}
    }

    pub fn sync(&self) -> io::Result<()> {
        match *self {}
    }
}

pub enum Machine {}

impl Machine {
    pub fn is_running(&self) -> bool {
        match *self {}
    }

    pub async fn start(self: Arc<Self>, _: Launch) -> io::Result<ProcessHandle> {
        match *self {}
    }
}

pub fn guest() -> io::Result<()> {
    Err(io::Error::other(NEED_LINUX))
}

pub fn attempts_confinement() -> io::Result<Option<Confine>> {
    Ok(None)
}

pub fn installed_programs_files() -> Vec<PathBuf> {
    Vec::new()
}

pub fn release_code_pages() {}

pub fn why_owner_is_unseen() -> Option<&'static str> {
    None
}

pub(crate) fn listen_for_calls(_: &Path, _: &[String]) -> io::Result<Calls> {
    Ok(futures::stream::empty().boxed())
}

pub(crate) fn connector(_: PathBuf) -> ServiceConnector {
    Arc::new(|_| async { Err(io::ErrorKind::Unsupported.into()) }.boxed())
}

pub(crate) fn program_status(root: ExitStatus) -> ExitStatus {
    root
}

pub(crate) fn disk_usage(folder: &Path, _: &[i32]) -> u64 {
    let mut bytes = 0;
    files::walk(folder, |_, metadata| bytes += metadata.len().max(crate::supervisor::ENTRY_BYTES));
    bytes
}

/// Covey's own applications, and the WASI programs inside them, need no sandbox of the system's.
pub(crate) fn is_coveys_own(launch: &Launch) -> bool {
    let args = launch.needs.as_ref().map_or(&[][..], |needs| &needs.args);
    launch.worker && args.last().is_some_and(|name| name != RUNNER && args == Launcher::args(name))
}

/// Gives a program its folders, its streams, and an environment that has nothing of the owner's.
pub(crate) fn prepare(command: &mut Command, start: Start) -> io::Result<()> {
    if start.launch.serves || !start.needs.uses.is_empty() {
        return Err(io::Error::other("it provides or uses services, which only a Linux peer has"));
    }
    let (home, tmp) = (start.folder.join("home"), start.folder.join("tmp"));
    command.current_dir(&home).env_clear().envs(programs::essential_variables());
    command.envs(programs::HOME_VARIABLES.iter().map(|name| (name, &home)));
    command.envs(programs::TEMP_VARIABLES.iter().map(|name| (name, &tmp)));
    command.env("PATH", programs::default_path()).envs(start.needs.env).kill_on_drop(true);
    command.stdin(start.input).stdout(start.output.try_clone()?).stderr(start.output);
    Ok(())
}
