//! `make bench-scaling`: how Covey's speed grows with its threads, emulated in virtual time, against one Kissat.
//!
//! Arguments choose some of the parts. With none, all run. `FILES`, `THREADS` and `PEERS` change what is measured.

mod plot;
mod runs;

use std::{env, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, bail, ensure};
use covey_bench::{Table, geometric_mean, median};
use covey_e2e::corpus;

use crate::runs::{Grid, Runs, Solver};

const PARTS: [&str; 3] = ["harness", "speed", "churn"];
/// The starts of the names of the formulas in `long` that Covey is not tuned on.
const HELD_OUT: [&str; 6] =
    ["af-synthesis", "asconhash", "brent_13", "g2-hwmcc15deep-6s161", "lec_mult_CvD", "lec_mult_DvW"];
/// One formula of each held-out UNSAT family of `field` that takes two threads from one to ten seconds.
const SHORT: [&str; 4] = ["bmc-VexRiscv", "bmc-arbitrated_top_n3", "bmc-shift_register", "cms-scheel-sha3"];
const SHORT_SEEDS: u32 = 3;
/// The grids, each with the speed-up that it is to reach.
const TARGETS: [(Grid, f64); 2] =
    [(Grid { threads: 16, peers: 1 }, 10.0), (Grid { threads: 48, peers: 12 }, 18.0)];
const CHURN_FILES: usize = 3;
const CHURN_SECONDS: u64 = 30;

fn main() -> Result<ExitCode> {
    let (chosen, table): (Vec<_>, _) = (env::args().skip(1).collect(), &mut Table::default());
    ensure!(chosen.iter().all(|part| PARTS.contains(&&**part)), "the parts are {PARTS:?}");
    let (runs, grids) = (&mut Runs::open()?, grids()?);
    for part in PARTS.into_iter().filter(|part| chosen.is_empty() || chosen.iter().any(|it| it == part)) {
        match part {
            "harness" => harness(runs, &files(corpus::HELD_OUT, &SHORT)?, table)?,
            "speed" => speed(runs, &files("long", &HELD_OUT)?, &grids, table)?,
            _ => churn(runs, &files("long", &HELD_OUT)?, *grids.last().context("THREADS is empty")?, table)?,
        }
        println!();
    }
    Ok(table.exit_code())
}

fn words(variable: &str) -> Vec<String> {
    env::var(variable).unwrap_or_default().split_whitespace().map(Into::into).collect()
}

fn files(set: &str, usual: &[&str]) -> Result<Vec<PathBuf>> {
    let given = Vec::from_iter(words("FILES").into_iter().map(PathBuf::from));
    if let Some(missing) = given.iter().find(|file| !file.is_file()) {
        bail!("FILES names {}, which is no file", missing.display());
    }
    if !given.is_empty() {
        return Ok(given);
    }
    let instances = corpus::instances(set).context("there is no ../shared/data/cnf, so give FILES")?;
    Ok(instances
        .into_iter()
        .filter(|it| usual.iter().any(|start| it.name.starts_with(start)))
        .map(|it| it.path)
        .collect())
}

/// `THREADS` lists the threads of each grid, and `PEERS` the peers that those are spread over.
fn grids() -> Result<Vec<Grid>> {
    let numbers = |variable| {
        let number =
            |word: &String| word.parse().with_context(|| format!("{variable} takes numbers, not {word}"));
        words(variable).iter().map(number).collect::<Result<Vec<usize>>>()
    };
    let (threads, peers) = (numbers("THREADS")?, numbers("PEERS")?);
    if threads.is_empty() {
        ensure!(peers.is_empty(), "PEERS needs THREADS");
        return Ok(TARGETS.map(|(grid, _)| grid).into());
    }
    ensure!(peers.is_empty() || peers.len() == threads.len(), "give PEERS a number for each one in THREADS");
    let grids = threads.into_iter().zip(peers.into_iter().chain(std::iter::repeat(1)));
    let grid = |(threads, peers): (usize, usize)| {
        ensure!(
            threads > 0 && threads.is_multiple_of(peers),
            "{threads} threads cannot be spread evenly over {peers} peers"
        );
        Ok(Grid { threads, peers })
    };
    let mut grids = grids.map(grid).collect::<Result<Vec<_>>>()?;
    grids.sort_by_key(|grid| grid.threads);
    Ok(grids)
}

fn harness(runs: &mut Runs, files: &[PathBuf], table: &mut Table) -> Result<()> {
    for grid in [Grid { threads: 2, peers: 1 }, Grid { threads: 2, peers: 2 }] {
        let mut ratios = Vec::new();
        for (file, seed) in files.iter().flat_map(|file| (0..SHORT_SEEDS).map(move |seed| (file, seed))) {
            let emulated = runs.seconds(file, Solver::Emulated { grid, seed, churn: None })?;
            ratios.push(emulated / runs.seconds(file, Solver::Real { grid, seed })?);
        }
        let (mean, name) =
            (geometric_mean(&ratios), format!("Emulated against real time, {grid}: mean (median)"));
        table.row(
            &name,
            format!("{mean:.2} ({:.2})", median(&ratios)),
            "0.85 to 1.15",
            (mean - 1.0).abs() <= 0.15,
        );
    }
    Ok(())
}

fn speed(runs: &mut Runs, files: &[PathBuf], grids: &[Grid], table: &mut Table) -> Result<()> {
    let mut speed_ups = vec![Vec::new(); grids.len()];
    for file in files {
        let kissats = runs.seconds(file, Solver::Kissat)?;
        for (&grid, speed_ups) in grids.iter().zip(&mut speed_ups) {
            speed_ups.push(kissats / runs.seconds(file, Solver::Emulated { grid, seed: 0, churn: None })?);
        }
    }
    for (grid, speed_ups) in grids.iter().zip(&speed_ups) {
        let (mean, target) = (geometric_mean(speed_ups), TARGETS.iter().find(|(known, _)| known == grid));
        table.row(
            &format!("Emulated speed-up over Kissat, {grid}: mean (median)"),
            format!("{mean:.1} ({:.1})", median(speed_ups)),
            &target.map(|(_, least)| least.to_string()).unwrap_or_default(),
            target.is_none_or(|(_, least)| mean >= *least),
        );
    }
    if grids.len() > 1 {
        let is_slower = |file: &usize| speed_ups.windows(2).any(|pair| pair[1][*file] < pair[0][*file]);
        let slower = (0..files.len()).filter(is_slower).count();
        table.row("Formulas that are slower on a larger grid", slower.to_string(), "0", slower == 0);
    }
    plot::draw(grids, &speed_ups)
}

fn churn(runs: &mut Runs, files: &[PathBuf], grid: Grid, table: &mut Table) -> Result<()> {
    let mut times = Vec::new();
    for file in files {
        times.push((runs.seconds(file, Solver::Emulated { grid, seed: 0, churn: None })?, file));
    }
    times.retain(|(seconds, _)| *seconds > CHURN_SECONDS as f64);
    ensure!(
        !times.is_empty(),
        "no peer would be lost: give FILES that take over {CHURN_SECONDS} s on {grid}"
    );
    // The longest runs lose the most peers.
    times.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut ratios = Vec::new();
    for (undisturbed, file) in times.into_iter().take(CHURN_FILES) {
        let disturbed = runs.seconds(file, Solver::Emulated { grid, seed: 0, churn: Some(CHURN_SECONDS) })?;
        // By luck a run can end before its first loss.
        ratios.extend((disturbed > CHURN_SECONDS as f64).then_some(disturbed / undisturbed));
    }
    ensure!(!ratios.is_empty(), "no peer was lost: give FILES that take longer on {grid}");
    let percent = 100.0 * (geometric_mean(&ratios) - 1.0);
    let name = format!("Emulated, {grid}, one replaced every {CHURN_SECONDS} s: slower by");
    table.row(&name, format!("{percent:.0}%"), "15%", percent <= 15.0);
    Ok(())
}
