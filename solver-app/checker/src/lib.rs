//! Reads, writes and checks DRAT and LRAT proofs. It shares no code with the solver cores, and has no unsafe code.
//!
//! Both checkers go forwards and check every step, so they hold only the clauses that the proof has not deleted.

mod drat;
mod literals;
mod lrat;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::io::{self, BufRead};

pub use drat::Drat;
pub use lrat::Lrat;
pub use reader::Reader;
use rustc_hash::FxHashMap;
pub use writer::Writer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Format {
    /// LRAT, or else DRAT.
    pub has_hints: bool,
    pub is_binary: bool,
}

impl Format {
    pub const BINARY_LRAT: Self = Self { has_hints: true, is_binary: true };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<'a> {
    /// In DRAT, the id is 0 and there are no hints.
    Add { id: u64, literals: &'a [i32], hints: &'a [i64] },
    /// LRAT's deletion.
    Forget(&'a [i64]),
    /// DRAT's deletion.
    Delete(&'a [i32]),
}

/// Why a proof that could be read does not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("a clause does not follow from those before it")]
    Unjustified,
    #[error("there is no clause {0}")]
    Missing(u64),
    #[error("there is already a clause {0}")]
    Repeated(u64),
    #[error("the proof ends without the empty clause")]
    Incomplete,
}

/// The checker for either kind of proof.
pub enum Checker {
    Drat(Drat),
    Lrat(Lrat),
}

impl Checker {
    pub fn new(format: Format) -> Self {
        if format.has_hints { Self::Lrat(Lrat::default()) } else { Self::Drat(Drat::default()) }
    }

    /// Give it all the formula's clauses first, in their order.
    pub fn assume(&mut self, clause: &[i32]) {
        match self {
            Self::Drat(drat) => drat.assume(clause),
            Self::Lrat(lrat) => lrat.assume(clause),
        }
    }

    /// It stops at the first flaw, or once the formula is refuted. The reader then tells where that is.
    pub fn check(&mut self, proof: &mut Reader<impl BufRead>) -> io::Result<Result<(), Flaw>> {
        while !self.is_refuted() {
            let Some(step) = proof.next_step()? else { return Ok(Err(Flaw::Incomplete)) };
            if let Err(flaw) = self.take(step) {
                return Ok(Err(flaw));
            }
        }
        Ok(Ok(()))
    }

    fn take(&mut self, step: Step) -> Result<(), Flaw> {
        match (self, step) {
            (Self::Drat(drat), Step::Add { literals, .. }) => return drat.add(literals),
            (Self::Lrat(lrat), Step::Add { id, literals, hints }) => return lrat.add(id, literals, hints),
            (Self::Drat(drat), Step::Delete(literals)) => drat.delete(literals),
            (Self::Lrat(lrat), Step::Forget(ids)) => ids.iter().for_each(|id| lrat.forget(id.unsigned_abs())),
            (Self::Drat(_), Step::Forget(_)) | (Self::Lrat(_), Step::Delete(_)) => {}
        }
        Ok(())
    }

    fn is_refuted(&self) -> bool {
        match self {
            Self::Drat(drat) => drat.is_refuted(),
            Self::Lrat(lrat) => lrat.is_refuted(),
        }
    }
}

/// Writes an LRAT proof in any format. DRAT loses the deletions of the formula's own clauses, which need not be at hand.
pub fn convert(lrat: &mut Reader<impl BufRead>, output: &mut Writer<impl io::Write>) -> io::Result<()> {
    let mut clauses = FxHashMap::<u64, Box<[i32]>>::default();
    while let Some(step) = lrat.next_step()? {
        match step {
            _ if output.format().has_hints => output.write(step)?,
            Step::Add { id, literals, .. } => {
                clauses.insert(id, literals.into());
                output.write(step)?;
            }
            Step::Forget(ids) => {
                // Checkers differ on what it means to delete a unit.
                let gone = ids.iter().filter_map(|id| clauses.remove(&id.unsigned_abs()));
                gone.filter(|clause| clause.len() > 1)
                    .try_for_each(|clause| output.write(Step::Delete(&clause)))?;
            }
            Step::Delete(_) => {}
        }
    }
    Ok(())
}
