//! Models, and checking them against the input as the user gave it.

use std::io::Read;

use covey_cores::MAX_VARIABLES;

use crate::{
    InputError, Params, Scope, Shape,
    input::{Scanner, Token, read_clauses_and_cubes, read_cubes},
};

/// A value for each variable from 1 to `variables`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Model {
    pub(crate) variables: u32,
    /// One bit for each variable, from bit 1. Variables beyond the end are false.
    pub(crate) bits: Vec<u8>,
}

/// Why a model does not hold.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("the model leaves clause {clause} (line {line}) without a true literal")]
    FalseClause { clause: u64, line: u64 },
    #[error("the model satisfies the clauses, but lies in none of the cubes; --whole-formula ignores those")]
    OutsideCubes,
    #[error("the model makes variable {0} both true and false")]
    Contradiction(u32),
    #[error("the model sets variable {found}, but the formula has only {declared}")]
    UnknownVariable { found: u32, declared: u32 },
}

impl Model {
    pub(crate) fn new(variables: u32, true_variables: impl IntoIterator<Item = u32>) -> Self {
        let mut bits = vec![0; variables as usize / 8 + 1];
        true_variables.into_iter().for_each(|variable| bits[variable as usize / 8] |= 1 << (variable % 8));
        Self { variables, bits }
    }

    /// Each variable in turn, negated if it is false.
    pub fn literals(&self) -> impl Iterator<Item = i32> {
        (1..=self.variables as i32).map(|variable| if self.is_set(variable) { variable } else { -variable })
    }

    /// Checks the model on the original text, and extends it to every variable declared there.
    /// `cubes` is the user's separate file of cubes, which replaces the formula's own.
    pub(crate) fn check(
        &mut self,
        formula: impl Read,
        cubes: Option<&[u8]>,
        params: &Params,
    ) -> Result<Result<(), Flaw>, InputError> {
        let (needs_cube, mut inside) = (params.scope() != Scope::WholeFormula, None);
        if let Some(cubes) = cubes.filter(|_| needs_cube) {
            let mut note =
                |cube: &[i32]| *inside.get_or_insert(false) |= cube.iter().all(|it| self.holds(*it));
            read_cubes(cubes, params.relaxed.then_some(&mut Vec::new()), &mut note)?;
        }
        let checked =
            satisfies(formula, params.relaxed, needs_cube && cubes.is_none(), |literal| self.holds(literal))?;
        Ok(match checked {
            Ok(_) if inside == Some(false) => Err(Flaw::OutsideCubes),
            checked => checked.map(|shape| self.variables = shape.variables),
        })
    }

    pub(crate) fn holds(&self, literal: i32) -> bool {
        self.is_set(literal) == (literal > 0)
    }

    fn is_set(&self, literal: i32) -> bool {
        let variable = literal.unsigned_abs() as usize;
        self.bits.get(variable / 8).is_some_and(|byte| byte >> (variable % 8) & 1 == 1)
    }
}

/// Succeeds if every clause has a true literal. With `needs_cube`, one of the file's cubes must hold, if it has any.
fn satisfies(
    formula: impl Read,
    relaxed: bool,
    needs_cube: bool,
    is_true: impl Fn(i32) -> bool,
) -> Result<Result<Shape, Flaw>, InputError> {
    let (mut count, mut flaw, mut inside) = (0, None, None);
    let check = |clause: &[i32], line| {
        count += 1;
        if flaw.is_none() && !clause.iter().any(|&literal| is_true(literal)) {
            flaw = Some(Flaw::FalseClause { clause: count, line });
        }
    };
    let mut note =
        |cube: &[i32]| *inside.get_or_insert(false) |= cube.iter().all(|&literal| is_true(literal));
    let shape = read_clauses_and_cubes(formula, relaxed, check, &mut note)?;
    Ok(flaw.or((needs_cube && inside == Some(false)).then_some(Flaw::OutsideCubes)).map_or(Ok(shape), Err))
}

/// A model as a solver printed it. It may leave variables out.
pub struct Printed(Vec<i32>);

impl Printed {
    /// Reads SAT Competition output, MiniSat's result file, or bare literals.
    pub fn read(input: impl Read) -> Result<Self, InputError> {
        let mut scanner = Scanner::open(input)?;
        let (mut literals, mut anything) = (Vec::new(), false);
        let outcome = loop {
            match scanner.next() {
                Token::Number(0) => {}
                Token::Number(literal) if literal.unsigned_abs() <= MAX_VARIABLES.into() => {
                    literals.push(literal as i32);
                    scanner.reset_gap();
                }
                Token::Number(_) => break Err(InputError::TooManyVariables { line: scanner.line() }),
                Token::Word if matches!(scanner.word(), b"v" | b"s" | b"SAT" | b"SATISFIABLE") => {}
                Token::End if anything => break Ok(()),
                other => break Err(scanner.unexpected(other, "a model (\"s SATISFIABLE\" and \"v\" lines)")),
            }
            anything = true;
        };
        scanner.finish(outcome).map(|()| Self(literals))
    }

    /// The outer error is for a formula that cannot be read.
    pub fn verify(
        &self,
        formula: impl Read,
        relaxed: bool,
        scope: Scope,
    ) -> Result<Result<Shape, Flaw>, InputError> {
        let largest = self.0.iter().map(|literal| literal.unsigned_abs()).max().unwrap_or(0);
        let [positive, negative] = [1, -1].map(|sign| {
            let signed = self.0.iter().filter(|literal| literal.signum() == sign);
            Model::new(largest, signed.map(|literal| literal.unsigned_abs()))
        });
        let is_true = |literal| if literal > 0 { positive.is_set(literal) } else { negative.is_set(literal) };
        let checked = satisfies(formula, relaxed, scope != Scope::WholeFormula, is_true)?;
        Ok(match (self.0.iter().find(|&&literal| is_true(-literal)), checked) {
            (Some(literal), _) => Err(Flaw::Contradiction(literal.unsigned_abs())),
            (None, Ok(Shape { variables: declared, .. })) if largest > declared => {
                Err(Flaw::UnknownVariable { found: largest, declared })
            }
            (None, checked) => checked,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verify(model: &str) -> Result<(), Flaw> {
        Printed::read(model.as_bytes())
            .unwrap()
            .verify(&b"p cnf 3 2\n1 2 0\n-1 0\n"[..], false, Scope::Either)
            .unwrap()
            .map(drop)
    }

    #[test]
    fn models_are_read_as_solvers_print_them() {
        for model in ["c hello\r\ns SATISFIABLE\r\nv -1\r\nv 2 3 0\r\n", "SAT\n-1 2 -3 0\n", "2 -1"] {
            assert_eq!(verify(model), Ok(()));
        }
        for no_model in ["", "s UNSATISFIABLE\n", "s UNKNOWN\n"] {
            assert!(Printed::read(no_model.as_bytes()).is_err());
        }
    }

    #[test]
    fn each_kind_of_flaw_is_found() {
        assert_eq!(verify("v 2 0"), Err(Flaw::FalseClause { clause: 2, line: 3 }));
        assert_eq!(verify("v 1 -1 0"), Err(Flaw::Contradiction(1)));
        assert_eq!(verify("v -1 2 4 0"), Err(Flaw::UnknownVariable { found: 4, declared: 3 }));
    }
}
