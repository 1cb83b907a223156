//! What the last release stored opens in this build, and its unfinished work is finished.
//!
//! `make test-upgrade` has that release store it anew. The other test takes it from `e2e/upgrade/`, where the first
//! puts it if COVEY_WRITE_UPGRADE is set. The keys in that archive are of a grid that existed only for the test.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    path::Path,
    process::Command,
};

use covey_cluster::tools::{Tool, Toolbox};
use covey_e2e::{
    batch::{rows, save_small_formulas},
    covey, etcd, eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, run, signal},
    repository,
};
use etcd_client::GetOptions;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::resume::closed;

const ARCHIVE: &str = "e2e/upgrade/fd51f6e.tar.zst";
/// What Covey keeps in etcd: its resources, its authority and its ledger.
const KEYS: [&str; 3] = ["/registry/covey.grid/", "/registry/secrets/", "/covey/ledger/"];
const STATE: &str = "solve state.cnf --strategy Split --threads 2 --state state";
const BATCH: &str = "solve night --json";
/// The first attempt commits an object with its checkpoint, and waits. The next prints both.
const TASK: &str = r#"
    if [ -e "$COVEY_CHECKPOINT/state" ]; then cat "$COVEY_CHECKPOINT/state"; exec covey space in kept {} '?'; fi
    echo checkpoint-{} > "$COVEY_CHECKPOINT/state"; covey space out kept {} object; covey checkpoint
    echo committed; exec sleep 999"#;

fn finished_formula() -> Formula {
    Formula::planted(40, 160, 5)
}

/// `line` is split at its spaces, and runs in the grid's scratch folder.
fn in_scratch(grid: &Grid, mut command: Command, line: &str) -> Command {
    command
        .args(line.split(' '))
        .current_dir(grid.scratch())
        .env("KUBECONFIG", grid.folder().join("kubeconfig"));
    command.env("XDG_CACHE_HOME", grid.scratch().join("cache"));
    command
}

/// Leaves Kubernetes running, and nothing of Covey.
fn store(program: &Path) -> Grid {
    let grid = Grid::down();
    let old = |line: &str| in_scratch(&grid, Command::new(program), line);
    run(Command::new(program).args(["up", "--peers", "0", "--dir"]).arg(grid.folder())).expect(0);
    let token = run(&mut old("token create")).expect(0).out.trim().to_owned();
    let mut desktop = Running::start(&mut old(&format!(
        "join {token} --name desktop --threads 2 --dedicated --dir desktop"
    )));

    grid.submit("finished", &finished_formula(), json!({}));
    grid.await_reason("finished", "Solved");
    let step = json!({"command": ["sh", "-c", TASK], "array": 2, "checkpoint": true, "space": true, "needs": {"cores": 0}});
    grid.create("GridJob", "sweep", json!({"steps": [step]})).expect(0);
    for task in 1..=2 {
        let logs = || run(&mut old(&format!("logs sweep --task {task}"))).out;
        eventually("a checkpoint", || logs().contains("committed").then_some(()));
    }
    // On a fast machine a job may end before it is caught half done.
    for bits in 15.. {
        grid.submit("half", &Formula::factoring(bits, false), json!({"strategy": "Split"}));
        grid.await_job("half", |status| closed(status) >= 10.0);
        signal(desktop.pid(), Signal::STOP);
        if grid.await_job("half", |status| status["phase"] != "Running")["result"].is_null() {
            break;
        }
        signal(desktop.pid(), Signal::CONT);
        grid.ask("delete satjob half");
    }
    desktop.kill();
    signal(grid.pid("control-plane"), Signal::TERM);
    eventually("the control plane's end", || {
        (!covey_e2e::process::is_alive(grid.pid("control-plane"))).then_some(())
    });

    (15..).find(|bits| {
        fs::remove_dir_all(grid.scratch().join("state")).ok();
        Formula::factoring(*bits, true).save(grid.scratch(), "state.cnf");
        run(&mut old(&format!("{STATE} --timeout 1500ms"))).code == Some(0)
    });
    finished_formula().save(grid.scratch(), "finished.cnf");
    run(&mut old("solve finished.cnf --state finished")).expect(10);
    save_small_formulas(&grid.scratch().join("night"), 4);
    run(&mut old(BATCH)).expect(0);
    grid
}

/// `before` is the share of the job `half` that was closed.
fn finish(grid: &Grid, before: f64) {
    let new = |line: &str| run(&mut in_scratch(grid, covey(&[]), line));
    grid.in_folder("up", &["--peers", "0"]).expect(0);
    finished_formula().assert_model(&new("results finished"));
    // Suspending makes the new control plane write the status.
    grid.patch("satjob half", json!({"suspend": true}));
    assert!(
        before >= 10.0 && closed(&grid.await_job("half", |status| status["phase"] == "Suspended")) >= before
    );
    grid.patch("satjob half", json!({"suspend": false}));
    let _desktop = grid.restart_nodelet("desktop");
    new("results half --wait").expect_unsat();
    assert_eq!(
        new("results sweep --wait").expect(0).out,
        "checkpoint-1\nkept\t1\tobject\ncheckpoint-2\nkept\t2\tobject\n"
    );
    assert_eq!(grid.ask("get peers -o name"), "peer.covey.grid/desktop\n");

    let continued = new(STATE);
    Formula::read(&grid.scratch().join("state.cnf")).unwrap().assert_model(&continued);
    assert!(
        continued.err.contains("Continuing from") && !continued.err.contains("warning"),
        "{continued:#?}"
    );
    let reopened = new("solve finished.cnf --state finished");
    finished_formula().assert_model(&reopened);
    assert_eq!(reopened.err, "");
    // The second run reads what the first has migrated.
    for rows in [BATCH; 2].map(|line| rows(new(line).expect(0))) {
        let found = rows.iter().map(|row| (row["result"].as_str().unwrap(), row["earlier"] == true));
        assert!(found.eq([("SAT", true), ("UNSAT", true)].repeat(2)), "{rows:#?}");
    }
}

#[tokio::main(flavor = "current_thread")]
async fn pack(grid: &Grid) {
    let (mut client, mut stored) = (etcd::client(grid, &etcd::endpoint(grid)).await, BTreeMap::new());
    for prefix in KEYS {
        let found = client.get(prefix, Some(GetOptions::new().with_prefix())).await.unwrap();
        stored
            .extend(found.kvs().iter().map(|it| (it.key_str().unwrap().to_owned(), hex::encode(it.value()))));
    }
    fs::write(grid.scratch().join("etcd.json"), json!(stored).to_string()).unwrap();
    let file = File::create(repository().join(ARCHIVE)).unwrap();
    let mut archive = tar::Builder::new(zstd::Encoder::new(file, 19).unwrap().auto_finish());
    for folder in ["cluster/blobs", "desktop/blobs", "state", "finished", "night", "cache/covey/answers"] {
        archive.append_dir_all(folder, grid.scratch().join(folder)).unwrap();
    }
    let records =
        grid.scratch().join("desktop").read_dir().unwrap().flatten().filter(|it| it.path().is_file());
    let records = records.map(|it| format!("desktop/{}", it.file_name().display()));
    for file in ["etcd.json", "state.cnf", "finished.cnf"].map(String::from).into_iter().chain(records) {
        archive.append_path_with_name(grid.scratch().join(&file), file).unwrap();
    }
    archive.finish().unwrap();
}

/// Puts the archive's content into a grid whose control plane is not running.
#[tokio::main(flavor = "current_thread")]
async fn unpack(grid: &Grid, hub_addresses: Vec<String>) {
    let file = File::open(repository().join(ARCHIVE)).unwrap();
    tar::Archive::new(zstd::Decoder::new(file).unwrap()).unpack(grid.scratch()).unwrap();
    let read =
        |name: &str| serde_json::from_slice::<Value>(&fs::read(grid.scratch().join(name)).unwrap()).unwrap();
    let mut client = etcd::client(grid, &etcd::endpoint(grid)).await;
    for prefix in KEYS {
        client.delete(prefix, Some(etcd_client::DeleteOptions::new().with_prefix())).await.unwrap();
    }
    for (key, value) in read("etcd.json").as_object().unwrap() {
        client.put(key.as_str(), hex::decode(value.as_str().unwrap()).unwrap(), None).await.unwrap();
    }
    // A leader's epoch is a revision of etcd, and must be above the last one's, which its folder of trash is named after.
    let trash = grid.folder().join("blobs/trash").read_dir().unwrap().flatten();
    let epoch = trash.filter_map(|it| it.file_name().to_str()?.parse().ok()).max().unwrap();
    while client.put("/filler", "", None).await.unwrap().header().unwrap().revision() < epoch {}
    // This hub has another port. The old one may be anybody's by now.
    let mut peer = read("desktop/peer.json");
    *peer.get_mut("hubAddresses").unwrap() = json!(hub_addresses);
    fs::write(grid.scratch().join("desktop/peer.json"), peer.to_string()).unwrap();
    fs::remove_file(grid.scratch().join("desktop/hub.json")).ok();
}

fn etcd_version(grid: &Grid) -> String {
    etcd::ask(grid, &etcd::endpoint(grid), async |etcd| etcd.status().await).unwrap().version().into()
}

/// It puts that etcd where this build looks for its own.
fn up_on_the_last_releases_etcd() -> Grid {
    let installed = run(Command::new(repository().join("scripts/setup")).args(["conda", "etcd=3.4.16"]));
    if installed.code != Some(0) {
        covey_e2e::skip_uninstalled("the data of etcd 3.4", installed.err.trim());
        return Grid::up(&["--peers", "0"]);
    }
    let (grid, toolbox) = (Grid::down(), Toolbox::from_environment().unwrap());
    let cache = grid.scratch().join("old/covey/tools/etcd-3.5");
    fs::create_dir_all(&cache).unwrap();
    std::os::unix::fs::symlink(Path::new(installed.out.trim()).join("bin/etcd"), cache.join("etcd")).unwrap();
    let others =
        [Tool::ApiServer, Tool::ControllerManager, Tool::Kubectl].map(|tool| toolbox.find(tool).unwrap());
    let mut up = covey(&["up", "--peers", "0", "--dir"]);
    up.env("PATH", env::join_paths(others.iter().flat_map(|it| it.parent())).unwrap());
    run(up.arg(grid.folder()).env("XDG_CACHE_HOME", grid.scratch().join("old"))).expect(0);
    assert_eq!(etcd_version(&grid), "3.4.16");
    grid
}

#[test]
#[ignore = "`make test-upgrade` builds the release that it needs"]
fn what_the_last_release_stores_is_opened_and_finished() {
    let grid = store(env::var_os("COVEY_LAST_RELEASE").expect("run `make test-upgrade`").as_ref());
    if env::var_os("COVEY_WRITE_UPGRADE").is_some() {
        pack(&grid);
    }
    let before = closed(&grid.get("satjob half")["status"]);
    grid.in_folder("down", &[]).expect(0);
    finish(&grid, before);
}

#[test]
fn what_the_last_release_once_stored_is_opened_and_finished() {
    let grid = up_on_the_last_releases_etcd();
    let hub_addresses = grid.hub_addresses();
    grid.kill("control-plane");
    unpack(&grid, hub_addresses);
    let before = closed(&grid.get("satjob half")["status"]);
    grid.in_folder("down", &[]).expect(0);
    finish(&grid, before);
    assert!(etcd_version(&grid).starts_with("3.5."));
}
