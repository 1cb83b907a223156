//! Running programs on one machine, each within its caps and in its sandbox.
//!
//! The nodelet has one [`Supervisor`] for the peer itself, and each virtual machine has another inside it.

mod enforcement;
mod handle;
mod monitor;
mod programs;

use std::{
    fs,
    io::{self, PipeWriter},
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use covey_platform::{files, names, stream};
use covey_proto::v1::{Launch, Needs};
use covey_sdk::exit::read_output_tail;
use covey_store::folder;
use tokio::sync::watch;

#[cfg(windows)]
pub(crate) use self::programs::HELPER_PROCESSES;
pub use self::{
    enforcement::{Enforcement, Mechanism},
    handle::{ProcessHandle, ServiceConnector},
    programs::Usage,
};
pub(crate) use self::{
    handle::Calls,
    programs::{Cap, ENTRY_BYTES, Size},
};
use self::{
    monitor::Monitor,
    programs::{Program, ProgramTable},
};
use crate::{
    SandboxLevel,
    system::{self, Enforcer, Sandbox},
};

/// Killed processes take a moment to leave their group, so its removal is tried this often, with this pause.
const REMOVAL_TRIES: u32 = 100;
const REMOVAL_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Supervisor(Arc<Inner>);

struct Inner {
    executable: PathBuf,
    scratch: PathBuf,
    enforcer: Enforcer,
    frozen: watch::Sender<bool>,
    busy: watch::Sender<bool>,
    programs: Mutex<ProgramTable>,
}

/// What an enforcer needs to start a program.
pub(crate) struct Start<'a> {
    /// The `covey` program.
    pub executable: &'a Path,
    pub program: PathBuf,
    pub launch: &'a Launch,
    pub needs: Needs,
    pub sandbox: &'a Sandbox,
    /// It holds `home` and `tmp`, where the program may write.
    pub folder: &'a Path,
    pub input: Stdio,
    /// For standard output and standard error.
    pub output: PipeWriter,
    #[cfg_attr(windows, expect(dead_code, reason = "Windows has no such limit"))]
    pub largest_file: Option<u64>,
}

/// Programs that the plan puts into one cgroup share this name.
pub(crate) fn group_name(launch: &Launch) -> String {
    format!("{}.{}.{}", launch.namespace, launch.sandbox, launch.cgroup)
}

impl Supervisor {
    /// Empties the folder `scratch`. Call [`Self::close`] at the end.
    pub fn open(executable: &Path, scratch: &Path, idle_priority: bool) -> io::Result<Self> {
        files::remove_all(scratch).map_err(|error| folder::at(scratch, error))?;
        folder::create_private(scratch)?;
        Ok(Self(Arc::new(Inner {
            executable: executable.into(),
            scratch: files::canonicalize(scratch)?,
            enforcer: Enforcer::open(idle_priority)?,
            frozen: watch::Sender::new(false),
            busy: watch::Sender::new(false),
            programs: Mutex::default(),
        })))
    }

    /// Kills all programs, and removes their groups and the scratch folder. The caller must reap the killed processes.
    pub fn close(&self) {
        self.0.enforcer.kill_all();
        for _ in (0..REMOVAL_TRIES).take_while(|_| !self.0.enforcer.close()) {
            std::thread::sleep(REMOVAL_PAUSE);
        }
        files::remove_all(&self.0.scratch).ok();
    }

    /// The path of the `covey` program.
    pub fn executable(&self) -> &Path {
        &self.0.executable
    }

    /// The folder for temporary files, which is removed at the end.
    pub fn scratch(&self) -> &Path {
        &self.0.scratch
    }

    /// Whether any program runs.
    pub fn is_busy(&self) -> bool {
        *self.0.busy.borrow()
    }

    pub fn watch_busy(&self) -> watch::Receiver<bool> {
        self.0.busy.subscribe()
    }

    /// Caps all programs together. [`Self::enforce_caps`] enforces the disk cap, and where the system does not, the
    /// memory cap.
    pub fn set_total_caps(
        &self,
        cores: Option<f64>,
        memory: Option<u64>,
        disk: Option<u64>,
    ) -> io::Result<()> {
        let mut programs = self.programs();
        (programs.total_memory_cap, programs.total_disk_cap) = (memory, disk);
        self.0.enforcer.set_total_caps(cores, memory)
    }

    /// Measures the programs, and kills those that have passed a cap. Call it twice a second while any runs.
    pub fn enforce_caps(&self) -> Usage {
        self.programs().enforce_caps(&self.0.enforcer)
    }

    pub fn enforcement(&self) -> Enforcement {
        self.0.enforcer.enforcement()
    }

    /// Freezes or thaws all programs.
    pub fn set_frozen(&self, frozen: bool) {
        if self.0.frozen.send_if_modified(|was| std::mem::replace(was, frozen) != frozen) {
            self.0.enforcer.set_frozen(frozen, &self.programs().roots());
        }
    }

    pub fn is_frozen(&self) -> bool {
        *self.0.frozen.borrow()
    }

    /// Starts a program in its group and its sandbox. While programs are frozen, it waits for the thaw.
    pub async fn start(&self, launch: Launch, level: SandboxLevel) -> io::Result<ProcessHandle> {
        let (enforcer, executable) = (&self.0.enforcer, self.executable());
        let sandbox = enforcer.sandbox(executable, &launch, level).await?;
        self.0.frozen.subscribe().wait_for(|frozen| !frozen).await.ok();
        let (id, group) = (fastrand::u64(..), group_name(&launch));
        let name = format!("{}.{:.*}.{id:x}", launch.namespace, system::NAME_LETTERS, launch.name);
        let folder = names::join(self.scratch(), name.as_bytes());
        // The monitor is made first, since dropping it removes the folder if the start fails.
        let monitor = Monitor::new(self.clone(), id, group.clone(), folder.clone(), sandbox);
        for name in ["home/uses", "home/provides", "tmp", "root"] {
            fs::create_dir_all(folder.join(name))?;
        }
        let needs = launch.needs.clone().unwrap_or_default();
        let calls = system::listen_for_calls(&folder.join("home"), &needs.uses)?;
        self.programs().update_group_limits(enforcer, &group, Some(&needs))?;

        let (stdio, input) = match launch.worker {
            true => stream::async_pair().map(|(ours, theirs)| (Some(ours), theirs))?,
            false => (None, Stdio::null()),
        };
        let (reader, output) = io::pipe()?;
        let output_tail = tokio::spawn(read_output_tail(stream::read_pipe(reader)?));
        let program = PathBuf::from(names::from_bytes(&launch.program));
        let is_worker = launch.worker && program == executable;
        let code_bytes = if launch.worker { 0 } else { fs::metadata(&program).map_or(0, |file| file.len()) };
        let largest_file = self.programs().largest_file(needs.disk);
        let child = enforcer.spawn(Start {
            executable,
            program,
            launch: &launch,
            needs: needs.clone(),
            sandbox: &monitor.sandbox,
            folder: &folder,
            input,
            output,
            largest_file,
        })?;

        let pid = child.id().unwrap_or_default();
        let program = Program {
            pid: pid as i32,
            group,
            needs,
            is_worker,
            code_bytes,
            written_bytes: 0,
            kill_reason: None,
        };
        self.programs().running.insert(id, program);
        self.0.busy.send_replace(true);
        Ok(ProcessHandle {
            stdio,
            first_process: Some(pid),
            calls,
            connector: system::connector(folder.join("home")),
            exit: monitor.spawn(child, output_tail),
        })
    }

    fn programs(&self) -> MutexGuard<'_, ProgramTable> {
        self.0.programs.lock().expect("a panic ends the process")
    }
}
