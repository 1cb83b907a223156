//! A file's cubes as incremental calls. Each is about the clauses that stand before it.

use std::{cell::RefCell, io::Read};

use super::{Failure, Incremental, Limits};
use crate::{
    Answer, InputError, Model, Shape,
    guide::Cubes,
    input::{read_cubes, read_interleaved},
};

#[derive(Default)]
pub struct Script {
    /// Each clause ends with a 0.
    literals: Vec<i32>,
    cubes: Cubes,
    /// For each cube, the literals that stand before it.
    lengths: Vec<usize>,
    pub shape: Shape,
}

impl Script {
    /// Reads iCNF, in which clauses and cubes may take turns, or CNF.
    pub fn read(input: impl Read, relaxed: bool) -> Result<Self, InputError> {
        let script = RefCell::new(Self::default());
        let add_clause = |clause: &[i32], _| script.borrow_mut().literals.extend(clause.iter().chain(&[0]));
        let shape = read_interleaved(input, relaxed, add_clause, &mut |cube| script.borrow_mut().push(cube))?;
        let script = Self { shape, ..script.into_inner() };
        match script.lengths.last() {
            Some(length) if *length < script.literals.len() => Err(InputError::ClauseAfterCalls),
            _ => Ok(script),
        }
    }

    /// Replaces the file's own cubes.
    pub fn read_cubes(&mut self, input: impl Read, relaxed: bool) -> Result<(), InputError> {
        (self.cubes, self.lengths) = Default::default();
        let mut mended = Vec::new();
        let largest = read_cubes(input, relaxed.then_some(&mut mended), &mut |cube| self.push(cube))?;
        self.shape.mended.extend(mended);
        self.admit("cubes", largest, relaxed)
    }

    /// Lets cubes or assumptions have variables up to `found`.
    pub fn admit(&mut self, what: &'static str, found: u32, relaxed: bool) -> Result<(), InputError> {
        self.shape.admit(what, found, relaxed)?;
        self.shape.variables = self.shape.variables.max(found);
        Ok(())
    }

    fn push(&mut self, cube: &[i32]) {
        self.cubes.push(cube);
        self.lengths.push(self.literals.len());
    }

    pub fn calls(&self) -> u32 {
        self.cubes.len()
    }

    /// Makes the call with this index, after all the earlier ones. A core has literals of the cube and the assumptions.
    pub fn call(
        &self,
        index: u32,
        solver: &mut Incremental,
        assumptions: &[i32],
        limits: Limits,
    ) -> Result<Option<Answer>, Failure> {
        let start = index.checked_sub(1).map_or(0, |before| self.lengths[before as usize]);
        for clause in
            self.literals[start..self.lengths[index as usize]].split_inclusive(|literal| *literal == 0)
        {
            solver.add_clause(&clause[..clause.len() - 1])?;
        }
        let assumed = [assumptions, self.cubes.get(index)].concat();
        let Some(has_model) = solver.solve(&assumed, limits, None)? else { return Ok(None) };
        let true_variables = (1..=self.shape.variables).filter(|it| solver.holds(*it as i32) == Some(true));
        Ok(Some(match has_model {
            true => Answer::Sat(Model::new(self.shape.variables, true_variables)),
            false => Answer::Core(solver.core(&assumed)?),
        }))
    }
}
