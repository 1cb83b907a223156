//! Proofs before an outside checker, damaged ones, and those of jobs that met with faults.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    built, covey, eventually,
    formula::Formula,
    grid::Grid,
    on_path,
    process::{Running, run, solving_workers},
};

/// More conflicts than a test has.
pub const FLOOD: u64 = 1 << 40;
/// Those of `src/bin/faulty.rs`.
pub const FAULTS: [&str; 5] = ["shares", "shares-unrecorded", "claims", "claims-unrecorded", "closes-unseen"];

/// The DRAT checker of the crate `rate`.
pub struct Rate(PathBuf);

impl Rate {
    pub fn find() -> Option<Self> {
        let cached = covey_store::folder::cache_home().ok().map(|cache| cache.join("rate/bin/rate"));
        on_path("rate").or(cached.filter(|path| path.is_file())).map(Self)
    }

    pub fn accepts(&self, formula: &Path, proof: &Path, flags: &[&str]) -> bool {
        let output = Command::new(&self.0).args(flags).args([formula, proof]).output().unwrap();
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("s VERIFIED")
    }
}

pub fn verifies(formula: &Path, proof: &Path) -> bool {
    let code = covey(&["verify"]).arg(formula).arg("--proof").arg(proof).output().unwrap().status.code();
    assert!(matches!(code, Some(0..=2)), "{code:?} for {proof:?}");
    code == Some(0)
}

#[derive(Debug, Default)]
pub struct Verdicts {
    pub accepted: u32,
    pub disagreements: u32,
    pub accepted_for_satisfiable: u32,
}

/// Damages proofs in one to three places. Each goes to both checkers, and to ours with a satisfiable formula too.
pub fn judge_damaged(rate: &Rate, count: u64) -> Verdicts {
    let (folder, mut verdicts) = (tempfile::tempdir().unwrap(), Verdicts::default());
    let (proof, damaged) = (folder.path().join("proof"), folder.path().join("damaged"));
    for round in 0..count.div_ceil(50) {
        let formula = Formula::pigeonhole(4 + round as i32 % 2).shuffled(round);
        let path = formula.save(folder.path(), "f.cnf");
        run(covey(&["solve", "--threads=1"]).arg(&path).arg("--proof").arg(&proof)).expect_proved();
        let (text, rng) = (fs::read_to_string(&proof).unwrap(), &mut fastrand::Rng::with_seed(round));
        for _ in 0..50 {
            let mut lines = Vec::from_iter(text.lines().map(String::from));
            (0..rng.u8(1..4)).for_each(|_| damage(&mut lines, formula.variables, rng));
            fs::write(&damaged, lines.join("\n") + "\n").unwrap();
            // Only forwards does a checker look at every step. Backwards, it depends on the hints that it happens to find.
            let (ours, theirs) = (
                verifies(&path, &damaged),
                rate.accepts(&path, &damaged, &["--forward", "--skip-unit-deletions"]),
            );
            verdicts.accepted += u32::from(ours);
            if ours != theirs {
                verdicts.disagreements += 1;
                let kept = tempfile::tempdir().unwrap().keep();
                formula.save(&kept, "f.cnf");
                fs::copy(&damaged, kept.join("proof")).unwrap();
                eprintln!("Covey says {ours} and rate says {theirs} of the proof in {}", kept.display());
            }
            // The pigeons fit without any one clause.
            let mut loose = Formula { variables: formula.variables, clauses: formula.clauses.clone() };
            loose.clauses.remove(rng.usize(..loose.clauses.len()));
            verdicts.accepted_for_satisfiable +=
                u32::from(verifies(&loose.save(folder.path(), "loose.cnf"), &damaged));
        }
    }
    verdicts
}

fn damage(lines: &mut Vec<String>, variables: i32, rng: &mut fastrand::Rng) {
    let (at, other) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
    let mut literals =
        Vec::from_iter(lines[at].split(' ').filter_map(|word| word.parse().ok()).filter(|it: &i32| *it != 0));
    let (place, random) =
        (rng.usize(..literals.len().max(1)), rng.i32(1..=variables + 1) * if rng.bool() { 1 } else { -1 });
    match rng.u8(..8) {
        0 if lines.len() > 1 => return drop(lines.remove(at)),
        1 => return lines.swap(at, other),
        2 => return lines.insert(other, lines[at].clone()),
        3 => return lines.insert(other, format!("d {}", lines[at].trim_start_matches("d "))),
        4 if !literals.is_empty() => _ = literals.remove(place),
        5 if !literals.is_empty() => literals[place] *= -1,
        6 if !literals.is_empty() => literals[place] = random,
        _ => literals.push(random),
    }
    let mark = if lines[at].starts_with('d') { "d " } else { "" };
    lines[at] = literals.iter().fold(mark.to_owned(), |line, literal| format!("{line}{literal} ")) + "0";
}

/// Proves a formula while a nodelet is killed every two seconds, the leader is killed, and the job is suspended.
/// Returns the formula's file, the proof's, and the faults that landed in mid-job, which are at least five.
pub fn prove_through_faults(grid: &Grid, strategy: &str, least_bits: u32) -> (PathBuf, PathBuf, u32) {
    const NODELETS: [&str; 3] = ["a", "b", "c"];
    let (mut nodelets, mut standbys) = (NODELETS.map(|name| grid.join(name)), Vec::new());
    for bits in least_bits.. {
        let (name, formula) = (format!("prime-{bits}"), Formula::factoring(bits, false));
        let (job, read) = (format!("satjob {name}"), grid.status_reader());
        let is_solving = || {
            !matches!(read(&job).unwrap()["reason"].as_str(), Some("Checking" | "Solved" | "WorkerFailed"))
        };
        standbys.push(grid.add_replica(&mut grid.replica_command()).0);
        grid.submit(&name, &formula, json!({"strategy": strategy, "proof": true}));
        grid.await_job(&name, |status| status["statistics"]["lemmasReceived"].as_i64() > Some(0));
        // The leader is whichever of the two is older.
        if standbys.len() == 1 {
            grid.kill("control-plane")
        } else {
            drop(standbys.remove(0))
        }
        let (mut kills, mut was_suspended) = (0, false);
        for turn in (0..NODELETS.len()).cycle().take_while(|_| is_solving()) {
            let next = Instant::now() + Duration::from_secs(2);
            kills += u32::from(!solving_workers(nodelets[turn].pid()).is_empty());
            nodelets[turn].kill();
            nodelets[turn] = grid.restart_nodelet(NODELETS[turn]);
            if kills == 3 && !was_suspended {
                grid.patch(&job, json!({"suspend": true}));
                was_suspended = grid.await_job(&name, |it| it["phase"] != "Running")["phase"] == "Suspended";
                grid.patch(&job, json!({"suspend": false}));
            }
            // The pace of the fault, and no wait for anything.
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
        let proof = grid.scratch().join("proof");
        run(grid.covey(&["results", &name, "--wait", "--proof"]).arg(&proof)).expect_proved();
        let status = read(&job).unwrap();
        assert!(
            status["backing"] == "proof checked" && !grid.ask("get peers").contains("Cordoned"),
            "{status:#}"
        );
        if was_suspended {
            return (formula.save(grid.scratch(), "prime.cnf"), proof, kills + 2);
        }
    }
    unreachable!("some formula is hard enough")
}

/// Has a faulty peer work alone on a satisfiable formula, and then a sound one. The first must end cordoned, and
/// the job with a model. The grid must have no other peer that works.
pub fn outlast(grid: &Grid, fault: &str) {
    let (formula, wrong) =
        (Formula::factoring(16, true), Formula::factoring(16, false).save(grid.scratch(), "wrong.cnf"));
    let script = grid.scratch().join(format!("{fault}.sh"));
    fs::write(
        &script,
        format!("#!/bin/sh\nexec '{}' {fault} '{}'\n", built("faulty").display(), wrong.display()),
    )
    .unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let _faulty = Running::start(
        grid.join_command(&grid.token(&[]), fault).args(["--bare", "--worker-program"]).arg(script),
    );
    let strategy = if fault.starts_with("closes") { "Split" } else { "Portfolio" };
    grid.submit(fault, &formula, json!({"strategy": strategy, "proof": true}));
    let has_lied = |status: &Value| {
        status["statistics"]["conflicts"].as_u64() >= Some(FLOOD)
            || status["message"].to_string().contains("failed its check")
    };
    grid.await_job(fault, has_lied);
    let _sound = grid.join(&format!("{fault}-not"));
    formula.assert_model(&run(&mut grid.covey(&["results", fault, "--wait"])));
    let events = eventually("an event", || {
        Some(grid.ask("get events -A --field-selector reason=WrongResult"))
            .filter(|it| it.contains(&format!("peer/{fault} ")))
    });
    assert!(
        grid.get(&format!("peer {fault}"))["spec"]["cordoned"] == true && !events.contains("-not"),
        "{events}"
    );
}
