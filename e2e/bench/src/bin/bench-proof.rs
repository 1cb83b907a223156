//! `make bench-proof`: what proofs cost, and whether an outside checker accepts them.
//!
//! Arguments choose some of the parts. With none, all run. It needs `rate` on PATH. `SETS` chooses the sets of instances.

use std::{env, path::Path, process::ExitCode, time::Instant};

use anyhow::{Context, Result, ensure};
use covey_bench::{Table, geometric_mean, median};
use covey_e2e::{
    batch::rows,
    corpus, covey,
    formula::Formula,
    grid::Grid,
    process::run,
    proof::{FAULTS, Rate, judge_damaged, outlast, prove_through_faults},
};
use serde_json::Value;
use tempfile::TempDir;

const PARTS: [&str; 6] = ["cost", "batch", "corpus", "faults", "damage", "liars"];
const STRATEGIES: [&str; 3] = ["Auto", "Portfolio", "Split"];

fn main() -> Result<ExitCode> {
    let (chosen, table): (Vec<_>, _) = (env::args().skip(1).collect(), &mut Table::default());
    ensure!(chosen.iter().all(|part| PARTS.contains(&&**part)), "the parts are {PARTS:?}");
    let rate = Rate::find().context("rate is not on PATH: `cargo install rate`")?;
    for (part, measure) in PARTS.into_iter().zip([cost, batch, whole_corpus, faults, damage, liars]) {
        if (chosen.is_empty() || chosen.iter().any(|it| it == part))
            && let Err(error) = measure(table, &rate)
        {
            table.row(&format!("{part}: {error}"), String::new(), "a run", false);
        }
    }
    Ok(table.exit_code())
}

fn sets() -> String {
    env::var("SETS").unwrap_or("quick medium".into())
}

/// Gives `measure` each UNSAT instance's name, and a folder that has it as `f.cnf`.
fn for_each_unsat(mut measure: impl FnMut(&str, &Path) -> Result<()>) -> Result<()> {
    for set in sets().split_whitespace() {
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
    let mut ratios = [const { Vec::new() }; 4];
    for instance in corpus::timed_unsat(&sets()).context("../shared/data/cnf is missing")? {
        let scratch = TempDir::new()?;
        Formula::read(&instance.path)?.save(scratch.path(), "f.cnf");
        let refute = |flags| refute(scratch.path(), &format!("--threads=2 {flags}"));
        let ((usual, _), (same, _)) = (refute("--seed=0")?, refute("--rehearse-proof")?);
        let (solving, proving) = refute("--proof=p")?;
        let figures = format!("{usual:.2}, {same:.2}, {solving:.2}, {proving:.2}");
        table.note(&format!("{:.30}: default, same search, with a proof, checking", instance.name), figures);
        let own = [solving / same, solving / usual, proving / solving, (solving + proving) / usual];
        ratios.iter_mut().zip(own).for_each(|(all, ratio)| all.push(ratio));
    }
    let rows = [
        ("Solving with a proof, against the same search without", Some(1.25)),
        ("The same against the default mode", Some(1.6)),
        ("Assembling, checking and writing it, against solving", Some(2.0)),
        ("Solving and all that, against the default mode", None),
    ];
    for ((name, most), ratios) in rows.into_iter().zip(ratios) {
        let (mean, target) = (geometric_mean(&ratios), most.map(|most| most.to_string()).unwrap_or_default());
        let figures = format!("{mean:.2} ({:.2})", median(&ratios));
        table.row(name, figures, &target, most.is_none_or(|most| mean <= most));
    }
    Ok(())
}

/// Solves all the instances as one batch with `--certify`, and again with `--proofs`.
fn batch(table: &mut Table, rate: &Rate) -> Result<()> {
    let (scratch, mut unsat) = (TempDir::new()?, Vec::new());
    for set in sets().split_whitespace() {
        for instance in corpus::instances(set).context("../shared/data/cnf is missing")? {
            let name = format!("{}.cnf", instance.name);
            Formula::read(&instance.path)?.save(scratch.path(), &name);
            unsat.extend((!instance.satisfiable).then_some(name));
        }
    }
    for flags in ["--certify", "--proofs=.proofs --proof-format=binary-drat"] {
        let mut solve = covey(&["solve", ".", "--json", "--state=.state"]);
        let all = rows(run(solve.args(flags.split(' ')).current_dir(scratch.path())).expect(0));
        let is_checked = |name: &&String| {
            all.iter().any(|row| row["file"] == format!("./{name}") && row["backing"] == "proof checked")
        };
        let (checked, name) =
            (unsat.iter().filter(is_checked).count(), flags.split('=').next().unwrap_or(flags));
        let name = format!("Checked UNSAT rows in a batch of {} with {name}", all.len());
        table.row(&name, format!("{checked} of {}", unsat.len()), "all", checked == unsat.len());
    }
    let holds = |name: &&String| {
        rate.accepts(&scratch.path().join(name), &scratch.path().join(format!(".proofs/{name}.drat")), &[])
    };
    let accepted = unsat.iter().filter(holds).count();
    table.row(
        "Its proofs that rate accepts",
        format!("{accepted} of {}", unsat.len()),
        "all",
        accepted == unsat.len(),
    );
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
