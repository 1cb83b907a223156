//! Linux: cgroups, sandboxes, virtual machines, systemd, and the signs that an owner is present.

mod cgroups;
mod code_pages;
mod confine;
mod desktop;
mod enforcer;
mod folders;
mod gpus;
mod helper;
mod installed;
mod layers;
mod machine;
pub(crate) mod service;
mod services;
mod syscalls;
mod system;

use std::{os::fd::AsRawFd, os::unix::process::ExitStatusExt, path::PathBuf, process::ExitStatus};

pub use self::{
    code_pages::release_code_pages,
    confine::{attempts_confinement, confine, enter_image},
    desktop::Desktops,
    gpus::{driver_files, find_gpus},
    installed::installed_programs_files,
    layers::Unpacker,
    machine::{Hypervisor, Machine, guest},
    system::{busy_time, is_on_battery, load_average, since_last_keystroke, why_owner_is_unseen},
};
pub(crate) use self::{
    confine::SYSTEM as SHOWN_FOLDERS,
    enforcer::{Enforcer, Sandbox},
    folders::disk_usage,
    services::{connector, listen_for_calls},
};
use crate::SandboxLevel;
pub(crate) use crate::unix::{DescendantsMemory, NAME_LETTERS, passed_cap};
pub use crate::unix::{HAS_TERMINALS, host_name, minute_of_week, report_presence};

/// The strongest first.
pub(crate) const SANDBOX_LEVELS: &[SandboxLevel] = &[SandboxLevel::Full, SandboxLevel::Landlock];

/// The program's own status, from that of its root. The helper reports a fatal signal as a shell does, with the exit
/// code 128 plus the signal's number.
pub(crate) fn program_status(root: ExitStatus) -> ExitStatus {
    match root.code() {
        Some(code @ 129..160) => ExitStatus::from_raw(code - 128),
        _ => root,
    }
}

/// Lets the calling thread use the processor and the disks only when nothing else does.
pub fn give_way() {
    syscalls::take_idle_priority().ok();
}

/// A short name for an open file or folder, since a socket's path may have only 107 bytes.
fn short_path(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
