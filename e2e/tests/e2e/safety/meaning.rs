//! A formula, a flag and a manifest mean what their author meant.

use std::{io::Write, process::Command};

use covey_e2e::{
    batch::results,
    built, eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, feed, run, signal, solving_workers},
};
use rustix::process::Signal;
use serde_json::json;

use super::{Folder, cases, on_one_grid, says};

/// The formula has models, and its one cube has none.
const SHARD: &str = "p inccnf\n1 2 0\na -1 -2 0\n";

#[test]
fn relaxed_refuses_what_it_could_only_misread() {
    for (text, cause) in [
        ("p cnf 1 2\n1\n-1\n", "end in 0"),
        ("p cnf 2 2\n1 2 0\n-1 0\n0\n", "line 4"),
        ("3 -1 0\n2 1 0\n", "WCNF"),
    ] {
        let folder = Folder::with(&[("f", text)]);
        let (strict, relaxed) = (folder.covey("solve f"), folder.covey("solve f --relaxed"));
        relaxed.expect_error(cause);
        assert!(!strict.expect(1).err.contains("--relaxed"), "{strict:#?}");
    }
}

#[test]
fn relaxed_says_what_it_mended() {
    let folder = Folder::with(&[("f.cnf", "p cnf 1 1\n1 -2 0\n"), ("model", "v 1 2 0\n")]);
    let batch = "solve f.cnf --relaxed --report r.csv";
    for line in ["solve f.cnf --relaxed", batch, batch, "verify f.cnf --relaxed --model model"] {
        let ran = folder.covey(line);
        assert!(ran.err.contains("--relaxed accepted that"), "{ran:#?}");
    }
}

#[test]
fn glued_comments_and_lzma_are_read_as_kissat_reads_them() {
    let folder = Folder::with(&[("glued.cnf", "p cnf 2 1\n1 2 0c note\n")]);
    let options = liblzma::stream::LzmaOptions::new_preset(6).unwrap();
    let stream = liblzma::stream::Stream::new_lzma_encoder(&options).unwrap();
    let mut packed = liblzma::write::XzEncoder::new_stream(Vec::new(), stream);
    packed.write_all(Formula::pigeonhole(3).text().as_bytes()).unwrap();
    folder.write("f.cnf.lzma", packed.finish().unwrap());
    assert_eq!(
        ["solve glued.cnf", "solve f.cnf.lzma"].map(|line| folder.covey(line).code),
        [Some(10), Some(20)]
    );
    assert_eq!(results(&folder.covey("solve . --json"))["f.cnf.lzma"], "UNSAT");
}

#[test]
fn a_model_outside_the_cubes_is_no_answer_until_the_user_chooses() {
    let inside = "p inccnf\n1 2 0\na -1 -2 0\na -1 2 3 0\n";
    let folder = Folder::with(&[
        ("shard.icnf", SHARD),
        ("inside.icnf", inside),
        ("f.cnf", "p cnf 2 1\n1 2 0\n"),
        ("cubes", "a -1 -2 0\n"),
    ]);
    let ran = folder.covey("solve shard.icnf --state s");
    assert!(
        ran.expect(0).answer() == "s UNKNOWN\n"
            && ran.err.contains("--only-cubes")
            && ran.err.contains("--whole-formula")
    );
    assert!(folder.covey("solve inside.icnf").expect(10).out.ends_with("v -1 2 3 0\n"));
    for (line, code) in [
        ("shard.icnf --only-cubes", 20),
        ("shard.icnf --whole-formula --state s", 10),
        ("shard.icnf --state s", 0),
        ("f.cnf --cubes cubes", 10),
        ("f.cnf --cubes cubes --only-cubes", 20),
    ] {
        folder.covey(&format!("solve {line}")).expect(code);
    }
    for (flag, result) in [(" --whole-formula", "SAT"), (" --only-cubes", "UNSAT"), ("", "UNKNOWN")] {
        let rows = results(&folder.covey(&format!("solve shard.icnf inside.icnf --json{flag}")));
        assert_eq!([&rows["shard.icnf"], &rows["inside.icnf"]], [result, "SAT"]);
    }
}

#[test]
fn covey_sat_takes_kissats_options() {
    let options =
        "--plain --no-probe --restartint=50 --chrono=false --no-colors --verbose=2 --quiet=0 --partial -l";
    feed(Command::new(built("covey-sat")).args(options.split(' ')), Formula::pigeonhole(3).text())
        .expect_unsat();
    feed(Command::new(built("covey-sat")).arg("--no-such-option"), "").expect(2);
}

#[test]
fn a_limit_from_outside_ends_a_run_as_a_timeout_does() {
    let folder = Folder::with(&[("f.cnf", &Formula::endless().text())]);
    let start = |script: &str| {
        Running::start(
            Command::new("sh").args(["-c", script]).arg(built("covey-sat")).arg(folder.path("f.cnf")),
        )
    };
    for limit in [Signal::XCPU, Signal::ALARM] {
        let solving = start(r#"exec "$0" --threads=1 "$1""#);
        eventually("a worker", || solving_workers(solving.pid()).pop());
        signal(solving.pid(), limit);
        assert_eq!(solving.wait().expect(0).out, "s UNKNOWN\n");
    }
    for script in
        [r#"ulimit -t 2; exec "$0" --threads=1 "$1""#, r#"exec "$0" --threads=1 --conflicts=1000 "$1""#]
    {
        assert_eq!(start(script).wait().expect(0).out, "s UNKNOWN\n");
    }
}

#[test]
fn on_a_grid() {
    on_one_grid(cases![
        a_satjob_says_what_its_cubes_leave_open,
        covey_and_kubectl_agree_on_manifests,
        a_retry_says_which_files_it_uses
    ]);
}

fn a_satjob_says_what_its_cubes_leave_open(grid: &Grid) {
    let _nodelet = grid.join("cubes");
    let results = |name: &str, mut spec: serde_json::Value| {
        spec["formula"] = json!({"inline": SHARD});
        grid.create_job(name, spec).expect(0);
        run(&mut grid.covey(&["results", name, "--wait"]))
    };
    assert!(results("either", json!({})).expect(0).err.contains("--only-cubes"));
    assert!(says(&grid.get("satjob either")["status"], "ModelOutsideCubes"));
    results("only", json!({"onlyCubes": true})).expect(20);
    results("whole", json!({"wholeFormula": true})).expect(10);
    let mended = feed(&mut grid.covey(&["solve", "--grid", "--relaxed"]), "-1 0\n");
    assert!(mended.expect(10).err.contains("--relaxed accepted that"), "{mended:#?}");
}

fn covey_and_kubectl_agree_on_manifests(grid: &Grid) {
    let manifest = |head: &str, step: &str| {
        format!("apiVersion: covey.grid/v1\nkind: GridJob\n{head}\nspec:\n  steps:\n  - {step}\n")
    };
    let (named, plain) = ("metadata: {name: job}", "{command: ['true']}");
    let numbers =
        "{command: [sh, -c, 'echo $0 {x} $N', 0.50], params: [{name: x, values: [1e3, 007]}], env: {N: 3}}";
    let here = |text: &str| feed(&mut covey_e2e::covey(&["run", "-k", "-f", "-"]), text);
    assert_eq!(here(&manifest(named, numbers)).expect(0).out, "0.50 1e3 3\n0.50 007 3\n");
    for (head, step, is_valid) in [
        (named, numbers, true),
        (named, "{command: [echo, no]}", false),
        (named, "{command: [ls, ~]}", false),
        (named, "{command: [sh, -c, 'test -z $FLAGS'], env: {FLAGS: }}", true),
        (named, "{command: ['true'], array: 0}", false),
        (named, "{command: ['true'], name: Not A Name}", false),
        (named, "{command: ['true'], network: no}", true),
        ("metadata: {name: Job_1}", plain, false),
        ("metadata: {}", plain, false),
        ("metadata: {name: job}\nsteps: []", plain, false),
    ] {
        let text = manifest(head, step);
        let verdicts = [here(&text), feed(&mut grid.kubectl("create --dry-run=server -f -"), &text)];
        assert!(verdicts.iter().all(|ran| (ran.code == Some(0)) == is_valid), "{text}{verdicts:#?}");
    }
}

fn a_retry_says_which_files_it_uses(grid: &Grid) {
    let (folder, _nodelet) = (Folder::with(&[("fit.sh", "exit 3")]), grid.join("fitter"));
    run(&mut folder.on(grid, "run --grid --name fit --input fit.sh sh fit.sh")).expect(1);
    folder.write("fit.sh", "exit 0");
    assert!(run(&mut folder.on(grid, "retry fit")).expect(0).err.contains("files as they were submitted"));
}
