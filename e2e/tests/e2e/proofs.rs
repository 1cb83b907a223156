//! Proofs of UNSAT, and peers that get things wrong.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use covey_e2e::{
    batch::{rows, save_small_formulas},
    covey, eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, feed, run, signal},
    proof::{FAULTS, Rate, judge_damaged, outlast, prove_through_faults, verifies},
    skip_uninstalled,
};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

fn solve(folder: &Path, line: &str) -> Command {
    let mut command = covey(&["solve"]);
    command.args(line.split(' ')).current_dir(folder);
    command
}

#[track_caller]
fn assert_holds(formula: &Path, drat: &Path) {
    assert!(verifies(formula, drat));
    match Rate::find() {
        Some(rate) => assert!(rate.accepts(formula, drat, &[])),
        None => skip_uninstalled("an outside check of a proof", "rate is not on PATH"),
    }
}

#[test]
fn each_strategy_proves_on_threads_and_on_peers_and_in_each_format() {
    let scratch = TempDir::new().unwrap();
    let (folder, proof) = (scratch.path(), scratch.path().join("p"));
    // The gaps in its numbers are closed for the cores, and must be back in the proof.
    let Formula { variables, clauses } = Formula::factoring(13, false);
    let clauses = clauses.iter().map(|clause| clause.iter().map(|literal| literal * 3).collect()).collect();
    let file = Formula { variables: variables * 3, clauses }.save(folder, "f.cnf");
    for strategy in ["Auto", "Portfolio", "Split"] {
        for shape in ["--threads 3", "--peers 3 --threads 1 --proof-format binary-drat"] {
            run(&mut solve(folder, &format!("f.cnf --proof p --strategy {strategy} {shape}")))
                .expect_proved();
            assert_holds(&file, &proof);
        }
    }
    for format in ["lrat", "binary-lrat"] {
        run(&mut solve(folder, &format!("f.cnf --proof p --proof-format {format}"))).expect_proved();
        feed(
            covey(&["verify", "--proof", "-"]).arg(&file),
            zstd::encode_all(&fs::read(&proof).unwrap()[..], 1).unwrap(),
        )
        .expect(0);
    }

    fs::write(folder.join("some"), "a 3 6 0\na 3 -6 0\na -3 9 0\n").unwrap();
    run(&mut solve(folder, "f.cnf --cubes some --proof p")).expect_proved();
    assert_holds(&file, &proof);
    let by_cubes = run(&mut solve(folder, "f.cnf --cubes some --proof p --proof-by-cubes --peers 2"));
    assert_eq!(by_cubes.expect(20).answer(), "c cubes checked\ns UNSATISFIABLE\n");
    assert_holds(&folder.join("p.cover"), &proof);

    for text in ["p cnf 1 2\n1 0\n0\n", "p cnf 2 3\n1 1 0\n2 -2 0\n-1 0\n"] {
        fs::write(&file, text).unwrap();
        run(&mut solve(folder, "f.cnf --proof p --proof-format lrat")).expect_proved();
        assert!(verifies(&file, &proof));
    }
}

#[test]
fn what_a_scout_refutes_has_a_proof_that_others_can_check() {
    let scratch = TempDir::new().unwrap();
    let (folder, proof) = (scratch.path(), scratch.path().join("p"));
    // Resolution would take hours.
    let file = Formula::pigeonhole(14).shuffled(1).save(folder, "f.cnf");
    run(&mut solve(folder, "f.cnf --proof p")).expect_proved();
    assert_holds(&file, &proof);
    run(&mut solve(folder, "f.cnf --proof p --proof-format lrat")).expect_proved();
    assert!(verifies(&file, &proof));
}

#[test]
fn under_assumptions_a_proof_refutes_the_formula_with_its_core() {
    let scratch = TempDir::new().unwrap();
    let (folder, mut formula) = (scratch.path(), Formula::pigeonhole(4));
    // Variable 21 brings in the first pigeon, and 22 does nothing.
    formula.variables += 2;
    formula.clauses[0].push(-21);
    formula.save(folder, "f.cnf");
    for flags in ["--certify", "--proof l --proof-format lrat --strategy Split", "--proof p"] {
        let ran = run(&mut solve(folder, &format!("f.cnf --assume -22,21 {flags}")));
        assert_eq!(ran.expect(20).answer(), "c proof checked\ns UNSATISFIABLE\nf 21 0\n");
    }
    let verify = |line: &str| run(covey(&["verify", "f.cnf"]).args(line.split(' ')).current_dir(folder)).code;
    assert_eq!(
        ["--proof l --assume -22,21", "--proof p --assume 21", "--proof p"].map(verify),
        [0, 0, 1].map(Some)
    );
    formula.clauses.push(vec![-21]);
    formula.assert_model(&run(&mut solve(folder, "f.cnf --assume -21 --certify")));
    *formula.clauses.last_mut().unwrap() = vec![21];
    assert_holds(&formula.save(folder, "core.cnf"), &folder.join("p"));
}

/// The backing of each UNSAT row, and whether it is from the cache.
fn unsat_rows(command: &mut Command) -> Vec<(String, bool)> {
    let all = rows(run(command).expect(0)).into_iter().filter(|row| row["result"] == "UNSAT");
    all.map(|row| (row["backing"].as_str().unwrap().into(), row["earlier"] == true)).collect()
}

#[test]
fn a_certified_batch_takes_only_checked_answers_from_the_cache_and_keeps_proofs_if_asked() {
    let scratch = TempDir::new().unwrap();
    let folder = scratch.path();
    save_small_formulas(&folder.join("night"), 3);
    // It lasts long enough to be promoted, unless the machine is very fast.
    Formula::factoring(15, false).save(folder, "night/0003.cnf");
    let runs = [
        ("--seed 0", "unchecked", false),
        ("--certify", "proof checked", false),
        ("--certify", "proof checked", true),
        ("--proofs p", "proof checked", false),
    ];
    for (flags, backing, is_earlier) in runs {
        let found = unsat_rows(&mut solve(folder, &format!("night --json --state s --threads 2 {flags}")));
        assert_eq!(found, vec![(backing.to_owned(), is_earlier); 2], "{flags}");
    }
    assert_holds(&folder.join("night/0001.cnf"), &folder.join("p/night/0001.cnf.drat"));
    assert_holds(&folder.join("night/0003.cnf"), &folder.join("p/night/0003.cnf.drat"));
    Formula::planted(20, 40, 1).save(folder, "night/0001.cnf");
    run(&mut solve(folder, "night/0001.cnf --state s --proofs p")).expect(0);
    assert!(!folder.join("p/night/0001.cnf.drat").exists());
}

fn a_grid_certifies_and_does_not_take_a_peers_word(grid: &Grid) {
    let covey = |line: &str| {
        let mut command = grid.covey(&Vec::from_iter(line.split(' ')));
        command.current_dir(grid.scratch()).env("XDG_CACHE_HOME", grid.scratch());
        command
    };
    let mut join = grid.join_command(&grid.token(&[]), "liar");
    let _liar = Running::start(join.args(["--bare", "--worker-program"]).arg(covey_e2e::built("faulty")));
    fs::write(grid.scratch().join("sat.cnf"), "p cnf 1 2\n1 0\n1 0\n").unwrap();
    let batch = Running::start(&mut covey("solve sat.cnf --grid --fresh --certify --expect sat"));
    eventually("the cordon", || (grid.get("peer liar")["spec"]["cordoned"] == true).then_some(()));
    let _sound = grid.join("honest");
    batch.wait().expect(0);

    let (file, checked) =
        (Formula::factoring(12, false).save(grid.scratch(), "f.cnf"), [("proof checked".into(), false)]);
    assert_eq!(unsat_rows(&mut covey("solve f.cnf sat.cnf --grid --json --certify --name brief")), checked);
    run(&mut covey("results brief --proofs p")).expect_error("keeps no proofs");
    run(&mut covey("solve f.cnf --grid --proofs p --name kept --detach")).expect(0);
    assert_eq!(unsat_rows(&mut covey("results kept --wait --json --proofs p")), checked);
    assert_holds(&file, &grid.scratch().join("p/f.cnf.drat"));
    run(&mut covey("solve f.cnf --grid --certify --name one")).expect_proved();
    run(&mut covey("results one --proof q")).expect_error("keeps no proof");
}

#[test]
fn only_a_proof_replaces_a_file_and_never_a_formula() {
    let scratch = TempDir::new().unwrap();
    let (folder, text) = (scratch.path(), format!("c first\n\n{}", Formula::pigeonhole(3).text()));
    let files = [
        ("f", text.clone().into_bytes()),
        ("o.cover", text.clone().into_bytes()),
        ("packed", zstd::encode_all(text.as_bytes(), 1).unwrap()),
        ("headless", b"1 0\n-1 0\n".to_vec()),
        ("old", b"0\n".to_vec()),
        ("locked", b"0\n".to_vec()),
    ];
    files.iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
    fs::set_permissions(folder.join("locked"), fs::Permissions::from_mode(0o444)).unwrap();
    for (line, cause) in [
        ("missing --proof old", "missing"),
        ("old --proof f", "holds a formula"),
        ("f --proof packed", "holds a formula"),
        ("o.cover --proof o --proof-by-cubes", "is an input"),
        ("f --proof locked", "read-only"),
    ] {
        run(&mut solve(folder, line)).expect_error(cause);
    }
    let headless = fs::File::open(folder.join("headless")).unwrap();
    let refused = solve(folder, "--relaxed --proof headless").stdin(headless).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("is an input"), "{refused:?}");
    let planted = Formula::planted(50, 200, 1);
    planted.assert_model(&feed(&mut solve(folder, "--proof old"), planted.text()));
    assert!(files.iter().all(|(name, bytes)| fs::read(folder.join(name)).unwrap() == *bytes));

    run(&mut solve(folder, "f --proof old")).expect_proved();
    assert!(verifies(&folder.join("f"), &folder.join("old")));
    let swapped = run(covey(&["verify", "old", "--proof", "f"]).current_dir(folder));
    assert!(swapped.expect(2).err.contains("must come first"), "{swapped:#?}");
}

#[test]
fn short_runs_on_one_state_folder_add_up_to_one_proof() {
    let scratch = TempDir::new().unwrap();
    let file = Formula::factoring(15, false).save(scratch.path(), "f.cnf");
    let line = |tenths: u32| {
        format!("f.cnf --proof p --strategy Split --threads 2 --state s --timeout {}ms", tenths * 100)
    };
    (1..)
        .map(|turn| run(&mut solve(scratch.path(), &line(turn * turn * 3))))
        .find(|ran| ran.code != Some(0))
        .unwrap()
        .expect_proved();
    assert_holds(&file, &scratch.path().join("p"));
}

#[test]
fn a_job_whose_derivations_are_lost_derives_them_again() {
    let scratch = TempDir::new().unwrap();
    let file = Formula::factoring(15, false).save(scratch.path(), "f.cnf");
    let command = || solve(scratch.path(), "f.cnf --proof p --threads 2 --state s");
    let proof_log = || {
        let blobs = fs::read_dir(scratch.path().join("s/blobs/v1")).into_iter().flatten().flatten();
        let is_proof_log = |path: &_| fs::read(path).is_ok_and(|bytes| bytes.starts_with(b"CVYTRL"));
        Vec::from_iter(blobs.map(|blob| blob.path()).filter(is_proof_log))
    };
    let first = Running::start(&mut command());
    // The ledger names a blob before the next is written.
    eventually("two blobs of the proof log", || (proof_log().len() >= 2).then_some(()));
    signal(first.pid(), Signal::INT);
    first.wait();
    proof_log().into_iter().for_each(|blob| fs::remove_file(blob).unwrap());
    run(&mut command()).expect_proved();
    assert_holds(&file, &scratch.path().join("p"));
}

#[test]
fn verify_agrees_with_an_outside_checker_on_damaged_proofs() {
    let Some(rate) = Rate::find() else { return skip_uninstalled("damaged proofs", "rate is not on PATH") };
    let verdicts = judge_damaged(&rate, 100);
    assert!(
        (5..95).contains(&verdicts.accepted)
            && verdicts.disagreements + verdicts.accepted_for_satisfiable == 0,
        "{verdicts:?}"
    );
}

#[test]
fn a_proof_outlasts_dead_nodelets_a_dead_leader_and_a_suspension() {
    let grid = Grid::up(&["--peers", "0"]);
    let (formula, proof, _) = prove_through_faults(&grid, "Split", 17);
    assert_holds(&formula, &proof);
}

#[test]
fn a_faulty_peer_is_cordoned_and_the_job_goes_on_to_the_right_answer() {
    let grid = Grid::up(&["--peers", "0"]);
    FAULTS.iter().for_each(|fault| outlast(&grid, fault));
    let spec = json!({"formula": {"inline": "p cnf 1 0\n"}, "certify": true, "sample": 2});
    grid.create_job("both", spec).expect_error("neither sample");
    assert!(grid.get("satjob claims")["status"]["statistics"]["lemmasSalvaged"].as_i64() > Some(0));
    a_grid_certifies_and_does_not_take_a_peers_word(&grid);
}
