//! Kissat and CaDiCaL, importing and exporting learnt clauses during search.
//!
//! The cores' sources are unmodified: the shims in `shim/` hook into them. Every lemma that a core
//! exports follows from its formula alone, provided that every lemma it imports does.

mod cadical;
mod kissat;
mod port;

use std::ffi::CStr;

pub use cadical::Cadical;
pub use kissat::Kissat;
pub use port::{Lemma, MAX_LEMMA, Port, Signal};

/// Gives the system back the memory of cores that were dropped.
pub fn return_memory() {
    unsafe extern "C" {
        safe fn covey_kissat_return_memory();
    }
    covey_kissat_return_memory();
}

/// The most variables that a formula may have. It leaves the cores room for variables of their own.
pub const MAX_VARIABLES: u32 = (1 << 28) - 1;

/// A core's option, by the name that its own command line uses.
pub type Setting = (&'static CStr, i32);

/// Clauses as DIMACS writes them: each one's literals, then 0.
#[derive(Debug, PartialEq, Eq)]
pub struct Formula {
    variables: u32,
    literals: Vec<i32>,
}

impl Formula {
    /// Returns `None` if a literal is out of range or the last clause is unfinished.
    pub fn new(variables: u32, literals: Vec<i32>) -> Option<Self> {
        let in_range =
            variables <= MAX_VARIABLES && literals.iter().all(|each| each.unsigned_abs() <= variables);
        (in_range && literals.last().is_none_or(|&last| last == 0)).then_some(Self { variables, literals })
    }

    pub fn literals(&self) -> &[i32] {
        &self.literals
    }

    pub fn variables(&self) -> u32 {
        self.variables
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The value of each variable, from variable 1.
    Model(Vec<bool>),
    /// The literals of the cube that the refutation needed. None means that the formula is UNSAT.
    Refuted(Vec<i32>),
    Stopped,
}

const SATISFIABLE: i32 = 10;
const UNSATISFIABLE: i32 = 20;
