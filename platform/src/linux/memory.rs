//! How much memory a process can have: the machine's, limited by the cgroups that it runs in.

use std::path::Path;

use procfs::Current;

use super::number;
use crate::memory::Memory;

pub(crate) fn machine_memory() -> Option<Memory> {
    let info = procfs::Meminfo::current().ok()?;
    Some(Memory { total: info.mem_total, available: info.mem_available? })
}

pub(crate) fn within_own_caps(machine: Memory) -> Memory {
    let cgroups = procfs::process::Process::myself().and_then(|it| it.cgroups()).into_iter().flatten();
    cgroups.fold(machine, |memory, cgroup| match &cgroup.controllers[..] {
        [] => memory.within("/sys/fs/cgroup".as_ref(), &cgroup.pathname),
        all if all.iter().any(|it| it == "memory") => {
            memory.within("/sys/fs/cgroup/memory".as_ref(), &cgroup.pathname)
        }
        _ => memory,
    })
}

impl Memory {
    /// Applies the caps of a cgroup and of its ancestors, in v1 or v2. Cached files count as free memory.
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
