//! Jobs that go on from their closed cubes and their bank.

use std::collections::BTreeSet;

use covey_e2e::{
    covey, eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, feed, is_alive, run, signal, solving_workers},
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

pub fn closed(status: &Value) -> f64 {
    status["progress"].as_str().map_or(0.0, |text| text.trim_end_matches('%').parse().unwrap())
}

#[test]
fn a_split_job_killed_at_about_half_continues_from_there() {
    let grid = Grid::up(&["--peers", "4"]);
    let (name, before) = (17..)
        .find_map(|bits| {
            let name = format!("prime-{bits}");
            grid.submit(&name, &Formula::factoring(bits, false), json!({"strategy": "Split"}));
            grid.await_job(&name, |status| closed(status) >= 40.0);
            (1..=4).for_each(|number| grid.kill(&format!("nodelet-{number}")));
            let status = grid.await_job(&name, |status| status["phase"] != "Running");
            // On a fast machine the job may have ended first.
            let unfinished = status["reason"] == "NoPeers";
            (!unfinished).then(|| grid.in_folder("up", &["--peers", "4"]));
            unfinished.then_some((name, status))
        })
        .unwrap();
    println!("killed with {}% closed", closed(&before));
    grid.in_folder("down", &[]).expect(0);

    // Suspending makes the new control plane write the status.
    grid.in_folder("up", &["--peers", "0"]).expect(0);
    grid.patch(&format!("satjob {name}"), json!({"suspend": true}));
    assert_eq!(closed(&grid.await_job(&name, |status| status["phase"] == "Suspended")), closed(&before));
    let _nodelets = ["e", "f"].map(|name| grid.join(name));
    grid.patch(&format!("satjob {name}"), json!({"suspend": false}));
    let end = grid.await_job(&name, |status| {
        assert!(closed(status) >= closed(&before), "{status:#}");
        status["result"].is_string()
    });
    let recalled = |status: &Value| status["statistics"]["lemmasRecalled"].as_i64();
    assert!(end["result"] == "UNSAT" && recalled(&end) > recalled(&before), "{end:#}");
}

#[test]
fn peers_keep_their_workers_through_a_failover_and_a_sleep() {
    let grid = Grid::up(&["--peers", "2"]);
    let _standby = grid.add_replica(&mut grid.replica_command());
    let nodelets = [grid.pid("nodelet-1"), grid.pid("nodelet-2")];
    let conflicts = |status: &Value| status["statistics"]["conflicts"].as_i64();
    let await_work = || {
        let last = conflicts(&grid.get("satjob long")["status"]).max(Some(0));
        grid.await_job("long", |status| status["peers"] == 2 && conflicts(status) > last);
    };
    grid.submit("long", &Formula::endless(), json!({"strategy": "Split"}));
    await_work();
    let workers = nodelets.map(|nodelet| eventually("a worker", || solving_workers(nodelet).pop()));

    grid.kill("control-plane");
    await_work();
    signal(nodelets[0], Signal::STOP);
    grid.await_job("long", |status| status["peers"] == 1);
    signal(nodelets[0], Signal::CONT);
    await_work();
    assert!(workers.into_iter().all(is_alive));
}

#[test]
fn a_state_folder_continues_after_a_kill_and_refuses_another_formula() {
    let scratch = TempDir::new().unwrap();
    let state = scratch.path().join("state");
    let solve = |flags: &[&str]| {
        let mut command = covey(&["solve", "--strategy", "Split", "--threads", "3", "--state"]);
        command.arg(&state).args(flags).env("TMPDIR", scratch.path());
        command
    };
    // A failure leaves the folder fit for use.
    feed(&mut solve(&[]), "p cnf 1 9\n").expect_error("declares 9");
    let file = Formula::endless().save(scratch.path(), "endless.cnf");
    let first = Running::start(solve(&[]).arg(&file));
    eventually("a worker", || solving_workers(first.pid()).pop());
    run(solve(&[]).arg(&file)).expect_error("another `covey solve` is using");
    // A bank is deleted only once the ledger names its successor.
    let blobs = || -> BTreeSet<_> {
        std::fs::read_dir(state.join("blobs/v1")).unwrap().flatten().map(|it| it.file_name()).collect()
    };
    let mut seen = BTreeSet::new();
    eventually("a saved bank", || {
        seen.extend(blobs());
        (!seen.is_subset(&blobs())).then_some(())
    });
    signal(first.pid(), Signal::KILL);
    first.wait();

    // Nor does a run whose workers keep dying cost the search.
    let (command, mut killed) = (Running::start(solve(&[]).arg(&file)), Vec::new());
    while killed.len() < 3 {
        killed.push(eventually("a worker", || {
            solving_workers(command.pid()).pop().filter(|pid| !killed.contains(pid))
        }));
        signal(killed[killed.len() - 1], Signal::KILL);
    }
    command.wait().expect_error("SIGKILL");

    feed(&mut solve(&[]), Formula::pigeonhole(3).text()).expect_error("another formula");
    eventually("the bank to be recalled", || {
        let again = run(solve(&["--json", "--timeout", "2s"]).arg(&file));
        assert!(again.expect(0).err.starts_with("Continuing"), "{again:#?}");
        (serde_json::from_str::<Value>(&again.out).unwrap()["statistics"]["lemmasRecalled"].as_i64()
            > Some(0))
        .then_some(())
    });
}

#[test]
fn short_runs_on_one_state_folder_add_up_to_the_answer() {
    for satisfiable in [true, false] {
        let (state, formula) = (TempDir::new().unwrap(), Formula::factoring(16, satisfiable));
        let solve = |seconds: u32| {
            let mut command = covey(&[
                "solve",
                "--strategy",
                "Split",
                "--threads",
                "2",
                "--timeout",
                &seconds.to_string(),
                "--state",
            ]);
            feed(command.arg(state.path()), formula.text())
        };
        let answer = (1..).map(solve).find(|ran| ran.code != Some(0)).unwrap();
        if satisfiable {
            formula.assert_model(&answer)
        } else {
            answer.expect_unsat()
        }
        assert_eq!(solve(60).out, answer.out);
    }
}
