//! What Linux adds to `unix/`.

pub(crate) mod daemons;
mod memory;
mod processes;

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use procfs::process::{LimitValue, Process};
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{CWD, Mode},
    process::{self, Pid, PidfdFlags, Signal},
};

pub(crate) use self::memory::{machine_memory, within_own_caps};
pub(crate) use self::processes::{
    adopted, now, read_process, read_processes, unreclaimable_memory, variable,
};
pub use self::processes::{is_stopped, may_want_to_run};
use crate::process::Ulimit;

/// The bytes in a unit of `ru_maxrss`.
pub(crate) const MAX_RSS_UNIT: u64 = 1024;
/// What the soft limit on open files can be raised to, where there is no hard limit.
pub(crate) const MOST_OPEN_FILES: Option<u64> = None;

pub(crate) fn signal_when_parent_ends(signal: Signal) -> io::Result<()> {
    Ok(process::set_parent_process_death_signal(Some(signal))?)
}

/// Makes the children of killed children ours, so that they can be found and waited for.
pub fn adopt_orphans() {
    process::set_child_subreaper(Some(process::getpid())).ok();
}

/// The descriptor becomes readable when the child has ended.
pub(crate) fn watch_exit(child: Pid) -> io::Result<OwnedFd> {
    Ok(process::pidfd_open(child, PidfdFlags::empty())?)
}

pub(crate) fn make_fifo(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?)
}

/// Waits until a named pipe has data, or a writer has come and gone.
pub(crate) fn wait_for_writer(pipe: &File) -> io::Result<()> {
    Ok(rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(pipe, PollFlags::IN)], None)).map(drop)?)
}

/// Calls `act` with a path to the socket `name`. It is a short one, since a socket's path may have only 107 bytes.
pub fn with_socket<T>(
    folder: &Path,
    name: &str,
    act: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let folder = File::open(folder)?;
    act(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into())
}

/// This process's memory, less what the system can read from files again.
pub fn private_memory() -> Option<u64> {
    Some(Process::myself().ok()?.status().ok()?.rssanon? << 10)
}

/// A child's peak memory is never reported as less than this, since the kernel starts it from its parent's.
pub fn peak_memory_floor() -> u64 {
    Process::myself().and_then(|it| it.status()).ok().and_then(|it| it.vmhwm).unwrap_or(0) << 10
}

pub fn ulimit() -> Option<Ulimit> {
    let own = Process::myself().ok()?;
    let limits = own.limits().ok()?;
    let caps = [limits.max_address_space, limits.max_data_size].map(|limit| match limit.soft_limit {
        LimitValue::Value(cap) => Some(cap),
        LimitValue::Unlimited => None,
    });
    let status = caps.iter().any(Option::is_some).then(|| own.status().ok())??;
    let both = caps.into_iter().zip([status.vmsize, status.vmdata]);
    both.filter_map(|(cap, kibibytes)| Some(Ulimit { cap: cap?, reserved: kibibytes? << 10 }))
        .min_by_key(|it| it.cap.saturating_sub(it.reserved))
}

/// Reads the number that follows `label` at the start of a line, in a file of a cgroup or a kernel setting.
pub fn number(file: impl AsRef<Path>, label: &str) -> Option<f64> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}
