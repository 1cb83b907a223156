//! `PeerOperation`s.

use std::fs;

use covey_e2e::{eventually, formula::Formula, grid::Grid, process::run};
use serde_json::{Value, json};

fn begin(grid: &Grid, name: &str, mut spec: Value) {
    spec["selector"] = json!({});
    grid.create("PeerOperation", name, spec).expect(0);
}

fn await_end(grid: &Grid, name: &str) -> Value {
    grid.await_status(&format!("peeroperation {name}"), |status| status["completionTime"].is_string())
}

/// The state and the output of its first peer.
fn perform(grid: &Grid, name: &str, spec: Value) -> [String; 2] {
    begin(grid, name, spec);
    let status = await_end(grid, name);
    ["state", "output"].map(|field| status["results"][0][field].as_str().unwrap().into())
}

fn script(args: &[&str]) -> Value {
    json!({"action": "RunModule", "names": ["a"], "module": {"namespace": "default", "name": "chore", "args": args}})
}

#[test]
fn each_chosen_peer_acts_once_though_it_is_offline_or_the_leader_dies() {
    let grid = Grid::up(&["--peers", "0"]);
    let (mut a, mut b) = (grid.join("a"), grid.join("b"));
    Formula::planted(40, 160, 5).assert_model(&covey_e2e::process::feed(
        &mut grid.covey(&["solve", "-", "--grid"]),
        Formula::planted(40, 160, 5).text(),
    ));
    grid.create("PeerOperation", "bad", json!({"selector": {}, "action": "SetLogLevel"}))
        .expect_error("set logLevel");
    begin(&grid, "nobody", json!({"action": "Drain", "names": ["c"]}));
    assert_eq!(await_end(&grid, "nobody")["conditions"][1]["reason"], "PeersFailed");

    b.kill();
    grid.await_status("peer b", |status| status["state"] == "Offline");
    let late = json!({"action": "ClearCache", "names": ["b"], "deadlineSeconds": 2});
    assert_eq!(perform(&grid, "late", late)[0], "Expired");
    begin(&grid, "level", json!({"action": "SetLogLevel", "logLevel": "debug"}));
    let waiting = grid.await_status("peeroperation level", |status| status["succeeded"] == 1);
    assert_eq!(waiting["conditions"][0]["message"], "It waits for 1 of 2 peers. b: It is offline.");
    b = grid.restart_nodelet("b");
    assert_eq!(await_end(&grid, "level")["succeeded"], 2);
    assert_eq!(b.said()[1].matches("carrying out an operation").count(), 1);

    grid.ask("apply -f examples/operation.yaml");
    let report = await_end(&grid, "diagnostics")["results"][1]["output"].to_string();
    assert!(report.contains("b, dedicated, connected") && report.contains("SetLogLevel"), "{report}");
    let cache = grid.scratch().join("a/blobs/v1");
    // While any worker is left on the peer, new files are spared.
    fs::File::create(cache.join("0".repeat(64))).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let is_idle = covey_e2e::process::descendants(a.pid()).is_empty();
    assert_eq!(perform(&grid, "clear", json!({"action": "ClearCache"}))[0], "Succeeded");
    assert!(!cache.join("0".repeat(64)).exists() && (!is_idle || fs::read_dir(cache).unwrap().count() == 0));

    grid.submit("long", &Formula::endless(), json!({}));
    grid.await_job("long", |status| status["peers"] == 2);
    perform(&grid, "drain", json!({"action": "Drain", "names": ["a"]}));
    grid.await_job("long", |status| status["peers"] == 1);
    perform(&grid, "resume", json!({"action": "Resume"}));
    grid.await_job("long", |status| status["peers"] == 2);
    grid.ask("delete satjob long");
    let waiters = json!({"steps": [{"command": ["sleep", "999"], "array": 6, "needs": {"cores": 0}}]});
    grid.create("GridJob", "waiters", waiters).expect(0);
    grid.await_status("gridjob waiters", |status| status["running"] == 6 || status["reason"] == "NoPeerFits");
    for peer in ["peer a", "peer b"] {
        grid.await_status(peer, |status| status["busyThreads"] == 0);
    }
    grid.ask("delete gridjob waiters");

    if grid.get("peer a")["status"]["sandbox"] == "None" {
        return covey_e2e::skip("running a module's script", "this machine has no sandboxes");
    }
    let mut misspelt = script(&[]);
    misspelt["module"]["name"] = "chroe".into();
    begin(&grid, "a-slip", misspelt);
    let code = "#!/bin/sh\nsleep \"$1\"; echo \"$2\"; exit \"$3\"\n";
    grid.create("Module", "chore", json!({"application": true, "code": [{"inline": code}]})).expect(0);
    assert_eq!(perform(&grid, "good", script(&["0", "$(x) *", "0"])), ["Succeeded", "$(x) *"]);
    assert_eq!(perform(&grid, "bad", script(&["0", "no", "3"])), ["Failed", "It ended (exit status: 3): no"]);
    let starts = |log: &str, word: &str| {
        log.lines().filter(|line| line.contains("carrying out") && line.contains(word)).count()
    };
    begin(&grid, "across", script(&["3", "across", "0"]));
    eventually("the script", || (starts(&a.said()[1], "across") == 1).then_some(()));
    grid.kill("control-plane");
    grid.in_folder("up", &["--peers", "0"]).expect(0);
    assert_eq!(await_end(&grid, "across")["results"][0]["output"], "across");
    assert_eq!(starts(&a.said()[1], "across"), 1);

    begin(&grid, "deleted", script(&["999", "deleted", "0"]));
    eventually("the script", || (starts(&a.said()[1], "deleted") == 1).then_some(()));
    grid.ask("delete peeroperation deleted");
    assert_eq!(perform(&grid, "next", script(&["0", "next", "0"]))[1], "next");

    begin(&grid, "cut", script(&["999", "cut", "0"]));
    let uid = grid.get("peeroperation cut")["metadata"]["uid"].take();
    let journal = grid.scratch().join("a/operations.json");
    eventually("the script", || {
        fs::read_to_string(&journal).unwrap().contains(uid.as_str().unwrap()).then_some(())
    });
    a.kill();
    let _a = grid.restart_nodelet("a");
    assert_eq!(
        await_end(&grid, "cut")["results"][0]["output"],
        "The nodelet stopped while it carried this out."
    );
    run(&mut grid.kubectl("wait --for=condition=Failed peeroperation/cut")).expect(0);
}
