use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

use super::check;
use crate::memory::Memory;

pub(crate) fn machine_memory() -> Option<Memory> {
    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the pointer outlives the call.
    check(unsafe { GlobalMemoryStatusEx(&mut status) }).ok()?;
    // Windows refuses to promise more than its memory and its page file can hold.
    Some(Memory { total: status.ullTotalPhys, available: status.ullAvailPhys.min(status.ullAvailPageFile) })
}

pub(crate) fn within_own_caps(machine: Memory) -> Memory {
    machine
}
