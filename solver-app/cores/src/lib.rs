//! Kissat and CaDiCaL, importing and exporting learnt clauses during search, and nauty for symmetries.
//!
//! The cores' sources are unmodified: the shims in `shim/` hook into them. Every lemma that a core
//! exports follows from its formula alone, provided that every lemma it imports does. The one exception is
//! [`Kissat::sharing_added_variables`].

mod cadical;
mod drat;
mod incremental;
mod kissat;
mod nauty;
mod port;
mod trace;

use std::ffi::CStr;

pub use cadical::Cadical;
pub use drat::{Drat, clause_key};
pub use incremental::{Effort, IncrementalCadical, Listener, OutOfMemory};
pub use kissat::{Experience, Kissat, is_kissat_option};
pub use nauty::{AutomorphismSearch, find_automorphisms};
pub use port::{MAX_LEMMA, NoSharing, Port, Progress, Signal};
pub use trace::{Event, Trace};

/// Gives the system back the memory of cores that were dropped.
pub fn return_memory() {
    unsafe extern "C" {
        safe fn covey_kissat_return_memory();
    }
    covey_kissat_return_memory();
}

/// Makes this process give large blocks of memory back to the system as soon as they are freed.
///
/// By default glibc keeps freed blocks of up to 32 MB, and a core leaves many of those behind as its arrays grow.
pub fn map_large_blocks() {
    unsafe extern "C" {
        safe fn covey_kissat_map_large_blocks();
    }
    covey_kissat_map_large_blocks();
}

/// The most variables that a formula may have. It leaves the cores room for variables of their own.
pub const MAX_VARIABLES: u32 = (1 << 28) - 1;

/// A core's option, by the name that its own command line uses.
pub type Setting = (&'static CStr, i32);

/// Clauses as DIMACS writes them: each one's literals, then 0.
pub trait Formula {
    fn variables(&self) -> u32;

    /// About how many of them occur in clauses.
    fn occurring(&self) -> u32 {
        self.variables()
    }

    /// Hands over all the literals, in blocks of any size.
    fn read(&self, take: &mut dyn FnMut(&[i32]));
}

/// The number of variables, and the literals.
impl Formula for (u32, Vec<i32>) {
    fn variables(&self) -> u32 {
        self.0
    }

    fn read(&self, take: &mut dyn FnMut(&[i32])) {
        take(&self.1);
    }
}

/// Reads a formula for a core. Panics on a literal out of range and on an unfinished last clause,
/// which the cores do not survive.
fn load(formula: &dyn Formula, variables: u32, mut add: impl FnMut(&[i32])) {
    let mut last = 0;
    formula.read(&mut |block| {
        assert!(block.iter().map(|literal| literal.unsigned_abs()).max() <= Some(variables));
        last = block.last().copied().unwrap_or(last);
        add(block);
    });
    assert_eq!(last, 0);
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
