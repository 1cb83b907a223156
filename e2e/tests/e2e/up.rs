//! `covey up` and `covey down`.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt};

use covey_e2e::{
    formula::Formula,
    grid::Grid,
    process::{descendants, is_alive, run},
};
use serde_json::json;

#[test]
fn state_survives_down_and_no_process_does() {
    let (grid, formula) = (Grid::up(&[]), Formula::planted(40, 160, 6));
    let _desk = grid.join("desk");
    grid.submit("done", &formula, json!({}));
    grid.ask("wait --for=condition=Complete satjob/done --timeout=5m");
    grid.submit("later", &Formula::pigeonhole(5), json!({"suspend": true}));
    grid.submit("long", &Formula::endless(), json!({}));
    grid.await_job("long", |status| status["peers"] == 2);

    let before = grid.record();
    grid.in_folder("up", &[]).expect(0);
    assert_eq!(grid.record(), before);
    let started = ["etcd", "kube-apiserver", "kube-controller-manager", "control-plane", "nodelet-1"]
        .map(|n| grid.pid(n));
    let all = [started.into(), started.map(descendants).concat()].concat();
    grid.in_folder("down", &[]).expect(0);
    assert!(!all.into_iter().any(is_alive));

    grid.in_folder("up", &[]).expect(0);
    formula.assert_model(&run(&mut grid.covey(&["results", "done"])));
    grid.ask("delete satjob long");
    grid.patch("peer local-1", json!({"cordoned": true}));
    grid.patch("satjob later", json!({"suspend": false}));
    run(&mut grid.covey(&["results", "later", "--wait"])).expect_unsat();
    assert_eq!(grid.ask("get peers -o name"), "peer.covey.grid/desk\npeer.covey.grid/local-1\n");
}

#[test]
fn etcd_is_closed_to_other_users() {
    let grid = Grid::up(&["--peers", "0"]);
    assert_eq!(fs::metadata(grid.folder().join("pki")).unwrap().permissions().mode() & 0o077, 0);
    for port in ["etcdPort", "etcdPeerPort"].map(|name| grid.record()[name].take()) {
        let ask = |credentials: &str| {
            let target = format!(
                "--kubeconfig=/dev/null --server=https://127.0.0.1:{port} --insecure-skip-tls-verify"
            );
            run(grid
                .kubectl(&format!("{target} {credentials} get --raw /version"))
                .env("DISABLE_HTTP2", "1")
                .current_dir(grid.folder().join("pki")))
        };
        assert!(
            ask("--client-certificate=etcd-client.crt --client-key=etcd-client.key")
                .out
                .contains("etcdserver")
        );
        ask("--client-certificate=admin.crt --client-key=admin.key").expect(1);
        ask("--token=none").expect(1);
    }
}

#[test]
fn a_failed_start_says_why_and_leaves_nothing_running() {
    let (grid, taken) = (Grid::up(&["--peers", "0"]), TcpListener::bind("127.0.0.1:0").unwrap());
    grid.in_folder("down", &[]).expect(0);
    grid.in_folder("up", &["--listen", &taken.local_addr().unwrap().to_string()])
        .expect_error("Address already in use");
    assert_eq!(grid.record()["processes"], json!([]));
    grid.in_folder("up", &[]).expect(0);
}

#[test]
fn flags_hold_until_they_are_given_anew_or_reset() {
    let grid = Grid::up(&["--peers", "0", "--listen", "127.0.0.2", "--allow-host", "a.test"]);
    let up = |args: &[&str]| {
        let said = grid.in_folder("up", args).expect(0).err.clone();
        (said, grid.process("control-plane")["args"].to_string())
    };
    let (said, flags) = up(&["--keep-blobs", "7s"]);
    assert!(
        said.contains("Local peers: 0. Hub: 127.0.0.2:")
            && flags.contains("a.test")
            && flags.contains("blobs=7")
    );
    let working = grid.pid("control-plane");
    grid.in_folder("up", &["--listen", "192.0.2.99"]).expect_error("an address of this machine");
    assert!(is_alive(working) && said.contains("--allow-host=a.test"));
    let (said, flags) = up(&["--reset-flags", "--peers", "0"]);
    assert!(said.contains("Hub: 127.0.0.1:") && !flags.contains("a.test") && !flags.contains("blobs=7"));
}
