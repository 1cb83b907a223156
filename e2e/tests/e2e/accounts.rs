//! Shares, and the accounts of who has used what.

use std::{path::PathBuf, process::Command};

use covey_e2e::{
    accounts::usage,
    covey,
    desk::{ALWAYS, Desk},
    eventually,
    grid::Grid,
    process::{feed, run},
};
use serde_json::{Value, json};

use crate::run::columns;

struct User(PathBuf);

impl User {
    fn new(grid: &Grid, namespace: &str, name: &str) -> Self {
        grid.ask(&format!("-n {namespace} create serviceaccount {name}"));
        grid.ask(&format!("-n {namespace} create rolebinding {name} --clusterrole=covey-submitter --serviceaccount={namespace}:{name}"));
        Self(grid.account(namespace, name))
    }

    /// `line` is split at its spaces.
    fn covey(&self, line: &str) -> Command {
        let mut command = covey(&Vec::from_iter(line.split(' ')));
        command.env("KUBECONFIG", &self.0);
        command
    }

    fn submit(&self, name: &str, rest: &str) {
        let line = format!("run --grid --detach --name {name} {rest}");
        eventually("the user's rights", || (run(&mut self.covey(&line)).code == Some(0)).then_some(()));
    }
}

#[test]
fn users_share_by_weights_caps_and_ownership_and_see_their_own_use() {
    let grid = Grid::up(&["--peers", "0"]);
    let mut desk = Desk::join(&grid, "desk", ALWAYS, &["--threads", "8", "--dedicated"], &[]);
    if desk.peer["sandbox"] == "None" {
        return covey_e2e::skip("commands on a grid", "this machine has no sandboxes");
    }
    ["a", "b"].iter().for_each(|name| _ = grid.ask(&format!("create namespace {name}")));
    let [ann, bob, eve] = [("a", "ann"), ("a", "bob"), ("b", "eve")].map(|it| User::new(&grid, it.0, it.1));
    let status = grid.status_reader();
    let await_running = |expected: &[(&str, i64)]| {
        let runs = |(job, count): &(&str, i64)| {
            status(&format!("gridjob {job}")).is_some_and(|it| it["running"] == *count)
        };
        eventually(&format!("{expected:?}"), || expected.iter().all(runs).then_some(()));
    };
    let says = |job: &str, text: &str| {
        grid.await_status(&format!("gridjob {job}"), |it| {
            it["message"].as_str().is_some_and(|it| it.contains(text))
        })
    };

    grid.patch("peergroup default", json!({"shares": {"a": {"weight": 3}}}));
    for (user, name) in [(&ann, "ann"), (&bob, "bob"), (&eve, "eve")] {
        user.submit(name, "--array 99999 sleep 0.5");
    }
    await_running(&[("ann -n a", 3), ("bob -n a", 3), ("eve -n b", 2)]);
    the_submitter_is_the_api_servers_word(&grid, &ann);

    for line in ["-n a delete gridjobs --all", "-n b delete gridjobs --all"] {
        grid.ask(line);
    }
    grid.patch("peergroup default", json!({"shares": {"b": {"maxCores": 5}}}));
    eve.submit("long", "--array 99 sleep 999");
    await_running(&[("long -n b", 5)]);
    eve.submit("second", "sleep 999");
    says(
        "second -n b",
        "is first in the queue of the peer group \"default\". Its namespace has reached its maxCores",
    );

    grid.ask("-n b delete gridjob second");
    ann.submit("wide", "--cores 6 sleep 999");
    says("wide -n a", "Other namespaces have");
    grid.create("PeerGroup", "bought", json!({"selector": {}, "owners": ["a"], "reclaimAfterSeconds": 1}))
        .expect(0);
    await_running(&[("wide -n a", 1), ("long -n b", 2)]);
    let before =
        eventually("the loss", || usage(&mut eve.covey("usage")).remove("b").filter(|it| it[2] > 3.0));
    assert!(before[0] > before[2], "{before:?}");

    assert_eq!(
        Vec::from_iter(usage(&mut eve.covey("usage --by user")).into_keys()),
        ["system:serviceaccount:b:eve"]
    );
    run(&mut eve.covey("usage -n a")).expect_error("forbidden");
    assert_eq!(Vec::from_iter(usage(&mut grid.covey(&["usage", "--since", "1h"])).into_keys()), ["a", "b"]);
    assert!(usage(&mut grid.covey(&["usage", "--until", "2001-01-01"])).is_empty());
    assert!(grid.ask("get usages -A").contains("covey-system"));
    for line in ["-n a delete gridjobs --all", "-n b delete gridjobs --all"] {
        grid.ask(line);
    }
    use_is_counted_once_through_a_failover_and_outlives_its_job(&grid, &mut desk);
}

fn the_submitter_is_the_api_servers_word(grid: &Grid, ann: &User) {
    let kubectl = |line: &str| {
        let mut command = grid.kubectl(line);
        command.env("KUBECONFIG", &ann.0);
        command
    };
    let metadata = json!({"name": "forged", "annotations": {"covey.grid/submitter": "bob"}});
    let job = json!({"apiVersion": "covey.grid/v1", "kind": "GridJob", "metadata": metadata, "spec": {"suspend": true, "steps": [{"command": ["true"]}]}});
    feed(&mut kubectl("create -f -"), job.to_string()).expect(0);
    for line in [
        "annotate gridjob forged --overwrite covey.grid/submitter=bob",
        "annotate gridjob forged covey.grid/submitter-",
    ] {
        run(&mut kubectl(line));
        let job: Value = grid.get("gridjob forged -n a");
        assert_eq!(job["metadata"]["annotations"]["covey.grid/submitter"], "system:serviceaccount:a:ann");
    }
}

fn use_is_counted_once_through_a_failover_and_outlives_its_job(grid: &Grid, desk: &mut Desk) {
    let (_replica, _) = grid.add_replica(&mut grid.replica_command());
    run(&mut grid.covey(&[
        "run", "--grid", "--detach", "--name", "own", "--cores", "2", "--array", "40", "sleep", "1",
    ]))
    .expect(0);
    let succeeded = |least| grid.await_status("gridjob own", |it| it["succeeded"].as_i64() >= Some(least));
    succeeded(4);
    grid.kill("control-plane");
    succeeded(24);
    desk.nodelet.kill();
    desk.nodelet = grid.restart_nodelet("desk");
    let table = run(&mut grid.covey(&["results", "own", "--wait", "--csv"])).expect(0).out.clone();
    let own =
        2.0 * columns(&table, &["wall_seconds"]).iter().map(|it| it.parse::<f64>().unwrap()).sum::<f64>();
    grid.ask("delete gridjob own");
    let [all, _, lost] = usage(&mut grid.covey(&["usage"]))["default"];
    // A task that had just ended when its peer was killed runs again, and counts as it ran.
    assert!((0.99 * own..own + 8.5).contains(&(all - lost)), "{all} less {lost}, against {own}");
}
