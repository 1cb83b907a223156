//! Turning a job's proof log into one checked proof.
//!
//! Each core [records](record) its own LRAT. A lemma that passes between cores is identified by its literals alone:
//! an import refers to the last export of the same literals before it. A backward pass [trims](trim) the log into
//! a [spool], and a forward pass [checks](replay) and numbers the steps. If no core found the empty clause, a last one
//! refutes the negations of the closed cubes. Each pass holds only the clauses that were alive at one time.

mod evidence;
pub(crate) mod record;
mod replay;
mod spool;
#[cfg(test)]
mod tests;
mod trim;

use std::io::{BufWriter, Read, Write};

use covey_checker::Lrat;
use covey_sdk::{Error, Trail};

pub use self::evidence::Evidence;
use self::replay::Replay;
use crate::{Params, Proof, input::read_clauses, refused};

/// Writes the [`Evidence`]. `is_claimed` means that a peer has said that it found the empty clause.
pub(crate) fn assemble(
    params: &Params,
    is_claimed: bool,
    input: &mut dyn Read,
    proof_log: &mut Trail,
    output: &mut dyn Write,
) -> Result<(), Error> {
    let (by_cubes, mut checker) = (params.proof() == Proof::Cubes, Lrat::default());
    let mut fingerprint = by_cubes.then_some(0);
    let read = read_clauses(input, params.relaxed, |clause, _| match &mut fingerprint {
        Some(hash) => *hash = record::fold(*hash, clause.iter().copied()),
        None => checker.assume(clause),
    });
    read.map_err(|error| std::io::Error::other(error.to_string()))?;
    let mut trimmed = trim::trim(proof_log, fingerprint)?;
    if is_claimed && !trimmed.conclusions.iter().any(|it| it.literals.is_empty()) {
        return Err(refused("it is UNSAT by a refutation that the peer did not record"));
    }
    let mut output = BufWriter::with_capacity(1 << 16, zstd::Encoder::new(output, 1)?);
    if by_cubes {
        evidence::write_cover(&trimmed.conclusions, &mut output)?;
        trimmed.conclusions.iter().for_each(|conclusion| checker.assume(&conclusion.literals));
    }
    output.write_all(b"\n")?;
    let mut replay = Replay::new(checker, &mut output);
    let ids = match by_cubes {
        true => Vec::from_iter(1..=trimmed.conclusions.len() as u64),
        false => replay.follow(&mut trimmed)?,
    };
    if !replay.finish(&trimmed.conclusions, ids)? {
        // A correct worker sends a fragment before it closes a task, so a peer that closed one without is at fault.
        let culprit = proof_log.closers().iter().find(|closer| !trimmed.authors.contains(closer));
        return Err(Error::Blamed("a cube was closed without a refutation".into(), culprit.copied()));
    }
    Ok(output.into_inner().map_err(|error| error.into_error())?.finish().map(drop)?)
}
