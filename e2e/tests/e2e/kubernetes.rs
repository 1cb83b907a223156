//! An API server that falls silent, credentials that run out, requests that are sent twice, and IPv6.

use std::{fs, time::UNIX_EPOCH};

use covey_e2e::{
    eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, run, signal},
};
use covey_link::{Identity, Tcp, Token};
use covey_proto::v1::{self, from_peer::Body, hub_client::HubClient};
use futures::{StreamExt, future::join_all, stream};
use rustix::process::Signal;
use serde_json::json;

#[test]
fn waiting_commands_report_a_silent_api_server_and_renew_their_certificates() {
    let (grid, formula) = (Grid::up(&["--peers", "0"]), Formula::planted(40, 160, 2));
    formula.save(grid.scratch(), "f.cnf");
    let start =
        |line: &str| Running::start(grid.covey(&Vec::from_iter(line.split(' '))).current_dir(grid.scratch()));
    let waiting = ["solve f.cnf --grid --name a", "run --grid --name b -- echo done"].map(start);
    grid.await_reason("a", "NoPeers");
    grid.await_status("gridjob b", |status| status["reason"] == "NoPeers");

    // The plugin gives whichever certificate is in the file, for two seconds.
    let issue = |name: &str| {
        let read = |end| json!(fs::read_to_string(grid.folder().join(format!("pki/{name}.{end}"))).unwrap());
        let fields = format!(r#""clientCertificateData": {}, "clientKeyData": {}"#, read("crt"), read("key"));
        covey_store::folder::write_private(&grid.scratch().join("issued"), fields.as_bytes()).unwrap();
    };
    let version = "client.authentication.k8s.io/v1";
    let script = format!(
        r#"printf '{{"apiVersion": "{version}", "kind": "ExecCredential", "status": {{%s, "expirationTimestamp": "%s"}}}}' \
           "$(cat issued)" "$(date -u -d '2 seconds' +%FT%TZ)""#
    );
    let plugin =
        json!({"apiVersion": version, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"});
    issue("admin");
    let mut results = grid.covey(&["results", "a", "--wait"]);
    results.env("KUBECONFIG", grid.kubeconfig("plugin", "default", json!({"exec": plugin})));
    let renewing = Running::start(results.current_dir(grid.scratch()));
    eventually("a wait", || renewing.said()[1].contains("peer").then_some(()));
    issue("etcd-client");
    renewing.wait().expect_error("Unauthorized");

    signal(grid.pid("kube-apiserver"), Signal::STOP);
    let silence = format!("127.0.0.1:{} has not answered", grid.record()["apiPort"]);
    eventually("both to say so", || waiting.iter().all(|it| it.said()[1].contains(&silence)).then_some(()));
    signal(grid.pid("kube-apiserver"), Signal::CONT);
    let (_desk, [solve, commands]) = (grid.join("desk"), waiting);
    formula.assert_model(&solve.wait());
    assert_eq!(commands.wait().expect(0).out, "done\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn repeated_enrolments_make_one_peer_and_its_wrong_clock_is_shown() {
    let grid = Grid::up(&["--peers", "0"]);
    let (token, identity): (Token, _) = (grid.token(&[]).parse().unwrap(), Identity::generate().unwrap());
    let link = covey_link::dial_hub(&Tcp, &token.addresses, &identity, token.pin, covey_link::PATIENT).await;
    let mut hub = HubClient::new(link.unwrap().channel);
    let request = v1::EnrolRequest { token_id: token.id, token_secret: token.secret, name: "desk".into() };
    let enrol = async |_| hub.clone().enrol(request.clone()).await.unwrap().into_inner().name;
    assert_eq!(join_all((0..6).map(enrol)).await, ["desk"; 6]);
    assert_eq!(grid.ask("get peers -o name"), "peer.covey.grid/desk\n");

    const SKEW: u64 = 400 * 24 * 3600;
    let clock = || UNIX_EPOCH.elapsed().unwrap().as_secs() - SKEW;
    let protocol = *covey_proto::PROTOCOLS.end();
    let hello = v1::Hello { protocol, version: "0.0.9".into(), unix_seconds: clock(), ..Default::default() };
    let heartbeats = stream::repeat(()).then(move |()| async move {
        tokio::time::sleep(covey_core::tracker::HEARTBEAT).await;
        Body::Heartbeat(v1::Heartbeat { unix_seconds: clock(), ..Default::default() })
    });
    let messages = stream::iter([Body::Hello(hello.into())]).chain(heartbeats);
    let messages = messages.map(|body| v1::FromPeer { body: Some(body), scope: String::new() });
    tokio::spawn(hub.session(messages).await.unwrap().into_inner().count());
    let status = grid.await_status("peer desk", |status| status["state"] == "Ready");
    assert!(status["clockSkewSeconds"].as_i64().unwrap().abs_diff(-(SKEW as i64)) <= 30, "{status:#}");
    let report =
        run(&mut grid.covey(&["doctor"])).expect(0).out.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(report.contains("desk (0.0.9)") && report.contains("desk (400 days behind)"), "{report}");
}

/// The flags are those of the chart, on a node whose address is of IPv6.
#[test]
fn a_peer_joins_a_hub_that_has_only_an_ipv6_address() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return covey_e2e::skip("IPv6", "this machine has no IPv6 on loopback");
    }
    let (grid, port) = (Grid::up(&["--peers", "0"]), covey_e2e::http::free_port());
    grid.kill("control-plane");
    let (template, mut command) = (grid.replica_command(), grid.covey(&[]));
    command.args(template.get_args().filter(|flag| !flag.to_string_lossy().starts_with("--listen")));
    command.args([format!("--listen=:{port}"), format!("--advertise=::1:{port}")]).current_dir(grid.folder());
    let _replica = Running::start(&mut command);
    eventually("the address", || (grid.hub_addresses() == [format!("[::1]:{port}")]).then_some(()));
    let _desk = grid.join("desk");
    assert_eq!(run(&mut grid.covey(&["run", "--grid", "--", "echo", "six"])).expect(0).out, "six\n");
}
