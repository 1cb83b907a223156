//! The proof of a depth-first search: a clause for each literal that fails, and for each branch that is refuted.
//!
//! Such a clause matters only under the decisions that it negates. So it is never watched: it is the reason for one
//! literal, and goes when the search backtracks.

use covey_cores::Event;

use super::{Elaborator, propagator::Place};

pub(crate) struct TreeProof<'a> {
    proof: Elaborator<'a>,
    /// The negations of the decisions that lead to the current node.
    path: Vec<i32>,
    /// For each of them: how many literals were true before it, and where the clauses ended.
    levels: Vec<(usize, Place)>,
    /// A false clause, and the length of the path at which it became so. The search may notice that only further down.
    conflict: Option<(Place, usize)>,
}

impl<'a> TreeProof<'a> {
    pub fn new(mut proof: Elaborator<'a>) -> Self {
        proof.settle();
        Self { proof, path: Vec::new(), levels: Vec::new(), conflict: None }
    }

    /// Its variable must be no earlier decision's.
    pub fn decide(&mut self, literal: i32) {
        let propagator = &mut self.proof.propagator;
        self.path.push(-literal);
        self.levels.push((propagator.assigned(), propagator.end()));
        let conflict = match propagator.value(literal) {
            _ if self.conflict.is_some() || self.proof.is_refuted => return,
            0 => (propagator.assume(literal), propagator.propagate()).1,
            1.. => None,
            _ => propagator.reason(literal).or_else(|| Some(self.proof.unit_place(-literal))),
        };
        self.conflict = conflict.map(|clause| (clause, self.path.len()));
    }

    /// The literal leads to a conflict at the current node, so its negation holds from here on.
    pub fn fail(&mut self, literal: i32) {
        self.decide(literal);
        self.close();
    }

    /// The current node has a conflict, so the negation of its last decision holds above it.
    pub fn close(&mut self) {
        assert!(self.conflict.is_some() || self.proof.is_refuted, "a refuted branch has no conflict");
        let level = self.levels.pop();
        if let Some((conflict, _)) = self.conflict.take_if(|(_, depth)| *depth == self.path.len()) {
            self.proof.explain(conflict, &self.path);
            let id = self.proof.record(Event::Private, &self.path);
            if let Some(((assigned, end), &negation)) = level.zip(self.path.last()) {
                let propagator = &mut self.proof.propagator;
                propagator.undo(assigned);
                propagator.truncate(end);
                let lemma = propagator.insert(id, &self.path);
                let conflict = match propagator.value(negation) {
                    0 => (propagator.imply(negation, lemma), propagator.propagate()).1,
                    1.. => None,
                    _ => Some(lemma),
                };
                self.conflict = conflict.map(|clause| (clause, self.levels.len()));
            }
        }
        self.path.pop();
    }
}
