//! `covey verify`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use covey_solver::Scope;

use crate::{
    answer::{ProofFormat, verify},
    flags::literals,
    input::{is_stdin, name},
    output,
    user_file::holds_formula,
};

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
    /// The literals that the proof assumes, such as 1,-2. Each counts as a clause after the formula's
    #[arg(long, value_name = "LITERALS", value_parser = literals, allow_hyphen_values = true, conflicts_with = "model")]
    assume: Vec<Box<[i32]>>,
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
    let checked = if args.model.is_some() {
        let scope = if args.whole_formula { Scope::WholeFormula } else { Scope::Either };
        verify::model(&args.file, evidence, args.relaxed, scope)?
    } else {
        verify::proof(&args.file, evidence, (args.relaxed, &args.assume.concat()), args.proof_format)?
    };
    let (text, code) = match checked {
        Ok(()) => ("s VERIFIED".into(), ExitCode::SUCCESS),
        Err(flaw) => (format!("c {flaw}\ns NOT VERIFIED"), ExitCode::FAILURE),
    };
    output::print(|output| writeln!(output, "{text}"))?;
    Ok(code)
}
