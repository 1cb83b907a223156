//! The table of running programs, and the caps on them.
//!
//! A cgroup caps only the sum of the programs that share it, and some machines have no cgroups.
//! So each program is also measured regularly, and killed if it has passed a cap.

use std::{collections::BTreeMap, io};

use covey_core::quantity::describe;
use covey_proto::v1::Needs;
use covey_sdk::process_tree::Process;

use crate::linux::{cgroups::Cgroups, descendants::Descendants};

/// Each program runs below two processes of `covey confine`, which do not count against its cap on processes.
const HELPER_PROCESSES: u64 = 2;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// The processor time of the nodelet and all its programs so far.
    pub cpu_ticks: u64,
    /// The bytes of memory that jobs' workers hold.
    pub worker_memory: u64,
    /// The bytes of memory that modules and virtual machines hold.
    pub other_memory: u64,
}

pub(super) struct Program {
    /// The helper's process, from which all the program's processes descend.
    pub pid: i32,
    pub cgroup: String,
    pub needs: Needs,
    pub is_worker: bool,
    /// The size of a module's executable, which counts against the total disk cap.
    pub code_bytes: u64,
    pub written_bytes: u64,
    /// Set once the supervisor has killed the program.
    pub kill_reason: Option<KillReason>,
}

pub(super) enum KillReason {
    /// The text says which cap the program passed.
    OverCap(String),
    HandleDropped,
}

impl Program {
    /// Describes the first of its own caps that the program has passed.
    fn passed_cap(&self, memory: u64, threads: u64) -> Option<String> {
        let passed = |cap: Option<u64>, used: u64| cap.filter(|cap| used > *cap);
        if let Some(cap) = passed(self.needs.memory, memory) {
            Some(format!("{} of memory", describe(cap)))
        } else if let Some(cap) = passed(self.needs.processes, threads.saturating_sub(HELPER_PROCESSES)) {
            Some(format!("{cap} processes"))
        } else {
            passed(self.needs.disk, self.written_bytes).map(|cap| format!("{} of disk", describe(cap)))
        }
    }
}

#[derive(Default)]
pub(super) struct ProgramTable {
    /// The key is a random id.
    pub running: BTreeMap<u64, Program>,
    pub descendants: Descendants,
    /// The caps on all programs together, in bytes.
    pub total_memory_cap: Option<u64>,
    pub total_disk_cap: Option<u64>,
}

impl ProgramTable {
    pub fn enforce_caps(&mut self) -> Usage {
        if self.running.is_empty() {
            self.descendants.refresh_own_process();
        } else {
            self.descendants.refresh();
        }
        let mut usage = Usage { cpu_ticks: self.descendants.cpu_ticks, ..Usage::default() };
        let (mut memory_sizes, mut disk_sizes, mut to_kill) = (Vec::new(), Vec::new(), Vec::new());
        for (id, program) in self.running.iter().filter(|(_, program)| program.kill_reason.is_none()) {
            let processes = self.descendants.subtree(program.pid);
            let memory = processes.iter().map(Process::unreclaimable_memory).sum();
            let threads = processes.iter().map(|process| process.threads).sum();
            if program.is_worker {
                usage.worker_memory += memory;
            } else {
                usage.other_memory += memory;
            }
            memory_sizes.push((*id, memory));
            disk_sizes.push((*id, program.code_bytes + program.written_bytes));
            if let Some(cap) = program.passed_cap(memory, threads) {
                to_kill.push((*id, format!("it passed its cap of {cap}")));
            }
        }
        // One kill may be enough to meet the total caps, so they wait for a round without another.
        if to_kill.is_empty() {
            let for_memory = largest_if_over(self.total_memory_cap, "memory", &memory_sizes);
            to_kill.extend(for_memory.or_else(|| largest_if_over(self.total_disk_cap, "disk", &disk_sizes)));
        }
        for (id, cap) in to_kill {
            self.kill(id, KillReason::OverCap(cap));
        }
        usage
    }

    pub fn kill(&mut self, id: u64, reason: KillReason) {
        if let Some(program) = self.running.get_mut(&id) {
            program.kill_reason = Some(reason);
            self.descendants.kill(program.pid);
        }
    }

    /// Sends SIGSTOP to the processes of all programs, and returns them.
    pub fn stop_all(&mut self) -> Vec<Process> {
        let roots = Vec::from_iter(self.running.values().map(|program| program.pid));
        self.descendants.stop(&roots)
    }

    /// The ids of a program's processes, as last seen.
    pub fn pids(&self, id: u64) -> Vec<i32> {
        let Some(program) = self.running.get(&id) else { return Vec::new() };
        self.descendants.subtree(program.pid).iter().map(|process| process.pid).collect()
    }

    /// The largest file that a program may write, given its own disk cap.
    pub fn largest_file(&self, own_cap: Option<u64>) -> Option<u64> {
        own_cap.into_iter().chain(self.total_disk_cap).min()
    }

    /// Sets a cgroup's limits to the sums of its programs' caps, counting one that is `starting`.
    /// Returns whether the cgroup has any programs.
    pub fn update_cgroup_limits(
        &self,
        cgroups: &Cgroups,
        name: &str,
        starting: Option<&Needs>,
    ) -> io::Result<bool> {
        let members = self.running.values().filter(|program| program.cgroup == name);
        let all = Vec::from_iter(members.map(|program| &program.needs).chain(starting));
        if all.is_empty() {
            return Ok(false);
        }
        // A sum is `None`, which means no limit, if one of the programs has no cap.
        let memory = all.iter().map(|needs| needs.memory).sum();
        let processes = all.iter().map(|needs| Some(needs.processes? + HELPER_PROCESSES)).sum();
        cgroups.limit(name, memory, processes).map(|()| true)
    }
}

/// If the programs' sizes together pass the cap, returns the id of the largest, and the reason to kill it.
fn largest_if_over(cap: Option<u64>, resource: &str, sizes: &[(u64, u64)]) -> Option<(u64, String)> {
    let cap = cap.filter(|cap| sizes.iter().map(|(_, bytes)| bytes).sum::<u64>() > *cap)?;
    let (id, _) = sizes.iter().max_by_key(|(_, bytes)| bytes)?;
    Some((*id, format!("work passed this machine's cap of {} of {resource}", describe(cap))))
}
