//! The memory that this process's programs can have: the machine's, within the caps of its cgroups.

use std::path::Path;

use super::{processes::Census, system::number};

/// A machine that reports less than this free still has a little to give, from its caches or its swap.
const LEAST_BUDGET: u64 = 256 << 20;

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Memory {
    pub total: u64,
    pub available: u64,
}

impl Memory {
    pub fn read() -> Option<Self> {
        let machine = <procfs::Meminfo as procfs::Current>::current().ok()?;
        let machine = Self { total: machine.mem_total, available: machine.mem_available? };
        let cgroups = procfs::process::Process::myself().and_then(|it| it.cgroups()).into_iter().flatten();
        Some(cgroups.fold(machine, |memory, cgroup| match &cgroup.controllers[..] {
            [] => memory.within("/sys/fs/cgroup".as_ref(), &cgroup.pathname),
            all if all.iter().any(|it| it == "memory") => {
                memory.within("/sys/fs/cgroup/memory".as_ref(), &cgroup.pathname)
            }
            _ => memory,
        }))
    }

    /// The caps of a cgroup and of those above it, under either version's names. Files in its cache count as free.
    fn within(self, mount: &Path, cgroup: &str) -> Self {
        Path::new(cgroup.trim_start_matches('/')).ancestors().map(|it| mount.join(it)).fold(
            self,
            |memory, folder| {
                let caps = ["memory.max", "memory.high", "memory.limit_in_bytes"]
                    .map(|file| number(folder.join(file), ""));
                let Some(cap) =
                    caps.into_iter().flatten().map(|cap| cap as u64).min().filter(|cap| *cap < self.total)
                else {
                    return memory;
                };
                let stat = |labels: [&str; 2]| {
                    labels.into_iter().find_map(|it| number(folder.join("memory.stat"), it)).unwrap_or(0.0)
                };
                let used = stat(["total_rss ", "anon "]) + stat(["total_shmem ", "shmem "]);
                Self {
                    total: memory.total.min(cap),
                    available: memory.available.min(cap.saturating_sub(used as u64)),
                }
            },
        )
    }
}

/// What the workers of a nodelet with no owner may use: what they have, and their part of what is free.
pub(crate) struct LocalBudget {
    nodelets: u64,
    /// Made at the second look, since the first must not delay a worker's start.
    census: Option<Census>,
}

impl LocalBudget {
    /// So many nodelets share the machine.
    pub fn new(nodelets: usize) -> Self {
        Self { nodelets: nodelets.max(1) as u64, census: None }
    }

    pub fn read(&mut self) -> Option<u64> {
        let held = self.census.as_mut().map_or(0, |census| {
            census.take(false);
            census.trees(&[std::process::id() as i32]).iter().skip(1).map(|process| process.memory()).sum()
        });
        self.census.get_or_insert_default();
        let Memory { total, available } = Memory::read()?;
        Some((held + available / self.nodelets).max(LEAST_BUDGET.min(total / 2 / self.nodelets)))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_tightest_cap_above_a_cgroup_counts_under_either_version() {
        for (cap, stat) in [
            ("memory.max", "anon 300\nfile 600\nshmem 50\n"),
            ("memory.limit_in_bytes", "shmem 1\ntotal_rss 300\ntotal_shmem 50\n"),
        ] {
            let mount = tempfile::tempdir().unwrap();
            fs::create_dir_all(mount.path().join("user/shell")).unwrap();
            for (file, text) in [
                (format!("user/{cap}"), "1000\n"),
                ("user/memory.stat".into(), stat),
                (format!("user/shell/{cap}"), "max\n"),
            ] {
                fs::write(mount.path().join(file), text).unwrap();
            }
            let machine = Memory { total: 9000, available: 8000 };
            assert_eq!(machine.within(mount.path(), "/user/shell"), Memory { total: 1000, available: 650 });
            assert_eq!(machine.within(mount.path(), "/"), machine);
        }
    }
}
