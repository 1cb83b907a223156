//! The proof of a depth-first search: a clause for each literal that fails, and for each branch that is refuted.

use crate::proof::Elaborator;

pub(super) struct TreeProof<'a> {
    proof: Elaborator<'a>,
    /// The negations of the decisions that lead to the current node.
    path: Vec<i32>,
    /// The clauses about that node and those above it, each with the length of its node's path.
    lemmas: Vec<(usize, Vec<i32>)>,
}

impl<'a> TreeProof<'a> {
    pub fn new(proof: Elaborator<'a>) -> Self {
        Self { proof, path: Vec::new(), lemmas: Vec::new() }
    }

    pub fn decide(&mut self, literal: i32) {
        self.path.push(-literal);
    }

    /// The literal leads to a conflict at the current node, so its negation holds from here on.
    pub fn fail(&mut self, literal: i32) {
        let lemma = [&self.path[..], &[-literal]].concat();
        assert!(self.proof.derive(&lemma), "a failed literal leads to no conflict");
        self.lemmas.push((self.path.len(), lemma));
    }

    /// The current node has a conflict, so the negation of its last decision holds above it.
    pub fn close(&mut self) {
        assert!(self.proof.derive(&self.path), "a refuted branch has no conflict");
        while let Some((_, lemma)) = self.lemmas.pop_if(|(depth, _)| *depth == self.path.len()) {
            self.proof.discard(&lemma);
        }
        let lemma = self.path.clone();
        self.path.pop();
        self.lemmas.push((self.path.len(), lemma));
    }
}
