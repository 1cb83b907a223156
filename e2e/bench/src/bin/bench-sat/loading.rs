//! Reading large formulas, and the memory that they take.

use std::{
    fs::{self, File},
    io,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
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
const RUNS: usize = 5;
/// At this depth, this circuit gives about 50 million literals.
const CIRCUIT: &str = "data/aig/picorv32_mutAY_nomem-p4.aig";
const DEPTH: u32 = 160;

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

pub fn measure(table: &mut Table) -> Result<()> {
    let (scratch, shared) = (tempfile::tempdir()?, repository().join("../shared"));
    let (mut speeds, mut parsing, mut memory) = (Vec::new(), Vec::new(), [Vec::new(), Vec::new()]);
    for entry in shared.join("data/cnf/large").read_dir()? {
        let mut formula = Formula::read(&entry?.path())?;
        let file = formula.save(scratch.path(), "large.cnf");
        let (_, kissats) = watch(command(Contender::Kissat)?, &file, WINDOW);
        for (ratios, (contender, threads)) in
            memory.iter_mut().zip([(Contender::OneThread, 1.0), (Contender::Covey, 2.0)])
        {
            ratios.push(watch(command(contender)?, &file, WINDOW).1 / threads / kissats);
        }
        let load = Load::of(&mut formula, &file)?;
        speeds.push(load.speed());
        parsing.push(load.kissats_seconds / parsing_seconds(&file)?);
    }
    let [speed, parsing, one, two] =
        [&speeds, &parsing, &memory[0], &memory[1]].map(|ratios| geometric_mean(ratios));
    table.row("Speed of loading large, against Kissat's", format!("{speed:.2}"), "1", speed >= 1.0);
    table.row("The same for parsing alone", format!("{parsing:.2}"), "2", parsing >= 2.0);
    table.row(
        "The worker's peak memory for each of two threads, against Kissat",
        format!("{two:.2}"),
        "1.2",
        two <= 1.2,
    );
    table.row("The same for a single thread", format!("{one:.2}"), "1.2", one <= 1.2);

    let [small, large] = [DEPTH / 10, DEPTH].map(|depth| {
        let file = scratch.path().join("unrolled.cnf");
        let mut unroll = Command::new("python3");
        unroll.args([shared.join("tools/unroll"), shared.join(CIRCUIT)]).arg(depth.to_string());
        ensure!(unroll.stdout(File::create(&file)?).status()?.success(), "{unroll:?} failed");
        let load = Load::of(&mut Formula::read(&file)?, &file)?;
        Ok((load, watch(command(Contender::OneThread)?, &file, Duration::MAX).1))
    });
    let ((small, small_memory), (large, large_memory)) = (small?, large?);
    let name = format!("Loading an unrolled circuit of {:.0} million literals", large.literals / 1e6);
    table.note(&name, format!("{:.1} s, {:.0} MB", large.seconds, large_memory / 1e6));
    table.row("Its speed against Kissat's", format!("{:.2}", large.speed()), "1", large.speed() >= 1.0);
    for (name, growth) in [("time", large.seconds / small.seconds), ("memory", large_memory / small_memory)] {
        let growth = growth * small.literals / large.literals;
        table.row(
            &format!("Its {name} for each literal, against a tenth of the depth"),
            format!("{growth:.2}"),
            "at most 1.3",
            growth <= 1.3,
        );
    }
    Ok(())
}

fn command(contender: Contender) -> Result<Command> {
    contender.command().context("this needs kissat on PATH")
}

/// The time from text to binary CNF, in this process.
fn parsing_seconds(file: &Path) -> Result<f64> {
    let run = |_| {
        let start = Instant::now();
        covey_solver::Solver.prepare(&[], None, &mut File::open(file)?, &mut io::sink())?;
        Ok(start.elapsed().as_secs_f64())
    };
    Ok(median(&(0..RUNS).map(run).collect::<Result<Vec<_>>>()?))
}

/// What the whole command takes on one thread, until its core has the formula.
struct Load {
    literals: f64,
    seconds: f64,
    kissats_seconds: f64,
}

impl Load {
    /// It saves the formula to `file` with an empty clause last, so that a solver ends as soon as it has loaded it.
    fn of(formula: &mut Formula, file: &Path) -> Result<Self> {
        formula.clauses.push(Vec::new());
        fs::write(file, formula.text())?;
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..RUNS {
            for (times, contender) in times.iter_mut().zip([Contender::OneThread, Contender::Kissat]) {
                times.push(time(command(contender)?, file, false, LIMIT)?);
            }
        }
        Ok(Self {
            literals: formula.clauses.iter().map(Vec::len).sum::<usize>() as f64,
            seconds: median(&times[0]),
            kissats_seconds: median(&times[1]),
        })
    }

    fn speed(&self) -> f64 {
        self.kissats_seconds / self.seconds
    }
}
