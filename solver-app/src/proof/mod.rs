//! From a job's trail to one checked proof.
//!
//! Each core [records](record) its own LRAT. A lemma that crosses between cores is known by its literals alone:
//! an import stands for the last export of them before it. The trail is [trimmed](trim) from its end into a
//! [spool], and that is [checked](replay) and numbered from its start. If no core found the empty clause, one more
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

/// Writes the [`Evidence`]. `is_claimed` if a peer has said that it found the empty clause.
pub(crate) fn assemble(
    params: &Params,
    is_claimed: bool,
    input: &mut dyn Read,
    trail: &mut Trail,
    output: &mut dyn Write,
) -> Result<(), Error> {
    let (by_cubes, mut checker) = (params.proof() == Proof::Cubes, Lrat::default());
    let mut fingerprint = by_cubes.then_some(0);
    let read = read_clauses(input, params.relaxed, |clause, _| match &mut fingerprint {
        Some(hash) => *hash = record::fold(*hash, clause.iter().copied()),
        None => checker.assume(clause),
    });
    read.map_err(|error| std::io::Error::other(error.to_string()))?;
    let mut trimmed = trim::trim(trail, fingerprint)?;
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
        // A sound worker sends a fragment before it closes anything.
        let idler = trail.closers().iter().find(|closer| !trimmed.authors.contains(closer));
        return Err(Error::Blamed("a cube was closed without a refutation".into(), idler.copied()));
    }
    Ok(output.into_inner().map_err(|error| error.into_error())?.finish().map(drop)?)
}
