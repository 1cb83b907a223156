//! `make bench-batch`: batches beside `xargs -P2 kissat`, a batch on a grid, and a million cubes.
//!
//! Arguments choose some of the parts. With none, all run. Without `kissat` on PATH, its parts count as misses.

use std::{
    env, fs,
    io::{BufWriter, Write},
    path::Path,
    process::{Command, ExitCode},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use covey_bench::{Table, geometric_mean, median};
use covey_e2e::{
    batch::{Results, gridjob_requests, results, save_small_formulas, solve_through_a_kill},
    corpus::{self, Instance},
    covey,
    formula::Formula,
    grid::Grid,
    on_path,
    process::Ran,
};
use tempfile::TempDir;

const PARTS: [&str; 4] = ["corpus", "tail", "grid", "cubes"];
const LIMIT: &str = "120";
const EASY: u64 = 200;
const NIGHT: u64 = 2000;

fn main() -> Result<ExitCode> {
    let (chosen, table): (Vec<_>, _) = (env::args().skip(1).collect(), &mut Table::default());
    ensure!(chosen.iter().all(|part| PARTS.contains(&&**part)), "the parts are {PARTS:?}");
    for (part, measure) in PARTS.into_iter().zip([whole_corpus, tail, on_a_grid, million_cubes]) {
        if (chosen.is_empty() || chosen.iter().any(|it| it == part))
            && let Err(error) = measure(table)
        {
            table.row(&format!("{part}: {error}"), String::new(), "a run", false);
        }
    }
    Ok(table.exit_code())
}

fn timed(command: &mut Command) -> Result<(Ran, f64)> {
    let (start, output) = (Instant::now(), command.output()?);
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
    Ok((Ran { code: output.status.code(), out, err }, start.elapsed().as_secs_f64()))
}

fn instances(set: &str) -> Result<Vec<Instance>> {
    corpus::instances(set).context("../shared/data/cnf is missing")
}

/// As plain text, since Kissat refuses some of them as they are.
fn save(instance: &Instance, folder: &Path, name: String, expected: &mut Results) -> Result<()> {
    Formula::read(&instance.path)?.save(folder, &name);
    expected.insert(name, if instance.satisfiable { "SAT" } else { "UNSAT" }.into());
    Ok(())
}

/// The seconds of `xargs -P2 kissat` and of Covey. Both take the files in the order of their names.
fn race(folder: &Path, expected: &Results) -> Result<(f64, f64)> {
    on_path("kissat").context("kissat is not on PATH")?;
    let script = format!("ls | xargs -n1 -P2 kissat -q -n --time={LIMIT}");
    let (theirs, rival) = timed(Command::new("sh").args(["-c", &script]).current_dir(folder))?;
    ensure!(
        theirs.out.lines().filter(|it| it.starts_with("s ")).count() == expected.len(),
        "Kissat failed: {}",
        theirs.err
    );
    let state = TempDir::new()?;
    let mut solve = covey(&["solve", "--json", "--threads=2", "--timeout", LIMIT, "--state"]);
    let (ours, seconds) = timed(solve.arg(state.path()).arg(folder))?;
    ensure!(results(&ours) == *expected, "an answer is wrong or missing: {}", ours.out);
    Ok((rival, seconds))
}

fn whole_corpus(table: &mut Table) -> Result<()> {
    let (folder, mut expected) = (TempDir::new()?, Results::new());
    for instance in instances("quick")?.iter().chain(&instances("medium")?) {
        save(instance, folder.path(), format!("{}.cnf", instance.name), &mut expected)?;
    }
    let (rival, ours) = race(folder.path(), &expected)?;
    table.note(
        &format!("Seconds for {} instances: xargs, Covey", expected.len()),
        format!("{rival:.1}, {ours:.1}"),
    );
    table.row(
        "quick and medium finish so many times as soon",
        format!("{:.2}", rival / ours),
        "1",
        ours <= rival,
    );
    Ok(())
}

/// Each UNSAT instance of `medium` in turn is in the middle of the easy ones.
fn tail(table: &mut Table) -> Result<()> {
    let mut ratios = Vec::new();
    for instance in instances("medium")?.iter().filter(|instance| !instance.satisfiable) {
        let folder = TempDir::new()?;
        let mut expected = save_small_formulas(folder.path(), EASY);
        save(instance, folder.path(), format!("{:04}hard.cnf", EASY / 2), &mut expected)?;
        let (rival, ours) = race(folder.path(), &expected)?;
        table
            .note(&format!("Seconds with {}: xargs, Covey", instance.name), format!("{rival:.1}, {ours:.1}"));
        ratios.push(rival / ours);
    }
    let (mean, middle) = (geometric_mean(&ratios), median(&ratios));
    let name = "One hard UNSAT among easy ones: times as soon, geometric mean (median)";
    table.row(name, format!("{mean:.2} ({middle:.2})"), "1.2", mean.min(middle) >= 1.2);
    Ok(())
}

fn on_a_grid(table: &mut Table) -> Result<()> {
    let grid = Grid::up(&["--peers", "0"]);
    let (_a, _b, c) = (grid.join("a"), grid.join("b"), grid.join("c"));
    let (expected, before) =
        (save_small_formulas(&grid.scratch().join("night"), NIGHT), gridjob_requests(&grid));
    let start = Instant::now();
    let found = results(&solve_through_a_kill(&grid, ("c", c), expected.len()));
    let (seconds, requests) = (start.elapsed().as_secs_f64(), gridjob_requests(&grid) - before);
    let right = found.iter().filter(|(name, result)| expected.get(*name) == Some(result)).count();
    table.row(
        "Formulas with exactly one right row, through a kill",
        right.to_string(),
        "2000",
        found == expected,
    );
    table.note(
        "Its seconds with the upload, and its requests to the API server",
        format!("{seconds:.1}, {requests}"),
    );

    fs::copy(on_path("kissat").context("kissat is not on PATH")?, grid.scratch().join("kissat"))?;
    let seconds = |line: &str| -> Result<f64> {
        let (ran, seconds) = timed(grid.covey(&Vec::from_iter(line.split(' '))).current_dir(grid.scratch()))?;
        Ok(ran.expect(0)).map(|_| seconds)
    };
    let (mut batches, mut tasks) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        batches.push(seconds("solve night --grid --fresh --state=kept")?);
        tasks.push(seconds("run --grid --each night/* --success-codes 10,20 -- ./kissat -q")?);
    }
    let (batch, tasks) = (median(&batches), median(&tasks));
    table.note(
        "Seconds once uploaded: as tasks that run Kissat, and as a batch",
        format!("{tasks:.1}, {batch:.1}"),
    );
    table.row("An easy formula costs so many tasks", format!("{:.2}", batch / tasks), "1", batch <= tasks);
    Ok(())
}

/// Every way to set the two factors' ten highest bits.
fn million_cubes(table: &mut Table) -> Result<()> {
    const BITS: i32 = 17;
    let folder = TempDir::new()?;
    Formula::factoring(BITS as u32, false).save(folder.path(), "prime.cnf");
    let mut cubes = BufWriter::new(fs::File::create(folder.path().join("cubes"))?);
    let variables = Vec::from_iter((0..10).flat_map(|bit| [BITS - bit, 2 * BITS - bit]));
    for signs in 0..1 << variables.len() {
        let literals = variables
            .iter()
            .rev()
            .enumerate()
            .rev()
            .map(|(at, it)| if signs >> at & 1 == 1 { -it } else { *it });
        writeln!(cubes, "a {}0", String::from_iter(literals.map(|literal| format!("{literal} "))))?;
    }
    cubes.flush()?;
    let solve = |flag| {
        timed(
            covey(&["solve", "prime.cnf", "--cubes=cubes", "--threads=2", "--json", flag])
                .current_dir(&folder),
        )
    };
    let estimate =
        serde_json::from_str::<serde_json::Value>(&solve("--sample=1000")?.0.out)?["estimate"].take();
    let ((ran, seconds), report) =
        (solve("--cube-report=report.csv")?, fs::read_to_string(folder.path().join("report.csv"))?);
    let times =
        Vec::from_iter(report.lines().filter_map(|row| row.split_once(",UNSAT,")?.1.parse::<f64>().ok()));
    let is_whole = ran.code == Some(20) && times.len() == (1 << 20) + 1;
    table.row(
        "Rows that say UNSAT for 1,048,576 cubes and their rest",
        times.len().to_string(),
        "all",
        is_whole,
    );
    table.note(
        "Its seconds, and the CPU seconds in its rows",
        format!("{seconds:.1}, {:.1}", times.iter().sum::<f64>()),
    );
    table.note(
        "The CPU seconds by a sample of 1,000",
        format!("{:.0}", estimate["cpuSeconds"].as_f64().unwrap_or(f64::NAN)),
    );
    Ok(())
}
