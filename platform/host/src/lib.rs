//! What a nodelet needs of its machine, behind one interface.
//!
//! The supervisor, which runs programs within their caps, is the same everywhere. Each system's module gives it an
//! `Enforcer`, and has the other items that this file exports. They are documented in `linux/`.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(unix)]
mod unix;
#[cfg(not(target_os = "linux"))]
mod unsupported;
#[cfg(windows)]
mod windows;

#[cfg(target_os = "linux")]
use self::linux as system;
#[cfg(target_os = "macos")]
use self::macos as system;
#[cfg(windows)]
use self::windows as system;

// These two make no system calls, so their tests run everywhere.
#[cfg(any(target_os = "macos", test))]
#[path = "macos/texts.rs"]
mod macos_texts;
#[cfg(any(windows, test))]
#[path = "windows/rules.rs"]
mod windows_rules;

mod memory;
mod probe;
mod sandbox;
mod supervisor;

use std::path::PathBuf;

pub use self::{
    memory::LocalBudget,
    probe::Probe,
    sandbox::{SandboxLevel, SandboxSupport},
    supervisor::{Enforcement, Mechanism, ProcessHandle, ServiceConnector, Supervisor, Usage},
    system::{
        Desktops, HAS_TERMINALS, Hypervisor, Machine, Unpacker, attempts_confinement, busy_time, confine,
        driver_files, enter_image, find_gpus, give_way, guest, host_name, installed_programs_files,
        is_on_battery, load_average, minute_of_week, release_code_pages, report_presence,
        since_last_keystroke, why_owner_is_unseen,
    },
};

/// Whether somebody uses a graphical session.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub is_in_use: bool,
    /// Why a session's idleness cannot be told.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug)]
pub struct FoundGpu {
    /// As `CUDA_VISIBLE_DEVICES` takes it.
    pub id: String,
    pub model: String,
    pub memory: u64,
    /// The device files that a program needs for it.
    pub devices: Vec<PathBuf>,
    pub is_used_by_others: bool,
}

/// What the owner allows of virtual machines.
#[derive(Clone, Debug, PartialEq)]
pub struct MachineSettings {
    pub enabled: bool,
    /// The bytes of each machine.
    pub memory: u64,
    pub kvm: bool,
    pub qemu: Option<PathBuf>,
    pub kernel: Option<PathBuf>,
    pub modules: Option<PathBuf>,
}

/// The nodelet as a service of the system, which starts at boot.
pub mod service {
    use std::path::PathBuf;

    pub use crate::system::service::{Supervision, advise, install, remove};

    pub struct Service {
        /// Such as `covey-nodelet`. Each folder's service has a name of its own.
        pub name: String,
        pub program: PathBuf,
        /// The nodelet's folder, as a whole path.
        pub folder: PathBuf,
        /// Tells the user something.
        pub note: fn(&str),
    }
}
