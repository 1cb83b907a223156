//! Finding, measuring and stopping this process's descendants. It works without cgroups too.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use covey_platform::unix::tree::{Process, ProcessTree};
use rustix::process::Signal;

/// How many passes are made to stop a tree that keeps forking, before giving up.
const PASSES: usize = 20;

pub(crate) fn own_pid() -> i32 {
    std::process::id() as i32
}

/// This process and its descendants, as they were at the last refresh.
#[derive(Default)]
pub(crate) struct Descendants {
    tree: ProcessTree,
    /// The machine's other processes. None of them can become a descendant, so each is read only once.
    unrelated: BTreeSet<i32>,
    /// The processor time that this process and its descendants have used so far.
    pub cpu: Duration,
}

impl Descendants {
    /// Reads the processes again.
    pub fn refresh(&mut self) {
        let mut listed = BTreeSet::new();
        let read = ProcessTree::read_if(|pid| {
            listed.insert(pid);
            !self.unrelated.contains(&pid)
        });
        self.replace_tree(read.subtree(own_pid()).into_iter().collect());
        // A process whose parent ended during the scan may be a descendant all the same, so it is read again.
        let has_known_parent = |process: &Process| {
            process.parent == 0
                || read.get(process.parent).is_some()
                || self.unrelated.contains(&process.parent)
        };
        listed.retain(|pid| self.tree.get(*pid).is_none() && read.get(*pid).is_none_or(has_known_parent));
        self.unrelated = listed;
    }

    /// A cheaper refresh, for a caller that knows that this process has no descendants.
    pub fn refresh_own_process(&mut self) {
        self.replace_tree(Process::read(own_pid()).into_iter().collect());
        self.unrelated.clear();
    }

    fn replace_tree(&mut self, tree: ProcessTree) {
        // The sums are compared, since the time of a child that ends passes to its parent.
        let total = |tree: &ProcessTree| tree.all().map(|process| process.cpu).sum::<Duration>();
        self.cpu += total(&tree).saturating_sub(total(&self.tree));
        self.tree = tree;
    }

    /// The process `root` and its descendants.
    pub fn subtree(&self, root: i32) -> Vec<Process> {
        self.tree.subtree(root)
    }

    /// Stops the roots and their descendants, except for this process itself, and returns them.
    pub fn stop(&mut self, roots: &[i32]) -> Vec<Process> {
        let mut stopped = BTreeMap::new();
        for _ in 0..PASSES {
            self.refresh();
            let before = stopped.len();
            for process in roots.iter().flat_map(|root| self.subtree(*root)).filter(|it| it.pid != own_pid())
            {
                process.signal(Signal::STOP);
                stopped.insert(process.pid, process);
            }
            if stopped.len() == before {
                break;
            }
        }
        stopped.into_values().collect()
    }

    /// Kills `root` and its descendants, except for this process itself.
    /// They are stopped first, so that none escapes by forking.
    pub fn kill(&mut self, root: i32) {
        for process in self.stop(&[root]) {
            process.signal(Signal::KILL);
        }
    }
}
