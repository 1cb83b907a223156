//! LRAT: each step names the clauses that justify it, in the order in which they become units.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Flaw,
    literals::{Literal, Literals, without},
};

type Clauses = FxHashMap<u64, Box<[Literal]>>;

#[derive(Default)]
pub struct Lrat {
    literals: Literals,
    clauses: Clauses,
    assumed: u64,
    is_refuted: bool,
    clause: Vec<Literal>,
}

impl Lrat {
    /// The formula's clauses get the ids from 1.
    pub fn assume(&mut self, clause: &[i32]) {
        self.assumed += 1;
        self.literals.translate(clause, &mut self.clause);
        self.keep(self.assumed);
    }

    pub fn assumed(&self) -> u64 {
        self.assumed
    }

    pub fn is_refuted(&self) -> bool {
        self.is_refuted
    }

    pub fn add(&mut self, id: u64, clause: &[i32], hints: &[i64]) -> Result<(), Flaw> {
        self.admit(id, clause, hints, true)
    }

    /// Accepts only a clause that the others imply. [`Self::add`] also accepts a RAT clause, which may remove models.
    pub fn infer(&mut self, id: u64, clause: &[i32], hints: &[i64]) -> Result<(), Flaw> {
        self.admit(id, clause, hints, false)
    }

    pub fn forget(&mut self, id: u64) {
        self.clauses.remove(&id).inspect(|clause| self.literals.count(clause, -1));
    }

    fn admit(&mut self, id: u64, clause: &[i32], hints: &[i64], allows_rat: bool) -> Result<(), Flaw> {
        if self.clauses.contains_key(&id) {
            return Err(Flaw::Repeated(id));
        }
        self.literals.translate(clause, &mut self.clause);
        let justified = self.justify(hints, allows_rat);
        self.literals.undo(0);
        justified.map(|()| self.keep(id))
    }

    fn keep(&mut self, id: u64) {
        self.is_refuted |= self.clause.is_empty();
        self.literals.count(&self.clause, 1);
        self.clauses.insert(id, self.clause[..].into());
    }

    /// A negative hint names a clause to resolve with on the first literal, and the hints for that resolvent follow it.
    fn justify(&mut self, hints: &[i64], allows_rat: bool) -> Result<(), Flaw> {
        let Self { literals, clauses, clause, .. } = self;
        let (units, cases) = hints.split_at(hints.iter().position(|hint| *hint < 0).unwrap_or(hints.len()));
        if literals.deny(clause.iter().copied()) || conflicts(literals, clauses, units)? {
            return Ok(());
        }
        let pivot = *clause.first().filter(|_| allows_rat).ok_or(Flaw::Unjustified)?;
        let (base, mut settled) = (literals.trail.len(), FxHashSet::default());
        for case in cases.chunk_by(|_, next| *next > 0) {
            let other = find(clauses, case[0])?;
            if other.contains(&(pivot ^ 1)) {
                if !literals.deny(without(other, pivot)) && !conflicts(literals, clauses, &case[1..])? {
                    return Err(Flaw::Unjustified);
                }
                literals.undo(base);
                settled.insert(case[0].unsigned_abs());
            }
        }
        let is_harmless = |id: &u64, other: &[Literal]| {
            !other.contains(&(pivot ^ 1))
                || settled.contains(id)
                || without(other, pivot).any(|literal| literals.value(literal) > 0)
        };
        let is_whole = settled.len() == literals.occurrences(pivot ^ 1) as usize
            || clauses.iter().all(|(id, other)| is_harmless(id, other));
        is_whole.then_some(()).ok_or(Flaw::Unjustified)
    }
}

fn find(clauses: &Clauses, hint: i64) -> Result<&[Literal], Flaw> {
    clauses.get(&hint.unsigned_abs()).map(|clause| &**clause).ok_or(Flaw::Missing(hint.unsigned_abs()))
}

/// Assigns the unit of each hint in turn, and returns whether one of them is false.
fn conflicts(literals: &mut Literals, clauses: &Clauses, hints: &[i64]) -> Result<bool, Flaw> {
    for hint in hints {
        let mut open = find(clauses, *hint)?.iter().copied().filter(|literal| literals.value(*literal) >= 0);
        match (open.next(), open.next()) {
            (None, _) => return Ok(true),
            (Some(unit), None) if literals.value(unit) == 0 => literals.assign(unit),
            (Some(_), None) => {}
            (Some(_), Some(_)) => return Err(Flaw::Unjustified),
        }
    }
    Ok(false)
}
