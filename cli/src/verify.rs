//! `covey verify`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use covey_checker::{Checker, Flaw, Format, Reader};
use covey_solver::{Printed, Scope, Shape, read_clauses, unpack_proof};

use crate::{
    output,
    solve::{ProofFormat, cover_of},
    user_file::holds_formula,
};

/// Enough of a proof to tell its format.
const HEAD_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("evidence").required(true).args(["model", "proof"]))]
pub struct Args {
    /// The formula, or - for standard input
    file: PathBuf,
    /// A solver's output, or - for standard input
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// A proof of UNSAT in DRAT or LRAT, text or binary, compressed or not, or - for standard input
    #[arg(long, value_name = "FILE")]
    proof: Option<PathBuf>,
    /// The proof's format [default: told from its content]
    #[arg(long, value_enum, ignore_case = true, value_name = "FORMAT", conflicts_with = "model")]
    proof_format: Option<ProofFormat>,
    /// Accept a missing or wrong header, and a last clause without its 0
    #[arg(long)]
    relaxed: bool,
    /// Accept a model of an iCNF file that is in none of its cubes
    #[arg(long, conflicts_with = "proof")]
    whole_formula: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let evidence = args.model.as_ref().or(args.proof.as_ref()).context("give --model or --proof")?;
    ensure!(!(is_stdin(&args.file) && is_stdin(evidence)), "only one of the two files can be standard input");
    ensure!(
        is_stdin(evidence) || !holds_formula(evidence),
        "{} holds a formula, which must come first: `covey verify FORMULA --proof PROOF`, or --model",
        name(evidence)
    );
    let check = if args.model.is_some() { check_model } else { check_proof };
    let (text, code) = match check(args, evidence)? {
        Ok(()) => ("s VERIFIED".into(), ExitCode::SUCCESS),
        Err(flaw) => (format!("c {flaw}\ns NOT VERIFIED"), ExitCode::FAILURE),
    };
    output::print(|output| writeln!(output, "{text}"))?;
    Ok(code)
}

fn check_model(args: &Args, path: &Path) -> Result<Result<(), String>> {
    let model = open(path).and_then(read_model).with_context(|| name(path))?;
    let scope = if args.whole_formula { Scope::WholeFormula } else { Scope::Either };
    let checked = open(&args.file).and_then(|file| Ok(model.verify(file, args.relaxed, scope)?));
    Ok(checked
        .with_context(|| name(&args.file))?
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

fn check_proof(args: &Args, path: &Path) -> Result<Result<(), String>> {
    let mut head = Vec::new();
    let mut proof = open(path).and_then(|file| Ok(unpack_proof(file)?)).with_context(|| name(path))?;
    proof.by_ref().take(HEAD_BYTES).read_to_end(&mut head).with_context(|| name(path))?;
    let format = args.proof_format.map_or_else(|| Format::of(&head), Into::into);
    let mut checker = Checker::new(format);
    let read = open(&args.file)
        .and_then(|file| Ok(read_clauses(file, args.relaxed, |clause, _| checker.assume(clause))?));
    tell_mended(&read.with_context(|| name(&args.file))?);
    let mut proof = Reader::new(BufReader::with_capacity(1 << 16, head.chain(proof)), format);
    let verdict = checker.check(&mut proof).with_context(|| name(path))?;
    let cover = cover_of(path);
    if verdict.is_err() && cover.is_file() && cover != args.file {
        output::note(&format!("If this is a proof by cubes, its formula is {}.", cover.display()));
    }
    Ok(verdict.map_err(|flaw| match flaw {
        Flaw::Incomplete => flaw.to_string(),
        Flaw::Repeated(_) => format!("{}: {flaw}; the proof may be of another formula", proof.place()),
        _ => format!("{}: {flaw}", proof.place()),
    }))
}

/// Reads what `--json` prints too.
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

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// What to call an input in a message.
pub fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    Ok(if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}
