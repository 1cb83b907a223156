//! The nodelet's cgroups: one for all work below the nodelet's own, and inside that one for each cgroup of the plan.
//!
//! Each controller is taken from cgroup v2 if that is delegated to this process, and otherwise from v1.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use cgroups_rs::fs::{
    Controllers, MaxValue, cgroup::get_cgroups_relative_paths, cpu::CpuController,
    freezer::FreezerController, hierarchies::V1, memory::MemController, pid::PidController,
};
use covey_store::folder::at;
use rustix::process::{Pid, Signal, kill_process};

use covey_platform::linux::number;

const PREFIX: &str = "covey-work-";
const PERIOD_MICROS: u64 = 100_000;

/// Where one controller's cgroups are.
#[derive(Clone)]
struct Hierarchy {
    /// The cgroup of all work.
    top: PathBuf,
    v2: bool,
}

#[derive(Default)]
pub(super) struct Cgroups {
    cpu: Option<Hierarchy>,
    memory: Option<Hierarchy>,
    pids: Option<Hierarchy>,
    /// Only the freezer of v2 is used: a process that v1 has frozen cannot be killed, so it would outlive a dead nodelet.
    freezer: Option<Hierarchy>,
    /// These locks tell other nodelets that the cgroups are in use, and must not be removed.
    locks: Vec<File>,
}

/// Removes a cgroup, or else kills the processes that are left in it. Returns whether the cgroup is gone.
fn clear(cgroup: &Path) -> bool {
    let left =
        fs::remove_dir(cgroup).err().and_then(|_| fs::read_to_string(cgroup.join("cgroup.procs")).ok());
    let pids = left.iter().flat_map(|text| text.lines()).filter_map(|line| Pid::from_raw(line.parse().ok()?));
    pids.for_each(|pid| _ = kill_process(pid, Signal::KILL));
    !cgroup.exists()
}

fn remove(cgroup: &Path) {
    let children = fs::read_dir(cgroup).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
    children.for_each(|child| _ = clear(&child.path()));
    fs::remove_dir(cgroup).ok();
}

/// Lets the cgroup's children have the controller.
fn enable_for_children(cgroup: &Path, controller: &str) -> io::Result<()> {
    fs::write(cgroup.join("cgroup.subtree_control"), format!("+{controller}"))
}

impl Cgroups {
    /// Call it before any child is started.
    pub fn make() -> Self {
        let (mut cgroups, paths) = (Self::default(), get_cgroups_relative_paths().unwrap_or_default());
        let name = format!("{PREFIX}{:08x}", fastrand::u32(..));
        let mount = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"]
            .map(Path::new)
            .into_iter()
            .find(|it| it.join("cgroup.controllers").exists());
        let own = mount.zip(paths.get("")).map(|(mount, path)| mount.join(path.trim_start_matches('/')));
        cgroups.freezer = own.as_ref().and_then(|own| cgroups.claim(&own.join(&name), true).ok());
        let delegated = cgroups.freezer.clone().zip(own).filter(|(_, own)| move_into_leaf(own).is_ok());
        let [cpu, memory, pids] = [Controllers::Cpu, Controllers::Mem, Controllers::Pids].map(|controller| {
            let text = controller.to_string();
            if let Some((hierarchy, own)) = &delegated
                && enable_for_children(own, &text)
                    .and_then(|()| enable_for_children(&hierarchy.top, &text))
                    .is_ok()
            {
                return Some(hierarchy.clone());
            }
            let (mount, root) = V1::new().get_mount_point(controller)?;
            cgroups
                .claim(&mount.join(Path::new(paths.get(&text)?).strip_prefix(root).ok()?).join(&name), false)
                .ok()
        });
        Self { cpu, memory, pids, ..cgroups }
    }

    /// Makes and locks the cgroup of all work. It also removes the cgroups that killed nodelets have left behind.
    fn claim(&mut self, top: &Path, v2: bool) -> io::Result<Hierarchy> {
        let parent = top.parent().ok_or(io::ErrorKind::NotFound)?;
        let parent_lock = File::open(parent)?;
        parent_lock.lock()?;
        for entry in
            fs::read_dir(parent)?.flatten().filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX))
        {
            if File::open(entry.path()).is_ok_and(|other| other.try_lock().is_ok()) {
                remove(&entry.path());
            }
        }
        // It exists already if this controller is mounted together with an earlier one.
        if !top.exists() {
            fs::create_dir(top)?;
            self.locks.push(File::open(top).and_then(|file| file.lock().map(|()| file))?);
        }
        Ok(Hierarchy { top: top.into(), v2 })
    }

    /// Whether there are cgroups for the processor, for memory and for processes.
    pub fn coverage(&self) -> [bool; 3] {
        [&self.cpu, &self.memory, &self.pids].map(Option::is_some)
    }

    pub fn is_v1(&self) -> bool {
        [&self.memory, &self.cpu, &self.pids].into_iter().flatten().next().is_some_and(|first| !first.v2)
    }

    fn tops(&self) -> BTreeSet<&Path> {
        [&self.cpu, &self.memory, &self.pids, &self.freezer]
            .into_iter()
            .flatten()
            .map(|hierarchy| &*hierarchy.top)
            .collect()
    }

    /// A process's priority counts only within its cgroup, so the cgroup of all work needs idle priority too.
    pub fn take_idle_priority(&self) -> io::Result<()> {
        let Some(Hierarchy { top, v2 }) = self.cpu.clone() else { return Ok(()) };
        let lightest =
            || CpuController::new(top.clone(), PathBuf::new(), v2).set_shares(2).map_err(io::Error::other);
        fs::write(top.join("cpu.idle"), "1").or_else(|_| lightest())
    }

    pub fn cap_cpu(&self, cores: Option<f64>) -> io::Result<()> {
        let Some(Hierarchy { top, v2 }) = self.cpu.clone() else { return Ok(()) };
        let quota = cores.map_or(-1, |cores| ((cores * PERIOD_MICROS as f64) as i64).max(1000));
        CpuController::new(top, PathBuf::new(), v2)
            .set_cfs_quota_and_period(Some(quota), Some(PERIOD_MICROS))
            .map_err(io::Error::other)
    }

    /// Sets the limits of one cgroup, or with an empty name those of all work.
    pub fn limit(&self, name: &str, memory: Option<u64>, processes: Option<u64>) -> io::Result<()> {
        if let Some(Hierarchy { top, v2 }) = &self.memory {
            let controller = MemController::new(top.join(name), PathBuf::new(), *v2);
            controller
                .set_limit(memory.map_or(-1, |bytes| bytes.min(i64::MAX as u64) as i64))
                .map_err(io::Error::other)?;
            // Swapping would make the desktop stutter. A kernel without swap has no such file.
            controller.set_swappiness(0).ok();
        }
        if let Some(Hierarchy { top, v2 }) = &self.pids {
            let most = processes.map_or(MaxValue::Max, |count| MaxValue::Value(count.min(1 << 22) as i64));
            PidController::new(top.join(name), PathBuf::new(), *v2)
                .set_pid_max(most)
                .map_err(io::Error::other)?;
        }
        Ok(())
    }

    /// Makes a cgroup unless it exists, and returns the files through which a process enters it.
    pub fn open(&self, name: &str) -> io::Result<Vec<PathBuf>> {
        let procs_file = |top: &Path| {
            fs::create_dir_all(top.join(name)).map_err(|error| at(top, error))?;
            Ok(top.join(name).join("cgroup.procs"))
        };
        self.tops().into_iter().map(procs_file).collect()
    }

    /// Removes one cgroup. Returns false while processes are left in it.
    pub fn close(&self, name: &str) -> bool {
        self.tops().into_iter().all(|top| clear(&top.join(name)))
    }

    /// Removes all the cgroups. Returns false while processes are left in them.
    pub fn close_all(&self) -> bool {
        self.tops().into_iter().for_each(remove);
        self.tops().into_iter().all(|top| !top.exists())
    }

    /// How many of a cgroup's processes the kernel has killed for lack of memory.
    pub fn oom_kills(&self, name: &str) -> u64 {
        let file = |hierarchy: &Hierarchy| {
            hierarchy.top.join(name).join(if hierarchy.v2 { "memory.events" } else { "memory.oom_control" })
        };
        self.memory.as_ref().and_then(|hierarchy| number(file(hierarchy), "oom_kill ")).unwrap_or(0.0) as u64
    }

    pub fn has_freezer(&self) -> bool {
        self.freezer.as_ref().is_some_and(|hierarchy| hierarchy.top.join("cgroup.freeze").exists())
    }

    /// Freezes or thaws all work. Returns false if there is no freezer, or if it failed.
    pub fn set_frozen(&self, frozen: bool) -> bool {
        self.freezer.clone().is_some_and(|Hierarchy { top, v2 }| {
            let freezer = FreezerController::new(top, PathBuf::new(), v2);
            if frozen { freezer.freeze() } else { freezer.thaw() }.is_ok()
        })
    }
}

/// Moves this process into a child of its cgroup, since a v2 cgroup that has processes cannot give controllers to
/// its children. It does so only if the cgroup holds no other process, as is the case for a systemd service.
fn move_into_leaf(own: &Path) -> io::Result<()> {
    let read = |file| fs::read_to_string(own.join(file));
    if read("cgroup.controllers")?.trim().is_empty()
        || read("cgroup.procs")?.trim() != std::process::id().to_string()
    {
        return Err(io::ErrorKind::Unsupported.into());
    }
    fs::create_dir_all(own.join("nodelet"))?;
    fs::write(own.join("nodelet/cgroup.procs"), "0")
}
