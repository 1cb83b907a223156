//! What `/proc` says about processes.

use std::{
    ffi::{OsStr, OsString},
    time::Duration,
};

use procfs::process::{Process as Entry, Stat, all_processes};
use rustix::time::{ClockId, clock_gettime};

use crate::unix::tree::{Process, ProcessTree};

pub(crate) fn read_process(pid: i32) -> Option<Process> {
    Entry::new(pid).and_then(|entry| entry.stat()).ok().map(from_stat)
}

pub(crate) fn read_processes(mut is_wanted: impl FnMut(i32) -> bool) -> ProcessTree {
    let entries = all_processes().into_iter().flatten().flatten().filter(|entry| is_wanted(entry.pid));
    entries.flat_map(|entry| entry.stat()).map(from_stat).collect()
}

fn from_stat(stat: Stat) -> Process {
    let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs();
    Process {
        pid: stat.pid,
        parent: stat.ppid,
        group: stat.pgrp,
        session: stat.session,
        threads: stat.num_threads.unsigned_abs(),
        start: stat.starttime,
        cpu: Duration::from_millis(ticks * 1000 / procfs::ticks_per_second()),
        resident: stat.rss * procfs::page_size(),
        // The kernel also shows Z for a process whose first thread has ended while others still run.
        is_zombie: stat.state == 'Z' && stat.num_threads <= 1,
    }
}

/// The present time on the clock of [`Process::start`].
pub(crate) fn now() -> u64 {
    let (time, rate) = (clock_gettime(ClockId::Boottime), procfs::ticks_per_second());
    time.tv_sec as u64 * rate + time.tv_nsec as u64 * rate / 1_000_000_000
}

pub(crate) fn variable(process: &Process, name: &str) -> Option<OsString> {
    Entry::new(process.pid).and_then(|entry| entry.environ()).ok()?.remove(OsStr::new(name))
}

pub(crate) fn unreclaimable_memory(process: &Process) -> u64 {
    let Ok(status) = Entry::new(process.pid).and_then(|entry| entry.status()) else { return 0 };
    (status.rssanon.unwrap_or(0) + status.rssshmem.unwrap_or(0)) << 10
}

/// The children of this process's first thread, which adopts all orphans.
/// Listing them is far quicker than reading a whole [`ProcessTree`].
pub(crate) fn adopted() -> Option<Vec<i32>> {
    let children = Entry::myself().ok()?.task_main_thread().ok()?.children().ok()?;
    Some(children.into_iter().map(|pid| pid as i32).collect())
}

/// False if a process in the tree of `root` is stopped, or none of their threads runs or waits for a disk.
/// A system that cannot tell says true.
pub fn may_want_to_run(root: i32) -> bool {
    let threads = |process: &Process| Entry::new(process.pid).and_then(|entry| entry.tasks());
    let processes = ProcessTree::read().subtree(root);
    let threads = processes.iter().flat_map(threads).flatten().flatten();
    let states = Vec::from_iter(threads.flat_map(|thread| thread.stat()).map(|stat| stat.state));
    !states.iter().any(|state| is_stop(*state)) && states.iter().any(|state| matches!(state, 'R' | 'D'))
}

/// Whether a signal or a debugger has stopped a process.
pub fn is_stopped(pid: i32) -> bool {
    Entry::new(pid).and_then(|it| it.stat()).is_ok_and(|stat| is_stop(stat.state))
}

fn is_stop(state: char) -> bool {
    matches!(state, 'T' | 't')
}
