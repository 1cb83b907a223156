//! The cube that a thread holds, and a thread that works on cubes alone, with one CaDiCaL that keeps what it learns.
//!
//! A cube goes in as assumptions, so every lemma still follows from the formula alone. What the user's
//! cubes leave out takes a second CaDiCaL with their negations, which imports lemmas and exports none.

use std::{
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, Thread},
};

use covey_cores::{Cadical, Outcome, Port, Setting};
use covey_sdk::{Report, Ticket, pacing};
use prost::Message;

use super::{
    Shared,
    port::{ThreadPort, cpu_ticks},
    remainder::Remainder,
};
use crate::{Answer, Proof, answer::FoundAt, task::CubeTask};

/// The deepest that a lack of memory splits a cube. It is below the depth at which the pool takes no more splits.
const DEEPEST_FORCED: usize = 4000;
/// The user's cubes are divided into about this many tasks, which keeps checkpoints small and shows the progress.
const TARGET_TASKS: u32 = 1024;
/// Added to the slot's number for the second core. A core skips its own lemmas, so the two need different numbers.
const REMAINDER_OFFSET: u32 = 1 << 30;

/// The groupcast message which says that a model was found outside the user's cubes.
pub(super) const MODEL_OUTSIDE: &[u8] = b"outside";

struct Held {
    ticket: Ticket,
    task: CubeTask,
    /// The thread's CPU time when the task's time was last updated. `None` before the thread has begun the task.
    charged: Option<u64>,
}

#[derive(Default)]
struct State {
    held: Option<Held>,
    retired: bool,
    /// Set for a thread that sleeps while it has no cube.
    sleeper: Option<Thread>,
}

/// The state that a thread on cubes shares with the worker's main thread, which gives it orders.
/// Reports about a task are sent under the lock, so that none can follow the task's return or cancellation.
pub(super) struct CubeThread {
    shared: Arc<Shared>,
    state: Mutex<State>,
    /// Stops the core, so that the thread looks at its state again.
    pub stop: AtomicBool,
    pub split_wanted: AtomicBool,
    /// The thread's CPU time, a few conflicts ago.
    cpu_time: AtomicU64,
}

impl CubeThread {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (state, stop, split_wanted, cpu_time) = Default::default();
        Self { shared, state, stop, split_wanted, cpu_time }
    }

    /// Returns false if the thread is busy.
    pub fn offer(&self, ticket: Ticket, task: &CubeTask) -> bool {
        let mut state = self.lock();
        let idle = state.held.is_none();
        if idle {
            let held = state.held.insert(Held { ticket, task: task.clone(), charged: None });
            self.narrow(held, self.shared.guide.regions().div_ceil(TARGET_TASKS));
            self.split_if_shallow(held);
            self.interrupt(&state);
        }
        idle
    }

    pub fn order_split(&self, ticket: Ticket) {
        self.with(ticket, |held| match held.task.regions() {
            1 => self.split_wanted.store(true, Relaxed),
            regions => self.narrow(held, regions - 1),
        });
    }

    pub fn force_split(&self) {
        if let Some(held) = self.lock().held.as_mut().filter(|held| held.task.path.len() < DEEPEST_FORCED) {
            self.narrow(held, 1);
            self.split_wanted.store(true, Relaxed);
        }
    }

    pub fn checkpoint(&self, ticket: Ticket) {
        self.with(ticket, |held| self.save(held));
    }

    pub fn cancel(&self, ticket: Ticket) {
        let mut state = self.lock();
        if state.held.take_if(|held| held.ticket == ticket).is_some() {
            self.stop.store(true, Relaxed);
        }
    }

    pub fn retire(&self) {
        self.lock().retired = true;
        self.give_back();
    }

    pub fn is_retired(&self) -> bool {
        self.lock().retired
    }

    /// Returns the thread's task to the pool, if it has one.
    pub fn give_back(&self) {
        let mut state = self.lock();
        if let Some(mut held) = state.held.take() {
            self.save(&mut held);
            self.shared.reporter.send(Report::Returned(held.ticket));
        }
        self.interrupt(&state);
    }

    fn interrupt(&self, state: &State) {
        self.stop.store(true, Relaxed);
        state.sleeper.iter().for_each(Thread::unpark);
    }

    /// Stops a search of what the user's cubes leave out.
    pub fn stop_remainder(&self) {
        if self.lock().held.as_ref().is_some_and(|held| self.shared.guide.is_remainder(held.task.start)) {
            self.stop.store(true, Relaxed);
        }
    }

    /// The thread's main loop.
    pub fn work(&self, slot: u32, settings: &[Setting]) {
        let shared @ Shared { guide, formula, .. } = &*self.shared;
        let port = |slot, never_exports| {
            let mut port = ThreadPort::new(shared, slot, Default::default(), &self.stop);
            (port.cpu_time, port.never_exports) = (Some(&self.cpu_time), port.never_exports || never_exports);
            port
        };
        let first = port(slot, false);
        let (mut usual, mut second) = ((shared.cadical(settings, &first), first), None);
        while let Some((ticket, region, cube)) = self.next_cube() {
            if guide.is_remainder(region) && shared.has_model_outside.load(Relaxed) {
                self.with(ticket, |held| held.task.progress.has_model_outside = true);
                self.advance(ticket, &[]);
                continue;
            }
            let is_remainder = guide.has_cubes() && region == guide.cubes.len();
            if is_remainder && (shared.proof != Proof::None || Remainder(shared).is_empty()) {
                self.advance(ticket, &[]);
                continue;
            }
            let (core, port) = if is_remainder {
                second.get_or_insert_with(|| {
                    (Cadical::new(&Remainder(shared), settings), port(slot + REMAINDER_OFFSET, true))
                })
            } else {
                second = None;
                &mut usual
            };
            port.pause_for(&self.split_wanted, shared.tuning.split_after);
            let outcome = core.solve(&cube, port);
            pacing::pace();
            self.cpu_time.store(cpu_ticks(), Relaxed);
            match outcome {
                // One of the user's cubes may still have a model, so the search goes on in those, and only there.
                Outcome::Model(values) if guide.is_outside(region, &values) => {
                    shared.has_model_outside.store(true, Relaxed);
                    shared.reporter.send(Report::Groupcast(MODEL_OUTSIDE.into()));
                }
                // The cube stays held, so that it is reopened if the model is lost or rejected.
                Outcome::Model(values) => return self.claim(ticket, &Answer::Sat(formula.restore(&values))),
                Outcome::Refuted(failed)
                    if !is_remainder && failed.iter().all(|it| guide.place_of(*it).is_some()) =>
                {
                    let core = Vec::from_iter(failed.iter().map(|literal| formula.name(*literal)));
                    return self
                        .claim(ticket, &if core.is_empty() { Answer::Unsat } else { Answer::Core(core) });
                }
                Outcome::Refuted(failed) => {
                    if shared.proof == Proof::None {
                        export_negation(&failed, port);
                    }
                    self.advance(ticket, &failed);
                }
                Outcome::Stopped => self.branch(ticket, core.split_variable(&cube)),
            }
        }
    }

    /// Waits for a task. Returns its ticket, its current region, and the literals to assume. `None` ends the thread.
    fn next_cube(&self) -> Option<(Ticket, u32, Vec<i32>)> {
        let mut state = self.lock();
        while state.held.is_none() && !state.retired {
            state.sleeper = Some(thread::current());
            drop(state);
            pacing::park();
            state = self.lock();
        }
        self.stop.store(false, Relaxed);
        let (Held { ticket, task, charged }, guide) = (state.held.as_mut()?, &self.shared.guide);
        self.cpu_time.store(cpu_ticks(), Relaxed);
        charged.get_or_insert(self.cpu_time.load(Relaxed));
        Some((*ticket, task.start, [&guide.assumptions, guide.cubes.get(task.start), &task.path].concat()))
    }

    /// For a job with no cubes or assumptions of the user's: the cube that the thread holds, if any.
    /// `None` ends the thread.
    pub fn poll_cube(&self) -> Option<Option<(Ticket, Vec<i32>)>> {
        let state = self.lock();
        self.stop.store(false, Relaxed);
        if state.held.is_none() {
            self.split_wanted.store(false, Relaxed);
        }
        (!state.retired).then(|| state.held.as_ref().map(|held| (held.ticket, held.task.path.clone())))
    }

    fn claim(&self, ticket: Ticket, answer: &Answer) {
        let found_at = self.with(ticket, |held| {
            self.save(held);
            FoundAt { region: held.task.start, ticks: held.task.progress.ticks.last().copied().unwrap_or(0) }
        });
        self.shared.claim(answer, found_at);
    }

    /// Records that the task's current region is refuted, and moves on to the next or closes the task.
    pub fn advance(&self, ticket: Ticket, failed: &[i32]) {
        let mut state = self.lock();
        let Some(held) = state.held.as_mut().filter(|held| held.ticket == ticket) else { return };
        self.cpu_time.store(cpu_ticks(), Relaxed);
        self.charge(held);
        let core = &mut held.task.progress.core;
        core.extend(failed.iter().filter_map(|literal| self.shared.guide.place_of(*literal)));
        core.sort_unstable();
        core.dedup();
        held.task.start += 1;
        if let Some(Held { task, .. }) = state.held.take_if(|held| held.task.regions() == 0) {
            self.shared.reporter.send(Report::Closed { ticket, result: task.progress.encode_to_vec() });
        }
    }

    pub fn branch(&self, ticket: Ticket, variable: Option<i32>) {
        self.with(ticket, |held| match variable {
            _ if !self.split_wanted.swap(false, Relaxed) => {}
            None => self.shared.reporter.send(Report::Unsplittable(ticket)),
            Some(variable) => {
                self.charge(held);
                let given = held.task.branch(variable);
                self.split_if_shallow(held);
                self.give(held, &given);
            }
        });
    }

    /// Gives regions away until no more than `most` are left.
    fn narrow(&self, held: &mut Held, most: u32) {
        while held.task.regions() > most {
            let given = held.task.halve();
            self.give(held, &given);
        }
    }

    fn split_if_shallow(&self, Held { task, .. }: &Held) {
        self.split_wanted
            .store(task.regions() == 1 && task.path.len() < self.shared.tuning.eager_depth, Relaxed);
    }

    fn give(&self, held: &Held, given: &CubeTask) {
        let [kept, given] =
            [&held.task, given].map(|it| it.encode_for(&self.shared.guide, self.shared.digest));
        self.shared.reporter.send(Report::Split { ticket: held.ticket, kept, given });
    }

    /// Sends a checkpoint. Without the user's cubes, a task has no progress that could be saved.
    fn save(&self, held: &mut Held) {
        if self.shared.guide.has_cubes() {
            self.charge(held);
            let input = held.task.encode_for(&self.shared.guide, self.shared.digest);
            self.shared.reporter.send(Report::Checkpoint { ticket: held.ticket, input });
        }
    }

    fn charge(&self, Held { task, charged, .. }: &mut Held) {
        if let Some(charged) = charged.as_mut().filter(|_| self.shared.guide.has_cubes()) {
            let now = self.cpu_time.load(Relaxed);
            task.charge(now.saturating_sub(std::mem::replace(charged, now)));
        }
    }

    fn with<T>(&self, ticket: Ticket, act: impl FnOnce(&mut Held) -> T) -> Option<T> {
        self.lock().held.as_mut().filter(|held| held.ticket == ticket).map(act)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the worker")
    }
}

/// Shares the negation of a refuted cube as a lemma. A user's cube may repeat a literal, or contradict itself.
pub(super) fn export_negation(failed: &[i32], port: &mut ThreadPort) {
    let mut literals = Vec::from_iter(failed.iter().map(|literal| -literal));
    literals.sort_unstable_by_key(|literal| (literal.abs(), *literal));
    literals.dedup();
    if !literals.is_empty() && literals.windows(2).all(|pair| pair[0] != -pair[1]) {
        port.export(&literals);
    }
}
