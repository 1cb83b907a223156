//! Running programs on one machine, each in its cgroup and its sandbox.
//!
//! The nodelet has one [`Supervisor`] for the peer itself, and each virtual machine has another inside it.

mod enforcement;
mod handle;
mod helper;
mod monitor;
mod probe;
mod programs;

use std::{
    env,
    ffi::OsStr,
    fs, io,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use covey_proto::{RUNNER, v1::Launch};
use covey_sdk::{exit::read_output_tail, host::Launcher};
use covey_store::folder;
use rustix::process::Signal;
use tokio::{net::unix::pipe, sync::watch};

pub(crate) use self::{
    enforcement::Enforcement,
    handle::{ProcessHandle, ServiceConnector},
    probe::SandboxSupport,
    programs::Usage,
};
use self::{
    helper::{Holder, Holders},
    monitor::Monitor,
    programs::{Program, ProgramTable},
};
use super::{
    SandboxLevel,
    cgroups::Cgroups,
    confine::{Order, Run, Sandbox},
    descendants::own_pid,
    remove_all,
};

/// Killed processes take a moment to leave their cgroup, so its removal is tried this often, with this pause.
const REMOVAL_TRIES: u32 = 100;
const REMOVAL_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(crate) struct Supervisor(Arc<Inner>);

struct Inner {
    executable: PathBuf,
    scratch: PathBuf,
    idle_priority: bool,
    cgroups: Cgroups,
    holders: Holders,
    frozen: watch::Sender<bool>,
    busy: watch::Sender<bool>,
    programs: Mutex<ProgramTable>,
}

impl Supervisor {
    /// Empties the folder `scratch`, and makes the cgroups. Call [`Self::close`] at the end.
    pub fn open(executable: &Path, scratch: &Path, idle_priority: bool) -> io::Result<Self> {
        remove_all(scratch).map_err(|error| folder::at(scratch, error))?;
        folder::create_private(scratch)?;
        let cgroups = Cgroups::make();
        if idle_priority {
            cgroups.take_idle_priority()?;
        }
        Ok(Self(Arc::new(Inner {
            executable: executable.into(),
            scratch: scratch.canonicalize()?,
            idle_priority,
            cgroups,
            holders: Holders::default(),
            frozen: watch::Sender::new(false),
            busy: watch::Sender::new(false),
            programs: Mutex::default(),
        })))
    }

    /// Kills all of this process's descendants, and removes the cgroups and the scratch folder.
    /// The caller must reap the killed processes.
    pub fn close(&self) {
        // A sandbox's first process cannot end until all the others are reaped, which init may be slow to do.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).ok();
        self.programs().descendants.kill(own_pid());
        for _ in (0..REMOVAL_TRIES).take_while(|_| !self.0.cgroups.close_all()) {
            std::thread::sleep(REMOVAL_PAUSE);
        }
        remove_all(&self.0.scratch).ok();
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

    /// Caps all programs together. [`Self::enforce_caps`] enforces the disk cap, and without cgroups the memory cap.
    pub fn set_total_caps(
        &self,
        cores: Option<f64>,
        memory: Option<u64>,
        disk: Option<u64>,
    ) -> io::Result<()> {
        let mut programs = self.programs();
        (programs.total_memory_cap, programs.total_disk_cap) = (memory, disk);
        self.0.cgroups.cap_cpu(cores).and(self.0.cgroups.limit("", memory, None))
    }

    /// Measures the programs, and kills those that have passed a cap. Call it twice a second while any runs.
    pub fn enforce_caps(&self) -> Usage {
        self.programs().enforce_caps()
    }

    pub fn enforcement(&self) -> Enforcement {
        Enforcement::of(&self.0.cgroups)
    }

    /// Freezes or thaws all programs, with the cgroup freezer or else with signals.
    pub fn set_frozen(&self, frozen: bool) {
        let changed = self.0.frozen.send_if_modified(|was| std::mem::replace(was, frozen) != frozen);
        if !changed || self.0.cgroups.set_frozen(frozen) {
            return;
        }
        // Stopping is also how all the processes are found for thawing.
        let stopped = self.programs().stop_all();
        if !frozen {
            stopped.iter().for_each(|process| _ = process.signal(Signal::CONT));
        }
    }

    pub fn is_frozen(&self) -> bool {
        *self.0.frozen.borrow()
    }

    /// Starts a program in its cgroup and its sandbox. While programs are frozen, it waits for the thaw.
    pub async fn start(&self, launch: Launch, level: SandboxLevel) -> io::Result<ProcessHandle> {
        let holder = match level {
            SandboxLevel::Full => Some(self.0.holders.get_or_start(self.executable(), &launch).await?),
            SandboxLevel::Landlock | SandboxLevel::None => None,
        };
        self.0.frozen.subscribe().wait_for(|frozen| !frozen).await.ok();
        let id = fastrand::u64(..);
        let cgroup = format!("{}.{}.{}", launch.namespace, launch.sandbox, launch.cgroup);
        let folder = self.scratch().join(format!("{}.{:.100}.{id:x}", launch.namespace, launch.name));
        let holder_pid = holder.as_deref().and_then(Holder::pid);
        // The monitor is made first, since dropping it removes the folder if the start fails.
        let monitor = Monitor::new(self.clone(), id, cgroup.clone(), folder.clone(), holder);
        for name in ["home/uses", "home/provides", "tmp", "root"] {
            fs::create_dir_all(folder.join(name))?;
        }
        let needs = launch.needs.clone().unwrap_or_default();
        let calls = handle::listen_for_calls(&folder.join("home"), &needs.uses)?;
        let run = self.describe_run(&launch, level, holder_pid, &cgroup, &folder)?;
        self.programs().update_cgroup_limits(&self.0.cgroups, &cgroup, Some(&needs))?;

        let (our_socket, their_socket) = UnixStream::pair()?;
        let input = if launch.worker { OwnedFd::from(their_socket).into() } else { Stdio::null() };
        our_socket.set_nonblocking(true)?;
        let stdio = Some(tokio::net::UnixStream::from_std(our_socket)?).filter(|_| launch.worker);
        let (reader, writer) = io::pipe()?;
        let output_tail = tokio::spawn(read_output_tail(pipe::Receiver::from_owned_fd(reader.into())?));
        let child = helper::command(self.executable(), &Order::Run(run.into()))?
            .stdin(input)
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;

        let pid = child.id().unwrap_or_default();
        let path = OsStr::from_bytes(&launch.program);
        let program = Program {
            pid: pid as i32,
            cgroup,
            needs,
            is_worker: launch.worker && path == self.executable().as_os_str(),
            code_bytes: if launch.worker { 0 } else { fs::metadata(path).map_or(0, |file| file.len()) },
            written_bytes: 0,
            kill_reason: None,
        };
        self.programs().running.insert(id, program);
        self.0.busy.send_replace(true);
        Ok(ProcessHandle {
            stdio,
            first_process: Some(pid),
            calls,
            connector: handle::connector(folder.join("home")),
            exit: monitor.spawn(child, output_tail),
        })
    }

    /// Tells the helper how to run a program. This also makes the program's cgroup.
    fn describe_run(
        &self,
        launch: &Launch,
        level: SandboxLevel,
        holder: Option<u32>,
        cgroup: &str,
        folder: &Path,
    ) -> io::Result<Run> {
        let mut needs = launch.needs.clone().unwrap_or_default();
        let libraries = env::var("LD_LIBRARY_PATH").ok().filter(|_| launch.worker);
        let readable =
            libraries.iter().flat_map(env::split_paths).chain(needs.folders.iter().map(Into::into));
        let sandbox = Sandbox {
            holder,
            network: needs.network,
            unix_sockets: launch.serves || !needs.uses.is_empty(),
            readable: readable.filter(|path| path.is_absolute()).collect(),
        };
        needs.env.extend(libraries.map(|path| ("LD_LIBRARY_PATH".into(), path)));
        Ok(Run {
            program: OsStr::from_bytes(&launch.program).into(),
            runs_commands: launch.worker && needs.args == Launcher::args(RUNNER),
            args: needs.args,
            env: needs.env,
            cgroups: self.0.cgroups.open(cgroup)?,
            folder: folder.into(),
            idle_priority: self.0.idle_priority,
            largest_file: self.programs().largest_file(needs.disk),
            sandbox: (level != SandboxLevel::None).then_some(sandbox),
        })
    }

    fn programs(&self) -> MutexGuard<'_, ProgramTable> {
        self.0.programs.lock().expect("a panic ends the process")
    }
}
