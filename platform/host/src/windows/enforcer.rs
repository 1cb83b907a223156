//! Holding programs to their caps with Job Objects: one for all work, and inside it one for each program.

use std::{
    collections::BTreeMap,
    io,
    os::windows::io::BorrowedHandle,
    path::Path,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use covey_platform::{
    programs,
    windows::job::{self, Job, Limits, Suspended},
};
use covey_proto::v1::Launch;
use tokio::process::{Child, Command};
use windows_sys::Win32::System::Threading::{CREATE_NO_WINDOW, CREATE_SUSPENDED, IDLE_PRIORITY_CLASS};

use super::container;
use crate::{
    Enforcement, Mechanism, SandboxLevel,
    supervisor::{HELPER_PROCESSES, Size, Start},
    unsupported,
};

/// How many passes are made to suspend programs that keep starting processes, before giving up.
const PASSES: usize = 20;

pub(crate) struct Enforcer {
    idle_priority: bool,
    all: Job,
    /// Whether the system keeps the limits that it accepts.
    keeps_limits: bool,
    keeps_cpu_cap: AtomicBool,
    /// By the id of each program's root.
    jobs: Mutex<BTreeMap<i32, Job>>,
    /// The name of the AppContainer of each root that has one.
    containers: Mutex<BTreeMap<i32, String>>,
    suspended: Mutex<BTreeMap<u32, Suspended>>,
}

pub(crate) struct Sandbox {
    is_container: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

impl Enforcer {
    pub fn open(idle_priority: bool) -> io::Result<Self> {
        let trial = Job::new(Limits { memory: Some(1 << 30), ..Limits::default() })?;
        Ok(Self {
            idle_priority,
            all: Job::new(Limits { idle_priority, ..Limits::default() })?,
            keeps_limits: trial.has_memory_limit(),
            keeps_cpu_cap: trial.cap_cpu(0.5).is_ok().into(),
            jobs: Mutex::default(),
            containers: Mutex::default(),
            suspended: Mutex::default(),
        })
    }

    pub fn enforcement(&self) -> Enforcement {
        let limits = if self.keeps_limits { Mechanism::JobObject } else { Mechanism::Polling };
        let cpu =
            if self.keeps_cpu_cap.load(Relaxed) { Mechanism::JobObject } else { Mechanism::FewerThreads };
        Enforcement { cpu, memory: limits, processes: limits, freezing: Mechanism::Suspension }
    }

    pub fn set_total_caps(&self, cores: Option<f64>, memory: Option<u64>) -> io::Result<()> {
        let all_cores = thread::available_parallelism().map_or(1, usize::from) as f64;
        // A server that shares its processors between remote sessions refuses this.
        let is_capped = self.all.cap_cpu(cores.map_or(1.0, |cores| cores / all_cores)).is_ok();
        self.keeps_cpu_cap.store(is_capped, Relaxed);
        self.all.limit(Limits { memory, processes: None, idle_priority: self.idle_priority })
    }

    /// Each program has limits of its own instead.
    pub fn limit_group(&self, _: &str, _: Option<u64>, _: Option<u64>) -> io::Result<()> {
        Ok(())
    }

    pub fn close_group(&self, _: &str) -> bool {
        true
    }

    pub fn oom_kills(&self, _: &str) -> u64 {
        0
    }

    pub async fn sandbox(&self, _: &Path, launch: &Launch, level: SandboxLevel) -> io::Result<Sandbox> {
        Ok(Sandbox {
            is_container: level == SandboxLevel::AppContainer && !unsupported::is_coveys_own(launch),
        })
    }

    pub fn spawn(&self, start: Start) -> io::Result<Child> {
        let processes = start.needs.processes.map(|cap| cap + HELPER_PROCESSES);
        let own = Job::new(Limits { memory: start.needs.memory, processes, idle_priority: false })?;
        let container = start.sandbox.is_container.then(|| container::name(&start));
        let order = start.sandbox.is_container.then(|| container::variables(&start)).transpose()?;
        let mut command = Command::from(programs::command(&start.program, start.program.as_os_str())?);
        command.args(&start.needs.args);
        if order.is_some() {
            command = Command::new(start.executable);
            command.arg("confine");
        }
        unsupported::prepare(&mut command, start)?;
        // The hidden console is the program's own, so the nodelet's Ctrl-C does not reach it, and no window opens.
        let priority = if self.idle_priority { IDLE_PRIORITY_CLASS } else { 0 };
        command
            .envs(order.into_iter().flatten())
            .creation_flags(CREATE_SUSPENDED | CREATE_NO_WINDOW | priority);
        let child = command.spawn()?;
        let (pid, process) = child.id().zip(child.raw_handle()).ok_or(io::ErrorKind::NotFound)?;
        // SAFETY: the handle is open while `child` lives.
        let process = unsafe { BorrowedHandle::borrow_raw(process) };
        self.all.add(process).and_then(|()| own.add(process))?;
        if self.idle_priority {
            job::use_background_io(process).ok();
        }
        job::resume(process)?;
        lock(&self.jobs).insert(pid as i32, own);
        lock(&self.containers).extend(container.map(|name| (pid as i32, name)));
        Ok(child)
    }

    /// Windows counts no threads against a cap on processes.
    pub fn measure(&self, roots: &[i32]) -> (Duration, Vec<Size>) {
        let jobs = lock(&self.jobs);
        let size = |job: &Job| Size { memory: job.memory(), threads: job.pids().len() as u64 };
        let sizes = roots.iter().map(|root| jobs.get(root).map(size).unwrap_or_default()).collect();
        (job::cpu_time(job::current_process()) + self.all.cpu_time(), sizes)
    }

    pub fn pids(&self, root: i32) -> Vec<i32> {
        lock(&self.jobs).get(&root).into_iter().flat_map(Job::pids).map(|pid| pid as i32).collect()
    }

    pub fn set_frozen(&self, frozen: bool, _: &[i32]) {
        let mut suspended = lock(&self.suspended);
        suspended.clear();
        for _ in (0..PASSES).filter(|_| frozen) {
            let new = self.all.pids().into_iter().filter(|pid| !suspended.contains_key(pid));
            let new = Vec::from_iter(new.filter_map(|pid| Some((pid, Suspended::new(pid).ok()?))));
            if new.is_empty() {
                break;
            }
            suspended.extend(new);
        }
    }

    pub fn kill(&self, root: i32) {
        lock(&self.jobs).get(&root).into_iter().for_each(Job::kill);
    }

    pub fn release(&self, root: i32) {
        lock(&self.jobs).remove(&root).iter().for_each(Job::kill);
        let mut containers = lock(&self.containers);
        if let Some(name) = containers.remove(&root).filter(|name| !containers.values().any(|it| it == name))
        {
            container::delete(&name);
        }
    }

    pub fn kill_all(&self) {
        self.all.kill();
    }

    pub fn close(&self) -> bool {
        let is_empty = self.all.pids().is_empty();
        lock(&self.containers).values().filter(|_| is_empty).for_each(|name| container::delete(name));
        is_empty
    }
}
