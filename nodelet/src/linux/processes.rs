//! Finding, measuring and stopping this process's descendants, which works without cgroups too.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use rustix::process::{Pid, Signal, kill_process};

use super::system::find;

/// A tree that forks faster than it is stopped is given up after this many passes.
const PASSES: usize = 20;

#[derive(Clone, Copy)]
pub(super) struct Process {
    pub pid: i32,
    parent: i32,
    pub threads: u64,
    /// With those of the children that it has reaped.
    ticks: u64,
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The command's name may itself hold spaces and brackets.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let field = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Self {
            pid,
            parent: field(1)? as i32,
            threads: field(17)?,
            ticks: (11..15).filter_map(field).sum(),
        })
    }

    /// In bytes, less what can be read from files again.
    pub fn memory(&self) -> u64 {
        let text = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap_or_default();
        ["RssAnon:", "RssShmem:"].into_iter().filter_map(|label| find(&text, label)).sum::<f64>() as u64
            * 1024
    }

    pub fn signal(&self, signal: Signal) {
        Pid::from_raw(self.pid).map(|pid| kill_process(pid, signal));
    }
}

#[derive(Default)]
pub(super) struct Census {
    /// A process that does not descend from this one never will, so it is read only once.
    strangers: BTreeSet<i32>,
    family: BTreeMap<i32, Process>,
    /// The processor time of this process and its descendants so far.
    pub ticks: u64,
}

fn trees(all: &BTreeMap<i32, Process>, roots: &[i32]) -> Vec<Process> {
    let mut children = BTreeMap::<_, Vec<_>>::new();
    all.values().for_each(|process| children.entry(process.parent).or_default().push(*process));
    let mut found: Vec<_> = roots.iter().filter_map(|root| all.get(root)).copied().collect();
    for next in 0.. {
        let Some(process) = found.get(next) else { break };
        found.extend(children.remove(&process.pid).unwrap_or_default());
    }
    found
}

impl Census {
    /// Looks at `/proc` again. With `alone` it is known that there are no descendants.
    pub fn take(&mut self, alone: bool) {
        let own = std::process::id() as i32;
        let listed = || {
            fs::read_dir("/proc")
                .into_iter()
                .flatten()
                .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        };
        let mut pids: BTreeSet<i32> = if alone { [own].into() } else { listed().collect() };
        let read =
            pids.difference(&self.strangers).filter_map(|pid| Some((*pid, Process::read(*pid)?))).collect();
        let family: BTreeMap<_, _> =
            trees(&read, &[own]).into_iter().map(|process| (process.pid, process)).collect();
        // Sums are compared, since the ticks of a child that ends pass to its parent.
        let total = |family: &BTreeMap<_, Process>| family.values().map(|process| process.ticks).sum::<u64>();
        self.ticks += total(&family).saturating_sub(total(&self.family));
        pids.retain(|pid| !family.contains_key(pid));
        // One whose parent ended in mid-scan is looked at again.
        pids.retain(|pid| {
            read.get(pid).is_none_or(|it| {
                it.parent == 0 || read.contains_key(&it.parent) || self.strangers.contains(&it.parent)
            })
        });
        (self.strangers, self.family) = (pids, family);
    }

    /// These processes and their descendants, as last seen.
    pub fn trees(&self, roots: &[i32]) -> Vec<Process> {
        trees(&self.family, roots)
    }

    /// Stops them all, but for this process itself, and returns them.
    pub fn stop(&mut self, roots: &[i32]) -> Vec<Process> {
        let mut stopped = BTreeMap::new();
        for _ in 0..PASSES {
            self.take(false);
            let before = stopped.len();
            for process in self.trees(roots).into_iter().filter(|it| it.pid != std::process::id() as i32) {
                process.signal(Signal::STOP);
                stopped.insert(process.pid, process);
            }
            if stopped.len() == before {
                break;
            }
        }
        stopped.into_values().collect()
    }

    /// They are stopped first, so that none gets away by forking.
    pub fn kill(&mut self, roots: &[i32]) {
        self.stop(roots).iter().for_each(|process| process.signal(Signal::KILL));
    }
}
