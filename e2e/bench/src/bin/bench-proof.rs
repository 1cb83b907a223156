//! `make bench-proof`: what proofs cost, and whether an outside checker accepts them.
//!
//! Arguments choose some of the parts. With none, all run. It needs `rate` on PATH. `SETS` chooses the sets of instances.

use std::{env, path::Path, process::ExitCode, time::Instant};

use anyhow::{Context, Result, ensure};
use covey_bench::{Table, geometric_mean, median};
use covey_e2e::{
    corpus, covey,
    formula::Formula,
    grid::Grid,
    proof::{FAULTS, Rate, judge_damaged, outlast, prove_through_faults},
};
use serde_json::Value;
use tempfile::TempDir;

const PARTS: [&str; 5] = ["cost", "corpus", "faults", "damage", "liars"];
const STRATEGIES: [&str; 3] = ["Auto", "Portfolio", "Split"];
/// Shorter runs measure mostly the start of processes.
const LEAST_SECONDS: f64 = 0.5;

fn main() -> Result<ExitCode> {
    let (chosen, table): (Vec<_>, _) = (env::args().skip(1).collect(), &mut Table::default());
    ensure!(chosen.iter().all(|part| PARTS.contains(&&**part)), "the parts are {PARTS:?}");
    let rate = Rate::find().context("rate is not on PATH: `cargo install rate`")?;
    for (part, measure) in PARTS.into_iter().zip([cost, whole_corpus, faults, damage, liars]) {
        if (chosen.is_empty() || chosen.iter().any(|it| it == part))
            && let Err(error) = measure(table, &rate)
        {
            table.row(&format!("{part}: {error}"), String::new(), "a run", false);
        }
    }
    Ok(table.exit_code())
}

/// Gives `measure` each UNSAT instance's name, and a folder that has it as `f.cnf`.
fn for_each_unsat(mut measure: impl FnMut(&str, &Path) -> Result<()>) -> Result<()> {
    for set in env::var("SETS").unwrap_or("quick medium".into()).split_whitespace() {
        let instances = corpus::instances(set).context("../shared/data/cnf is missing")?;
        for instance in instances.iter().filter(|instance| !instance.satisfiable) {
            let folder = TempDir::new()?;
            Formula::read(&instance.path)?.save(folder.path(), "f.cnf");
            measure(&instance.name, folder.path())?;
        }
    }
    Ok(())
}

/// The seconds of solving, and those of assembling, checking and writing the proof.
fn refute(folder: &Path, flags: &str) -> Result<(f64, f64)> {
    let (start, output) = (
        Instant::now(),
        covey(&["solve", "f.cnf", "--json"]).args(flags.split(' ')).current_dir(folder).output()?,
    );
    let seconds = start.elapsed().as_secs_f64();
    ensure!(output.status.code() == Some(20), "{flags}: {}", String::from_utf8_lossy(&output.stderr));
    let millis = serde_json::from_slice::<Value>(&output.stdout)?["statistics"]["proofMilliseconds"].as_f64();
    let proving = millis.context("no statistics")? / 1000.0;
    Ok((seconds - proving, proving))
}

fn cost(table: &mut Table, _: &Rate) -> Result<()> {
    let mut ratios = [const { Vec::new() }; 3];
    for_each_unsat(|name, folder| {
        let (same, _) = refute(folder, "--threads=2 --rehearse-proof")?;
        if same >= LEAST_SECONDS {
            let ((solving, proving), (usual, _)) =
                (refute(folder, "--threads=2 --proof=p")?, refute(folder, "--threads=2")?);
            let figures = format!("{usual:.2}, {same:.2}, {solving:.2}, {proving:.2}");
            table.note(&format!("{name}: default, same search, with a proof, checking"), figures);
            ratios
                .iter_mut()
                .zip([solving / same, solving / usual, proving / solving])
                .for_each(|(all, ratio)| all.push(ratio));
        }
        Ok(())
    })?;
    let rows = [
        ("Solving with a proof, against the same search without", Some(1.25)),
        ("The same against the default mode", None),
        ("Assembling, checking and writing it, against solving", Some(2.0)),
    ];
    for ((name, most), ratios) in rows.into_iter().zip(ratios) {
        let (mean, target) = (geometric_mean(&ratios), most.map(|most| most.to_string()).unwrap_or_default());
        let figures = format!("{mean:.2} ({:.2})", median(&ratios));
        table.row(name, figures, &target, most.is_none_or(|most| mean <= most));
    }
    Ok(())
}

fn whole_corpus(table: &mut Table, rate: &Rate) -> Result<()> {
    let (mut proofs, mut accepted) = (0, 0);
    for_each_unsat(|name, folder| {
        let before = accepted;
        for shape in ["--threads=2", "--peers=3"] {
            for strategy in STRATEGIES {
                refute(
                    folder,
                    &format!("{shape} --strategy={strategy} --proof=p --proof-format=binary-drat"),
                )?;
                (proofs, accepted) = (
                    proofs + 1,
                    accepted + u32::from(rate.accepts(&folder.join("f.cnf"), &folder.join("p"), &[])),
                );
            }
        }
        table.note(&format!("Proofs of {name} that rate accepts"), format!("{} of 6", accepted - before));
        Ok(())
    })?;
    table.row(
        "Proofs that rate accepts",
        format!("{accepted} of {proofs}"),
        "all",
        proofs > 0 && accepted == proofs,
    );
    Ok(())
}

fn faults(table: &mut Table, rate: &Rate) -> Result<()> {
    for strategy in STRATEGIES {
        let grid = Grid::up(&["--peers", "0"]);
        let (formula, proof, landed) = prove_through_faults(&grid, strategy, 17);
        let is_accepted = rate.accepts(&formula, &proof, &[]);
        let name = format!("Faults in mid-job under {strategy}, and whether rate accepts the proof");
        table.row(&name, format!("{landed}, {is_accepted}"), "5, true", landed >= 5 && is_accepted);
    }
    Ok(())
}

fn damage(table: &mut Table, rate: &Rate) -> Result<()> {
    let verdicts = judge_damaged(rate, 3000);
    table.note("Of 3,000 damaged proofs, those that still hold", verdicts.accepted.to_string());
    table.row(
        "Those on which rate disagrees",
        verdicts.disagreements.to_string(),
        "0",
        verdicts.disagreements == 0,
    );
    let wrong = verdicts.accepted_for_satisfiable;
    table.row("Those accepted for a satisfiable formula", wrong.to_string(), "0", wrong == 0);
    Ok(())
}

/// It panics on a miss.
fn liars(table: &mut Table, _: &Rate) -> Result<()> {
    let grid = Grid::up(&["--peers", "0"]);
    FAULTS.iter().for_each(|fault| outlast(&grid, fault));
    table.row(
        "Kinds of faulty peer cordoned, with the right answer after",
        FAULTS.len().to_string(),
        "all",
        true,
    );
    Ok(())
}
