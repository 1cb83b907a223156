//! The caller's clauses as they were given, for the helpers and for checking models.

use super::Failure;

#[derive(Default)]
pub(super) struct Clauses {
    /// Each clause ends with a 0.
    literals: Vec<i32>,
    starts: Vec<usize>,
    /// For each clause, the literal that made it true in the last model, or 0. Models change little between calls.
    witnesses: Vec<i32>,
}

impl Clauses {
    pub fn literals(&self) -> &[i32] {
        &self.literals
    }

    /// After a failure, the clauses are as before.
    pub fn push(
        &mut self,
        mut clause: impl ExactSizeIterator<Item = Result<i32, Failure>>,
    ) -> Result<(), Failure> {
        let Self { literals, starts, witnesses } = self;
        let (start, room) = (literals.len(), literals.try_reserve(clause.len() + 1));
        room.and(starts.try_reserve(1)).and(witnesses.try_reserve(1)).map_err(|_| Failure::OutOfMemory)?;
        let pushed = clause.try_for_each(|literal| literal.map(|literal| literals.push(literal)));
        pushed.inspect_err(|_| literals.truncate(start))?;
        literals.push(0);
        starts.push(start);
        witnesses.push(0);
        Ok(())
    }

    /// Whether these values of the variables from 1 make every clause and every assumption true.
    pub fn hold(&mut self, values: &[bool], assumptions: &[i32]) -> bool {
        let holds = |literal: i32| {
            values.get((literal.unsigned_abs() as usize).wrapping_sub(1)) == Some(&(literal > 0))
        };
        let clause_holds = |(witness, start): (&mut i32, &usize)| {
            let mut clause = self.literals[*start..].iter().take_while(|literal| **literal != 0);
            holds(*witness)
                || clause.find(|literal| holds(**literal)).map(|found| *witness = *found).is_some()
        };
        assumptions.iter().copied().all(holds)
            && self.witnesses.iter_mut().zip(&self.starts).all(clause_holds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_must_hold_for_every_clause_and_assumption_whatever_held_before() {
        let mut clauses = Clauses::default();
        [[1, 2], [-1, -2]].into_iter().for_each(|clause| clauses.push(clause.map(Ok).into_iter()).unwrap());
        assert!(clauses.push([Ok(1), Err(Failure::NoLiteral(0))].into_iter()).is_err());
        assert_eq!(clauses.literals(), [1, 2, 0, -1, -2, 0]);
        assert!(clauses.hold(&[true, false], &[1]) && clauses.hold(&[false, true], &[]));
        assert!(!clauses.hold(&[true, true], &[]) && !clauses.hold(&[true, false], &[2]));
        clauses.push([].into_iter()).unwrap();
        assert!(!clauses.hold(&[true, false], &[]));
    }
}
