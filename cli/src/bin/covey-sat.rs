//! `covey-sat`: Kissat's command line for `covey solve`, for tools that take only a solver's path.
//!
//! It is a program of its own, since some of those tools pass an empty name for the program.

use std::{
    env,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, ExitCode},
};

use clap::{ArgAction, Parser};

/// Tools call their solver thousands of times, and never ask for an answer again.
const KEEP_JOBS: &str = "--ttl=1h";

/// Decides a formula as Kissat does. With COVEY_GRID=1, the grid decides it.
#[derive(Parser)]
#[command(name = "covey-sat", bin_name = "covey-sat", version, args_override_self = true)]
struct Args {
    /// DIMACS CNF: plain, gz, xz, bz2 or zst [default: standard input]
    file: Option<PathBuf>,
    /// Where to write the proof of UNSAT, in binary DRAT
    proof: Option<PathBuf>,
    /// Write the proof as text
    #[arg(long)]
    no_binary: bool,
    /// Show no progress and no comments
    #[arg(short, long)]
    quiet: bool,
    /// Print no model
    #[arg(short)]
    no_model: bool,
    /// Answer UNKNOWN after this long. 0 is no limit
    #[arg(long, value_name = "SECONDS")]
    time: Option<f64>,
    /// Accept a missing or wrong header, and a last clause without its 0
    #[arg(long)]
    relaxed: bool,
    /// Varies the solvers' random choices
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Solver threads, without a grid [default: the cores]
    #[arg(long, value_name = "N", env = "COVEY_THREADS")]
    threads: Option<String>,
    /// Kissat's flags that change no answer and no output that tools read.
    #[arg(
        short, long = "verbose", hide = true, action = ArgAction::Count, short_aliases = ['s', 'f'],
        aliases = ["statistics", "force", "strict", "color", "no-color", "default", "sat", "unsat"]
    )]
    verbose: u8,
}

fn fail(why: &str) -> ExitCode {
    eprintln!("error: {why}");
    ExitCode::FAILURE
}

fn main() -> ExitCode {
    let Args { file, proof, no_binary, quiet, no_model, time, relaxed, seed, threads, verbose: _ } =
        Args::parse();
    let on_grid = match env::var("COVEY_GRID").unwrap_or_default().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" => true,
        "" | "0" | "false" | "no" => false,
        _ => return fail("COVEY_GRID must be 1 or 0"),
    };
    if file.as_ref().is_some_and(|it| it.is_dir()) {
        return fail("that is a folder, which `covey solve` takes as a batch");
    }
    let beside = env::current_exe().ok().map(|own| own.with_file_name("covey")).filter(|it| it.is_file());
    let mut covey = Command::new(beside.unwrap_or("covey".into()));
    let switches = [
        ("--quiet", quiet),
        ("--no-model", no_model),
        ("--relaxed", relaxed),
        ("--grid", on_grid),
        (KEEP_JOBS, on_grid),
    ];
    covey.arg("solve").args(switches.into_iter().filter_map(|(flag, is_on)| is_on.then_some(flag)));
    covey.args(time.filter(|it| *it != 0.0).map(|seconds| format!("--timeout={seconds}")));
    covey.args(seed.map(|seed| format!("--seed={seed}")));
    covey.args(threads.filter(|it| !on_grid && !it.is_empty()).map(|threads| format!("--threads={threads}")));
    if let Some(proof) = proof {
        let mut flag = std::ffi::OsString::from("--proof=");
        flag.push(proof);
        covey.arg(flag).args((!no_binary).then_some("--proof-format=binary-drat"));
    }
    let error = covey.arg("--").args(file).exec();
    fail(&format!("cannot run covey, which must be beside covey-sat or on PATH: {error}"))
}
