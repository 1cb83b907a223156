//! `make bench-incremental`: the library and the Python package, beside CaDiCaL and PySAT.
//!
//! Arguments choose some of the parts. With none, all run. CaDiCaL is conda-forge's build.

mod circuits;
mod experiments;

use std::{
    collections::BTreeMap,
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use covey_bench::{Table, median};
use covey_e2e::{
    built,
    grid::Grid,
    incremental::{Tally, link, on_grid, on_threads},
    process::run,
    repository,
};
use tempfile::TempDir;

const PARTS: [&str; 7] = ["agreement", "grid", "easy", "circuits", "maxsat", "deterministic", "samples"];
const EASY: [&str; 3] = ["assumptions", "subsets", "models"];
/// The calls that the grid must answer first. Each sequence needs a job of its own, which takes seconds.
const GRID_ANSWERS: u64 = 100;
const ROUNDS: usize = 3;
/// The newest CaDiCaL that PySAT has.
const PYSAT_CADICAL: &str = "cadical300";

fn main() -> Result<ExitCode> {
    let (chosen, table): (Vec<_>, _) = (env::args().skip(1).collect(), &mut Table::default());
    ensure!(chosen.iter().all(|part| PARTS.contains(&&**part)), "the parts are {PARTS:?}");
    let programs = Programs::install()?;
    let measures =
        [agreement, grid, easy, circuits::measure, maxsat, experiments::deterministic, experiments::samples];
    for (part, measure) in PARTS.into_iter().zip(measures) {
        if (chosen.is_empty() || chosen.iter().any(|it| it == part))
            && let Err(error) = measure(table, &programs)
        {
            table.row(&format!("{part}: {error}"), String::new(), "a run", false);
        }
    }
    Ok(table.exit_code())
}

struct Programs {
    /// The folders with `include/` and `lib/`.
    cadical: PathBuf,
    covey: PathBuf,
    python: PathBuf,
    scratch: TempDir,
}

impl Programs {
    fn install() -> Result<Self> {
        let setup = |words: [&OsStr; 2]| {
            PathBuf::from(
                run(Command::new(repository().join("scripts/setup")).args(words)).expect(0).out.trim(),
            )
        };
        let covey = built("lib/libcovey.so").ancestors().nth(2).context("no folder")?.to_owned();
        let python = setup(["wheel".as_ref(), covey.as_ref()]);
        Ok(Self {
            cadical: setup(["conda", "cadical=3.0.1"].map(OsStr::new)),
            covey,
            python,
            scratch: TempDir::new()?,
        })
    }

    /// A C file of the repository's, with CaDiCaL and with Covey.
    fn link(&self, source: &str) -> [PathBuf; 2] {
        [(&self.cadical, "cadical"), (&self.covey, "covey")].map(|(prefix, name)| {
            let program = self.scratch.path().join(name);
            link(source, (prefix, &format!("-l{name}")), &program);
            program
        })
    }

    /// The seconds and the result of a run of `calls.py`. `None` if it took longer than the limit.
    fn python(&self, solver: &str, work: &OsStr, limit: u32) -> Result<Option<(f64, String)>> {
        let mut command = Command::new("timeout");
        command.arg(limit.to_string()).arg(&self.python).arg(repository().join("python/bench/calls.py"));
        let output = command.arg(solver).arg(work).output()?;
        ensure!(matches!(output.status.code(), Some(0 | 124)), "{}", String::from_utf8_lossy(&output.stderr));
        let printed = String::from_utf8(output.stdout)?;
        Ok(printed
            .trim()
            .split_once(' ')
            .and_then(|(seconds, result)| Some((seconds.parse().ok()?, result.into()))))
    }
}

/// Each file of a shared set, with its row of the manifest.
fn manifest(set: &str) -> Result<Vec<(PathBuf, BTreeMap<String, String>)>> {
    let folder = repository().join("../shared/data").join(set);
    let text = fs::read_to_string(folder.join("MANIFEST.tsv"))
        .with_context(|| format!("../shared/data/{set} is missing"))?;
    let mut rows = text.lines().map(|line| line.split('\t').map(String::from));
    let names = rows.next().context("the manifest is empty")?;
    Ok(rows
        .map(|row| BTreeMap::from_iter(names.clone().zip(row)))
        .map(|row| (folder.join(&row["file"]), row))
        .collect())
}

fn report(table: &mut Table, name: &str, Tally { calls, models, cores, stopped, helped }: Tally, least: u64) {
    table.row(
        &format!("Calls that agree with CaDiCaL, {name}"),
        calls.to_string(),
        &least.to_string(),
        calls >= least,
    );
    table.note(
        "Their models, cores, stops, and answers from helpers",
        format!("{models}, {cores}, {stopped}, {helped}"),
    );
}

/// It panics on a miss, and so does [`grid`].
fn agreement(table: &mut Table, _: &Programs) -> Result<()> {
    let (mut tally, mut seed) = (Tally::default(), 1000);
    while tally.calls < 100_000 {
        tally += on_threads(seed..seed + 1);
        seed += 1;
    }
    report(table, "with threads that help at once", tally, 100_000);
    Ok(())
}

fn grid(table: &mut Table, _: &Programs) -> Result<()> {
    let grid = Grid::up(&["--peers", "0"]);
    let (names, mut lost) = (["a", "b"], 0);
    let mut peers = names.map(|name| grid.join(name));
    let tally = on_grid(&grid, GRID_ANSWERS, |answers| {
        if answers % 10 == 0 {
            lost += 1;
            peers[lost % 2].kill();
            peers[lost % 2] = grid.restart_nodelet(names[lost % 2]);
        }
    });
    report(table, &format!("on a grid that loses {lost} peers"), tally, GRID_ANSWERS);
    Ok(())
}

fn seconds(program: &Path, kind: &str) -> f64 {
    let start = Instant::now();
    let status = Command::new(program).arg(kind).output().map(|output| output.status);
    if status.is_ok_and(|it| it.success()) { start.elapsed().as_secs_f64() } else { f64::NAN }
}

fn easy(table: &mut Table, programs: &Programs) -> Result<()> {
    let linked = programs.link("e2e/bench/src/bin/bench-incremental/easy.c");
    for kind in EASY {
        let mut times = [const { Vec::new() }; 4];
        for _ in 0..ROUNDS {
            let [theirs, ours] =
                [PYSAT_CADICAL, "covey"].map(|solver| programs.python(solver, kind.as_ref(), 300));
            let (theirs, ours) = theirs?.zip(ours?).context("Python took too long")?;
            ensure!(theirs.1 == ours.1, "the results of {kind} differ");
            let round = [seconds(&linked[0], kind), seconds(&linked[1], kind), theirs.0, ours.0];
            times.iter_mut().zip(round).for_each(|(all, time)| all.push(time));
        }
        let [cadical, from_c, pysat, from_python] = times.map(|all| median(&all));
        for (name, theirs, ours, most) in [("C", cadical, from_c, 1.2), ("Python", pysat, from_python, 1.5)] {
            let name = format!("Easy calls from {name}, {kind}: {ours:.2} s against {theirs:.2} s");
            table.row(&name, format!("{:.2}", ours / theirs), &most.to_string(), ours / theirs <= most);
        }
    }
    Ok(())
}

fn maxsat(table: &mut Table, programs: &Programs) -> Result<()> {
    let (mut solved, mut found, mut totals) = (0, 0, [0.0; 2]);
    for (file, row) in manifest("wcnf")? {
        let theirs = match programs.python(PYSAT_CADICAL, file.as_ref(), 60)? {
            Some((seconds, optimum)) if optimum == row["optimum"] => seconds,
            other => {
                let found = other.map_or("over 60 s".into(), |(_, optimum)| format!("finds {optimum}"));
                table.note(&format!("{} is left out: RC2 on CaDiCaL", row["file"]), found);
                continue;
            }
        };
        let (ours, optimum) = programs.python("covey", file.as_ref(), 300)?.unwrap_or((300.0, String::new()));
        (solved, found) = (solved + 1, found + u32::from(optimum == row["optimum"]));
        totals = [totals[0] + theirs, totals[1] + ours];
        table.note(
            &format!("{:.44}: RC2 on CaDiCaL, on Covey", row["file"]),
            format!("{theirs:.2}, {ours:.2}"),
        );
    }
    table.row(
        "Optima that RC2 finds on Covey",
        format!("{found} of {solved}"),
        "all",
        solved > 0 && found == solved,
    );
    let ratio = totals[1] / totals[0];
    table.row("Its total time, against that on CaDiCaL", format!("{ratio:.2}"), "1.2", ratio <= 1.2);
    Ok(())
}
