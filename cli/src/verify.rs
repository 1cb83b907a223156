//! `covey verify`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use covey_solver::Printed;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The formula, or - for standard input
    file: PathBuf,
    /// A solver's output, or - for standard input
    #[arg(long, value_name = "FILE")]
    model: PathBuf,
    /// Accept a missing or wrong header, and a last clause without its 0
    #[arg(long)]
    relaxed: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    ensure!(
        !(is_stdin(&args.file) && is_stdin(&args.model)),
        "only one of the two files can be standard input"
    );
    let model = open(&args.model).and_then(read_model).with_context(|| name(&args.model))?;
    let checked = open(&args.file).and_then(|file| Ok(model.verify(file, args.relaxed)?));
    let (text, code) = match checked.with_context(|| name(&args.file))? {
        Ok(()) => ("s VERIFIED".into(), ExitCode::SUCCESS),
        Err(flaw) => (format!("c {flaw}\ns NOT VERIFIED"), ExitCode::FAILURE),
    };
    output::print(|output| writeln!(output, "{text}"))?;
    Ok(code)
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
