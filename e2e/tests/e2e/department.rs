//! What the users and the operator of a shared pool do: reuse results, sweep over tables, cancel, and drain.

use std::fs;

use covey_e2e::{
    covey, eventually,
    grid::Grid,
    process::{Ran, Running, run, signal},
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::run::{columns, manifest};

/// `line` is split at its spaces.
fn on(grid: &Grid, line: &str) -> Ran {
    run(grid.covey(&[]).args(line.split(' ')).current_dir(grid.scratch()))
}

fn save(grid: &Grid, name: &str, spec: &Value) {
    let job =
        json!({"apiVersion": "covey.grid/v1", "kind": "GridJob", "metadata": {"name": name}, "spec": spec});
    fs::write(grid.scratch().join("job.yaml"), job.to_string()).unwrap();
}

#[test]
fn rows_ranges_and_cores_reach_the_tasks() {
    let scratch = TempDir::new().unwrap();
    let table = "\u{feff}Runs;;\r\n\r\nfile;run name;note\r\nx;\"a\r\nb\";\r\n;;\r\ny;$(c);n\r\n";
    fs::write(scratch.path().join("t.csv"), table).unwrap();
    let echo = |flags: &str, script: &str| {
        let mut command = covey(&["run", "-k"]);
        command.args(flags.split(' ')).args(["--", "sh", "-c", "eval \"$0\"", "printf '%s|' \"$1\"", script]);
        run(command.current_dir(scratch.path()).env_remove("OMP_NUM_THREADS"))
    };
    let rows = echo("--each-row t.csv --array 0-10:10", "{file} {run name} {array}");
    assert_eq!(rows.expect(0).out, "x a\nb 0|x a\nb 10|y $(c) 0|y $(c) 10|");
    assert_eq!(echo("--each-row t.csv --input t.csv", "{file}").expect(0).out, "x|y|");
    echo("--each-row t.csv", "{file} {run_name}").expect_error("but it has {run name}");
    assert!(echo("--each-row t.csv", "{file} {rate}").expect(0).err.contains("has no column {rate}"));
    assert_eq!(echo("--array 3,7-8", "{}").expect(0).out, "3|7|8|");
    echo("--array 5-1", "{}").expect_error("5-1");
    for (flags, expected) in
        [("-j 4 --cores 3", "3 3\n"), ("-j 4", "1\n"), ("-j 4 --cores 3 --env OMP_NUM_THREADS=2", "3 2\n")]
    {
        let mut command = covey(&["run"]);
        command.args(flags.split(' ')).args(["--", "sh", "-c", "echo $COVEY_CORES $OMP_NUM_THREADS"]);
        assert_eq!(run(command.env_remove("OMP_NUM_THREADS")).expect(0).out, expected);
    }
}

#[test]
fn a_shared_pool_reuses_cancels_and_drains() {
    let grid = Grid::up(&["--peers", "0"]);
    let _desk = grid.join("desk");
    if grid.await_status("peer desk", |status| status["sandbox"].is_string())["sandbox"] == "None" {
        return covey_e2e::skip("commands on a grid", "this machine has no sandboxes");
    }
    a_mended_pipeline_runs_only_what_has_changed(&grid);
    reuse_gives_the_outputs_of_a_fresh_run_whatever_the_edits(&grid);
    an_interrupted_job_is_cancelled_by_a_flag_or_by_name(&grid);
    a_gentle_drain_loses_no_work_until_its_grace_ends(&grid);
}

fn a_mended_pipeline_runs_only_what_has_changed(grid: &Grid) {
    let steps = json!([
        {"name": "gen", "command": ["seq", "{array}", "5000"], "array": 3, "stdout": "d/{array}"},
        {"name": "fit", "command": ["sh", "fit.sh", "{array}"], "array": 3, "inputs": ["fit.sh", "d/{array}"], "stdout": "r"},
        {"name": "sum", "command": ["cat"], "stdin": "r"},
    ]);
    save(grid, "pipe", &json!({"files": [{"name": "fit.sh", "path": "fit.sh"}], "steps": steps}));
    fs::write(grid.scratch().join("fit.sh"), "[ $1 != 2 ] && wc -l < d/$1").unwrap();
    on(grid, "run -f job.yaml --grid").expect(1);
    fs::write(grid.scratch().join("fit.sh"), "wc -l < d/$1").unwrap();
    let mended = on(grid, "run -f job.yaml --grid --reuse pipe --csv");
    let expected = [["gen true"; 3].as_slice(), &["fit false"; 3], &["sum false"]].concat();
    assert_eq!(columns(&mended.expect(0).out, &["step", "reused"]), expected);

    let names = grid.ask("get gridjobs -o jsonpath={.items[*].metadata.name}");
    let second = names.split(' ').find(|name| name.starts_with("pipe-")).unwrap();
    on(grid, &format!("run -f job.yaml --grid --reuse {second}")).expect(0);

    on(grid, "run --grid --name slow -- sleep 2").expect(0);
    on(grid, "run --grid --reuse slow --name hasty --rm --timeout 1s -- sleep 2").expect(1);
    assert!(!grid.ask("get gridjobs").contains("hasty"));

    on(grid, "run -f job.yaml --grid --reuse pipe --name again").expect(0);
    on(grid, "cancel pipe").expect(0);
    assert_eq!(on(grid, "results again --dir again").expect(0).out, "5000\n4999\n4998\n");
    assert!(fs::read_to_string(grid.scratch().join("again/d/3")).unwrap().starts_with("3\n4\n"));
    on(grid, "run -f job.yaml --grid --reuse pipe").expect_error("no GridJob");
    grid.ask("create namespace other");
    eventually("a refusal in another namespace", || {
        on(grid, "run -f job.yaml --grid --reuse again -n other").err.contains("no GridJob").then_some(())
    });
}

fn reuse_gives_the_outputs_of_a_fresh_run_whatever_the_edits(grid: &Grid) {
    let rng = &mut fastrand::Rng::with_seed(1);
    let step = |number: usize, rng: &mut fastrand::Rng| {
        let earlier = rng.choose_multiple(0..number, 2).into_iter().map(|it| format!("o{it}"));
        let inputs = Vec::from_iter(earlier.chain(rng.bool().then(|| "data".into())));
        let script = format!(
            "{{ echo {{p}} $W $COVEY_INDEX; find /dev/null {} -type f | sort | xargs -r cat; }} | md5sum | tee o{number}",
            inputs.join(" ")
        );
        let params = json!([{"name": "p", "values": ["a", "b"]}]);
        json!({"command": ["sh", "-c", script], "inputs": inputs, "outputs": [format!("o{number}")], "params": params, "env": {"W": "0"}})
    };
    let steps = Vec::from_iter((0..6).map(|number| step(number, rng)));
    let (mut spec, mut reused) = (json!({"files": [{"name": "data", "inline": "0"}], "steps": steps}), 0);
    for round in 0..7 {
        let (number, mark) = (rng.usize(..6), json!(round.to_string()));
        let edited = &mut spec["steps"][number];
        match round {
            0 => {}
            1 => edited["env"]["W"] = mark,
            2 => edited["params"][0]["values"].as_array_mut().unwrap().push(mark),
            3 => edited["params"][0]["values"].as_array_mut().unwrap().insert(0, mark),
            4 => edited["params"][0]["values"][1] = mark,
            5 => *edited = step(number, rng),
            _ => spec["files"][0]["inline"] = mark,
        }
        save(grid, &format!("graph-{round}"), &spec);
        let reuse = if round > 0 { format!(" --reuse graph-{}", round - 1) } else { String::new() };
        let ran = on(grid, &format!("run -f job.yaml --grid -k --dir graph-{round}{reuse}"));
        let fresh = manifest(TempDir::new().unwrap().path(), "-k", spec.clone());
        assert_eq!(ran.expect(0).out, fresh.expect(0).out, "round {round}");
        let table = on(grid, &format!("results graph-{round} --csv")).out;
        reused += columns(&table, &["reused"]).iter().filter(|it| *it == "true").count();
    }
    assert!((12..70).contains(&reused), "{reused}");
}

fn an_interrupted_job_is_cancelled_by_a_flag_or_by_name(grid: &Grid) {
    for (name, flag, said) in
        [("kept", "--ttl=1h", "`covey cancel kept`"), ("gone", "--cancel-on-interrupt", "was deleted")]
    {
        let running =
            Running::start(&mut grid.covey(&["run", "--grid", "--name", name, flag, "--", "sleep", "999"]));
        eventually("the job", || running.said()[1].contains("created").then_some(()));
        signal(running.pid(), Signal::INT);
        let ran = running.wait();
        assert!(ran.expect(130).err.contains(said), "{ran:#?}");
    }
    assert_eq!(grid.get("gridjob kept")["spec"]["ttlSecondsAfterFinished"], 3600);
    on(grid, "cancel kept gone").expect_error("not found");
    on(grid, "cancel kept").expect(0);
    assert!(!grid.ask("get gridjobs -o name").contains("kept"));
}

fn a_gentle_drain_loses_no_work_until_its_grace_ends(grid: &Grid) {
    grid.ask("label peer desk room=lab");
    let status = |job: &str, test: fn(&Value) -> bool| grid.await_status(&format!("gridjob {job}"), test);
    on(grid, "run --grid --detach --name short --array 200 -- sleep 4").expect(0);
    status("short", |it| it["running"].as_i64() > Some(0));
    assert_eq!(on(grid, "drain -l room=lab --grace 1h").expect(0).out, "desk drained\n");
    let drained = status("short", |it| it["running"] == 0 && it["succeeded"].as_i64() > Some(0));
    assert!(drained["succeeded"].as_i64() < Some(200), "{drained}");
    assert!(columns(&on(grid, "results short --csv").out, &["evictions"]).iter().all(|it| it == "0"));
    on(grid, "cancel short").expect(0);

    on(grid, "undrain desk").expect(0);
    let drains = || grid.ask("get peeroperations -o name").matches("/drain-").count();
    eventually("the outdated drain to go", || (drains() == 0).then_some(()));
    on(grid, "run --grid --detach --name long -- sleep 999").expect(0);
    status("long", |it| it["running"] == 1);
    on(grid, "drain --all --grace 1s").expect(0);
    status("long", |it| it["running"] == 0);
    on(grid, "undrain desk").expect(0);
    status("long", |it| it["running"] == 1);
    on(grid, "drain desk --grace 1h --detach").expect(0);
    grid.await_status("peer desk", |it| it["state"] == "Cordoned");
    grid.ask("delete peeroperations --all");
    status("long", |it| it["running"] == 0);
    on(grid, "drain -l room=attic").expect_error("no peer matches");
}
