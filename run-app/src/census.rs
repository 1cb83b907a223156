//! The machine's processes, as far as this one can see them.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
};

use rustix::time::{ClockId, clock_gettime};

pub(crate) struct Process {
    pub pid: i32,
    pub group: i32,
    pub session: i32,
    /// In clock ticks since the machine started.
    pub start: u64,
    /// In bytes.
    pub resident: u64,
    pub is_zombie: bool,
}

impl Process {
    pub fn variable(&self, name: &str) -> Option<OsString> {
        procfs::process::Process::new(self.pid).and_then(|it| it.environ()).ok()?.remove(OsStr::new(name))
    }
}

/// By parent.
pub(crate) struct Census(BTreeMap<i32, Vec<Process>>);

impl Census {
    pub fn take() -> Self {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for stat in procfs::process::all_processes().into_iter().flatten().flatten().flat_map(|it| it.stat())
        {
            all.entry(stat.ppid).or_default().push(Process {
                pid: stat.pid,
                group: stat.pgrp,
                session: stat.session,
                start: stat.starttime,
                resident: stat.rss * procfs::page_size(),
                // A process whose first thread has ended shows as one too.
                is_zombie: stat.state == 'Z' && stat.num_threads <= 1,
            });
        }
        Self(all)
    }

    pub fn all(&self) -> impl Iterator<Item = &Process> {
        self.0.values().flatten()
    }

    pub fn children(&self, parent: i32) -> impl Iterator<Item = &Process> {
        self.0.get(&parent).into_iter().flatten()
    }

    /// A process and its descendants, less those that have ended.
    pub fn family<'a>(&'a self, first: &'a Process) -> Vec<&'a Process> {
        let (mut found, mut next) = (vec![first], 0);
        while let Some(parent) = found.get(next).map(|it| it.pid) {
            found.extend(self.children(parent));
            next += 1;
        }
        found.retain(|process| !process.is_zombie);
        found
    }
}

/// The children of this process's first thread, which takes over all orphans. It is far quicker than a census.
pub(crate) fn adopted() -> Option<Vec<i32>> {
    let children = procfs::process::Process::myself().ok()?.task_main_thread().ok()?.children().ok()?;
    Some(children.into_iter().map(|pid| pid as i32).collect())
}

/// The clock of [`Process::start`].
pub(crate) fn now() -> u64 {
    let (time, rate) = (clock_gettime(ClockId::Boottime), procfs::ticks_per_second());
    time.tv_sec as u64 * rate + time.tv_nsec as u64 * rate / 1_000_000_000
}

/// The most that this process has had resident. The kernel starts a child's own peak from there.
pub(crate) fn own_peak() -> u64 {
    procfs::process::Process::myself().and_then(|it| it.status()).ok().and_then(|it| it.vmhwm).unwrap_or(0)
        << 10
}
