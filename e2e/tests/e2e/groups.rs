//! `PeerGroup`s, `Topology`s and `Aggregation`s on a real API server.

use covey_e2e::{
    eventually,
    formula::Formula,
    grid::Grid,
    process::{run, solving_workers},
};
use serde_json::{Value, json};

fn reason(status: &Value) -> &Value {
    &status["conditions"][0]["reason"]
}

#[test]
fn a_job_stays_in_its_group_which_follows_labels_namespaces_and_topologies() {
    let grid = Grid::up(&["--peers", "0"]);
    let nodelets = ["a", "b", "c"].map(|name| grid.join(name));
    let await_workers = |expected| {
        eventually("workers", || {
            (nodelets.each_ref().map(|it| solving_workers(it.pid()).len()) == expected).then_some(())
        })
    };
    grid.ask("apply -f examples/groups.yaml");
    grid.await_status("peergroup office", |status| reason(status) == "NoPeers");
    grid.ask("label peer a b site=office");
    grid.submit("long", &Formula::endless(), json!({"peerGroup": "office"}));
    grid.await_job("long", |status| status["statistics"]["lemmasReceived"].as_i64() > Some(0));
    await_workers([1, 1, 0]);
    assert!(
        grid.scratch().join("c/blobs/v1").read_dir().unwrap().flatten().all(|entry| !entry.path().is_file())
    );
    grid.await_status("peergroup office", |it| {
        it["connectedPeers"] == 2 && it["segments"] == 1 && it["topologyType"] == "Ring"
    });
    grid.await_status("peergroup default", |status| status["connectedPeers"] == 3);

    let worker = solving_workers(nodelets[0].pid());
    grid.patch(
        "topology ring",
        json!({"type": "Composite", "parts": [{"type": "Chord"}, {"type": "Tree", "viewSize": 4}]}),
    );
    grid.await_status("peergroup office", |status| status["topologyType"] == "Composite");
    grid.ask("label peer b site-");
    grid.ask("label peer c site=office");
    await_workers([1, 0, 1]);
    assert_eq!(solving_workers(nodelets[0].pid()), worker);

    grid.patch("peergroup office", json!({"namespaces": ["team"], "topology": "missing"}));
    assert!(grid.await_reason("long", "NamespaceNotAllowed").contains("office"));
    grid.await_status("peergroup office", |status| reason(status) == "TopologyNotFound");
    await_workers([0; 3]);
    grid.ask("delete peergroup office");
    grid.await_reason("long", "PeerGroupNotFound");

    for (kind, spec, cause) in [
        ("Topology", json!({"type": "Star"}), "supported values"),
        ("Topology", json!({"type": "Ring", "viewSize": 4}), "only Tree and Random"),
        ("Topology", json!({"type": "Composite"}), "go together"),
        ("Aggregation", json!({"sensor": "heat", "function": "Max"}), "the sensors are"),
        ("PeerGroup", json!({}), "selector"),
    ] {
        grid.create(kind, "bad", spec).expect_error(cause);
    }
    grid.patch("topology ring", json!({"type": "Blind", "parts": null}));
    grid.patch("peergroup default", json!({"topology": "ring"}));
    grid.await_status("peergroup default", |status| status["topologyType"] == "Blind");
    grid.submit("blind", &Formula::factoring(14, false), json!({"strategy": "Split"}));
    run(&mut grid.covey(&["results", "blind", "--wait"])).expect_unsat();
}

#[test]
fn sensors_are_reduced_by_both_methods_and_the_trees_heal() {
    let grid = Grid::up(&["--peers", "0"]);
    // More peers than the hub takes as children, so that some report to others.
    let token = grid.token(&[]);
    let join = |threads: usize| {
        let mut command =
            covey_e2e::covey(&["join", &token, "--dedicated", "--threads", &threads.to_string(), "--dir"]);
        covey_e2e::process::Running::start(command.arg(grid.scratch().join(threads.to_string())))
    };
    let mut nodelets: Vec<_> = (1..=12).map(join).collect();
    let functions = ["Sum", "Min", "Max", "Mean", "Count"];
    let cases = ["ID", "Competition"].map(|method| functions.map(|function| (method, function))).concat();
    let name = |(method, function)| format!("{method}-{function}").to_lowercase();
    for case @ (method, function) in cases.clone() {
        let spec = json!({"sensor": "threads", "function": function, "method": method, "periodSeconds": 1});
        grid.create("Aggregation", &name(case), spec).expect(0);
    }
    let await_values = |values: [f64; 5]| {
        for (case, value) in cases.iter().zip(values.iter().cycle()) {
            grid.await_status(&format!("aggregation {}", name(*case)), |status| {
                status["value"].as_f64() == Some(*value)
            });
        }
    };
    await_values([78.0, 1.0, 12.0, 6.5, 12.0]);
    let row = grid.ask("get aggregation id-mean --no-headers");
    assert_eq!(
        row.split_whitespace().take(6).collect::<Vec<_>>(),
        ["id-mean", "default", "threads", "Mean", "6.5", "12"]
    );
    // Those with the most threads are the upper nodes.
    nodelets.truncate(10);
    await_values([55.0, 1.0, 10.0, 5.5, 10.0]);

    nodelets.truncate(1);
    await_values([1.0; 5]);
    let script = "covey aggregation id-sum; covey aggregation other || echo $?";
    assert_eq!(
        run(&mut grid.covey(&["run", "--grid", "--space", "sh", "-c", script])).expect(0).out,
        "1\n3\n"
    );
    assert!(grid.get("peers")["items"][0]["status"]["speed"].as_i64() > Some(0));
    grid.create("Aggregation", "speed", json!({"sensor": "sat/conflictsPerSecond", "function": "Sum"}))
        .expect(0);
    grid.await_status("aggregation speed", |status| reason(status) == "NoReadings");
    grid.submit("long", &Formula::endless(), json!({}));
    grid.await_status("aggregation speed", |status| status["value"].as_f64() > Some(0.0));
}

#[test]
fn peers_find_each_task_a_peer_that_fits_within_the_licences() {
    let grid = Grid::up(&["--peers", "0"]);
    let token = grid.token(&[]);
    grid.ask("apply -f examples/can.yaml");
    let nodelets = [("a", "1"), ("b", "1"), ("c", "1"), ("d", "2"), ("e", "4")].map(|(name, threads)| {
        let mut command =
            covey_e2e::covey(&["join", &token, "--name", name, "--dedicated", "--threads", threads, "--dir"]);
        covey_e2e::process::Running::start(
            command.arg(grid.scratch().join(name)).env("COVEY_LOG", "covey_nodelet=debug"),
        )
    });
    grid.await_status("peergroup lab", |status| {
        status["connectedPeers"] == 5 && status["topologyType"] == "CAN"
    });
    grid.ask("label peer b special=yes");
    grid.patch("peergroup lab", json!({"licences": {"tool": 1}}));
    let peers_of = |name: &str, flags: &str, script: &str| {
        let mut command = grid.covey(&["run", "--grid", "--peer-group", "lab", "--name", name]);
        run(command.args(flags.split(' ')).args(["--", "sh", "-c", script])).expect(0);
        let mut peers =
            crate::run::columns(&run(&mut grid.covey(&["results", name, "--csv"])).out, &["peer"]);
        peers.sort();
        peers.dedup();
        peers.concat()
    };
    assert_eq!(peers_of("wide", "--array 3 --cores 3", "true"), "e");
    assert_eq!(peers_of("picky", "--array 3 --label special=yes", "true"), "b");
    assert!(peers_of("many", "--array 30", "sleep 0.5").len() > 1);
    let command = ["sh", "-c", "date +%s%N; sleep 0.3; date +%s%N"];
    let step = json!({"command": command, "array": 4, "needs": {"licences": {"tool": 1}}});
    grid.create("GridJob", "licensed", json!({"peerGroup": "lab", "steps": [step]})).expect(0);
    let out = run(&mut grid.covey(&["results", "licensed", "--wait"])).expect(0).out.clone();
    let mut spans = Vec::from_iter(out.lines()).as_chunks::<2>().0.to_vec();
    spans.sort();
    assert!(spans.len() == 4 && spans.as_flattened().is_sorted(), "{spans:?}");

    let logs = nodelets.map(|nodelet| nodelet.said()[1].clone()).concat();
    assert!(
        logs.lines().any(|line| line.contains("a request has ended") && !line.contains("hops=0")),
        "{logs}"
    );
}
