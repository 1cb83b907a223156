//! What repeatable runs cost, and how often a sample's bound holds.

use std::{fs, path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use covey_bench::{Table, geometric_mean, median};
use covey_e2e::{
    corpus, covey,
    formula::Formula,
    process::{Running, run},
    repository,
};
use serde_json::Value;

use crate::Programs;

const RUNS: usize = 20;
const SAMPLES: u32 = 60;

fn seconds(formula: &Path, flags: &[&str]) -> f64 {
    let start = Instant::now();
    run(covey(&["solve"]).arg(formula).args(flags)).expect(20);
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

/// The true times are those of one run of all the cubes.
pub fn samples(table: &mut Table, Programs { scratch, .. }: &Programs) -> Result<()> {
    let solve = |flags: &[String]| {
        let mut command = covey(&["solve", "skewed.cnf", "--cubes=skewed.cubes", "--threads=1", "--json"]);
        run(command.args(flags).current_dir(repository().join("../shared/faults"))).out
    };
    let report = scratch.path().join("cubes.csv");
    solve(&[format!("--cube-report={}", report.display())]);
    let report = fs::read_to_string(report).context("../shared/faults is missing")?;
    let column = report.lines().next().and_then(|head| head.split(',').position(|it| it == "cpu_seconds"));
    let time = |row: &str| row.split(',').nth(column?)?.parse::<f64>().ok();
    let times = Vec::from_iter(report.lines().filter_map(time));
    ensure!(!times.is_empty(), "the report has no times");
    let (mut held, mut shares) = (0, Vec::new());
    for seed in 0..SAMPLES {
        let answer =
            serde_json::from_str::<Value>(&solve(&["--sample=20".into(), format!("--seed={seed}")]))?;
        let number = |name| answer["estimate"][name].as_f64().context("the sample has no estimate");
        let slowest = number("slowestSeconds")?;
        held +=
            u32::from(times.iter().filter(|time| **time > slowest).count() as f64 <= number("slowerCubes")?);
        shares.push(number("cpuSeconds")? / times.iter().sum::<f64>());
    }
    let name = "Samples of skewed cubes whose bound on the slower cubes holds";
    table.row(name, format!("{held} of {SAMPLES}"), "95%", held * 100 >= SAMPLES * 95);
    table.note(
        "Their mean times all cubes, against the true time: the median",
        format!("{:.3}", median(&shares)),
    );
    Ok(())
}
