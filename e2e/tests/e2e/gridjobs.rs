//! `GridJob`s on a real grid.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use covey_e2e::{
    built, eventually,
    grid::Grid,
    process::{Ran, Running, feed, run, signal},
    repository,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::run::columns;

/// `flags` is split at its spaces.
fn covey(grid: &Grid, flags: &str, words: &[&str]) -> Ran {
    run(grid.covey(&[]).args(flags.split(' ')).args(words).current_dir(grid.scratch()))
}

fn await_job(grid: &Grid, name: &str, test: impl Fn(&Value) -> bool) -> Value {
    grid.await_status(&format!("gridjob {name}"), test)
}

fn await_log(grid: &Grid, name: &str, text: &str) {
    eventually(text, || covey(grid, &format!("logs {name}"), &[]).out.contains(text).then_some(()));
}

#[test]
fn files_go_out_once_and_outputs_come_back() {
    let grid = Grid::up(&["--peers", "2"]);
    fs::create_dir_all(grid.scratch().join("in put/empty")).unwrap();
    fs::write(grid.scratch().join("in put/large"), vec![7; 3 << 20]).unwrap();
    let hidden = grid.folder().join("kubeconfig");
    let script =
        &format!("test -d in*/empty && ! test -e {hidden:?} && cp in*/large copy && echo ${{WORD}}{{}}");
    let ran = || {
        covey(
            &grid,
            "run --grid -k --array 2 --env WORD=hi --output copy --dir back --input",
            &["in put", "--", "sh", "-c", script],
        )
    };
    assert_eq!(ran().expect(0).out, "hi1\nhi2\n");
    assert!(fs::read(grid.scratch().join("back/copy/2")).unwrap() == vec![7; 3 << 20]);

    // A blob that is sent again gets a new file.
    let inode = || {
        let blob = grid.folder().join("blobs/v1").join(blake3::hash(&vec![7; 3 << 20]).to_hex().as_str());
        std::os::unix::fs::MetadataExt::ino(&blob.metadata().unwrap())
    };
    let before = inode();
    ran().expect(0);
    assert_eq!(inode(), before);

    grid.ask("apply -f examples/matrix.yaml");
    grid.ask("wait --for=condition=Complete gridjob/matrix --timeout=5m");
    assert_eq!(covey(&grid, "results matrix", &[]).expect(0).out, "1 2\n3 4\n");
    grid.create("GridJob", "bad", json!({"steps": [{"command": ["true"], "inputs": ["x"]}]})).expect(0);
    covey(&grid, "results bad --wait", &[]).expect_error("nothing provides the input");
}

#[test]
fn a_job_waits_with_its_reason_until_a_peer_and_its_owner_allow_it() {
    let grid = Grid::up(&["--peers", "0"]);
    let (_plain, _special) = (grid.join("plain"), grid.join("special"));
    let tools = grid.scratch().join("tools");
    fs::create_dir(&tools).unwrap();
    let script = format!("cd '{}' && ! touch x && cat answer", tools.display());
    let needs = json!({"labels": {"room": "lab"}, "resources": {"gpu": 1}, "licences": {"tool": 1}});
    let step = json!({"command": ["sh", "-c", script], "array": 4, "hostFolders": [tools], "network": true, "needs": needs});
    grid.create("GridJob", "picky", json!({"steps": [step]})).expect(0);
    let says = |name: &str, text: &str| {
        await_job(&grid, name, |it| it["message"].as_str().is_some_and(|it| it.contains(text)))
    };
    says("picky", "needs 1 of the licence tool");
    grid.patch("peergroup default", json!({"licences": {"tool": 1}}));
    says("picky", "allowNetwork");
    fs::write(
        grid.scratch().join("special/config.toml"),
        format!("allowNetwork = true\nallowFolders = [{tools:?}]"),
    )
    .unwrap();
    says("picky", "the label room=lab");
    grid.ask("label peer special room=lab");
    says("picky", "needs 1 gpu");
    grid.patch("peer special", json!({"resources": {"gpu": 1}}));

    covey(&grid, "results picky --wait", &[]).expect_error("4 of 4 tasks failed");
    fs::write(tools.join("answer"), "42\n").unwrap();
    covey(&grid, "retry picky", &[]).expect(0);
    assert_eq!(covey(&grid, "results picky --wait", &[]).expect(0).out, "42\n".repeat(4));
    assert_eq!(columns(&covey(&grid, "results picky --csv", &[]).out, &["peer"]), ["special"; 4]);

    _ = ["plain", "special"].map(|peer| grid.patch(&format!("peer {peer}"), json!({"maxMemory": "1Gi"})));
    covey(&grid, "run --grid --detach --name large --memory 32Ti true", &[]).expect(0);
    says("large", "needs 32Ti of memory, and the largest peer offers 1020Mi");
}

#[test]
fn a_task_is_told_before_an_eviction_and_never_gets_half_a_checkpoint() {
    let grid = Grid::up(&["--peers", "0"]);
    let first = grid.join("first");
    let script = r#"
        cd "$COVEY_CHECKPOINT"; echo "have: $(cat state)."
        grep -q told.told state && exit
        trap 'printf "told " >> state; covey checkpoint; echo torn > state; exit' TERM
        echo ready; sleep 999 & wait"#;
    covey(&grid, "run --grid --detach --name long --checkpoint sh -c", &[script]).expect(0);
    await_log(&grid, "long", "have: .\nready");
    let _second = grid.join("second");
    signal(first.pid(), Signal::TERM);
    await_log(&grid, "long", "have: told .\nready");
    grid.patch("gridjob long", json!({"suspend": true}));
    await_job(&grid, "long", |status| status["phase"] == "Suspended" && status["peers"] == 0);
    grid.patch("gridjob long", json!({"suspend": false}));
    assert!(covey(&grid, "logs -f long", &[]).expect(0).out.ends_with("have: told told .\n"));
    assert_eq!(
        columns(&covey(&grid, "results long --wait --csv", &[]).out, &["verdict", "evictions"]),
        ["Succeeded 2"]
    );
}

#[test]
fn nothing_is_lost_or_doubled_while_nodelets_and_a_leader_die() {
    const NODELETS: [&str; 4] = ["a", "b", "c", "d"];
    let grid = Grid::up(&["--peers", "0"]);
    let (_replica, _) = grid.add_replica(&mut grid.replica_command());
    let mut nodelets: Vec<Running> = NODELETS.map(|name| grid.join(name)).into();
    let example =
        |name: &str| fs::read_to_string(repository().join(format!("examples/{name}.yaml"))).unwrap();
    let submit =
        |text: String| _ = feed(&mut grid.covey(&["run", "--grid", "--detach", "-f", "-"]), text).expect(0);
    grid.ask("apply -f examples/queens.yaml");
    covey(&grid, "module upload queens", &[built("examples/queens").to_str().unwrap()]).expect(0);
    submit(
        example("factor")
            .replace("../target/release/examples/factor", built("examples/factor").to_str().unwrap()),
    );
    submit(example("philosophers").replace("\"4\"", "\"12\""));
    submit(example("checkpoint").replace("20", "100"));
    covey(&grid, "run --grid --detach --name sweep --array 1000 sh -c", &["sleep 0.02; echo {}"]).expect(0);

    let (mut leader_lives, mut next) = (true, Instant::now());
    for turn in 0.. {
        next += Duration::from_secs(2);
        thread::sleep(next.saturating_duration_since(Instant::now()));
        let jobs = grid.get("gridjobs")["items"].take();
        let phases = Vec::from_iter(
            jobs.as_array().unwrap().iter().map(|job| job["status"]["phase"].as_str().unwrap_or_default()),
        );
        if phases.iter().all(|phase| ["Succeeded", "Failed"].contains(phase)) {
            assert!(!leader_lives && turn >= 5, "the jobs ended before the faults: {jobs:#}");
            break;
        }
        assert!(turn < 150, "the jobs hang: {jobs:#}");
        if turn >= 2 && phases.contains(&"Running") && std::mem::take(&mut leader_lives) {
            grid.kill("control-plane");
        }
        nodelets[turn % 4].kill();
        nodelets[turn % 4] = grid.restart_nodelet(NODELETS[turn % 4]);
    }
    let output = |name: &str| covey(&grid, &format!("results {name} --wait"), &[]).expect(0).out.clone();
    assert_eq!(output("queens"), "365596\n");
    assert_eq!(output("sweep"), String::from_iter((1..=1000).map(|number| format!("{number}\n"))));
    assert_eq!(covey(&grid, "logs sweep", &[]).out.lines().count(), 1000);
    assert_eq!(output("factor"), "999999929 x 999999937 from 200 ranges\n");
    let mut chopsticks = Vec::from_iter(output("philosophers --space").lines().map(String::from));
    chopsticks.sort();
    assert_eq!(chopsticks, [1, 2, 3, 4, 5].map(|seat| format!("chopstick\t{seat}\t{}\t24", seat % 5 + 1)));
    let counted = output("checkpoint");
    assert!(counted.ends_with(" to 100\n") && !counted.contains("from 0 "), "{counted}");
}
