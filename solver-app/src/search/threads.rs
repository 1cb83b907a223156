//! Starting and stopping a worker's solver threads: one for each of its slots, as far as its memory allows.

use std::{
    collections::BTreeMap,
    sync::Arc,
    thread::{self, JoinHandle},
};

use covey_cores::Formula;
use covey_platform::process::{Ulimit, ulimit};
use covey_sdk::{Error, Progress, Report, pacing::spawn};

use super::{
    Plan, Shared,
    balance::Balance,
    breaker, counters,
    cubes::CubeThread,
    memory::{Governor, MemoryAction, RESERVED_PER_THREAD, footprint},
    roles::{self, Role, Symmetry},
    searcher::Searcher,
    totals::Total,
};
use crate::{Proof, Strategy, refused};

/// The cores recurse in a few places, and expect a main thread's stack.
pub const STACK_BYTES: usize = 16 << 20;
/// The last thread is restarted in place of being shed. If memory runs out again within this many conflicts,
/// the worker gives up.
const LEAST_CONFLICTS: u64 = 1000;

/// The handle on a thread. Dropping it stops the thread.
enum ThreadHandle {
    Cubes(Arc<CubeThread>),
    /// It searches the whole formula while it has no cube. `is_flexible` says whether it may take one.
    Kissat {
        thread: Arc<CubeThread>,
        is_flexible: bool,
    },
}

impl Drop for ThreadHandle {
    fn drop(&mut self) {
        let (Self::Cubes(thread) | Self::Kissat { thread, .. }) = self;
        thread.retire();
    }
}

pub(super) struct Threads {
    shared: Arc<Shared>,
    plan: Plan,
    wanted: Vec<u32>,
    peers: usize,
    running: BTreeMap<u32, (ThreadHandle, JoinHandle<()>)>,
    /// Threads that were stopped, and still hold their memory.
    leaving: Vec<JoinHandle<()>>,
    budget: Option<u64>,
    /// The process's ulimit and reservations before any thread started.
    ulimit: Option<Ulimit>,
    governor: Governor,
    balance: Balance,
    /// How many threads are left after shedding, and the budget that they were shed for.
    shed: Option<(usize, u64)>,
    /// The worker's conflicts when its last thread was started afresh.
    restarted: Option<u64>,
}

impl Threads {
    pub fn new(shared: Arc<Shared>, plan: Plan) -> Self {
        Self {
            shared,
            plan,
            wanted: Vec::new(),
            peers: 0,
            running: BTreeMap::new(),
            leaving: Vec::new(),
            budget: None,
            ulimit: ulimit(),
            governor: Governor::default(),
            balance: Balance::default(),
            shed: None,
            restarted: None,
        }
    }

    pub fn set_wanted(&mut self, wanted: Vec<u32>) -> Result<(), Error> {
        self.wanted = wanted;
        self.adjust()
    }

    pub fn set_peers(&mut self, peers: usize) {
        self.peers = peers;
        self.shared.exchange.set_recipients(self.running.len(), peers);
    }

    pub fn set_budget(&mut self, budget: u64) -> Result<(), Error> {
        let before = self.fitting();
        self.budget = Some(budget);
        if self.shed.take_if(|(_, then)| budget / 3 * 2 >= *then).is_some() {
            self.restarted = None;
            self.adjust()?;
        } else if self.fitting() > before && self.running.len() < self.wanted.len() {
            self.adjust()?;
        }
        Ok(())
    }

    pub fn cube_threads(&self) -> impl Iterator<Item = &CubeThread> {
        self.running.iter().filter_map(|(slot, (handle, _))| match handle {
            ThreadHandle::Cubes(thread) => Some(&**thread),
            ThreadHandle::Kissat { thread, is_flexible } => {
                (*is_flexible && self.balance.takes_cubes(*slot)).then_some(&**thread)
            }
        })
    }

    /// Moves threads between cubes and the whole formula.
    pub fn handle_progress(&mut self, progress: Progress) {
        self.balance.handle_progress(progress);
        // The pool learns of fewer threads before cubes come back, or it would hand them straight out again.
        self.shared.reporter.send(Report::Slots(self.cube_threads().count()));
        for (_, (handle, _)) in self.running.iter().filter(|(slot, _)| !self.balance.takes_cubes(**slot)) {
            if let ThreadHandle::Kissat { thread, .. } = handle {
                thread.give_back();
            }
        }
    }

    /// Keeps the worker within its memory. Call it every round. `used` is called only if there is a budget.
    pub fn review(&mut self, used: impl FnOnce() -> Option<u64>) -> Result<(), Error> {
        if self.leaving.extract_if(.., |thread| thread.is_finished()).count() > 0 {
            covey_cores::return_memory();
            return self.adjust();
        }
        let Some(budget) = self.budget.filter(|_| self.leaving.is_empty() && !self.running.is_empty()) else {
            return Ok(());
        };
        // Nearing the ulimit counts as nearing the budget. The last thread may go on until it meets the limit itself.
        let ulimit = self.ulimit.filter(|_| self.running.len() > 1).and_then(|_| ulimit());
        let reserved = ulimit
            .map(|it| (u128::from(it.reserved) * u128::from(budget) / u128::from(it.cap.max(1))) as u64);
        match used().max(reserved).and_then(|used| self.governor.review(used, budget)) {
            None => {}
            Some(MemoryAction::Shed) => self.shed(budget)?,
            Some(action) => {
                self.shared.reductions.request(action == MemoryAction::Purge);
                // A thread could learn and purge the same clauses for ever. Splitting its cube ensures progress.
                self.cube_threads()
                    .filter(|_| action == MemoryAction::Purge)
                    .for_each(CubeThread::force_split);
                self.shared.reporter.send(Report::Count(counters::REDUCTIONS, 1));
            }
        }
        Ok(())
    }

    fn shed(&mut self, budget: u64) -> Result<(), Error> {
        let left = self.running.len() - 1;
        if left == 0 {
            let conflicts = self.shared.exchange.totals.get(Total::Conflicts);
            if self.restarted.replace(conflicts).is_some_and(|then| conflicts < then + LEAST_CONFLICTS) {
                return Err(refused(format!(
                    "the formula needs more than the {} MiB that this machine has for it",
                    budget >> 20
                )));
            }
        }
        self.shared.reporter.send(Report::Count(counters::THREADS_SHED, 1));
        self.shed = Some((left, budget));
        self.adjust()?;
        self.shed = Some((left.max(1), budget));
        Ok(())
    }

    fn adjust(&mut self) -> Result<(), Error> {
        let wanted =
            Vec::from_iter(self.wanted.iter().copied().take(self.shed.map_or(usize::MAX, |(left, _)| left)));
        let dropped: Vec<_> = self.running.extract_if(.., |slot, _| !wanted.contains(slot)).collect();
        self.shared.exchange.set_recipients(wanted.len(), self.peers);
        let has_room = self.shed.is_none() || (self.leaving.is_empty() && dropped.is_empty());
        let fitting = self.fitting();
        for &slot in wanted.iter().filter(|_| has_room) {
            if !self.running.contains_key(&slot) && self.running.len() < fitting {
                self.running
                    .insert(slot, self.start(slot, wanted.len().min(fitting) == 1 && self.peers == 0)?);
            }
        }
        // The pool learns of fewer threads before cubes come back, or it would hand them straight out again.
        self.shared.reporter.send(Report::Slots(self.cube_threads().count()));
        self.leaving.extend(dropped.into_iter().map(|(_, (_, thread))| thread));
        Ok(())
    }

    /// How many threads fit into the memory, going by their initial need. One always may, since the need is a guess.
    fn fitting(&self) -> usize {
        let (formula, Plan { strategy, proof, .. }) = (&self.shared.formula, self.plan);
        let strategy = if proof == Proof::None { strategy } else { Strategy::Split };
        let (base, per_thread) = footprint(formula.variables().into(), formula.length() as u64, strategy);
        let by_budget = self.budget.map(|budget| (budget / 10 * 8).saturating_sub(base) / per_thread);
        // The cores' arrays grow by doubling, so they reserve up to twice what they use.
        let by_ulimit = self
            .ulimit
            .map(|it| (it.cap / 10 * 8).saturating_sub(it.reserved) / (2 * per_thread + RESERVED_PER_THREAD));
        by_budget.into_iter().chain(by_ulimit).min().map_or(usize::MAX, |threads| threads.max(1) as usize)
    }

    fn start(&self, slot: u32, alone: bool) -> Result<(ThreadHandle, JoinHandle<()>), Error> {
        let (shared, mut plan) = (self.shared.clone(), self.plan);
        // A thread on the whole formula would lose all progress at each restart, so a restarted one works on cubes.
        if self.restarted.is_some() && plan.strategy == Strategy::Auto && self.holds_cubes(1, 2) {
            plan.strategy = Strategy::Split;
        }
        let thread = thread::Builder::new().name(format!("slot-{slot}")).stack_size(STACK_BYTES);
        Ok(match roles::role(plan, slot, alone) {
            Role::Kissat(mut role) => {
                if role.symmetry == Symmetry::Break && !self.holds_breaker() {
                    role.symmetry = Symmetry::Use;
                }
                let cubes = Arc::new(CubeThread::new(shared.clone()));
                (
                    ThreadHandle::Kissat { thread: cubes.clone(), is_flexible: role.takes_cubes },
                    spawn(thread, move || Searcher::new(&shared, &cubes, slot, role).run())?,
                )
            }
            Role::Cubes(mut settings) => {
                // CaDiCaL's arena is faster, but is held twice for a moment at every reduction.
                settings.extend((!self.holds_cubes(self.wanted.len(), 4)).then_some((c"arena", 0)));
                let cube_thread = Arc::new(CubeThread::new(shared));
                (
                    ThreadHandle::Cubes(cube_thread.clone()),
                    spawn(thread, move || cube_thread.work(slot, &settings))?,
                )
            }
        })
    }

    /// Whether there is memory for finding symmetries, beside the cores of all threads.
    fn holds_breaker(&self) -> bool {
        let (formula, threads) = (&self.shared.formula, self.wanted.len() as u64);
        let (base, per_thread) =
            footprint(formula.variables().into(), formula.length() as u64, Strategy::Auto);
        let need = base + threads * per_thread + breaker::BYTES_PER_LITERAL * formula.length() as u64;
        let reserved = 2 * need + threads * RESERVED_PER_THREAD;
        self.budget.is_none_or(|budget| need <= budget / 2)
            && self.ulimit.is_none_or(|it| it.reserved + reserved <= it.cap)
    }

    /// Whether the budget is at least `times` the initial need of this many threads on cubes.
    fn holds_cubes(&self, threads: usize, times: u64) -> bool {
        let formula = &self.shared.formula;
        let (base, per_thread) =
            footprint(formula.variables().into(), formula.length() as u64, Strategy::Split);
        self.budget.is_none_or(|budget| budget / times >= base + per_thread * threads as u64)
    }
}
