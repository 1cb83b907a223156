//! Giving each step of a proof its hints, on the thread that makes the step.
//!
//! Kissat and the scouts name clauses by their literals. An elaborator holds the same clauses as they do, each with an
//! id. It looks up the reasons of a step where they are known, and otherwise finds them by unit propagation.

use std::{cell::RefCell, collections::hash_map::Entry, rc::Rc};

use covey_cores::{Drat, Event, Formula, Trace, clause_key as key};
use rustc_hash::FxHashMap;

use super::propagator::{Place, Propagator};

struct Held {
    id: u64,
    place: Place,
    /// How many more times it was added than deleted.
    copies: u32,
}

pub(crate) struct Elaborator<'a> {
    trace: Box<dyn Trace + 'a>,
    /// By their keys. Two clauses with one key would only make the proof fail its check.
    clauses: FxHashMap<u64, Held>,
    pub(super) propagator: Propagator,
    variables: u32,
    last_id: u64,
    pub(super) is_refuted: bool,
    hints: Vec<i64>,
    buffer: Vec<i32>,
}

/// Removes repeated literals. Returns false for a clause that is always true.
fn tidy(clause: &mut Vec<i32>) -> bool {
    clause.sort_unstable_by_key(|literal| (literal.abs(), *literal));
    clause.dedup();
    clause.windows(2).all(|pair| pair[0] != -pair[1])
}

impl<'a> Elaborator<'a> {
    /// Starts with no clauses. The formula's `clauses` have the ids from 1, so its own come after them.
    pub fn new(variables: u32, clauses: u64, trace: Box<dyn Trace + 'a>) -> Self {
        let (table, mut propagator, hints, buffer): (_, Propagator, _, _) = Default::default();
        propagator.grow_to(variables);
        Self {
            trace,
            clauses: table,
            propagator,
            variables,
            last_id: clauses,
            is_refuted: false,
            hints,
            buffer,
        }
    }

    /// Takes the clauses of the formula that is to be refuted.
    pub fn assume(&mut self, formula: &dyn Formula) {
        let mut id = 0;
        for_each_clause(formula, |clause| {
            id += 1;
            if tidy(clause) {
                self.hold(id, clause);
            }
        });
    }

    /// Takes clauses that another elaborator has [shared](Self::share).
    pub fn import_all(&mut self, formula: &dyn Formula) {
        for_each_clause(formula, |clause| {
            if tidy(clause) {
                self.import(clause);
            }
        });
    }

    pub fn import(&mut self, clause: &[i32]) {
        if !self.is_refuted && !self.add_copy(clause) {
            self.hints.clear();
            self.record_and_hold(Event::Imported, clause);
        }
    }

    pub fn is_refuted(&self) -> bool {
        self.is_refuted
    }

    /// The id of the latest step, which rises by one with each.
    pub fn last_id(&self) -> u64 {
        self.last_id
    }

    /// Adds a clause that follows by unit propagation, and returns whether it does.
    #[must_use]
    pub fn derive(&mut self, clause: &[i32]) -> bool {
        self.with_tidy(clause, |it, clause| {
            it.settle();
            if it.is_refuted || it.add_copy(clause) {
                return true;
            }
            it.justify(clause).then(|| it.record_and_hold(Event::Private, clause)).is_some()
        })
    }

    /// The same for a clause that follows under each choice of values for these variables.
    #[must_use]
    pub fn derive_by_cases(&mut self, clause: &[i32], variables: &[i32]) -> bool {
        self.derive(clause)
            || variables.split_first().is_some_and(|(variable, rest)| {
                let case = [clause, &[*variable]].concat();
                let holds = self.derive_by_cases(&case, rest) && self.derive_by_cases(clause, rest);
                self.discard(&case);
                holds
            })
    }

    /// Undoes one [`Self::derive`].
    pub fn discard(&mut self, clause: &[i32]) {
        self.with_tidy(clause, |it, clause| (it.delete(clause), true).1);
    }

    /// Adds a variable, with the clauses that define it. Each of them must start with one of its two literals.
    pub fn define(&mut self, clauses: impl FnOnce(i32) -> Vec<Vec<i32>>) -> i32 {
        self.variables += 1;
        self.propagator.grow_to(self.variables);
        for mut clause in clauses(self.variables as i32) {
            let pivot = clause[0];
            if tidy(&mut clause) && !self.is_refuted {
                clause.sort_by_key(|literal| *literal != pivot);
                self.hints.clear();
                self.record_and_hold(Event::Defined, &clause);
            }
        }
        self.variables as i32
    }

    /// Records a clause for others to import. Returns false if it does not follow, or if the proof is complete.
    #[must_use]
    pub fn share(&mut self, clause: &[i32]) -> bool {
        self.restate(Event::Shared, clause)
    }

    /// Records the negation of a refuted cube, or the empty clause. Returns whether it follows.
    #[must_use]
    pub fn conclude(&mut self, clause: &[i32]) -> bool {
        self.with_tidy(clause, |it, clause| it.restate(Event::Concluded, clause) || it.is_refuted)
    }

    fn with_tidy(&mut self, clause: &[i32], act: impl FnOnce(&mut Self, &[i32]) -> bool) -> bool {
        let mut buffer = std::mem::take(&mut self.buffer);
        clause.clone_into(&mut buffer);
        let holds = !tidy(&mut buffer) || act(self, &buffer);
        self.buffer = buffer;
        holds
    }

    fn restate(&mut self, event: Event, clause: &[i32]) -> bool {
        self.hints.clear();
        self.hints.extend(self.clauses.get(&key(clause)).map(|held| held.id as i64));
        let is_held = !self.hints.is_empty();
        if !is_held {
            self.settle();
        }
        (!self.is_refuted && (is_held || self.justify(clause))).then(|| self.record(event, clause)).is_some()
    }

    fn add_copy(&mut self, clause: &[i32]) -> bool {
        self.clauses.get_mut(&key(clause)).map(|held| held.copies = held.copies.saturating_add(1)).is_some()
    }

    fn hold(&mut self, id: u64, clause: &[i32]) {
        match self.clauses.entry(key(clause)) {
            Entry::Occupied(mut held) => held.get_mut().copies += 1,
            Entry::Vacant(new) => {
                _ = new.insert(Held { id, place: self.propagator.insert(id, clause), copies: 1 })
            }
        }
    }

    pub(super) fn record(&mut self, event: Event, clause: &[i32]) -> u64 {
        let is_last = clause.is_empty() && event != Event::Imported;
        (self.last_id, self.is_refuted) = (self.last_id + 1, is_last);
        self.trace.step(if is_last { Event::Concluded } else { event }, self.last_id, clause, &self.hints);
        self.last_id
    }

    fn record_and_hold(&mut self, event: Event, clause: &[i32]) {
        let id = self.record(event, clause);
        self.hold(id, clause);
    }

    /// Units are never deleted, since their values stay.
    fn delete(&mut self, clause: &[i32]) {
        let Entry::Occupied(mut held) = self.clauses.entry(key(clause)) else { return };
        held.get_mut().copies -= u32::from(clause.len() > 1);
        if held.get().copies == 0 {
            self.propagator.remove(held.remove().place);
            if self.propagator.is_wasteful() {
                self.propagator.compact(self.clauses.values_mut().map(|held| &mut held.place));
            }
        }
    }

    pub(super) fn unit_place(&self, literal: i32) -> Place {
        self.clauses[&key(&[literal])].place
    }

    fn unit_id(clauses: &FxHashMap<u64, Held>, literal: i32) -> i64 {
        clauses[&key(&[literal])].id as i64
    }

    /// Derives a unit clause for every literal that follows with no assumption, and the empty clause if that does.
    pub(super) fn settle(&mut self) {
        if self.is_refuted {
            return;
        }
        let before = self.propagator.assigned();
        let conflict = self.propagator.watch_new().or_else(|| self.propagator.propagate());
        for index in before..self.propagator.assigned() {
            let (unit, reason) = self.propagator.implication(index);
            if !self.clauses.contains_key(&key(&[unit])) {
                self.resolve_with_units(reason, unit);
                self.record_and_hold(Event::Private, &[unit]);
            }
        }
        self.propagator.forget_reasons(before);
        if let Some(conflict) = conflict {
            self.resolve_with_units(conflict, 0);
            self.record(Event::Concluded, &[]);
        }
    }

    /// Sets the hints for a clause whose literals other than `kept` are false for good.
    fn resolve_with_units(&mut self, clause: Place, kept: i32) {
        let others = self.propagator.literals(clause).filter(|literal| *literal != kept);
        self.hints.clear();
        self.hints.extend(others.map(|literal| Self::unit_id(&self.clauses, -literal)));
        self.hints.push(self.propagator.id(clause) as i64);
    }

    /// Sets the hints for a clause if its negation leads to a conflict. Call it only after [`Self::settle`].
    fn justify(&mut self, clause: &[i32]) -> bool {
        let Self { propagator, clauses, hints, .. } = self;
        hints.clear();
        if let Some(literal) = clause.iter().find(|literal| propagator.value(**literal) > 0) {
            hints.push(Self::unit_id(clauses, *literal));
            return true;
        }
        let root = propagator.assigned();
        for &literal in clause {
            if propagator.value(literal) == 0 {
                propagator.assume(-literal);
            }
        }
        let conflict = propagator.propagate();
        conflict.into_iter().for_each(|conflict| self.explain(conflict, clause));
        self.propagator.undo(root);
        conflict.is_some()
    }

    /// Sets the hints for a clause whose negation has led to this conflict.
    pub(super) fn explain(&mut self, conflict: Place, clause: &[i32]) {
        let Self { propagator, clauses, hints, .. } = self;
        let id =
            |reason: Result<u64, i32>| reason.map_or_else(|it| Self::unit_id(clauses, it), |id| id as i64);
        hints.clear();
        propagator.explain(conflict, clause, |reason| hints.push(id(reason)));
    }

    /// Sets the hints to the ids of the clauses with these keys, if it holds them all.
    fn look_up(&mut self, reasons: &[u64]) -> bool {
        self.hints.clear();
        self.hints.extend(reasons.iter().map(|key| self.clauses.get(key).map_or(0, |held| held.id as i64)));
        !reasons.is_empty() && !self.hints.contains(&0)
    }
}

fn for_each_clause(formula: &dyn Formula, mut take: impl FnMut(&mut Vec<i32>)) {
    let mut clause = Vec::new();
    formula.read(&mut |block| {
        for part in block.split_inclusive(|literal| *literal == 0) {
            clause.extend_from_slice(part);
            if clause.pop_if(|literal| *literal == 0).is_some() {
                take(&mut clause);
                clause.clear();
            }
        }
    });
}

/// An elaborator that a Kissat and its port both use.
#[derive(Clone)]
pub(crate) struct SharedElaborator<'a>(pub Rc<RefCell<Elaborator<'a>>>);

impl Drat for SharedElaborator<'_> {
    fn add(&mut self, clause: &[i32], reasons: &[u64]) {
        let elaborator = &mut *self.0.borrow_mut();
        if elaborator.is_refuted || (!clause.is_empty() && elaborator.add_copy(clause)) {
            return;
        }
        if elaborator.look_up(reasons) {
            elaborator.record_and_hold(Event::Private, clause);
        } else {
            assert!(elaborator.derive(clause), "the solver has learnt a clause that does not follow");
        }
    }

    fn import(&mut self, clause: &[i32]) {
        self.0.borrow_mut().import(clause);
    }

    fn delete(&mut self, clause: &[i32]) {
        self.0.borrow_mut().delete(clause);
    }
}
