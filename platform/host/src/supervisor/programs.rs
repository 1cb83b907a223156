//! The table of running programs, and the caps on them.
//!
//! A cgroup caps only the sum of the programs that share it, and some machines enforce no caps at all.
//! So each program is also measured regularly, and killed if it has passed a cap.

use std::{collections::BTreeMap, io, time::Duration};

use covey_core::quantity::describe;
use covey_proto::v1::Needs;

use crate::system::Enforcer;

/// Up to two helpers run with each program, such as `covey confine`. They do not count against its cap on processes.
pub(crate) const HELPER_PROCESSES: u64 = 2;
/// The least that a file counts as, so that millions of empty files also pass a cap.
pub(crate) const ENTRY_BYTES: u64 = 512;

/// What all of a program's processes hold.
#[derive(Default)]
pub(crate) struct Size {
    pub memory: u64,
    pub threads: u64,
}

#[cfg_attr(windows, expect(dead_code, reason = "Windows ends no program for a cap"))]
pub(crate) enum Cap {
    Memory,
    Disk,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The processor time of the nodelet and all its programs so far.
    pub cpu: Duration,
    /// The bytes of memory that jobs' workers hold.
    pub worker_memory: u64,
    /// The bytes of memory that modules and virtual machines hold.
    pub other_memory: u64,
}

pub(super) struct Program {
    /// The root: the process from which all the program's processes descend.
    pub pid: i32,
    pub group: String,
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
    /// The caps on all programs together, in bytes.
    pub total_memory_cap: Option<u64>,
    pub total_disk_cap: Option<u64>,
}

impl ProgramTable {
    pub fn enforce_caps(&mut self, enforcer: &Enforcer) -> Usage {
        let (cpu, sizes) = enforcer.measure(&self.roots());
        let mut usage = Usage { cpu, ..Usage::default() };
        let (mut memory_sizes, mut disk_sizes, mut to_kill) = (Vec::new(), Vec::new(), Vec::new());
        let measured =
            self.running.iter().zip(sizes).filter(|((_, program), _)| program.kill_reason.is_none());
        for ((id, program), Size { memory, threads }) in measured {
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
            self.kill(enforcer, id, KillReason::OverCap(cap));
        }
        usage
    }

    pub fn kill(&mut self, enforcer: &Enforcer, id: u64, reason: KillReason) {
        if let Some(program) = self.running.get_mut(&id) {
            program.kill_reason = Some(reason);
            enforcer.kill(program.pid);
        }
    }

    pub fn roots(&self) -> Vec<i32> {
        self.running.values().map(|program| program.pid).collect()
    }

    /// The largest file that a program may write, given its own disk cap.
    pub fn largest_file(&self, own_cap: Option<u64>) -> Option<u64> {
        own_cap.into_iter().chain(self.total_disk_cap).min()
    }

    /// Sets a group's limits to the sums of its programs' caps, counting one that is `starting`.
    /// Returns whether the group has any programs.
    pub fn update_group_limits(
        &self,
        enforcer: &Enforcer,
        name: &str,
        starting: Option<&Needs>,
    ) -> io::Result<bool> {
        let members = self.running.values().filter(|program| program.group == name);
        let all = Vec::from_iter(members.map(|program| &program.needs).chain(starting));
        if all.is_empty() {
            return Ok(false);
        }
        // A sum is `None`, which means no limit, if one of the programs has no cap.
        let memory = all.iter().map(|needs| needs.memory).sum();
        let processes = all.iter().map(|needs| Some(needs.processes? + HELPER_PROCESSES)).sum();
        enforcer.limit_group(name, memory, processes).map(|()| true)
    }
}

/// If the programs' sizes together pass the cap, returns the id of the largest, and the reason to kill it.
fn largest_if_over(cap: Option<u64>, resource: &str, sizes: &[(u64, u64)]) -> Option<(u64, String)> {
    let cap = cap.filter(|cap| sizes.iter().map(|(_, bytes)| bytes).sum::<u64>() > *cap)?;
    let (id, _) = sizes.iter().max_by_key(|(_, bytes)| bytes)?;
    Some((*id, format!("work passed this machine's cap of {} of {resource}", describe(cap))))
}
