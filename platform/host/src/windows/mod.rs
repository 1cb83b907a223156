//! Windows: Job Objects, AppContainers, the service, and the signs that an owner is present.

mod container;
mod desktop;
mod enforcer;
pub(crate) mod service;

use std::{io, process::ExitStatus, time::Duration};

use covey_platform::windows::{check, duration};
use windows_sys::Win32::{
    Foundation::{FILETIME, SYSTEMTIME},
    System::{
        Power::{GetSystemPowerStatus, SYSTEM_POWER_STATUS},
        SystemInformation::{ComputerNameDnsHostname, GetComputerNameExW, GetLocalTime},
        Threading::GetSystemTimes,
    },
};

pub(crate) use self::enforcer::{Enforcer, Sandbox};
pub use self::{
    container::confine,
    desktop::{Desktops, report_presence},
};
pub use crate::unsupported::{
    Hypervisor, Machine, Unpacker, attempts_confinement, driver_files, enter_image, find_gpus, give_way,
    guest, installed_programs_files, release_code_pages, why_owner_is_unseen,
};
pub(crate) use crate::unsupported::{connector, disk_usage, listen_for_calls, program_status};
use crate::{SandboxLevel, supervisor::Cap};

/// A console is a window of the desktop.
pub const HAS_TERMINALS: bool = false;
/// A program's working folder may have only 258 characters.
pub(crate) const NAME_LETTERS: usize = 12;
pub(crate) const SANDBOX_LEVELS: &[SandboxLevel] = &[SandboxLevel::AppContainer];
/// The nodelet's folder has an access list that keeps containers out, wherever it is.
pub(crate) const SHOWN_FOLDERS: [&str; 0] = [];

#[derive(Default)]
pub(crate) struct DescendantsMemory {}

impl DescendantsMemory {
    pub fn read(&mut self) -> u64 {
        covey_platform::windows::process::descendants_memory()
    }
}

/// At a Job Object's limit an allocation fails, and no process is killed.
pub(crate) fn passed_cap(_: ExitStatus) -> Option<Cap> {
    None
}

pub fn host_name() -> String {
    let (mut name, mut length) = ([0; 256], 256);
    // SAFETY: the call writes no more than the length given.
    let named = check(unsafe { GetComputerNameExW(ComputerNameDnsHostname, name.as_mut_ptr(), &mut length) });
    named.map(|()| String::from_utf16_lossy(&name[..length as usize])).unwrap_or_default()
}

pub fn minute_of_week() -> u32 {
    let mut time = SYSTEMTIME::default();
    // SAFETY: the pointer outlives the call.
    unsafe { GetLocalTime(&mut time) };
    (((time.wDayOfWeek + 6) % 7 * 24 + time.wHour) * 60 + time.wMinute).into()
}

pub fn busy_time() -> io::Result<Duration> {
    let [mut idle, mut kernel, mut user] = [FILETIME::default(); 3];
    // SAFETY: the pointers outlive the call.
    check(unsafe { GetSystemTimes(&mut idle, &mut kernel, &mut user) })?;
    // The kernel's time includes the idle time.
    Ok((duration(kernel) + duration(user)).saturating_sub(duration(idle)))
}

pub fn load_average() -> Option<f64> {
    None
}

pub fn is_on_battery() -> bool {
    const OFF_MAINS: u8 = 0;
    let mut status = SYSTEM_POWER_STATUS::default();
    // SAFETY: the pointer outlives the call.
    check(unsafe { GetSystemPowerStatus(&mut status) }).is_ok() && status.ACLineStatus == OFF_MAINS
}

pub fn since_last_keystroke() -> io::Result<Option<Duration>> {
    Err(io::ErrorKind::Unsupported.into())
}
