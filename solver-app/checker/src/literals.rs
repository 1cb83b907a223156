//! Literals as the checkers number them, with their values.

use rustc_hash::FxHashMap;

/// Twice the variable's own number, plus one if negated. So `^ 1` negates it.
pub(crate) type Literal = u32;

/// Variables above this are looked up by hash, so that one large number costs no memory.
const DENSE: u32 = 1 << 24;

#[derive(Default)]
pub(crate) struct Literals {
    /// One more than each variable's own number, or 0.
    dense: Vec<u32>,
    sparse: FxHashMap<u32, u32>,
    /// 1 for true, and -1 for false.
    values: Vec<i8>,
    /// How many clauses have each literal.
    occurrences: Vec<u32>,
    pub trail: Vec<Literal>,
}

impl Literals {
    /// Replaces `clause`. Repeats are left out, and the rest keep their order.
    pub fn translate(&mut self, literals: &[i32], clause: &mut Vec<Literal>) {
        clause.clear();
        for literal in literals {
            let literal = self.number(literal.unsigned_abs()) * 2 + u32::from(*literal < 0);
            // The count's top bit marks what the clause already has.
            let count = &mut self.occurrences[literal as usize];
            if *count >> 31 == 0 {
                *count |= 1 << 31;
                clause.push(literal);
            }
        }
        clause.iter().for_each(|literal| self.occurrences[*literal as usize] &= !(1 << 31));
    }

    fn number(&mut self, variable: u32) -> u32 {
        let slot = if variable < DENSE {
            self.dense.resize(self.dense.len().max(variable as usize + 1), 0);
            &mut self.dense[variable as usize]
        } else {
            self.sparse.entry(variable).or_default()
        };
        if *slot == 0 {
            self.values.extend([0; 2]);
            self.occurrences.extend([0; 2]);
            *slot = (self.values.len() / 2) as u32;
        }
        *slot - 1
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn value(&self, literal: Literal) -> i8 {
        self.values[literal as usize]
    }

    pub fn assign(&mut self, literal: Literal) {
        (self.values[literal as usize], self.values[literal as usize ^ 1]) = (1, -1);
        self.trail.push(literal);
    }

    /// Makes the literals false. Returns true if one is already true, which is a conflict.
    pub fn deny(&mut self, literals: impl IntoIterator<Item = Literal>) -> bool {
        literals.into_iter().any(|literal| {
            if self.value(literal) == 0 {
                self.assign(literal ^ 1);
            }
            self.value(literal) > 0
        })
    }

    pub fn undo(&mut self, length: usize) {
        for literal in self.trail.drain(length..) {
            (self.values[literal as usize], self.values[literal as usize ^ 1]) = (0, 0);
        }
    }

    pub fn occurrences(&self, literal: Literal) -> u32 {
        self.occurrences[literal as usize]
    }

    /// `change` is 1 for a new clause, and -1 for one that is deleted.
    pub fn count(&mut self, clause: &[Literal], change: i32) {
        for literal in clause {
            let count = &mut self.occurrences[*literal as usize];
            *count = count.strict_add_signed(change);
        }
    }
}

/// The rest of a clause that is resolved on `pivot`, which it has negated.
pub(crate) fn without(clause: &[Literal], pivot: Literal) -> impl Iterator<Item = Literal> {
    clause.iter().copied().filter(move |literal| *literal != pivot ^ 1)
}
