//! A thread that works on cubes, one after another, with one CaDiCaL that keeps what it learns.
//!
//! A cube goes in as assumptions, so every lemma still follows from the formula alone.

use std::sync::{
    Arc, Condvar, Mutex, MutexGuard,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use covey_cores::{Cadical, Lemma, Outcome, Port, Setting};
use covey_sdk::{Report, Ticket};

use super::{Shared, port::LanePort, wire};

/// Short of the depth at which the pool takes no more splits.
const DEEPEST_FORCED: usize = 4000;

#[derive(Clone)]
struct Task {
    ticket: Ticket,
    cube: Vec<i32>,
}

#[derive(Default)]
struct State {
    task: Option<Task>,
    retired: bool,
}

/// Where the worker leaves orders for the thread. Reports about a task are sent under the lock, so
/// that none can follow the task's return or cancellation.
pub(super) struct Desk {
    shared: Arc<Shared>,
    state: Mutex<State>,
    changed: Condvar,
    stop: AtomicBool,
    split_wanted: AtomicBool,
}

impl Desk {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            state: Mutex::default(),
            changed: Condvar::new(),
            stop: false.into(),
            split_wanted: false.into(),
        }
    }

    /// Returns false if the thread is busy.
    pub fn offer(&self, ticket: Ticket, cube: &[i32]) -> bool {
        let mut state = self.lock();
        let idle = state.task.is_none();
        if idle {
            state.task = Some(Task { ticket, cube: cube.to_vec() });
            self.split_wanted.store(cube.len() < self.shared.tuning.eager_depth, Relaxed);
            self.changed.notify_one();
        }
        idle
    }

    pub fn order_split(&self, ticket: Ticket) {
        if let Some(_held) = self.holding(ticket) {
            self.split_wanted.store(true, Relaxed);
        }
    }

    pub fn force_split(&self) {
        if self.lock().task.as_ref().is_some_and(|task| task.cube.len() < DEEPEST_FORCED) {
            self.split_wanted.store(true, Relaxed);
        }
    }

    pub fn cancel(&self, ticket: Ticket) {
        if let Some(mut state) = self.holding(ticket) {
            state.task = None;
            self.stop.store(true, Relaxed);
        }
    }

    pub fn retire(&self) {
        let mut state = self.lock();
        state.retired = true;
        if let Some(task) = state.task.take() {
            self.shared.reporter.send(Report::Returned(task.ticket));
        }
        self.stop.store(true, Relaxed);
        self.changed.notify_one();
    }

    /// The thread's whole life.
    pub fn work(&self, lane: u32, settings: &[Setting]) {
        let shared = &*self.shared;
        let mut core = Cadical::new(&shared.formula, settings);
        let mut port = LanePort::new(shared, lane, Default::default(), &self.stop);
        while let Some(task) = self.next_task() {
            port.pause_for(&self.split_wanted, shared.tuning.split_after);
            match core.solve(&task.cube, &mut port) {
                // The cube stays held, so that it is reopened if the model is lost or rejected.
                Outcome::Model(values) => return shared.answer(Some(&values)),
                Outcome::Refuted(failed) if failed.is_empty() => return shared.answer(None),
                Outcome::Refuted(failed) => {
                    let literals: Vec<_> = failed.iter().map(|literal| -literal).collect();
                    port.export(Lemma { literals: &literals, glue: literals.len() as u32 - 1 });
                    self.close(task.ticket);
                }
                Outcome::Stopped => self.split(core.split_variable(&task.cube), task),
            }
        }
    }

    fn next_task(&self) -> Option<Task> {
        let waiting = |state: &mut State| state.task.is_none() && !state.retired;
        let state = self.changed.wait_while(self.lock(), waiting).expect("a panic ends the worker");
        self.stop.store(false, Relaxed);
        state.task.clone()
    }

    fn close(&self, ticket: Ticket) {
        if let Some(mut state) = self.holding(ticket) {
            state.task = None;
            self.shared.reporter.send(Report::Closed { ticket, result: Vec::new() });
        }
    }

    fn split(&self, variable: Option<i32>, Task { ticket, cube }: Task) {
        let Some(mut state) = self.holding(ticket).filter(|_| self.split_wanted.swap(false, Relaxed)) else {
            return;
        };
        let Some(variable) = variable else { return self.shared.reporter.send(Report::Unsplittable(ticket)) };
        let halves = [variable, -variable].map(|literal| [&cube[..], &[literal]].concat());
        let [kept, given] = halves.each_ref().map(|half| wire::encode_cube(half, self.shared.digest));
        let [cube, _] = halves;
        self.split_wanted.store(cube.len() < self.shared.tuning.eager_depth, Relaxed);
        state.task = Some(Task { ticket, cube });
        self.shared.reporter.send(Report::Split { ticket, kept, given });
    }

    fn holding(&self, ticket: Ticket) -> Option<MutexGuard<'_, State>> {
        Some(self.lock()).filter(|state| state.task.as_ref().is_some_and(|task| task.ticket == ticket))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the worker")
    }
}
