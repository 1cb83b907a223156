//! How much memory a process can still have.

use crate::system;

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub total: u64,
    pub available: u64,
}

impl Memory {
    /// The whole machine's memory.
    pub fn of_machine() -> Option<Self> {
        system::machine_memory()
    }

    /// The machine's memory, limited by the cgroups that this process is in.
    pub fn read() -> Option<Self> {
        Self::of_machine().map(system::within_own_caps)
    }
}
