//! Holding programs to their caps with cgroups, and with signals where there are none.

use std::{env, io, path::Path, sync::Arc, time::Duration};

use covey_proto::{RUNNER, v1::Launch};
use covey_sdk::host::Launcher;
use tokio::process::Child;

use super::{
    cgroups::Cgroups,
    confine::{self, Order, Run},
    helper::{self, Holder, Holders},
};
use crate::{
    Enforcement, Mechanism, SandboxLevel,
    supervisor::{Size, Start, group_name},
    unix::Programs,
};

pub(crate) struct Enforcer {
    idle_priority: bool,
    cgroups: Cgroups,
    holders: Holders,
    programs: Programs,
}

/// A program keeps its sandbox alive by holding this.
pub(crate) struct Sandbox {
    level: SandboxLevel,
    holder: Option<Arc<Holder>>,
}

impl Enforcer {
    pub fn open(idle_priority: bool) -> io::Result<Self> {
        let cgroups = Cgroups::make();
        if idle_priority {
            cgroups.take_idle_priority()?;
        }
        Ok(Self { idle_priority, cgroups, holders: Holders::default(), programs: Programs::default() })
    }

    pub fn enforcement(&self) -> Enforcement {
        let cgroup = if self.cgroups.is_v1() { Mechanism::CgroupV1 } else { Mechanism::CgroupV2 };
        let [has_cpu, has_memory, has_pids] = self.cgroups.coverage();
        Enforcement {
            cpu: if has_cpu { cgroup } else { Mechanism::FewerThreads },
            memory: if has_memory { cgroup } else { Mechanism::Polling },
            processes: if has_pids { cgroup } else { Mechanism::Polling },
            freezing: if self.cgroups.has_freezer() { Mechanism::CgroupV2 } else { Mechanism::Signals },
        }
    }

    pub fn set_total_caps(&self, cores: Option<f64>, memory: Option<u64>) -> io::Result<()> {
        self.cgroups.cap_cpu(cores).and(self.cgroups.limit("", memory, None))
    }

    /// Makes a group of programs unless it exists, and caps their sums.
    pub fn limit_group(&self, name: &str, memory: Option<u64>, processes: Option<u64>) -> io::Result<()> {
        self.cgroups.open(name)?;
        self.cgroups.limit(name, memory, processes)
    }

    /// Removes a group. Returns false while processes are left in it.
    pub fn close_group(&self, name: &str) -> bool {
        self.cgroups.close(name)
    }

    /// How many of a group's processes the system has killed for lack of memory.
    pub fn oom_kills(&self, group: &str) -> u64 {
        self.cgroups.oom_kills(group)
    }

    pub async fn sandbox(
        &self,
        executable: &Path,
        launch: &Launch,
        level: SandboxLevel,
    ) -> io::Result<Sandbox> {
        let holder = match level {
            SandboxLevel::Full => Some(self.holders.get_or_start(executable, launch).await?),
            _ => None,
        };
        Ok(Sandbox { level, holder })
    }

    /// The child is the program's root, from which all its processes descend.
    pub fn spawn(&self, start: Start) -> io::Result<Child> {
        let Start { launch, mut needs, .. } = start;
        let libraries = env::var("LD_LIBRARY_PATH").ok().filter(|_| launch.worker);
        let readable =
            libraries.iter().flat_map(env::split_paths).chain(needs.folders.iter().map(Into::into));
        let view = needs.view.clone().unwrap_or_default();
        let sandbox = confine::Sandbox {
            image: (!view.image.is_empty()).then(|| view.image.into()),
            mounts: view.mounts.into_iter().map(|(place, source)| (place.into(), source.into())).collect(),
            gpu_devices: view.devices.into_iter().map(Into::into).collect(),
            holder: start.sandbox.holder.as_deref().and_then(Holder::pid),
            network: needs.network,
            unix_sockets: launch.serves || !needs.uses.is_empty(),
            readable: readable.filter(|path| path.is_absolute()).collect(),
        };
        needs.env.extend(libraries.map(|path| ("LD_LIBRARY_PATH".into(), path)));
        let run = Run {
            program: start.program,
            runs_commands: launch.worker && needs.args == Launcher::args(RUNNER),
            args: needs.args,
            env: needs.env,
            cgroups: self.cgroups.open(&group_name(launch))?,
            folder: start.folder.into(),
            idle_priority: self.idle_priority,
            largest_file: start.largest_file,
            sandbox: (start.sandbox.level >= SandboxLevel::Landlock).then_some(sandbox),
        };
        let mut helper = helper::command(start.executable, &Order::Run(run.into()))?;
        helper.stdin(start.input).stdout(start.output.try_clone()?).stderr(start.output).spawn()
    }

    /// Returns the processor time of the nodelet and all its programs so far, and the size of each root's program.
    pub fn measure(&self, roots: &[i32]) -> (Duration, Vec<Size>) {
        self.programs.measure(roots)
    }

    /// The ids of a program's processes, as last measured.
    pub fn pids(&self, root: i32) -> Vec<i32> {
        self.programs.pids(root)
    }

    pub fn set_frozen(&self, frozen: bool, roots: &[i32]) {
        if !self.cgroups.set_frozen(frozen) {
            self.programs.set_frozen(frozen, roots);
        }
    }

    pub fn kill(&self, root: i32) {
        self.programs.kill(root);
    }

    /// Call it once a root has ended. Here, the helper has killed what the program left behind.
    pub fn release(&self, _root: i32) {}

    pub fn kill_all(&self) {
        // A sandbox's first process cannot end until all the others are reaped, which init may be slow to do.
        covey_platform::process::adopt_orphans();
        self.programs.kill_all();
    }

    /// Removes all groups. Returns false while processes are left in them.
    pub fn close(&self) -> bool {
        self.cgroups.close_all()
    }
}
