//! Which mechanism enforces each cap on this machine. `covey status` shows it to the owner.

use std::fmt;

use crate::linux::cgroups::Cgroups;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mechanism {
    CgroupV1,
    CgroupV2,
    /// The nodelet offers the grid fewer threads.
    FewerThreads,
    /// The nodelet measures the programs, and kills one that has passed the cap.
    Polling,
    /// The nodelet sends SIGSTOP and SIGCONT.
    Signals,
}

impl Mechanism {
    pub fn is_cgroup(self) -> bool {
        matches!(self, Self::CgroupV1 | Self::CgroupV2)
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::CgroupV1 => "cgroup v1",
            Self::CgroupV2 => "cgroup v2",
            Self::FewerThreads => "no cgroup, but fewer threads",
            Self::Polling => "no cgroup, but a check twice a second",
            Self::Signals => "signals",
        })
    }
}

pub(crate) struct Enforcement {
    pub cpu: Mechanism,
    pub memory: Mechanism,
    pub processes: Mechanism,
    pub freezing: Mechanism,
}

impl Enforcement {
    pub(super) fn of(cgroups: &Cgroups) -> Self {
        let cgroup = if cgroups.is_v1() { Mechanism::CgroupV1 } else { Mechanism::CgroupV2 };
        let [has_cpu, has_memory, has_pids] = cgroups.coverage();
        Self {
            cpu: if has_cpu { cgroup } else { Mechanism::FewerThreads },
            memory: if has_memory { cgroup } else { Mechanism::Polling },
            processes: if has_pids { cgroup } else { Mechanism::Polling },
            freezing: if cgroups.has_freezer() { Mechanism::CgroupV2 } else { Mechanism::Signals },
        }
    }

    pub fn is_all_cgroup_v2(&self) -> bool {
        [self.cpu, self.memory, self.processes, self.freezing] == [Mechanism::CgroupV2; 4]
    }
}
