//! `covey-sat`: Kissat's command line for `covey solve`, for tools that take only a solver's path.
//!
//! It is a program of its own, since some of those tools pass an empty name for the program.

use std::{
    env,
    ffi::OsString,
    path::PathBuf,
    process::{Command, ExitCode},
};

use clap::{ArgAction, Parser};

/// Jobs on the grid are deleted soon after their end, since tools call their solver thousands of times and never ask
/// for an answer again.
const KEEP_JOBS: &str = "--ttl=1h";

/// Options that are accepted and ignored: Kissat's configurations, its flags of output, and the options that the Kissat
/// inside Covey is built without.
const IGNORED_OPTIONS: [&str; 19] = [
    "basic",
    "check",
    "color",
    "colors",
    "colour",
    "colours",
    "default",
    "embedded",
    "force",
    "log",
    "partial",
    "plain",
    "profile",
    "quiet",
    "sat",
    "statistics",
    "strict",
    "unsat",
    "verbose",
];
/// Each makes Kissat describe itself, and solve nothing.
const SELF_DESCRIPTIONS: [&str; 6] = ["--banner", "--build", "--compiler", "--copyright", "--id", "--range"];

/// Decides a formula as Kissat does. With COVEY_GRID=1, the grid decides it.
#[derive(Parser)]
#[command(name = "covey-sat", bin_name = "covey-sat", version, args_override_self = true)]
struct Args {
    /// DIMACS CNF: plain, gz, xz, lzma, bz2 or zst [default: standard input]
    file: Option<PathBuf>,
    /// Where to write the proof of UNSAT, in binary DRAT
    proof: Option<PathBuf>,
    /// Search on one thread, and write what is left of the formula to this file
    #[arg(short = 'o', value_name = "FILE", conflicts_with = "proof")]
    simplified: Option<PathBuf>,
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
    /// Answer UNKNOWN after about so many conflicts. Kissat's limit on decisions is taken as one on conflicts
    #[arg(long, value_name = "N", alias = "decisions", value_parser = clap::value_parser!(i64).range(0..))]
    conflicts: Option<i64>,
    /// The cubes of an iCNF file are the question: UNSAT once all are refuted
    #[arg(long)]
    only_cubes: bool,
    /// A model outside the cubes of an iCNF file counts too
    #[arg(long)]
    whole_formula: bool,
    /// Varies the solvers' random choices
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Solver threads, without a grid [default: the cores]
    #[arg(long, value_name = "N", env = "COVEY_THREADS")]
    threads: Option<String>,
    /// Kissat's flags that change no answer and no output that tools read.
    #[arg(short, hide = true, action = ArgAction::Count, short_aliases = ['s', 'f', 'l'])]
    verbose: u8,
}

/// Leaves out the options that only tune Kissat's search or its comments, since Covey chooses those for each thread.
fn translate(word: OsString) -> Option<OsString> {
    let Some(option) = word.to_str().and_then(|it| it.strip_prefix("--")) else { return Some(word) };
    let (name, value) = option.split_once('=').unwrap_or((option, "true"));
    let is_ignored = |name| IGNORED_OPTIONS.contains(&name) || covey_solver::is_kissat_option(name);
    match name {
        "seed" => Some(word),
        "quiet" if !matches!(value, "0" | "false") => Some("--quiet".into()),
        _ if is_ignored(name.strip_prefix("no-").unwrap_or(name)) => None,
        _ if SELF_DESCRIPTIONS.iter().any(|it| word == *it) => Some("--version".into()),
        _ => Some(word),
    }
}

fn fail(why: &str) -> ExitCode {
    eprintln!("error: {why}");
    ExitCode::FAILURE
}

fn main() -> ExitCode {
    let mut words = env::args_os();
    let options = Vec::from_iter(words.by_ref().take_while(|word| word != "--").filter_map(translate));
    let Args {
        file,
        proof,
        simplified,
        no_binary,
        quiet,
        no_model,
        time,
        relaxed,
        conflicts,
        only_cubes,
        whole_formula,
        seed,
        threads,
        verbose: _,
    } = Args::parse_from(options.into_iter().chain(["--".into()]).chain(words));
    let on_grid = match env::var("COVEY_GRID").unwrap_or_default().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" => true,
        "" | "0" | "false" | "no" => false,
        _ => return fail("COVEY_GRID must be 1 or 0"),
    };
    let (on_grid, threads) = if simplified.is_some() { (false, None) } else { (on_grid, threads) };
    if file.as_ref().is_some_and(|it| it.is_dir()) {
        return fail("that is a folder, which `covey solve` takes as a batch");
    }
    let beside = env::current_exe()
        .ok()
        .map(|own| own.with_file_name(covey_platform::programs::file_name("covey".as_ref())))
        .filter(|it| it.is_file());
    let mut covey = Command::new(beside.unwrap_or("covey".into()));
    let switches = [
        ("--quiet", quiet),
        ("--no-model", no_model),
        ("--relaxed", relaxed),
        ("--only-cubes", only_cubes),
        ("--whole-formula", whole_formula),
        ("--grid", on_grid),
        ("--attached", on_grid),
        (KEEP_JOBS, on_grid),
    ];
    covey.arg("solve").args(switches.into_iter().filter_map(|(flag, is_on)| is_on.then_some(flag)));
    covey.args(time.filter(|it| *it != 0.0).map(|seconds| format!("--timeout={seconds}")));
    covey.args(conflicts.map(|count| format!("--conflicts={count}")));
    covey.args(seed.map(|seed| format!("--seed={seed}")));
    covey.args(threads.filter(|it| !on_grid && !it.is_empty()).map(|threads| format!("--threads={threads}")));
    covey.args(simplified.map(|path| OsString::from_iter(["--simplified=".as_ref(), path.as_os_str()])));
    if let Some(proof) = proof {
        let mut flag = OsString::from("--proof=");
        flag.push(proof);
        covey.arg(flag).args((!no_binary).then_some("--proof-format=binary-drat"));
    }
    let error = covey_platform::process::exec(covey.arg("--").args(file));
    fail(&format!("cannot run covey, which must be beside covey-sat or on PATH: {error}"))
}
