use std::{io, os::unix::process::CommandExt, process::Command};

use rustix::process::{Pid, Signal, kill_process};

use super::read_process;

/// Returns the process's id.
pub fn spawn(command: &mut Command) -> io::Result<i32> {
    // In a group of its own, it does not get the terminal's Ctrl-C or hang-up.
    Ok(command.process_group(0).spawn()?.id() as i32)
}

/// The id of the boot, and the clock tick at which a process started. `None` once it has ended.
pub fn start_time(pid: i32) -> Option<String> {
    let process = read_process(pid).filter(|process| !process.is_zombie)?;
    let boot = procfs::sys::kernel::random::boot_id().unwrap_or_default();
    Some(format!("{} {}", boot.trim(), process.start))
}

/// The children of a process, their children, and so on.
pub fn descendants(pid: i32) -> Vec<i32> {
    let threads = procfs::process::Process::new(pid).and_then(|process| process.tasks());
    let children = threads.into_iter().flatten().flatten().flat_map(|thread| thread.children()).flatten();
    children.flat_map(|child| [vec![child as i32], descendants(child as i32)].concat()).collect()
}

/// Asks a process to end, or kills it.
pub fn stop(pid: i32, by_force: bool) {
    Pid::from_raw(pid).map(|pid| kill_process(pid, if by_force { Signal::KILL } else { Signal::TERM }));
}
