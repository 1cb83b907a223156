//! `covey solve` on many formulas.

use std::{fs, path::Path, process::Command};

use covey_e2e::{
    batch::{Results, gridjob_requests, results, rows, save_small_formulas, solve_through_a_kill},
    covey, eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, descendants, is_alive, run, signal, slots, solving_workers},
};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

fn solve(folder: &Path, line: &str) -> Command {
    let mut command = covey(&["solve", "--json"]);
    command.args(line.split(' ')).current_dir(folder).env("XDG_CACHE_HOME", folder.join(".cache"));
    command
}

fn expected<const N: usize>(pairs: [(&str, &str); N]) -> Results {
    pairs.map(|(name, result)| (name.into(), result.into())).into()
}

#[test]
fn a_bad_file_fails_only_its_row_and_a_second_run_skips_what_is_decided() {
    let scratch = TempDir::new().unwrap();
    let (folder, night) = (scratch.path(), &scratch.path().join("night"));
    let mut all = save_small_formulas(&night.join("deeper"), 4);
    fs::write(night.join("headless.cnf"), "-1 2 0\n").unwrap();
    fs::write(night.join("notes.txt"), "no formula").unwrap();
    std::os::unix::fs::symlink("..", night.join("deeper/up")).unwrap();
    Formula::endless().save(folder, "-endless");
    all.extend(expected([("headless.cnf", "ERROR"), ("gone.cnf", "ERROR"), ("-endless", "UNKNOWN")]));
    let earlier = |line| {
        let ran = run(&mut solve(folder, line));
        (rows(&ran).iter().filter(|row| row["earlier"] == true).count(), ran)
    };

    // With one thread, the others wait for longer than their limit.
    let (count, ran) = earlier("--threads 1 --timeout 3 --models models -- -endless night gone.cnf");
    assert_eq!((count, results(ran.expect(1))), (0, all));
    assert!(ran.out.contains("there is no \\\"p cnf") && ran.err.contains("notes.txt"), "{ran:#?}");
    let verify = ["verify", "night/deeper/0002.cnf", "--model", "models/night/deeper/0002.cnf.model"];
    run(covey(&verify).current_dir(folder)).expect(0);

    let whole_paths = ["0001.cnf", "0002.cnf"].map(|name| night.join("deeper").join(name));
    assert_eq!(rows(run(solve(folder, "--fresh").args(whole_paths)).expect(0)).len(), 2);

    Formula::pigeonhole(3).save(night, "deeper/0000.cnf");
    let (count, ran) =
        earlier("night/deeper/0000.cnf night/deeper/0001.cnf night/deeper/0003.cnf --expect unsat");
    assert_eq!((count, ran.code), (2, Some(0)), "{ran:#?}");
    assert_eq!(earlier("night/deeper/0001.cnf night/deeper/0002.cnf --expect unsat").1.code, Some(1));
    assert_eq!(earlier("night/deeper/0001.cnf --fresh").0, 0);
    // What only --relaxed accepts is not remembered as good.
    assert_eq!(results(&earlier("night --relaxed").1)["headless.cnf"], "SAT");
    assert_eq!(results(&earlier("night").1)["headless.cnf"], "ERROR");

    // A model that cannot be saved fails only its own row.
    fs::remove_file(folder.join("models/night/deeper/0002.cnf.model")).unwrap();
    fs::create_dir(folder.join("models/night/deeper/0002.cnf.model")).unwrap();
    let found = results(&earlier("night/deeper/0002.cnf night/deeper/0003.cnf --fresh --models models").1);
    assert_eq!(found, expected([("0002.cnf", "ERROR"), ("0003.cnf", "UNSAT")]));

    for kept in fs::read_dir(folder.join(".cache/covey/answers")).unwrap().map(|entry| entry.unwrap().path())
    {
        let mut bytes = fs::read(&kept).unwrap();
        bytes.last_mut().map(|last| *last ^= 30).unwrap();
        fs::write(kept, bytes).unwrap();
    }
    assert_eq!(earlier("night").0, 0);
}

#[test]
fn a_pattern_that_no_shell_has_expanded_is_a_batch() {
    let scratch = TempDir::new().unwrap();
    let all = save_small_formulas(&scratch.path().join("night"), 3);
    assert_eq!(results(&run(&mut solve(scratch.path(), "n*/000?.cnf"))), all);
    run(&mut solve(scratch.path(), "*.gone")).expect_error("*.gone");
}

#[test]
fn free_cores_join_the_formula_that_is_left_and_ctrl_c_still_writes_the_report() {
    let scratch = TempDir::new().unwrap();
    save_small_formulas(scratch.path(), 6);
    Formula::endless().save(scratch.path(), "0.cnf");
    let running = Running::start(&mut solve(scratch.path(), ". --threads 3 --report report.csv"));
    let joined = || solving_workers(running.pid()).into_iter().find(|pid| slots(*pid) == ["0", "1", "2"]);
    eventually("three threads on one formula", joined);
    let children = descendants(running.pid());
    signal(running.pid(), Signal::INT);
    assert_eq!(results(running.wait().expect(130)).len(), 6);
    let report = fs::read_to_string(scratch.path().join("report.csv")).unwrap();
    assert!(report.lines().count() == 8 && report.contains("./0.cnf,UNKNOWN"), "{report}");
    eventually("the workers to end", || (!children.iter().copied().any(is_alive)).then_some(()));
}

#[test]
fn on_the_grid_each_formula_has_one_right_row_through_a_kill_and_a_hard_one_gets_other_peers() {
    let grid = Grid::up(&["--peers", "0"]);
    let (a, b, c) = (grid.join("a"), grid.join("b"), grid.join("c"));
    let (all, before) = (save_small_formulas(&grid.scratch().join("night"), 400), gridjob_requests(&grid));
    let start = std::time::Instant::now();
    assert_eq!(results(solve_through_a_kill(&grid, ("c", c), all.len()).expect(0)), all);
    // Only the client's polls and the progress cost requests, and the 200 uploads do not.
    let requests = gridjob_requests(&grid) - before;
    assert!(requests < 50 + 6 * start.elapsed().as_secs(), "{requests} in {:?}", start.elapsed());
    let covey = |line: &str| {
        let mut command = grid.covey(&Vec::from_iter(line.split(' ')));
        run(command.current_dir(grid.scratch()).env("XDG_CACHE_HOME", grid.scratch()))
    };
    assert_eq!(results(covey("results night --json --expect unsat").expect(1)), all);

    // What an earlier batch decided is not in the job, and still counts.
    Formula::pigeonhole(3).save(grid.scratch(), "new.cnf");
    covey("solve night/0000.cnf new.cnf --grid --name partial").expect(0);
    let found = results(covey("results partial --json --expect unsat").expect(1));
    assert_eq!(found, expected([("new.cnf", "UNSAT"), ("(left out of the job: 1)", "SAT")]));

    // A manifest can be a batch too.
    let files = [("sat", Formula::factoring(12, true)), ("unsat", Formula::factoring(12, false))];
    let files = files.map(|(name, formula)| json!({"name": name, "inline": formula.text()}));
    grid.create("GridJob", "pair", json!({"files": files, "steps": [{"solve": {}}]})).expect(0);
    assert_eq!(results(&covey("results pair --wait --json")), expected([("sat", "SAT"), ("unsat", "UNSAT")]));

    Formula::endless().save(grid.scratch(), "endless.cnf");
    covey("solve night/0001.cnf endless.cnf --grid --detach --name hard").expect(0);
    let threads =
        || Vec::from_iter([&a, &b].into_iter().flat_map(|it| solving_workers(it.pid())).flat_map(slots));
    eventually("a thread on the other peer", || threads().contains(&"1".into()).then_some(()));
    // Its threads give way to another job at once.
    Formula::pigeonhole(4).save(grid.scratch(), "other.cnf");
    covey("solve other.cnf --grid").expect_unsat();
    let unfinished = covey("results hard --json --wait --timeout 1");
    assert_eq!(results(unfinished.expect(1)), expected([("0001.cnf", "UNSAT"), ("endless.cnf", "UNKNOWN")]));
}
