//! Keeping a worker within its memory, in three stages: reduce the learnt clauses, purge nearly all, and stop a thread.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use covey_cores::Signal;

use crate::Strategy;

/// The shares of the budget, in percent, from which each stage applies. What is left is for sudden needs.
const STAGES: [(u64, MemoryAction); 3] =
    [(90, MemoryAction::Shed), (83, MemoryAction::Purge), (75, MemoryAction::Reduce)];
/// From this percentage on, a thread is shed at once, without trying a purge first.
const URGENT: u64 = 95;
/// A stage is repeated only after growth by this many percent.
const GROWTH: u64 = 2;
/// The rounds that a stage gets to take effect.
const COOLDOWN: u32 = 4;

/// Estimates the bytes that a worker needs for itself, and for each thread, early in the search.
pub(crate) fn footprint(variables: u64, literals: u64, strategy: Strategy) -> (u64, u64) {
    let kissat = 200 * variables + 24 * literals;
    let core = if strategy == Strategy::Split { 2 * kissat } else { kissat };
    ((4 << 20) + 4 * variables + 2 * literals, (2 << 20) + core)
}

/// What a thread reserves beside its core, against `ulimit -v`: its stack, and an arena of the allocator.
pub(crate) const RESERVED_PER_THREAD: u64 = 80 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MemoryAction {
    Reduce,
    Purge,
    Shed,
}

#[derive(Debug, Default)]
pub(super) struct Governor {
    /// The last action, and the least percentage seen since.
    last: Option<(MemoryAction, u64)>,
    cooldown: u32,
}

impl Governor {
    /// Chooses what to do about the memory in use, if anything. Call it every round.
    pub fn review(&mut self, used: u64, budget: u64) -> Option<MemoryAction> {
        let percent = used * 100 / budget.max(1);
        self.cooldown = self.cooldown.saturating_sub(1);
        let Some((_, due)) = STAGES.into_iter().find(|(from, _)| percent >= *from) else {
            self.last = None;
            return None;
        };
        self.last = self.last.map(|(action, least)| (action, least.min(percent)));
        let purged = self.last.is_some_and(|(last, _)| last >= MemoryAction::Purge);
        let action = if purged || percent >= URGENT { due } else { due.min(MemoryAction::Purge) };
        let is_new = self.last.is_none_or(|(last, least)| action > last || percent >= least + GROWTH);
        ((is_new || action == MemoryAction::Shed) && (self.cooldown == 0 || percent >= URGENT)).then(|| {
            (self.last, self.cooldown) = (Some((action, percent)), COOLDOWN);
            action
        })
    }
}

/// Asks all threads to reduce their learnt clauses. The upper bits count the requests, and the lowest says whether
/// the last one was for a purge.
#[derive(Default)]
pub(super) struct ReductionRequests(AtomicU64);

impl ReductionRequests {
    pub fn request(&self, purge: bool) {
        self.0.store(((self.0.load(Relaxed) | 1) + 1) | u64::from(purge), Relaxed);
    }

    /// Returns the last request if it is new to the thread. `seen_request` is the value that the thread saw last.
    pub fn poll(&self, seen_request: &mut u64) -> Option<Signal> {
        let current = self.0.load(Relaxed);
        (std::mem::replace(seen_request, current) != current).then_some(if current & 1 == 1 {
            Signal::Purge
        } else {
            Signal::Reduce
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{MemoryAction::*, *};

    #[test]
    fn the_stages_come_in_order_and_repeat_only_with_growth() {
        let mut governor = Governor::default();
        let mut actions =
            |used, rounds| Vec::from_iter((0..rounds).filter_map(|_| governor.review(used, 100)));
        let seen = [(74, 50), (76, 50), (77, 50), (78, 50), (91, 5), (50, 1), (99, 1)]
            .map(|(used, rounds)| actions(used, rounds));
        assert_eq!(seen, [vec![], vec![Reduce], vec![], vec![Reduce], vec![Purge, Shed], vec![], vec![Shed]]);
    }
}
