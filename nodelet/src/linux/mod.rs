//! All that is Linux's own: cgroups, sandboxes, virtual machines, and what shows that an owner is there.

mod cgroups;
mod confine;
mod folders;
mod installed;
mod logind;
mod machine;
mod memory;
mod processes;
mod site;
mod system;

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

pub(crate) use covey_store::folder::remove_all;

pub use self::{
    confine::{Sandboxing, WorkerSandbox, confine},
    machine::guest,
    system::apparmor_blocks_namespaces,
};
pub(crate) use self::{
    folders::disk_size,
    installed::installed_programs_files,
    logind::Logind,
    machine::{Machine, Workshop},
    memory::{LocalBudget, Memory},
    site::{Doorway, Site, Tenant, Usage},
    system::{busy_ticks, is_on_battery, minute_of_week, number, since_last_keystroke, ticks_per_second},
};

/// This machine, as a module's code names it.
pub(crate) const PLATFORM: &str = if cfg!(target_arch = "aarch64") { "linux/arm64" } else { "linux/amd64" };

/// A short name for an open file or folder, since a socket's path may have only 107 bytes.
fn short_path(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Binds or connects to the socket `name`, however long the path of its folder.
pub(crate) fn with_socket<T>(
    folder: &Path,
    name: &str,
    act: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    act(short_path(&File::open(folder)?).join(name))
}
