//! A snapshot of the machine's processes, with parents linked to their children.
//!
//! It serves to measure, watch and kill a program together with all that it has started.

use std::{collections::BTreeMap, ffi::OsString, time::Duration};

use rustix::process::{Pid, Signal, kill_process};

use super::kernel;

/// One process at the time of the snapshot. The methods read its present state.
#[derive(Clone, Copy, Debug, Default)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub threads: u64,
    /// When it started, on a clock of the system's.
    pub start: u64,
    /// Its processor time, with that of the children that it has reaped.
    pub cpu: Duration,
    /// Its resident memory in bytes, mapped files included.
    pub resident: u64,
    /// Whether it has ended, and waits for its parent to reap it.
    pub is_zombie: bool,
}

impl Process {
    /// Returns `None` if there is no such process.
    pub fn read(pid: i32) -> Option<Self> {
        kernel::read_process(pid)
    }

    /// The value of one of its environment variables.
    pub(super) fn variable(&self, name: &str) -> Option<OsString> {
        kernel::variable(self, name)
    }

    /// Its resident memory in bytes, without mapped files, which the kernel can drop and read again.
    pub fn unreclaimable_memory(&self) -> u64 {
        kernel::unreclaimable_memory(self)
    }

    /// Returns whether the signal could be sent.
    pub fn signal(&self, signal: Signal) -> bool {
        Pid::from_raw(self.pid).is_some_and(|pid| kill_process(pid, signal).is_ok())
    }
}

#[derive(Default)]
pub struct ProcessTree {
    by_pid: BTreeMap<i32, Process>,
    children: BTreeMap<i32, Vec<i32>>,
}

impl ProcessTree {
    /// Reads every process that this one can see.
    pub fn read() -> Self {
        Self::read_if(|_| true)
    }

    /// Offers every process id to `is_wanted`, and reads only those that it accepts.
    pub fn read_if(is_wanted: impl FnMut(i32) -> bool) -> Self {
        kernel::read_processes(is_wanted)
    }

    pub fn get(&self, pid: i32) -> Option<&Process> {
        self.by_pid.get(&pid)
    }

    pub fn all(&self) -> impl Iterator<Item = &Process> {
        self.by_pid.values()
    }

    pub fn children(&self, parent: i32) -> impl Iterator<Item = &Process> {
        self.children.get(&parent).into_iter().flatten().map(|pid| &self.by_pid[pid])
    }

    /// The process `root` and its descendants, parents first. It is empty if the snapshot lacks `root`.
    pub fn subtree(&self, root: i32) -> Vec<Process> {
        let mut found = Vec::from_iter(self.get(root).copied());
        let mut next = 0;
        while let Some(parent) = found.get(next).map(|process| process.pid) {
            // The processes are not read at one instant, so a reused id can make the root its own descendant.
            found.extend(self.children(parent).filter(|child| child.pid != root));
            next += 1;
        }
        found
    }

    /// A process and its descendants, without those that have ended.
    pub(super) fn live_subtree(&self, root: &Process) -> Vec<Process> {
        self.subtree(root.pid).into_iter().filter(|process| !process.is_zombie).collect()
    }
}

impl FromIterator<Process> for ProcessTree {
    fn from_iter<I: IntoIterator<Item = Process>>(processes: I) -> Self {
        let by_pid = BTreeMap::from_iter(processes.into_iter().map(|process| (process.pid, process)));
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for process in by_pid.values() {
            children.entry(process.parent).or_default().push(process.pid);
        }
        Self { by_pid, children }
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    fn pids(processes: Vec<Process>) -> Vec<i32> {
        processes.iter().map(|process| process.pid).collect()
    }

    #[test]
    fn a_subtree_has_each_descendant_once_even_if_the_parents_form_a_cycle() {
        let parents = [(1, 0), (2, 4), (3, 2), (4, 3), (5, 2), (6, 1)];
        let tree = ProcessTree::from_iter(parents.map(|(pid, parent)| Process {
            pid,
            parent,
            ..Default::default()
        }));
        assert_eq!(pids(tree.subtree(1)), [1, 6]);
        assert_eq!(pids(tree.subtree(2)), [2, 3, 5, 4]);
        assert!(tree.subtree(7).is_empty());
    }

    #[test]
    fn a_real_child_is_found_below_this_process() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let (own, pid) = (std::process::id() as i32, child.id() as i32);
        let tree = ProcessTree::read();
        assert!(pids(tree.subtree(own)).contains(&pid));
        assert!(tree.get(own).unwrap().unreclaimable_memory() > 0);
        assert!(ProcessTree::read_if(|other| other != pid).get(pid).is_none());
        assert!(tree.get(pid).unwrap().signal(Signal::KILL));
        assert!(!child.wait().unwrap().success());
    }
}
