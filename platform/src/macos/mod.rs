//! What macOS adds to `unix/`. It is compiled and linted, but has not been run.

mod processes;

use std::{
    ffi::CString,
    fs::File,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    ptr, thread,
    time::Duration,
};

use rustix::{
    event::kqueue::{Event, EventFilter, EventFlags, ProcessEvents, kevent, kqueue},
    process::{self, Pid, Signal},
};

pub(crate) use self::processes::{
    adopted, now, read_process, read_processes, unreclaimable_memory, variable,
};
pub use self::processes::{is_stopped, may_want_to_run, private_memory};
use crate::{memory::Memory, process::Ulimit};

pub(crate) const MAX_RSS_UNIT: u64 = 1;
/// `OPEN_MAX`. macOS refuses an unlimited soft limit.
pub(crate) const MOST_OPEN_FILES: Option<u64> = Some(10_240);

const POLL: Duration = Duration::from_millis(100);

/// macOS has no call for this, so a thread watches.
pub(crate) fn signal_when_parent_ends(signal: Signal) -> io::Result<()> {
    let parent = process::getppid();
    let watch = move || {
        while process::getppid() == parent {
            thread::sleep(POLL);
        }
        process::kill_process(process::getpid(), signal)
    };
    thread::Builder::new().spawn(watch).map(drop)
}

/// Orphans always go to launchd.
pub fn adopt_orphans() {}

pub(crate) fn watch_exit(child: Pid) -> io::Result<OwnedFd> {
    let queue = kqueue()?;
    let filter = EventFilter::Proc { pid: child, flags: ProcessEvents::EXIT };
    let mut no_events: [Event; 0] = [];
    let change = [Event::new(filter, EventFlags::ADD, ptr::null_mut())];
    // SAFETY: the event names a process, and no descriptor that could be closed before the queue.
    match unsafe { kevent(&queue, &change, &mut no_events[..], None) } {
        // It has ended already. A pipe without a writer is always ready.
        Err(rustix::io::Errno::SRCH) => Ok(io::pipe()?.0.into()),
        added => Ok(added.map(|_| queue)?),
    }
}

pub(crate) fn make_fifo(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path outlives the call.
    if unsafe { libc::mkfifo(path.as_ptr(), 0o600) } < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// `poll` does not work on a named pipe that has had no writer yet, so this asks how much the pipe holds.
/// No reply is empty.
pub(crate) fn wait_for_writer(pipe: &File) -> io::Result<()> {
    while rustix::io::ioctl_fionread(pipe)? == 0 {
        thread::sleep(POLL / 50);
    }
    Ok(())
}

/// A socket's path may have only 103 bytes, and a longer one fails with a message that says so.
pub fn with_socket<T>(
    folder: &Path,
    name: &str,
    act: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    act(folder.join(name))
}

pub fn peak_memory_floor() -> u64 {
    0
}

/// macOS does not enforce these limits.
pub fn ulimit() -> Option<Ulimit> {
    None
}

pub(crate) fn machine_memory() -> Option<Memory> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    Some(Memory { total: system.total_memory(), available: system.available_memory() })
}

pub(crate) fn within_own_caps(machine: Memory) -> Memory {
    machine
}
