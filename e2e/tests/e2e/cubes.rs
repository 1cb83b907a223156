//! The user's own cubes, samples of them, and assumptions.

use std::{fs, path::Path, process::Command};

use covey_e2e::{
    covey, eventually,
    formula::Formula,
    grid::Grid,
    process::{Ran, Running, run, signal},
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Every way to set the variables, the last changing fastest.
fn tree(variables: impl IntoIterator<Item = i32>) -> Vec<String> {
    let grow = |stems: Vec<String>, variable: i32| {
        stems
            .iter()
            .flat_map(|stem| [variable, -variable].map(|literal| format!("{stem} {literal}")))
            .collect()
    };
    variables.into_iter().fold(vec!["a".into()], grow).into_iter().map(|cube| cube + " 0\n").collect()
}

fn solve(folder: &Path, line: &str) -> Command {
    let mut command = covey(&["solve"]);
    command.args(line.split(' ')).current_dir(folder);
    command
}

fn verdicts(report: &Path) -> Vec<String> {
    let text = fs::read_to_string(report).unwrap_or_default();
    text.lines().skip(1).map(|row| row.rsplit_once(',').unwrap().0.into()).collect()
}

fn json(ran: &Ran) -> Value {
    serde_json::from_str(&ran.out).unwrap()
}

/// Only the third of the cubes over its last two variables is hard. The others fail at once.
fn one_hard_cube() -> (Formula, String) {
    let mut formula = Formula::endless();
    formula.variables += 3;
    formula.clauses.extend([[-1501, 1503], [-1501, -1503], [1502, 1503], [1502, -1503]].map(Vec::from));
    (formula, tree([1501, 1502]).concat())
}

#[test]
fn cubes_that_leave_out_every_model_still_give_sat() {
    let (scratch, formula) = (TempDir::new().unwrap(), Formula::factoring(10, true));
    let folder = scratch.path();
    formula.save(folder, "f.cnf");
    // Both factors are odd.
    let even = tree(1..=6).split_off(32).concat();
    fs::write(folder.join("even"), &even).unwrap();
    fs::write(
        folder.join("f.icnf"),
        format!("p inccnf\n{}{even}", formula.text().split_once('\n').unwrap().1),
    )
    .unwrap();
    for line in ["f.cnf --cubes even --threads 1", "f.icnf --whole-formula --peers 2 --threads 2"] {
        formula.assert_model(&run(solve(folder, line).arg("--cube-report=report.csv")));
        let verdicts = verdicts(&folder.join("report.csv"));
        assert!(verdicts.len() == 33 && verdicts[32] == "rest,SAT", "{verdicts:?}");
    }
    // A sample that finds no model says nothing of the formula.
    let sampled = json(run(&mut solve(folder, "f.icnf --sample 32 --json")).expect(0));
    assert_eq!((&sampled["result"], &sampled["estimate"]["sampled"]), (&json!("UNKNOWN"), &json!(32)));
    run(&mut solve(folder, "f.cnf --sample 5")).expect_error("a sample needs cubes");
    run(&mut solve(folder, "f.cnf --cubes f.icnf")).expect_error("file of cubes, line 2: this is a formula");
    run(&mut solve(folder, "f.cnf --cubes even --open-cubes ./even")).expect_error("is an input");
}

#[test]
fn many_cubes_each_get_a_row() {
    let scratch = TempDir::new().unwrap();
    Formula::factoring(10, false).save(scratch.path(), "f.cnf");
    fs::write(scratch.path().join("cubes"), tree((4..=10).chain(14..=20)).concat()).unwrap();
    run(&mut solve(scratch.path(), "f.cnf --cubes cubes --peers 2 --threads 1 --cube-report r.csv"))
        .expect_unsat();
    let expected = (1..=1 << 14).map(|number| format!("{number},UNSAT")).chain(["rest,UNSAT".into()]);
    assert!(verdicts(&scratch.path().join("r.csv")).into_iter().eq(expected));
}

#[test]
fn a_hard_cube_is_split_and_its_parts_are_exported_while_it_runs_and_afterwards() {
    let (scratch, (formula, cubes)) = (TempDir::new().unwrap(), one_hard_cube());
    let (folder, line) =
        (scratch.path(), "f.cnf --cubes cubes --state kept --open-cubes open --cube-report r.csv");
    formula.save(folder, "f.cnf");
    fs::write(folder.join("cubes"), cubes).unwrap();
    let open = || fs::read_to_string(folder.join("open")).unwrap_or_default();
    let running = Running::start(solve(folder, line).arg("--threads=2"));
    eventually("two parts", || {
        (open().matches("a -1501 1502 ").count() == 2 && open().lines().count() == 2).then_some(())
    });
    signal(running.pid(), Signal::INT);
    assert_eq!(running.wait().expect(0).out, "s UNKNOWN\n");

    let before = open();
    fs::remove_file(folder.join("open")).unwrap();
    run(solve(folder, line).args(["--threads=1", "--timeout=3"])).expect(0);
    assert_eq!(open(), before);
    assert_eq!(verdicts(&folder.join("r.csv")), ["1,UNSAT", "2,UNSAT", "3,OPEN", "4,UNSAT", "rest,UNSAT"]);
    run(&mut solve(folder, "f.cnf --state kept")).expect_error("other cubes");
}

#[test]
fn unsat_under_assumptions_comes_with_some_that_are_enough() {
    let (scratch, mut formula) = (TempDir::new().unwrap(), Formula::pigeonhole(7));
    // Variable 57 brings in the first pigeon, and 58 and 59 do nothing.
    formula.variables += 3;
    formula.clauses[0].push(-57);
    formula.save(scratch.path(), "f.cnf");
    let solve = |flags: &str| run(&mut solve(scratch.path(), &format!("f.cnf {flags}")));
    assert_eq!(
        solve("--assume -58,57 --assume 59 --threads 3").expect(20).answer(),
        "c unchecked\ns UNSATISFIABLE\nf 57 0\n"
    );
    formula.clauses.extend([vec![8], vec![59]]);
    formula.assert_model(&solve("--assume 8,59 --strategy Portfolio"));
    solve("--assume 60").expect_error("the formula has only 59");
}

#[test]
fn on_the_grid_cubes_outlast_a_leader_and_are_exported_after_a_deadline() {
    let (grid, (formula, cubes)) = (Grid::up(&["--peers", "1"]), one_hard_cube());
    let covey = |line: &str| run(grid.covey(&Vec::from_iter(line.split(' '))).current_dir(grid.scratch()));
    grid.submit("hard", &formula, json!({"cubes": {"inline": cubes}}));
    let expected = ["1,UNSAT", "2,UNSAT", "3,OPEN", "4,UNSAT", "rest,UNSAT"];
    let is_reported = || {
        fs::remove_file(grid.scratch().join("r.csv")).ok();
        covey("results hard --cube-report r.csv --open-cubes open");
        (verdicts(&grid.scratch().join("r.csv")) == expected).then_some(())
    };
    eventually("the easy cubes", is_reported);
    grid.patch("satjob hard", json!({"activeDeadlineSeconds": 1}));
    grid.await_reason("hard", "DeadlineExceeded");
    for spec in [json!({"cubes": null}), json!({"sharing": false})] {
        run(&mut grid.kubectl(&format!("patch satjob hard --type merge -p {}", json!({"spec": spec}))))
            .expect_error("cannot be changed");
    }

    Formula::factoring(10, true).save(grid.scratch(), "f.cnf");
    fs::write(grid.scratch().join("even"), tree(1..=4).split_off(8).concat()).unwrap();
    covey("solve f.cnf --grid --cubes even --name found").expect(10);
    assert!(covey("solve f.cnf --grid --cubes even --sample 4").expect(0).out.contains("all 8 cubes take"));
    assert_eq!(json(covey("solve f.cnf --grid --assume=-1 --json").expect(20))["core"], json!([-1]));

    grid.kill("control-plane");
    grid.in_folder("up", &[]).expect(0);
    eventually("the same after a restart", is_reported);
    assert!(fs::read_to_string(grid.scratch().join("open")).unwrap().starts_with("a -1501 1502 "));
    covey("results found --cube-report r.csv").expect(10);
    assert_eq!(verdicts(&grid.scratch().join("r.csv"))[8], "rest,SAT");

    let mut drop_in = std::process::Command::new(covey_e2e::built("covey-sat"));
    drop_in
        .arg(grid.scratch().join("f.cnf"))
        .env("COVEY_GRID", "1")
        .env("KUBECONFIG", grid.folder().join("kubeconfig"));
    assert!(run(&mut drop_in).expect(10).err.contains("satjob/f-"));
}
