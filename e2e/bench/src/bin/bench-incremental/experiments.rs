//! What repeatable runs cost, and how often a sample's bound holds.

use std::{fs, path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use covey_bench::{Table, geometric_mean, median};
use covey_e2e::{
    corpus, covey,
    formula::Formula,
    process::{Running, feed, run},
    repository,
};
use serde_json::Value;

use crate::Programs;

const RUNS: usize = 20;
const SAMPLES: u32 = 200;

fn seconds(formula: &Path, flags: &[&str]) -> f64 {
    let start = Instant::now();
    let output = covey(&["solve"]).arg(formula).args(flags).output();
    assert!(output.as_ref().is_ok_and(|it| it.status.code() == Some(20)), "{output:?}");
    start.elapsed().as_secs_f64()
}

pub fn deterministic(table: &mut Table, Programs { scratch, .. }: &Programs) -> Result<()> {
    let mut ratios = [const { Vec::new() }; 2];
    for instance in corpus::timed_unsat("quick medium").context("../shared/data/cnf is missing")? {
        let formula = Formula::read(&instance.path)?.save(scratch.path(), "f.cnf");
        let times = ["--threads=2", "--threads=4"]
            .map(|threads| [seconds(&formula, &[threads]), seconds(&formula, &[threads, "--deterministic"])]);
        table.note(&format!("{:.30}: default and deterministic", instance.name), format!("{times:.2?}"));
        ratios.iter_mut().zip(times).for_each(|(all, [usual, fixed])| all.push(fixed / usual));
    }
    for (threads, ratios) in [2, 4].into_iter().zip(ratios) {
        let (name, mean) =
            (format!("Deterministic against default, {threads} threads"), geometric_mean(&ratios));
        table.row(&name, format!("{mean:.2} ({:.2})", median(&ratios)), "1.25", mean <= 1.25);
    }

    let formula = Formula::factoring(16, true).save(scratch.path(), "f.cnf");
    let endless = Formula::endless().save(scratch.path(), "endless.cnf");
    let _load = Running::start(covey(&["solve", "--threads=2"]).arg(endless));
    let solve = |_| run(covey(&["solve", "--deterministic", "--threads=4", "--json"]).arg(&formula)).out;
    let outputs = Vec::from_iter((0..RUNS).map(solve));
    let statistics = serde_json::from_str::<Value>(&outputs[0])?["statistics"].take();
    ensure!(statistics["lemmasImported"].as_u64() > Some(0), "the threads shared nothing");
    let same = outputs.iter().filter(|output| **output == outputs[0]).count();
    let name = format!("Identical outputs on 4 threads under load, {} conflicts", statistics["conflicts"]);
    table.row(&name, format!("{same} of {RUNS}"), "all", same == RUNS);
    Ok(())
}

/// A cube's true time is the time that it takes alone.
pub fn samples(table: &mut Table, Programs { scratch, .. }: &Programs) -> Result<()> {
    let faults = repository().join("../shared/faults");
    let cubes = fs::read_to_string(faults.join("skewed.cubes")).context("../shared/faults is missing")?;
    let solve = |cubes: &str, flags: &[&str]| {
        let mut command = covey(&["solve", "--cubes=-", "--only-cubes", "--threads=1", "--json"]);
        feed(command.arg(faults.join("skewed.cnf")).args(flags).current_dir(scratch.path()), cubes).out
    };
    let alone = |cube: &str| {
        solve(cube, &["--cube-report=cube.csv"]);
        let report = fs::read_to_string(scratch.path().join("cube.csv")).ok()?;
        report.lines().nth(1)?.rsplit(',').next()?.parse::<f64>().ok()
    };
    let times = cubes.lines().map(alone).collect::<Option<Vec<_>>>().context("a cube has no time")?;
    let (mut held, mut shares) = (0, Vec::new());
    for seed in 0..SAMPLES {
        let answer =
            serde_json::from_str::<Value>(&solve(&cubes, &["--sample=20", &format!("--seed={seed}")]))?;
        let numbers =
            ["slowestSeconds", "slowerCubes", "cpuSeconds"].map(|name| answer["estimate"][name].as_f64());
        // A sample that happens to decide the formula states no bound.
        let [Some(slowest), Some(bound), Some(all)] = numbers else { continue };
        held += usize::from(times.iter().filter(|time| **time > slowest).count() as f64 <= bound);
        shares.push(all / times.iter().sum::<f64>());
    }
    let (name, stated) = ("Samples of skewed cubes whose bound on the slower cubes holds", shares.len());
    table.row(name, format!("{held} of {stated}"), "95%", stated > 0 && held * 100 >= stated * 95);
    table.note(
        "Their mean times all cubes, against the true time: the median",
        format!("{:.5}", median(&shares)),
    );
    Ok(())
}
