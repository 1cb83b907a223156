//! A thread that works on cubes, one after another, with one CaDiCaL that keeps what it learns.
//!
//! A cube goes in as assumptions, so every lemma still follows from the formula alone. What the user's
//! cubes leave out takes a second CaDiCaL with their negations, which imports lemmas and exports none.

use std::sync::{
    Arc, Condvar, Mutex, MutexGuard,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use covey_cores::{Cadical, Lemma, Outcome, Port, Setting};
use covey_sdk::{Report, Ticket};
use prost::Message;

use super::{
    Shared,
    port::{LanePort, cpu_ticks},
    rest::Rest,
};
use crate::{Answer, Proof, answer::Finder, piece::Piece};

/// Short of the depth at which the pool takes no more splits.
const DEEPEST_FORCED: usize = 4000;
/// The user's cubes are dealt in about so many pieces, which keeps checkpoints small and shows the progress.
const PIECES: u32 = 1024;
/// Added to the lane of the second core, so that it imports what the first one learnt.
const REST_LANE: u32 = 1 << 30;

/// The groupcast that what the user's cubes leave out has a model.
pub(super) const MODEL_OUTSIDE: &[u8] = b"outside";

struct Task {
    ticket: Ticket,
    piece: Piece,
    /// The thread's CPU time up to which the piece is charged. `None` before the thread takes it up.
    charged: Option<u64>,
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
    /// The thread's CPU time, a few conflicts ago.
    meter: AtomicU64,
}

impl Desk {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (state, changed, stop, split_wanted, meter) = Default::default();
        Self { shared, state, changed, stop, split_wanted, meter }
    }

    /// Returns false if the thread is busy.
    pub fn offer(&self, ticket: Ticket, piece: &Piece) -> bool {
        let mut state = self.lock();
        let idle = state.task.is_none();
        if idle {
            let task = state.task.insert(Task { ticket, piece: piece.clone(), charged: None });
            self.narrow(task, self.shared.guide.slots().div_ceil(PIECES));
            self.split_if_shallow(task);
            self.changed.notify_one();
        }
        idle
    }

    pub fn order_split(&self, ticket: Ticket) {
        self.with(ticket, |task| match task.piece.slots() {
            1 => self.split_wanted.store(true, Relaxed),
            slots => self.narrow(task, slots - 1),
        });
    }

    pub fn force_split(&self) {
        if let Some(task) = self.lock().task.as_mut().filter(|task| task.piece.path.len() < DEEPEST_FORCED) {
            self.narrow(task, 1);
            self.split_wanted.store(true, Relaxed);
        }
    }

    pub fn checkpoint(&self, ticket: Ticket) {
        self.with(ticket, |task| self.save(task));
    }

    pub fn cancel(&self, ticket: Ticket) {
        let mut state = self.lock();
        if state.task.take_if(|task| task.ticket == ticket).is_some() {
            self.stop.store(true, Relaxed);
        }
    }

    pub fn retire(&self) {
        let mut state = self.lock();
        state.retired = true;
        if let Some(mut task) = state.task.take() {
            self.save(&mut task);
            self.shared.reporter.send(Report::Returned(task.ticket));
        }
        self.stop.store(true, Relaxed);
        self.changed.notify_one();
    }

    /// Stops a search of what the user's cubes leave out.
    pub fn leave_rest(&self) {
        if self.lock().task.as_ref().is_some_and(|task| self.shared.guide.is_rest(task.piece.start)) {
            self.stop.store(true, Relaxed);
        }
    }

    /// The thread's whole life.
    pub fn work(&self, lane: u32, settings: &[Setting]) {
        let shared @ Shared { guide, formula, .. } = &*self.shared;
        let port = |lane, is_mute| {
            let mut port = LanePort::new(shared, lane, Default::default(), &self.stop);
            (port.meter, port.is_mute) = (Some(&self.meter), port.is_mute || is_mute);
            port
        };
        let first = port(lane, false);
        let (mut usual, mut second) = ((shared.cadical(settings, &first), first), None);
        while let Some((ticket, slot, cube)) = self.next_cube() {
            if guide.is_rest(slot) && shared.has_model_outside.load(Relaxed) {
                self.with(ticket, |task| task.piece.done.has_model_outside = true);
                self.advance(ticket, &[]);
                continue;
            }
            let is_rest = guide.has_cubes() && slot == guide.cubes.len();
            if is_rest && (shared.proof != Proof::None || Rest(shared).is_empty()) {
                self.advance(ticket, &[]);
                continue;
            }
            let (core, port) = if is_rest {
                second.get_or_insert_with(|| {
                    (Cadical::new(&Rest(shared), settings), port(lane + REST_LANE, true))
                })
            } else {
                second = None;
                &mut usual
            };
            port.pause_for(&self.split_wanted, shared.tuning.split_after);
            let outcome = core.solve(&cube, port);
            self.meter.store(cpu_ticks(), Relaxed);
            match outcome {
                // A cube may still have a model, so the search goes on there, and only there.
                Outcome::Model(values) if guide.is_outside(slot, &values) => {
                    shared.has_model_outside.store(true, Relaxed);
                    shared.reporter.send(Report::Groupcast(MODEL_OUTSIDE.into()));
                }
                // The cube stays held, so that it is reopened if the model is lost or rejected.
                Outcome::Model(values) => return self.claim(ticket, &Answer::Sat(formula.restore(&values))),
                Outcome::Refuted(failed)
                    if !is_rest && failed.iter().all(|it| guide.place_of(*it).is_some()) =>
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

    /// The task, its slot, and all that is assumed there.
    fn next_cube(&self) -> Option<(Ticket, u32, Vec<i32>)> {
        let waiting = |state: &mut State| state.task.is_none() && !state.retired;
        let mut state = self.changed.wait_while(self.lock(), waiting).expect("a panic ends the worker");
        self.stop.store(false, Relaxed);
        let (Task { ticket, piece, charged }, guide) = (state.task.as_mut()?, &self.shared.guide);
        self.meter.store(cpu_ticks(), Relaxed);
        charged.get_or_insert(self.meter.load(Relaxed));
        Some((*ticket, piece.start, [&guide.assumptions, guide.cubes.get(piece.start), &piece.path].concat()))
    }

    fn claim(&self, ticket: Ticket, answer: &Answer) {
        let finder = self.with(ticket, |task| {
            self.save(task);
            Finder { slot: task.piece.start, ticks: task.piece.done.ticks.last().copied().unwrap_or(0) }
        });
        self.shared.claim(answer, finder);
    }

    /// The task's first slot is refuted.
    fn advance(&self, ticket: Ticket, failed: &[i32]) {
        let mut state = self.lock();
        let Some(task) = state.task.as_mut().filter(|task| task.ticket == ticket) else { return };
        self.meter.store(cpu_ticks(), Relaxed);
        self.charge(task);
        let core = &mut task.piece.done.core;
        core.extend(failed.iter().filter_map(|literal| self.shared.guide.place_of(*literal)));
        core.sort_unstable();
        core.dedup();
        task.piece.start += 1;
        if let Some(Task { piece, .. }) = state.task.take_if(|task| task.piece.slots() == 0) {
            self.shared.reporter.send(Report::Closed { ticket, result: piece.done.encode_to_vec() });
        }
    }

    fn branch(&self, ticket: Ticket, variable: Option<i32>) {
        self.with(ticket, |task| match variable {
            _ if !self.split_wanted.swap(false, Relaxed) => {}
            None => self.shared.reporter.send(Report::Unsplittable(ticket)),
            Some(variable) => {
                self.charge(task);
                let given = task.piece.branch(variable);
                self.split_if_shallow(task);
                self.give(task, &given);
            }
        });
    }

    /// Gives slots away until no more than `most` are left.
    fn narrow(&self, task: &mut Task, most: u32) {
        while task.piece.slots() > most {
            let given = task.piece.halve();
            self.give(task, &given);
        }
    }

    fn split_if_shallow(&self, Task { piece, .. }: &Task) {
        self.split_wanted
            .store(piece.slots() == 1 && piece.path.len() < self.shared.tuning.eager_depth, Relaxed);
    }

    fn give(&self, task: &Task, given: &Piece) {
        let [kept, given] =
            [&task.piece, given].map(|it| it.encode_for(&self.shared.guide, self.shared.digest));
        self.shared.reporter.send(Report::Split { ticket: task.ticket, kept, given });
    }

    /// Only the user's cubes have progress within a task.
    fn save(&self, task: &mut Task) {
        if self.shared.guide.has_cubes() {
            self.charge(task);
            let input = task.piece.encode_for(&self.shared.guide, self.shared.digest);
            self.shared.reporter.send(Report::Checkpoint { ticket: task.ticket, input });
        }
    }

    fn charge(&self, Task { piece, charged, .. }: &mut Task) {
        if let Some(charged) = charged.as_mut().filter(|_| self.shared.guide.has_cubes()) {
            let now = self.meter.load(Relaxed);
            piece.charge(now.saturating_sub(std::mem::replace(charged, now)));
        }
    }

    fn with<T>(&self, ticket: Ticket, act: impl FnOnce(&mut Task) -> T) -> Option<T> {
        self.lock().task.as_mut().filter(|task| task.ticket == ticket).map(act)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the worker")
    }
}

/// A user's cube may repeat a literal, or contradict itself.
fn export_negation(failed: &[i32], port: &mut LanePort) {
    let mut literals = Vec::from_iter(failed.iter().map(|literal| -literal));
    literals.sort_unstable_by_key(|literal| (literal.abs(), *literal));
    literals.dedup();
    if !literals.is_empty() && literals.windows(2).all(|pair| pair[0] != -pair[1]) {
        port.export(Lemma { literals: &literals, glue: literals.len() as u32 - 1 });
    }
}
