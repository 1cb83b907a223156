//! Single runs, and the file that keeps their times, so that a benchmark of hours can be interrupted.

use std::{
    collections::BTreeMap,
    env, fmt,
    fs::{self, File, OpenOptions},
    io::Write,
    path::Path,
    process::Command,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use covey_bench::timing::{self, Timed};
use covey_core::Digest;
use covey_e2e::{covey, formula::Formula, on_path, repository};
use covey_hub::Ending;
use covey_sim::emulation::{Emulation, Loss, Origin};
use covey_solver::{Params, Strategy, counters};

/// Kissat gets this many seconds, and Covey as many for all its threads together, or twice as many on a large grid.
const LIMIT: f64 = 3000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// Of all peers together.
    pub threads: usize,
    pub peers: usize,
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} threads on {} peer{}", self.threads, self.peers, if self.peers == 1 { "" } else { "s" })
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Solver {
    Kissat,
    Real {
        grid: Grid,
        seed: u32,
    },
    /// With `churn`, a peer is replaced after every so many seconds.
    Emulated {
        grid: Grid,
        seed: u32,
        churn: Option<u64>,
    },
}

impl fmt::Display for Solver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Kissat => write!(f, "Kissat"),
            Self::Real { grid, seed } => write!(f, "{grid}, seed {seed}"),
            Self::Emulated { grid, seed, churn: None } => write!(f, "emulated, {grid}, seed {seed}"),
            Self::Emulated { grid, seed, churn: Some(gap) } => {
                write!(f, "emulated, {grid}, seed {seed}, a loss every {gap} s")
            }
        }
    }
}

pub struct Runs {
    /// Each line holds the digests of the processor, the program and the formula, the solver, its seconds and its answer.
    cache: File,
    known: BTreeMap<String, (f64, String)>,
    /// The first answer for each formula, with which all others must agree.
    answers: BTreeMap<Digest, String>,
    program: Digest,
    /// Times from different kinds of processor cannot be compared.
    processor: Digest,
}

impl Runs {
    pub fn open() -> Result<Self> {
        let path = repository().join("target/scaling.tsv");
        let cache = OpenOptions::new().create(true).append(true).open(&path)?;
        let row = |line: &str| {
            let [answer, seconds, key] = line.rsplitn(3, '\t').collect::<Vec<_>>()[..] else { return None };
            Some((key.to_owned(), (seconds.parse().ok()?, answer.to_owned())))
        };
        let known = fs::read_to_string(path)?.lines().filter_map(row).collect();
        let cpus = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpus
            .lines()
            .filter(|line| ["cpu family", "model", "CPU part"].iter().any(|key| line.starts_with(key)));
        Ok(Self {
            processor: Digest::of(String::from_iter(model).as_bytes()),
            cache,
            known,
            answers: BTreeMap::new(),
            program: Digest::of(&fs::read(env::current_exe()?)?),
        })
    }

    /// Prints the run's row. A run that is cut off counts with its limit.
    pub fn seconds(&mut self, file: &Path, solver: Solver) -> Result<f64> {
        let formula = Digest::of(&fs::read(file).with_context(|| file.display().to_string())?);
        let program =
            if let Solver::Kissat = solver { Digest::of(&fs::read(kissat()?)?) } else { self.program };
        let (key, mut remark) = (
            format!("{}\t{program}\t{formula}\t{solver}", self.processor),
            String::from("from an earlier run"),
        );
        if !self.known.contains_key(&key) {
            let Timed { seconds, satisfiable };
            (Timed { seconds, satisfiable }, remark) = measure(file, solver)?;
            let answer = satisfiable.map_or("limit", |satisfiable| if satisfiable { "SAT" } else { "UNSAT" });
            writeln!(self.cache, "{key}\t{seconds}\t{answer}")?;
            self.known.insert(key.clone(), (seconds, answer.into()));
        }
        let ((seconds, answer), name) =
            (&self.known[&key], file.file_name().unwrap_or_default().to_string_lossy());
        println!("{name:<28.27}{:<62}{seconds:>8.1} s  {answer:<6} {remark}", solver.to_string());
        match answer == "limit" {
            true => ensure!(
                !matches!(solver, Solver::Kissat),
                "Kissat did not finish, so no speed-up can be given"
            ),
            false => {
                ensure!(self.answers.entry(formula).or_insert(answer.clone()) == answer, "the answers differ")
            }
        }
        Ok(*seconds)
    }
}

fn kissat() -> Result<std::path::PathBuf> {
    on_path("kissat").context("this needs kissat on PATH")
}

/// All solvers get the same uncompressed copy. Also returns what else is worth knowing about the run.
fn measure(file: &Path, solver: Solver) -> Result<(Timed, String)> {
    let scratch = tempfile::tempdir()?;
    let file = Formula::read(file)?.save(scratch.path(), "formula.cnf");
    let command = match solver {
        Solver::Emulated { grid, seed, churn } => return emulate(&file, grid, seed, churn),
        Solver::Kissat => Command::new(kissat()?),
        Solver::Real { grid: Grid { threads, peers }, seed } => {
            let mut command =
                covey(&["solve", "--threads", &(threads / peers).to_string(), "--seed", &seed.to_string()]);
            command.args((peers > 1).then(|| format!("--peers={peers}")));
            command
        }
    };
    Ok((timing::run(command, &file, LIMIT)?, String::new()))
}

fn emulate(
    file: &Path,
    Grid { threads, peers }: Grid,
    seed: u32,
    churn: Option<u64>,
) -> Result<(Timed, String)> {
    let limit = Duration::from_secs_f64(LIMIT / threads as f64 * if threads > 16 { 2.0 } else { 1.0 });
    let times = churn.into_iter().flat_map(|gap| (1..).map(move |count| Duration::from_secs(count * gap)));
    let emulation = Emulation {
        application: Arc::new(covey_solver::Solver),
        params: Params::new(Strategy::Auto, seed, false).to_bytes().into(),
        input: fs::read(file)?.into(),
        peers,
        threads: threads / peers,
        losses: times.take_while(|time| *time < limit).zip((0..peers).cycle().map(Loss::Peer)).collect(),
        origin: Origin::Submission,
        limit,
    };
    let run = emulation.run(seed.into()).map_err(|violation| anyhow!("{violation:?}"))?;
    let satisfiable = match run.ending {
        None => None,
        Some(Ending::Succeeded { verdict, .. }) => Some(verdict == "SAT"),
        Some(other) => bail!("the job failed: {other:?}"),
    };
    let total = |name| run.counters.get(name).map_or(0.0, |total| *total as f64);
    let [dropped, used] = [counters::LEMMAS_DROPPED, counters::LEMMAS_USED]
        .map(|name| 100.0 * total(name) / total(counters::LEMMAS_IMPORTED).max(1.0));
    let remark = format!(
        "{:.0} lemmas shared; of the imports {dropped:.0}% dropped, {used:.0}% used",
        total(counters::LEMMAS_SHARED)
    );
    Ok((Timed { seconds: run.elapsed.as_secs_f64(), satisfiable }, remark))
}
