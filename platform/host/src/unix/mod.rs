//! What Linux and macOS share.

pub(crate) mod descendants;

use std::{
    io, mem,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{Command, ExitStatus},
    sync::{Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use covey_platform::unix::tree::Process;
use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use self::descendants::{Descendants, own_pid};
use crate::supervisor::{Cap, Size};

/// Whether typing on a terminal shows apart from the desktop.
pub const HAS_TERMINALS: bool = true;
/// How much of a program's name goes into that of its folder.
pub(crate) const NAME_LETTERS: usize = 100;

/// The supervisor's programs, each known by its root, and found without the help of cgroups.
#[derive(Default)]
pub(crate) struct Programs(Mutex<Descendants>);

impl Programs {
    pub fn measure(&self, roots: &[i32]) -> (Duration, Vec<Size>) {
        let mut descendants = self.lock();
        if roots.is_empty() {
            descendants.refresh_own_process()
        } else {
            descendants.refresh()
        }
        let size = |processes: Vec<Process>| Size {
            memory: processes.iter().map(Process::unreclaimable_memory).sum(),
            threads: processes.iter().map(|process| process.threads).sum(),
        };
        (descendants.cpu, roots.iter().map(|root| size(descendants.subtree(*root))).collect())
    }

    pub fn pids(&self, root: i32) -> Vec<i32> {
        self.lock().subtree(root).iter().map(|process| process.pid).collect()
    }

    pub fn set_frozen(&self, frozen: bool, roots: &[i32]) {
        // Stopping is also how all the processes are found for thawing.
        let stopped = self.lock().stop(roots);
        if !frozen {
            stopped.iter().for_each(|process| _ = process.signal(Signal::CONT));
        }
    }

    pub fn kill(&self, root: i32) {
        self.lock().kill(root);
    }

    pub fn kill_all(&self) {
        self.kill(own_pid());
    }

    fn lock(&self) -> MutexGuard<'_, Descendants> {
        self.0.lock().expect("a panic ends the process")
    }
}

#[derive(Default)]
pub(crate) struct DescendantsMemory(Descendants);

impl DescendantsMemory {
    /// The bytes that this process's descendants hold.
    pub fn read(&mut self) -> u64 {
        self.0.refresh();
        self.0.subtree(own_pid()).iter().skip(1).map(Process::unreclaimable_memory).sum()
    }
}

/// The cap for which the system may have ended a program in this way.
pub(crate) fn passed_cap(status: ExitStatus) -> Option<Cap> {
    match status.signal()? {
        libc::SIGKILL => Some(Cap::Memory),
        libc::SIGXFSZ => Some(Cap::Disk),
        _ => None,
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap_or_default().into()
}

/// The local time, in minutes from the start of Monday.
pub fn minute_of_week() -> u32 {
    unsafe extern "C" {
        fn tzset();
    }
    // SAFETY: zeros are a valid `tm`, both pointers outlive the call, and Covey never changes its environment.
    let time = unsafe {
        let mut time: libc::tm = mem::zeroed();
        tzset();
        libc::localtime_r(&libc::time(std::ptr::null_mut()), &mut time);
        time
    };
    (((time.tm_wday + 6) % 7 * 24 + time.tm_hour) * 60 + time.tm_min) as u32
}

/// The kernel records a terminal's last input as the access time of its file.
pub(crate) fn since_last_access(terminals: impl Iterator<Item = PathBuf>) -> Option<Duration> {
    let last = terminals.filter_map(|path| path.metadata().ok()?.accessed().ok()).max()?;
    // A time in the future dates from before the clock was set back. It is ignored, or work would wait until then.
    (SystemTime::now() + Duration::from_secs(1)).duration_since(last).ok()
}

/// Tells nodelets how long this user's session has been idle, until it ends. Only Windows needs that.
pub async fn report_presence() -> io::Result<()> {
    Err(io::Error::other("only on Windows does a nodelet need help to see the desktop"))
}

/// While the system runs this process as a service, it cancels `stop` when it is told to.
/// systemd and launchd use signals for that, so there is nothing to do here.
pub struct Supervision;

impl Supervision {
    pub fn start(_stop: CancellationToken) -> Self {
        Self
    }

    /// Tells the system how the service has ended.
    pub fn finish(self, _error: Option<String>) {}
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub(crate) fn run(command: &mut Command) -> anyhow::Result<()> {
    let status =
        command.status().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}

/// A path as it can stand in a service's file.
pub(crate) fn text(path: &std::path::Path) -> anyhow::Result<&str> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.with_context(|| format!("a service cannot use the path {path:?}; choose a plainer one"))
}
