//! DRAT: each step is justified by unit propagation, which the checker must do itself.
//!
//! As in drat-trim, a clause that is the reason for a unit stays though the proof deletes it.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    Flaw,
    literals::{Literal, Literals, without},
};

#[derive(Clone, Copy)]
struct Watch {
    clause: u32,
    /// Another of its literals. If that is true, the clause need not be read.
    blocker: Literal,
}

#[derive(Default)]
pub struct Drat {
    literals: Literals,
    /// Each watches its first two literals. A deleted one is empty.
    clauses: Vec<Box<[Literal]>>,
    free: Vec<u32>,
    by_hash: FxHashMap<u64, Vec<u32>>,
    watches: Vec<Vec<Watch>>,
    is_refuted: bool,
    clause: Vec<Literal>,
}

/// The same for any order of the literals.
fn hash(clause: &[Literal]) -> u64 {
    clause.iter().fold(0, |sum, literal| sum.wrapping_add(FxBuildHasher.hash_one(literal).wrapping_pow(3)))
}

impl Drat {
    pub fn assume(&mut self, clause: &[i32]) {
        self.read(clause);
        self.keep();
    }

    pub fn is_refuted(&self) -> bool {
        self.is_refuted
    }

    pub fn add(&mut self, clause: &[i32]) -> Result<(), Flaw> {
        self.read(clause);
        let (root, clause) = (self.literals.trail.len(), std::mem::take(&mut self.clause));
        // Other checkers try no pivot at all if the first literal is false for good.
        let may_be_rat = clause.first().is_some_and(|first| self.literals.value(*first) >= 0);
        let is_justified = self.literals.deny(clause.iter().copied())
            || self.propagate(root)
            || (may_be_rat && clause.iter().any(|pivot| self.has_rat_on(*pivot)));
        self.literals.undo(root);
        self.clause = clause;
        is_justified.then(|| self.keep()).ok_or(Flaw::Unjustified)
    }

    /// A clause that is not there is passed over.
    pub fn delete(&mut self, clause: &[i32]) {
        self.read(clause);
        let key = hash(&self.clause);
        let mut open =
            self.clause.iter().map(|literal| self.literals.value(*literal)).filter(|value| *value >= 0);
        let may_be_reason = (open.next(), open.next()) == (Some(1), None);
        let Some(alike) = self.by_hash.get_mut(&key).filter(|_| !may_be_reason) else { return };
        let is_same = |index: &u32| {
            let other = &self.clauses[*index as usize];
            other.len() == self.clause.len() && other.iter().all(|literal| self.clause.contains(literal))
        };
        let Some(index) = alike.iter().position(is_same).map(|at| alike.swap_remove(at)) else { return };
        if alike.is_empty() {
            self.by_hash.remove(&key);
        }
        let gone = std::mem::take(&mut self.clauses[index as usize]);
        for literal in gone.iter().take(2) {
            self.watches[*literal as usize].retain(|watch| watch.clause != index);
        }
        self.literals.count(&gone, -1);
        self.free.push(index);
    }

    fn read(&mut self, clause: &[i32]) {
        self.literals.translate(clause, &mut self.clause);
        self.watches.resize(self.literals.len(), Vec::new());
    }

    /// Adds the clause that was read last, and all the units that follow.
    fn keep(&mut self) {
        let Self { literals, clause, .. } = self;
        clause.sort_by_key(|literal| literals.value(*literal) < 0);
        let value = |at: usize| clause.get(at).map_or(-1, |literal| literals.value(*literal));
        let (first, second, root) = (value(0), value(1), literals.trail.len());
        self.is_refuted |= first < 0;
        if self.is_refuted {
            return;
        }
        let index = self.free.pop().unwrap_or_else(|| {
            self.clauses.push(Box::default());
            u32::try_from(self.clauses.len() - 1).expect("memory ends before the numbers do")
        });
        if let [a, b, ..] = clause[..] {
            self.watches[a as usize].push(Watch { clause: index, blocker: b });
            self.watches[b as usize].push(Watch { clause: index, blocker: a });
        }
        literals.count(clause, 1);
        self.by_hash.entry(hash(clause)).or_default().push(index);
        self.clauses[index as usize] = clause[..].into();
        if first == 0 && second < 0 {
            literals.assign(clause[0]);
            self.is_refuted = self.propagate(root);
        }
    }

    /// Whether every resolvent on the pivot leads to a conflict.
    fn has_rat_on(&mut self, pivot: Literal) -> bool {
        let (base, count) = (self.literals.trail.len(), self.literals.occurrences(pivot ^ 1) as usize);
        // The clauses over a new variable are among the last.
        let others = self.clauses.iter().rev().filter(|other| other.contains(&(pivot ^ 1))).take(count);
        Vec::from_iter(others.cloned()).iter().all(|other| {
            let conflicts = self.literals.deny(without(other, pivot)) || self.propagate(base);
            self.literals.undo(base);
            conflicts
        })
    }

    /// Follows the trail from `next` on. Returns whether that ends in a conflict.
    fn propagate(&mut self, mut next: usize) -> bool {
        let Self { literals, clauses, watches, .. } = self;
        let mut conflicts = false;
        while let Some(falsified) = literals.trail.get(next).map(|literal| literal ^ 1).filter(|_| !conflicts)
        {
            next += 1;
            let mut list = std::mem::take(&mut watches[falsified as usize]);
            list.retain_mut(|watch| {
                if conflicts || literals.value(watch.blocker) > 0 {
                    return true;
                }
                let clause = &mut clauses[watch.clause as usize];
                let other = clause[0] ^ clause[1] ^ falsified;
                watch.blocker = other;
                if literals.value(other) > 0 {
                    return true;
                }
                if let Some(at) = (2..clause.len()).find(|at| literals.value(clause[*at]) >= 0) {
                    (clause[0], clause[1], clause[at]) = (other, clause[at], falsified);
                    watches[clause[1] as usize].push(*watch);
                    return false;
                }
                conflicts = literals.deny([other ^ 1]);
                true
            });
            watches[falsified as usize] = list;
        }
        conflicts
    }
}
