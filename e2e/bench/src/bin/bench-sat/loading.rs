//! Reading large formulas, and the memory that they take.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use covey_bench::{Table, geometric_mean, median, timing::time};
use covey_e2e::{
    formula::Formula,
    process::{Running, descendants, is_alive, peak_memory},
    repository,
};
use covey_sdk::Application;

use crate::race::{Contender, LIMIT};

/// How long the solvers run while their memory is watched.
const WINDOW: Duration = Duration::from_secs(15);

/// Runs a command for at most `limit`. Returns the seconds, and the peak memory of its largest process.
fn watch(mut command: Command, file: &Path, limit: Duration) -> (f64, f64) {
    let (start, running, mut peak) = (Instant::now(), Running::start(command.arg(file)), 0);
    while is_alive(running.pid()) && start.elapsed() < limit {
        peak = descendants(running.pid())
            .into_iter()
            .chain([running.pid()])
            .map(peak_memory)
            .fold(peak, u64::max);
        std::thread::sleep(Duration::from_millis(20));
    }
    let seconds = start.elapsed().as_secs_f64();
    covey_e2e::process::signal(running.pid(), rustix::process::Signal::TERM);
    running.wait();
    (seconds, peak as f64)
}

fn typical(mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    Ok(median(&(0..5).map(|_| measure()).collect::<Result<Vec<_>>>()?))
}

pub fn measure(table: &mut Table) -> Result<()> {
    let (scratch, command) = (tempfile::tempdir()?, |contender: Contender| {
        contender.command().context("this needs kissat on PATH")
    });
    let (mut reading, mut loading, mut memory) = (Vec::new(), Vec::new(), [Vec::new(), Vec::new()]);
    for entry in repository().join("../shared/data/cnf/large").read_dir()? {
        let mut formula = Formula::read(&entry?.path())?;
        let file = formula.save(scratch.path(), "large.cnf");
        let (_, kissats) = watch(command(Contender::Kissat)?, &file, WINDOW);
        for (ratios, (contender, threads)) in
            memory.iter_mut().zip([(Contender::OneThread, 1.0), (Contender::Covey, 2.0)])
        {
            ratios.push(watch(command(contender)?, &file, WINDOW).1 / threads / kissats);
        }
        // With an empty clause last, a solver ends as soon as it has loaded the formula.
        formula.clauses.push(Vec::new());
        let file = formula.save(scratch.path(), "large.cnf");
        let kissats = typical(|| time(command(Contender::Kissat)?, &file, false, LIMIT))?;
        loading.push(kissats / typical(|| time(command(Contender::OneThread)?, &file, false, LIMIT))?);
        let prepare = || {
            let start = Instant::now();
            covey_solver::Solver.prepare(&[], None, &mut File::open(&file)?, &mut io::sink())?;
            Ok(start.elapsed().as_secs_f64())
        };
        reading.push(kissats / typical(prepare)?);
    }
    let [reading, loading, one, two] =
        [&reading, &loading, &memory[0], &memory[1]].map(|ratios| geometric_mean(ratios));
    table.row(
        "Speed of reading large into binary CNF, against Kissat's load",
        format!("{reading:.2}"),
        "2",
        reading >= 2.0,
    );
    table.note("The same for the whole command, until a core is loaded", format!("{loading:.2}"));
    table.row(
        "The worker's peak memory for each of two threads, against Kissat",
        format!("{two:.2}"),
        "1.2",
        two <= 1.2,
    );
    table.row("The same for a single thread", format!("{one:.2}"), "1.2", one <= 1.2);

    let file = scratch.path().join("generated.cnf");
    let [small, large] = [5_000_000, 50_000_000].map(|literals| {
        generate(&file, literals)?;
        let (_, memory) = watch(command(Contender::OneThread)?, &file, Duration::MAX);
        anyhow::Ok((typical(|| time(command(Contender::OneThread)?, &file, false, LIMIT))?, memory))
    });
    let (small, large) = (small?, large?);
    table.note("Loading 50 million literals", format!("{:.1} s, {:.0} MB", large.0, large.1 / 1e6));
    for (name, growth) in [("Time", large.0 / small.0), ("Memory", large.1 / small.1)] {
        table.row(
            &format!("{name} against 5 million"),
            format!("{growth:.1}"),
            "about 10, at most 13",
            growth <= 13.0,
        );
    }
    Ok(())
}

/// Clauses of five nearby variables, as in a circuit, and then the empty clause.
fn generate(file: &Path, literals: i32) -> Result<()> {
    let (mut output, mut rng, clauses) =
        (BufWriter::new(File::create(file)?), fastrand::Rng::with_seed(1), literals / 5);
    writeln!(output, "p cnf {} {}", clauses / 4 + 1000, clauses + 1)?;
    for clause in 0..clauses {
        (0..5).try_for_each(|_| {
            write!(output, "{} ", (clause / 4 + rng.i32(1..=1000)) * if rng.bool() { 1 } else { -1 })
        })?;
        writeln!(output, "0")?;
    }
    Ok(writeln!(output, "0").and_then(|()| output.flush())?)
}
