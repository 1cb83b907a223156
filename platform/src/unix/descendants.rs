//! Each attempt's processes, also those that have left its process group or lost their parent.
//!
//! The worker adopts orphans. An orphan belongs to the attempt that its environment names. One that has
//! cleared its environment may belong to any attempt that began before it, and lives until all those have ended.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io,
    path::Path,
    process::{Child, Command},
    sync::{Mutex, MutexGuard, RwLock},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, waitpid};

use super::{
    kernel,
    launch::launch,
    tree::{Process, ProcessTree},
};
use crate::attempts::{Confine, Reach};

/// The environment variable that marks an attempt's processes. Its value is the attempt's folder.
const MARK: &str = "COVEY_ATTEMPT";
/// How often killing is repeated at most, since a process may fork while it is being killed.
pub(super) const PASSES: usize = 1000;

pub(super) struct Descendants {
    reaper: i32,
    /// The first process of each attempt until it is reaped, with its mark and its start.
    firsts: Mutex<BTreeMap<i32, (OsString, u64)>>,
    /// Held for reading while a first process is started and not yet listed.
    starting: RwLock<()>,
}

impl Descendants {
    pub fn new(reaper: &Child) -> Self {
        kernel::adopt_orphans();
        Self { reaper: reaper.id() as i32, firsts: Mutex::default(), starting: RwLock::default() }
    }

    fn firsts(&self) -> MutexGuard<'_, BTreeMap<i32, (OsString, u64)>> {
        self.firsts.lock().expect("a panic ends the worker")
    }

    pub fn start(&self, mut command: Command, reach: &Reach, confine: Option<&Confine>) -> io::Result<Child> {
        let (_starting, now) = (self.starting.read(), kernel::now());
        command.env(MARK, &reach.own);
        let child = launch(command, reach, confine)?;
        self.firsts().insert(child.id() as i32, (reach.own.clone().into(), now));
        Ok(child)
    }

    /// Call it once the first process is reaped. It kills what the attempt has left behind.
    pub fn end(&self, first: &Child) {
        self.firsts().remove(&(first.id() as i32));
        for _ in 0..PASSES {
            let is_known = |pid: &i32| *pid == self.reaper || self.firsts().contains_key(pid);
            if kernel::adopted().is_some_and(|children| children.iter().all(is_known)) || self.scan().1 == 0 {
                break;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Returns each attempt's memory, by its first process. It kills the orphans of attempts that have ended,
    /// and counts those too.
    pub fn scan(&self) -> (BTreeMap<i32, u64>, usize) {
        let tree = ProcessTree::read();
        // Every first process in the tree is listed once this lock is taken.
        let _none_starting = self.starting.write();
        let (firsts, mut memory, mut killed) = (self.firsts(), BTreeMap::new(), 0);
        for child in tree.children(getpid().as_raw_pid()).filter(|child| child.pid != self.reaper) {
            let (subtree, mark) =
                (tree.live_subtree(child), child.variable(MARK).filter(|_| !firsts.contains_key(&child.pid)));
            let is_own = |pid: i32, own: &OsStr| {
                pid == child.pid || pid == child.group || mark.as_deref() == Some(own)
            };
            let owner = firsts.iter().find(|(pid, (own, _))| is_own(**pid, own)).map(|(pid, _)| *pid);
            if child.is_zombie && !firsts.contains_key(&child.pid) {
                Pid::from_raw(child.pid).map(|pid| waitpid(Some(pid), WaitOptions::NOHANG));
            } else if let Some(owner) = owner {
                *memory.entry(owner).or_default() += subtree.iter().map(|it| it.resident).sum::<u64>();
            } else if mark.is_some() || firsts.values().all(|(_, start)| *start > child.start) {
                killed += kill(subtree.iter().map(|it| it.pid));
            }
        }
        (memory, killed)
    }
}

pub(super) fn is_marked_within(process: &Process, scratch: &Path) -> bool {
    process.variable(MARK).is_some_and(|own| Path::new(&own).starts_with(scratch))
}

/// Returns how many there were.
pub(super) fn kill(pids: impl Iterator<Item = i32>) -> usize {
    pids.filter_map(Pid::from_raw).filter(|pid| kill_process(*pid, Signal::KILL).is_ok()).count()
}
