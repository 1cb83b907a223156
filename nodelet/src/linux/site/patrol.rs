//! Holding programs to their caps by looking. A cgroup caps only the sum of those that share it.

use covey_core::quantity::describe;

use super::{Site, State};

/// The helper and the keeper of a program count among its processes.
pub(super) const HELPERS: u64 = 2;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// The processor time of the nodelet and all its programs so far.
    pub ticks: u64,
    /// In bytes.
    pub workers: u64,
    pub others: u64,
}

impl Site {
    /// Kills the programs that have passed a cap. Call it twice a second while there are any.
    pub fn patrol(&self) -> Usage {
        let state = &mut *self.state();
        state.census.take(state.lodgers.is_empty());
        let (mut usage, mut sizes, mut guilty) =
            (Usage { ticks: state.census.ticks, ..Usage::default() }, Vec::new(), Vec::new());
        for (number, lodger) in state.lodgers.iter().filter(|(_, lodger)| lodger.verdict.is_none()) {
            let tree = state.census.trees(&[lodger.pid]);
            let (memory, tasks) =
                tree.iter().fold((0, 0), |(memory, tasks), it| (memory + it.memory(), tasks + it.threads));
            *if lodger.is_worker { &mut usage.workers } else { &mut usage.others } += memory;
            sizes.push((*number, [memory, lodger.code + lodger.disk]));
            let passed = |cap: Option<u64>, used| cap.filter(|cap| used > *cap);
            let cap = (passed(lodger.needs.memory, memory).map(|cap| format!("{} of memory", describe(cap))))
                .or(passed(lodger.needs.processes, tasks.saturating_sub(HELPERS))
                    .map(|cap| format!("{cap} processes")))
                .or(passed(lodger.needs.disk, lodger.disk).map(|cap| format!("{} of disk", describe(cap))));
            guilty.extend(cap.map(|cap| (*number, format!("it passed its cap of {cap}"))));
        }
        for (kind, (cap, name)) in [(state.memory, "memory"), (state.disk, "disk")].into_iter().enumerate() {
            let cap = cap.filter(|cap| {
                guilty.is_empty() && sizes.iter().map(|(_, sizes)| sizes[kind]).sum::<u64>() > *cap
            });
            if let Some((cap, (largest, _))) = cap.zip(sizes.iter().max_by_key(|(_, sizes)| sizes[kind])) {
                guilty.push((
                    *largest,
                    format!("work passed this machine's cap of {} of {name}", describe(cap)),
                ));
            }
        }
        guilty.into_iter().for_each(|(number, verdict)| state.condemn(number, verdict));
        usage
    }
}

impl State {
    pub(super) fn condemn(&mut self, number: u64, verdict: String) {
        if let Some(lodger) = self.lodgers.get_mut(&number) {
            lodger.verdict = Some(verdict);
            self.census.kill(&[lodger.pid]);
        }
    }
}
