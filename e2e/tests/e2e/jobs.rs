//! `SatJob`s on a real API server, with real nodelets.

use std::fs;

use covey_e2e::{
    eventually,
    formula::Formula,
    grid::Grid,
    http::{self, Page},
    process::{are_connected, feed, is_alive, run, signal, solving_workers},
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::sha256;

fn traded(status: &Value) -> bool {
    ["steals", "lemmasReceived"].iter().all(|total| status["statistics"][total].as_i64() > Some(0))
}

#[test]
fn two_joined_nodelets_solve_the_example_and_trade_directly() {
    let grid = Grid::up(&["--peers", "0"]);
    let (first, second) = (grid.join("first"), grid.join("second"));
    grid.ask("apply -f examples/satjob.yaml");
    eventually("a direct link", || are_connected(first.pid(), second.pid()).then_some(()));
    grid.ask("wait --for=condition=Complete satjob/demo --timeout=5m");

    // Nodelets count only what comes over a link whose other end is the peer's own key.
    let status = &grid.get("satjob demo")["status"];
    assert!(status["result"] == "UNSAT" && traded(status), "{status:#}");
    run(&mut grid.covey(&["results", "satjob/demo"])).expect_unsat();
    let table = grid.ask("get satjobs");
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(words[..7], ["NAME", "PHASE", "RESULT", "PEERS", "PROGRESS", "REASON", "AGE"]);
    assert_eq!(words[7..12], ["demo", "Succeeded", "UNSAT", "2", "100%"]);
    assert!(grid.ask("explain satjob.spec.maxPeers").contains("most peers"));
    eventually("an event", || grid.ask("get events").contains("Solved").then_some(()));
}

#[test]
fn a_job_waits_for_peers_and_grows_and_shrinks_with_them() {
    let grid = Grid::up(&["--peers", "0"]);
    grid.submit("long", &Formula::endless(), json!({"strategy": "Split"}));
    assert!(grid.await_reason("long", "NoPeers").contains("covey join"));
    assert_eq!(run(&mut grid.covey(&["results", "long"])).expect(0).out, "s UNKNOWN\n");

    let _first = grid.join("first");
    grid.await_job("long", |status| status["statistics"]["conflicts"].as_i64() > Some(0));
    let late = grid.join("late");
    grid.await_job("long", |status| status["peers"] == 2 && traded(status));

    let worker = solving_workers(late.pid())[0];
    signal(late.pid(), Signal::KILL);
    eventually("the worker to die with its nodelet", || (!is_alive(worker)).then_some(()));
    grid.await_job("long", |status| status["peers"] == 1);
    grid.ask("wait --for=jsonpath={.status.state}=Offline peer/late --timeout=5m");
    grid.patch("peer first", json!({"cordoned": true}));
    grid.await_reason("long", "PeersCordoned");
}

#[test]
fn suspend_deadline_ttl_and_delete_all_function() {
    let grid = Grid::up(&["--peers", "2"]);
    let workers = || [1, 2].map(|n| solving_workers(grid.pid(&format!("nodelet-{n}")))).concat().len();
    let await_workers = |count| eventually("workers", || (workers() == count).then_some(()));
    grid.submit("one", &Formula::endless(), json!({"maxPeers": 1}));
    grid.submit("two", &Formula::endless(), json!({"maxPeers": 1, "strategy": "Split"}));
    for name in ["one", "two"] {
        grid.await_job(name, |status| status["phase"] == "Running" && status["peers"] == 1);
    }
    await_workers(2);

    grid.patch("satjob one", json!({"suspend": true}));
    grid.ask("wait --for=condition=Suspended satjob/one --timeout=5m");
    await_workers(1);
    grid.ask("delete satjob two");
    await_workers(0);

    grid.patch("satjob one", json!({"suspend": false, "activeDeadlineSeconds": 1}));
    grid.ask("wait --for=condition=Failed satjob/one --timeout=5m");
    assert_eq!(grid.await_job("one", |status| status["reason"] == "DeadlineExceeded")["result"], "UNKNOWN");
    assert_eq!(run(&mut grid.covey(&["results", "one", "--wait"])).expect(0).out, "s UNKNOWN\n");
    await_workers(0);
    grid.patch("satjob one", json!({"activeDeadlineSeconds": 3600}));
    await_workers(1);

    // The same name is another job.
    grid.ask("delete satjob one");
    grid.submit("one", &Formula::pigeonhole(3), json!({}));
    run(&mut grid.covey(&["results", "one", "--wait"])).expect_unsat();
    await_workers(0);
    grid.patch("satjob one", json!({"ttlSecondsAfterFinished": 1}));
    eventually("the job to expire", || grid.ask("get satjobs").is_empty().then_some(()));
}

#[test]
fn formulas_come_from_every_source() {
    let formula = Formula::planted(60, 240, 3);
    let archive = liblzma::encode_all(formula.text().as_bytes(), 1).unwrap();
    let forbidden = http::serve([("/f".into(), Page::File(archive.clone()))].into());
    let pages = [
        ("/f", Page::File(archive.clone())),
        ("/moved", Page::Redirect("/f".into())),
        ("/away", Page::Redirect(format!("http://{forbidden}/f"))),
    ];
    let allowed = http::serve(pages.map(|(path, page)| (path.into(), page)).into());
    let grid = Grid::up(&["--allow-host", &allowed]);
    let result = |name| run(&mut grid.covey(&["results", name, "--wait"]));
    let from = |name, source| grid.create_job(name, json!({"formula": source}));

    let url =
        |host: &str, path, content| json!({"url": format!("http://{host}{path}"), "sha256": sha256(content)});
    from("url", url(&allowed, "/moved", &archive)).expect(0);
    formula.assert_model(&result("url"));
    for (name, source, cause) in [
        ("tampered", url(&allowed, "/f", b"other"), "SHA-256"),
        ("missing", url(&allowed, "/none", &archive), "404"),
        ("forbidden", url(&forbidden, "/f", &archive), "--allow-host"),
        ("redirected", url(&allowed, "/away", &archive), "--allow-host"),
        (
            "bad",
            json!({"inline": "p cnf 1 2\n1 0\n"}),
            "line 1: the header declares 2 clauses, but the file has 1",
        ),
    ] {
        from(name, source).expect(0);
        result(name).expect_error(cause);
    }

    from("map", json!({"configMap": {"name": "formulas", "key": "f.xz"}})).expect(0);
    grid.await_reason("map", "WaitingForConfigMap");
    feed(&mut grid.kubectl("create configmap formulas --from-file=f.xz=/dev/stdin"), &archive).expect(0);
    formula.assert_model(&result("map"));

    // Larger than any Kubernetes object, and than one gRPC message.
    let large = Formula::planted(200_000, 300_000, 4);
    let file = large.save(grid.scratch(), "Large 式 formula.cnf");
    assert!(fs::metadata(&file).unwrap().len() > 5 << 20);
    large.assert_model(&run(grid.covey(&["solve", "--grid"]).arg(file)));

    from("none", json!({})).expect_error("exactly one of");
    from("both", json!({"inline": "", "blob": format!("blake3:{}", "0".repeat(64))}))
        .expect_error("exactly one of");
    from("unchecked", json!({"url": "http://127.0.0.1/f"})).expect_error("sha256");
    let change = r#"patch satjob bad --type merge -p {"spec":{"formula":{"inline":""}}}"#;
    run(&mut grid.kubectl(change)).expect_error("cannot be changed");
    grid.submit("elsewhere", &formula, json!({"peerGroup": "lab"}));
    grid.await_reason("elsewhere", "PeerGroupNotFound");

    let manifest = "\u{feff}apiVersion: covey.grid/v1\nkind: SatJob\nmetadata: {name: windows}\n\
        spec:\n  formula:\n    inline: |\n      p cnf 2 2\n      1 2 0\n      -1 0\n";
    let saved: Vec<_> = manifest.replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(grid.scratch().join("My Job.yaml"), saved).unwrap();
    run(grid.kubectl("apply -f").arg("My Job.yaml").current_dir(grid.scratch())).expect(0);
    assert_eq!(result("windows").expect(10).answer(), "c model checked\ns SATISFIABLE\nv -1 2 0\n");
}

#[test]
fn namespaces_share_first_then_priority_then_age() {
    let grid = Grid::up(&["--peers", "0"]);
    let _nodelets = ["a", "b"].map(|name| grid.join(name));
    let await_peers = |job: &str, peers: u64| grid.await_job(job, |status| status["peers"] == peers);
    grid.submit("old", &Formula::endless(), json!({}));
    await_peers("old", 2);
    grid.submit("urgent", &Formula::endless(), json!({"priority": 5}));
    await_peers("urgent", 2);
    grid.await_reason("old", "PeersBusy");

    grid.ask("create namespace team");
    feed(
        &mut grid.covey(&["solve", "--grid", "--detach", "-n", "team", "--name", "guest"]),
        Formula::endless().text(),
    )
    .expect(0);
    await_peers("guest -n team", 1);
    await_peers("urgent", 1);
    grid.submit("young", &Formula::endless(), json!({}));
    grid.ask("delete satjob urgent");
    await_peers("old", 1);
    grid.await_reason("young", "PeersBusy");
}

#[test]
fn a_deleted_peer_loses_its_links_even_if_it_does_not_stop() {
    let grid = Grid::up(&["--peers", "0"]);
    let (stays, goes) = (grid.join("stays"), grid.join("goes"));
    grid.submit("long", &Formula::endless(), json!({}));
    eventually("a direct link", || are_connected(stays.pid(), goes.pid()).then_some(()));
    signal(goes.pid(), Signal::STOP);
    grid.ask("delete peer goes");
    grid.await_job("long", |status| status["peers"] == 1);
    eventually("the link to close", || (!are_connected(stays.pid(), goes.pid())).then_some(()));
    signal(goes.pid(), Signal::CONT);
    goes.wait().expect_error("Peer was deleted");
}
