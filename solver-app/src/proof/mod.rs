//! Turning a job's proof log into one checked proof.
//!
//! Each core [records](record) its own LRAT, Kissat through an [elaborator]. A lemma that passes between cores is
//! identified by its literals alone: an import refers to the last export of the same literals before it. A backward
//! pass [trims](trim) the log into a [spool], and a forward pass [checks](replay) and numbers the steps. If no core
//! found the empty clause, a last one refutes the negations of the closed cubes. Each pass holds only the clauses that
//! were alive at one time.

mod elaborator;
mod evidence;
mod propagator;
pub(crate) mod record;
mod replay;
mod salvage;
mod spool;
#[cfg(test)]
mod tests;
mod tree;
mod trim;

use std::{
    collections::HashSet,
    io::{self, BufWriter, Read, Write},
};

use covey_checker::{Checker, Lrat};
use covey_sdk::{Error, Trail};

pub use self::evidence::Evidence;
pub(crate) use self::{
    elaborator::{Elaborator, SharedElaborator},
    salvage::salvage,
    tree::TreeProof,
};
use self::{
    replay::Replay,
    trim::{Purpose, Trimmed},
};
use crate::{Answer, Params, Proof, input::read_clauses, refused};

/// What a proof starts from: the formula's clauses, and then a unit clause for each assumption.
struct Premises {
    /// It holds them all, unless the proof is by cubes.
    checker: Lrat,
    /// Set for a proof by cubes.
    fingerprint: Option<u64>,
}

impl Premises {
    fn read(params: &Params, input: &mut dyn Read) -> io::Result<Self> {
        let (mut checker, mut fingerprint) = (Lrat::default(), (params.proof() == Proof::Cubes).then_some(0));
        let mut take = |clause: &[i32]| match &mut fingerprint {
            Some(hash) => *hash = record::fold(*hash, clause.iter().copied()),
            None => checker.assume(clause),
        };
        let read = read_clauses(input, params.relaxed, |clause, _| take(clause));
        read.map_err(|error| io::Error::other(error.to_string()))?;
        params.assumptions.chunks(1).for_each(take);
        Ok(Self { checker, fingerprint })
    }
}

/// Writes the answer, and with `keeps` the [`Evidence`]. `is_claimed` means that a peer has said that it found the
/// empty clause.
pub(crate) fn assemble(
    params: &Params,
    (is_claimed, keeps): (bool, bool),
    input: &mut dyn Read,
    proof_log: &mut Trail,
    output: &mut dyn Write,
) -> Result<(), Error> {
    let Premises { checker, fingerprint } = Premises::read(params, input)?;
    let first_assumption = (checker.assumed() + 1).saturating_sub(params.assumptions.len() as u64);
    let purpose = fingerprint.map_or(Purpose::Whole { first_assumption }, Purpose::Cubes);
    let trimmed = trim::trim(proof_log, purpose)?;
    if is_claimed && !trimmed.conclusions.iter().any(|it| it.literals.is_empty()) {
        return Err(refused("it is UNSAT by a refutation that the peer did not record"));
    }
    let (by_cubes, mut listed) = (fingerprint.is_some(), HashSet::new());
    let is_needed = |(id, literal): &(u64, i32)| {
        (by_cubes || trimmed.assumptions.contains(id)) && listed.insert(*literal)
    };
    let core = (first_assumption..).zip(params.assumptions.iter().copied()).filter(is_needed);
    let core = Some(core.map(|(_, literal)| literal).collect()).filter(|_| !params.assumptions.is_empty());
    Answer::Proved { by_cubes, core }.write(&mut *output)?;
    if !keeps {
        return check(checker, trimmed, by_cubes, proof_log, &mut io::sink());
    }
    let mut output = BufWriter::with_capacity(1 << 16, zstd::Encoder::new(output, 1)?);
    check(checker, trimmed, by_cubes, proof_log, &mut output)?;
    Ok(output.into_inner().map_err(|error| error.into_error())?.finish().map(drop)?)
}

fn check(
    mut checker: Lrat,
    mut trimmed: Trimmed,
    by_cubes: bool,
    proof_log: &Trail,
    output: &mut impl Write,
) -> Result<(), Error> {
    if by_cubes {
        evidence::write_cover(&trimmed.conclusions, output)?;
        trimmed.conclusions.iter().for_each(|conclusion| checker.assume(&conclusion.literals));
    }
    output.write_all(b"\n")?;
    let mut replay = Replay::new(checker, output);
    let ids = match by_cubes {
        true => Vec::from_iter(1..=trimmed.conclusions.len() as u64),
        false => replay.follow(&mut trimmed)?,
    };
    if replay.finish(&trimmed.conclusions, ids)? {
        return Ok(());
    }
    // A correct worker sends a fragment before it closes a task, so a peer that closed one without is at fault.
    let culprit = proof_log.closers().iter().find(|closer| !trimmed.authors.contains(closer));
    Err(Error::Blamed("a cube was closed without a refutation".into(), culprit.copied()))
}

/// Checks the [`Evidence`] of a whole proof again.
pub(crate) fn confirm(params: &Params, evidence: impl Read, input: &mut dyn Read) -> Result<(), Error> {
    let mut checker = Checker::Lrat(Premises::read(params, input)?.checker);
    let checked = Evidence::open(evidence).and_then(|evidence| evidence.check(&mut checker));
    let verdict = checked.map_err(|error| refused(format!("its proof cannot be read: {error}")))?;
    verdict.map_err(|flaw| refused(format!("in its proof, {flaw}")))
}
