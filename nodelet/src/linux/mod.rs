//! The platform layer for Linux: cgroups, sandboxes, virtual machines, and the signs that an owner is present.
//!
//! The rest of the nodelet uses only what this file exports, so another platform must provide the same items.

mod cgroups;
mod confine;
mod descendants;
mod desktop;
mod folders;
mod installed;
mod machine;
mod memory;
mod supervisor;
mod system;

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

pub(crate) use covey_store::folder::remove_all;

pub use self::{
    confine::{SandboxLevel, WorkerSandbox, confine},
    machine::guest,
    system::apparmor_blocks_namespaces,
};
pub(crate) use self::{
    desktop::{Display, Logind, Reading, Session, Verdict, Watcher, judge},
    folders::disk_size,
    installed::installed_programs_files,
    machine::{Hypervisor, Machine},
    memory::{LocalBudget, Memory},
    supervisor::{ProcessHandle, SandboxSupport, ServiceConnector, Supervisor, Usage},
    system::{
        busy_ticks, is_on_battery, is_wsl, load_average, minute_of_week, since_last_keystroke,
        ticks_per_second,
    },
};

/// This machine's platform, in the form that a module uses to name the code for it.
pub(crate) const PLATFORM: &str = if cfg!(target_arch = "aarch64") { "linux/arm64" } else { "linux/amd64" };

/// A short name for an open file or folder, since a socket's path may have only 107 bytes.
fn short_path(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Calls `act` with a short path to the socket `name`, so that binding or connecting works in any folder.
pub(crate) fn with_socket<T>(
    folder: &Path,
    name: &str,
    act: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    act(short_path(&File::open(folder)?).join(name))
}
