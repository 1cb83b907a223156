//! Which mechanism enforces each cap on this machine. `covey status` shows it to the owner.

use std::fmt;

use covey_platform::{SYSTEM, System};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mechanism {
    CgroupV1,
    CgroupV2,
    JobObject,
    /// The nodelet offers the grid fewer threads.
    FewerThreads,
    /// The nodelet measures the programs, and kills one that has passed the cap.
    Polling,
    /// The nodelet sends SIGSTOP and SIGCONT.
    Signals,
    /// The nodelet has Windows suspend each process.
    Suspension,
}

impl Mechanism {
    /// Whether the system holds programs to the cap at every moment.
    pub fn is_kernels(self) -> bool {
        matches!(self, Self::CgroupV1 | Self::CgroupV2 | Self::JobObject)
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let missing = if SYSTEM == System::Linux { "no cgroup" } else { "no limit in the system" };
        match self {
            Self::CgroupV1 => f.write_str("cgroup v1"),
            Self::CgroupV2 => f.write_str("cgroup v2"),
            Self::JobObject => f.write_str("a Job Object"),
            Self::FewerThreads => write!(f, "{missing}, but fewer threads"),
            Self::Polling => write!(f, "{missing}, but a check twice a second"),
            Self::Signals => f.write_str("signals"),
            Self::Suspension => f.write_str("suspending each process"),
        }
    }
}

pub struct Enforcement {
    pub cpu: Mechanism,
    pub memory: Mechanism,
    pub processes: Mechanism,
    pub freezing: Mechanism,
}
