//! Checking a model or a proof against a formula.
//!
//! Both checks return an outer error if a file cannot be read, and an inner one with the flaw in the evidence.

use std::{
    io::{BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use covey_checker::{Checker, Flaw, Format, Reader};
use covey_solver::{Printed, Scope, Shape, read_clauses, unpack_proof};

use super::proof::{ProofFormat, cover_of};
use crate::{
    input::{name, open},
    output,
};

/// Enough of a proof to tell its format.
const HEAD_BYTES: u64 = 1 << 20;

pub fn model(formula: &Path, path: &Path, relaxed: bool, scope: Scope) -> Result<Result<(), String>> {
    let model = open(path).and_then(read_model).with_context(|| name(path))?;
    let checked = open(formula).and_then(|file| Ok(model.verify(file, relaxed, scope)?));
    Ok(checked
        .with_context(|| name(formula))?
        .map(|shape| tell_mended(&shape))
        .map_err(|flaw| flaw.to_string()))
}

fn tell_mended(shape: &Shape) {
    if let remark = shape.remark()
        && !remark.is_empty()
    {
        output::note(&remark);
    }
}

pub fn proof(
    formula: &Path,
    path: &Path,
    (relaxed, assumptions): (bool, &[i32]),
    format: Option<ProofFormat>,
) -> Result<Result<(), String>> {
    let mut head = Vec::new();
    let mut proof = open(path).and_then(|file| Ok(unpack_proof(file)?)).with_context(|| name(path))?;
    proof.by_ref().take(HEAD_BYTES).read_to_end(&mut head).with_context(|| name(path))?;
    // FRAT starts with the formula's own clauses, each after an "o". Binary LRAT and DRAT start with "a" or "d".
    let first = head
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .find(|line| !matches!(line, [] | [b'c', ..]));
    ensure!(
        !matches!(first, Some([b'o', ..])),
        "{} is in the format FRAT, which Covey does not check: `frat-rs elab` turns it into LRAT",
        name(path)
    );
    let format = format.map_or_else(|| Format::of(&head), Into::into);
    let mut checker = Checker::new(format);
    let read =
        open(formula).and_then(|file| Ok(read_clauses(file, relaxed, |clause, _| checker.assume(clause))?));
    tell_mended(&read.with_context(|| name(formula))?);
    assumptions.chunks(1).for_each(|unit| checker.assume(unit));
    let mut proof = Reader::new(BufReader::with_capacity(1 << 16, head.chain(proof)), format);
    let verdict = checker.check(&mut proof).with_context(|| name(path))?;
    let cover = cover_of(path);
    if verdict.is_err() && cover.is_file() && cover != formula {
        output::note(&format!("If this is a proof by cubes, its formula is {}.", cover.display()));
    }
    Ok(verdict.map_err(|flaw| match flaw {
        Flaw::Incomplete => flaw.to_string(),
        Flaw::Repeated(_) => format!("{}: {flaw}; the proof may be of another formula", proof.place()),
        _ => format!("{}: {flaw}", proof.place()),
    }))
}

/// Reads a solver's `v` lines, or what `--json` prints.
fn read_model(file: Box<dyn Read>) -> Result<Printed> {
    #[derive(serde::Deserialize)]
    struct Json {
        model: Option<Vec<i32>>,
    }
    let mut file = BufReader::new(file);
    if !file.fill_buf()?.starts_with(b"{") {
        return Ok(Printed::read(file)?);
    }
    let literals = serde_json::from_reader::<_, Json>(file)?.model.context("this answer has no model")?;
    Ok(Printed::read(
        literals.iter().fold("v".to_owned(), |text, literal| text + " " + &literal.to_string()).as_bytes(),
    )?)
}
