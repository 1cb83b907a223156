//! Defaults that keep a machine, its owner and a grid's other users safe.

use std::{net::TcpListener, process::Command};

use covey_e2e::{
    built,
    desk::{ALWAYS, Desk},
    eventually,
    formula::Formula,
    grid::Grid,
    process::{feed, run},
    skip,
};
use serde_json::{Value, json};

use super::{Folder, cases, on_one_grid, says};

#[test]
fn without_a_grid_the_threads_fit_the_memory() {
    let (folder, formula) = (Folder::with(&[]), Formula::planted(400_000, 800_000, 1));
    folder.write("f.cnf", formula.text());
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -v 1500000; exec "$0" solve --threads 16 "$1""#]);
    formula.assert_model(&run(limited.arg(built("covey")).arg(folder.path("f.cnf"))));
}

#[test]
fn a_grid_that_is_out_of_reach_is_an_error_and_no_answer() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", silent.local_addr().unwrap())}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    let folder = Folder::with(&[("config", &config.to_string()), ("f.cnf", "p cnf 1 1\n1 0\n")]);
    let lines = ["solve f.cnf --grid --detach", "solve f.cnf --grid", "results job --wait"];
    let started = lines.map(|line| folder.command(&format!("{line} --timeout 0.1 --kubeconfig config")));
    for running in started.map(|mut command| covey_e2e::process::Running::start(&mut command)) {
        running.wait().expect_error("cannot reach Kubernetes");
    }
}

#[test]
fn on_a_grid() {
    on_one_grid(cases![
        a_desktop_that_cannot_see_its_owner_pauses,
        an_emptied_config_drops_no_hours,
        naming_a_config_map_takes_the_right_to_read_it,
        running_a_module_takes_a_right_in_its_namespace,
        a_job_names_the_peer_that_it_waits_for,
        a_proof_stops_at_its_quota,
    ]);
}

fn a_desktop_that_cannot_see_its_owner_pauses(grid: &Grid) {
    let config = "onlyOnMains = false\nsignals = [\"logind\"]";
    let desk = Desk::join(grid, "blind", config, &[], &["DBUS_SYSTEM_BUS_ADDRESS=unix:path=/nonexistent"]);
    if desk.peer["reason"] == "NoSandbox" {
        return skip("a desktop's signals", "it needs a kernel that lets a user make namespaces");
    }
    assert!(says(&grid.await_status("peer blind", |status| status["reason"] == "NoSignal"), "logind"));
}

fn an_emptied_config_drops_no_hours(grid: &Grid) {
    let day = run(Command::new("date").args(["-d", "3 days", "+%a"]).env("LC_ALL", "C")).out;
    let desk = Desk::join(grid, "emptied", &format!("{ALWAYS}hours = [{:?}]", day.trim()), &[], &[]);
    if desk.peer["reason"] == "NoSandbox" {
        return skip("an emptied config", "it needs a kernel that lets a user make namespaces");
    }
    desk.configure("");
    let status = grid.await_status("peer emptied", |status| status["reason"] != "OutsideHours");
    assert!(status["reason"] == "BadConfig" && says(&status, "no settings"), "{status:#}");
}

fn a_proof_stops_at_its_quota(grid: &Grid) {
    grid.kill("control-plane");
    grid.in_folder("up", &["--peers", "0", "--proof-quota", "1Ki"]).expect(0);
    let _nodelet = grid.join("prover");
    grid.submit("proof", &Formula::endless(), json!({"proof": true}));
    assert!(grid.await_reason("proof", "ProofQuotaReached").contains("--proof-quota"));
}

/// Waits until the request is refused, since the API server takes up a new policy only after a while.
fn await_refusal<'a>(
    grid: &'a Grid,
    user: &str,
    kind: &str,
    spec: &Value,
    cause: &str,
) -> impl Fn() -> bool + use<'a> {
    let object =
        json!({"apiVersion": "covey.grid/v1", "kind": kind, "metadata": {"name": "x"}, "spec": spec});
    let line = format!("create --dry-run=server --as {user} -f -");
    let create = move || feed(&mut grid.kubectl(&line), object.to_string());
    eventually(cause, || create().err.contains(cause).then_some(()));
    move || create().code == Some(0)
}

fn naming_a_config_map_takes_the_right_to_read_it(grid: &Grid) {
    grid.ask("create rolebinding submit --clusterrole=covey-submitter --user=submitter");
    let source = json!({"configMap": {"name": "private", "key": "k"}});
    let file = json!({"name": "f", "configMap": source["configMap"]});
    let gridjob = json!({"files": [{"name": "g", "inline": ""}, file], "steps": [{"command": ["true"]}]});
    let retries = [
        ("SatJob", json!({"formula": source})),
        ("SatJob", json!({"formula": {"inline": "x"}, "cubes": source})),
        ("GridJob", gridjob),
    ];
    let retries = retries
        .each_ref()
        .map(|(kind, spec)| await_refusal(grid, "submitter", kind, spec, "this names (private)"));
    grid.ask("create role read --verb=get --resource=configmaps --resource-name=private");
    grid.ask("create rolebinding read --role=read --user=submitter");
    eventually("the right", || retries.iter().all(|retry| retry()).then_some(()));
}

fn running_a_module_takes_a_right_in_its_namespace(grid: &Grid) {
    grid.ask("create clusterrolebinding operate --clusterrole=covey-operator --user=operator");
    let spec =
        json!({"action": "RunModule", "selector": {}, "module": {"namespace": "default", "name": "m"}});
    let retry = await_refusal(grid, "operator", "PeerOperation", &spec, "in the namespace default");
    grid.ask("create rolebinding provide --clusterrole=covey-provider --user=operator");
    eventually("the right", || retry().then_some(()));
}

fn a_job_names_the_peer_that_it_waits_for(grid: &Grid) {
    let _nodelets = ["plain", "lab"].map(|name| grid.join(name));
    grid.ask("label peer lab room=lab");
    grid.patch("peer lab", json!({"cordoned": true}));
    grid.await_status("peer lab", |status| status["state"] == "Cordoned");
    let step = json!({"command": ["true"], "needs": {"labels": {"room": "lab"}}});
    grid.create("GridJob", "picky", json!({"steps": [step]})).expect(0);
    let status = grid.await_status("gridjob picky", |status| says(status, "lab"));
    assert!(says(&status, "cordoned"), "{status:#}");
}
