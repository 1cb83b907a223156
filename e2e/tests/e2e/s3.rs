//! Blobs on a real S3 server.

use std::{fs, path::Path, process::Command};

use covey_e2e::{
    eventually,
    formula::Formula,
    forwarder::Forwarder,
    grid::Grid,
    http,
    process::{Running, feed, run},
    repository,
};
use serde_json::json;

/// Returns it with the addresses of its S3 and of its files.
fn seaweed(program: &Path, folder: &Path) -> (Running, String, String) {
    let identity = json!({"name": "covey", "credentials": [{"accessKey": "id", "secretKey": "secret"}], "actions": ["Admin", "Read", "Write", "List"]});
    fs::write(folder.join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
    let ports = ["master", "volume", "filer", "s3"].map(|part| (part, http::free_port()));
    let mut command = Command::new(program);
    command.args(
        "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.config=s3.json -s3.port.iceberg=0".split(' '),
    );
    command
        .args(["-master.volumeSizeLimitMB=64", "-volume.max=30", "-master.telemetry=false"])
        .current_dir(folder);
    for (part, port) in ports {
        command.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={}", port - 10_000)]);
    }
    let (running, [.., files, s3]) =
        (Running::start(&mut command), ports.map(|(_, port)| format!("http://127.0.0.1:{port}")));
    eventually("a bucket", || {
        http::request("POST", &format!("{files}/buckets/grid/"), &[], "").filter(|it| it.0 < 300)
    });
    eventually("S3", || http::request("GET", &s3, &[], ""));
    (running, s3, files)
}

#[test]
fn a_leader_with_an_empty_disk_has_every_blob_and_unneeded_ones_leave_the_bucket() {
    let installed = run(Command::new(repository().join("scripts/setup")).args(["conda", "seaweedfs"]));
    if installed.code != Some(0) {
        return covey_e2e::skip_uninstalled("blobs on S3", installed.err.trim());
    }
    let (grid, folder) = (Grid::up(&[]), tempfile::tempdir().unwrap());
    let (_server, endpoint, files) =
        seaweed(&Path::new(installed.out.trim()).join("bin/weed"), folder.path());
    let link = Forwarder::start("127.0.0.1", endpoint.trim_start_matches("http://").into());
    let endpoint = format!("http://{}", link.address);
    let replica = |cache: &str, secret: &str| {
        let (template, mut command) = (grid.replica_command(), grid.covey(&[]));
        let flags = template.get_args().filter(|flag| !flag.to_string_lossy().contains("blobs="));
        command
            .args(flags)
            .args(["--s3=s3://grid/pre fix", "--keep-blobs=3s", "--blobs", cache])
            .current_dir(grid.folder());
        let keys = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", secret)];
        command.envs(keys).envs([
            ("AWS_ENDPOINT", &*endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("NO_PROXY", "127.0.0.1"),
        ]);
        command
    };
    // A result from before the move, copied as the manual says.
    let old = Formula::planted(30, 100, 1);
    old.assert_model(&feed(&mut grid.covey(&["solve", "-", "--grid", "--name", "old"]), old.text()));
    for blob in fs::read_dir(grid.folder().join("blobs/v1")).unwrap().flatten() {
        let url = format!("{files}/buckets/grid/pre%20fix/v1/{}", blob.file_name().display());
        assert_eq!(http::request("PUT", &url, &[], fs::read(blob.path()).unwrap()).unwrap().0, 201);
    }
    run(&mut replica("first", "wrong")).expect_error("cannot use s3://grid/pre fix");
    let (mut first, address) = grid.add_replica(&mut replica("first", "secret"));
    eventually("the nodelet to hear of it", || {
        fs::read_to_string(grid.folder().join("nodelet-1/hub.json"))
            .ok()
            .filter(|known| known.contains(&address))
    });
    grid.kill("control-plane");
    eventually("a leader", || (grid.hub_addresses() == [address.clone()]).then_some(()));
    let _second = grid.add_replica(&mut replica("second", "secret"));

    old.assert_model(&run(&mut grid.covey(&["results", "old"])));

    // The file takes several parts to upload.
    let (formula, large) =
        (Formula::planted(40, 160, 5), Vec::from_iter((0..24 << 20).map(|at: u32| (at % 251) as u8)));
    formula.assert_model(&feed(&mut grid.covey(&["solve", "-", "--grid", "--name", "done"]), formula.text()));
    fs::write(grid.scratch().join("large"), &large).unwrap();
    let covey = |line: &str| run(grid.covey(&Vec::from_iter(line.split(' '))).current_dir(grid.scratch()));
    grid.patch("peer local-1", json!({"cordoned": true}));
    covey("run --grid --detach --name waits --input large --output copy -- cp large copy").expect(0);
    grid.await_status("gridjob waits", |status| status["reason"] == "PeersCordoned");

    first.kill();
    grid.patch("peer local-1", json!({"cordoned": false}));
    covey("results waits --wait --dir back").expect(0);
    assert!(fs::read(grid.scratch().join("back/copy")).unwrap() == large);
    formula.assert_model(&covey("results done"));

    // An outage in mid-job: the answer waits until it can be stored.
    grid.patch("peer local-1", json!({"cordoned": true}));
    let late = Formula::planted(40, 160, 8);
    grid.submit("late", &late, json!({}));
    grid.await_reason("late", "PeersCordoned");
    link.cut();
    grid.patch("peer local-1", json!({"cordoned": false}));
    let status =
        grid.await_job("late", |status| status["message"].as_str().is_some_and(|it| it.contains("S3")));
    assert!(status["result"].is_null());
    link.restore();
    late.assert_model(&covey("results late --wait"));

    let objects = || {
        let url = format!("{files}/buckets/grid/pre%20fix/v1/");
        http::request("GET", &url, &[("Accept", "application/json")], "")
            .unwrap()
            .1
            .matches("FullPath")
            .count()
    };
    assert!(objects() > 0);
    grid.ask("delete satjob/old satjob/done satjob/late gridjob/waits");
    eventually("an empty bucket", || (objects() == 0).then_some(()));
}
