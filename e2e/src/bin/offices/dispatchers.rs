//! One office runs a sweep. Both its dispatchers are killed, then its uplink is cut, and meanwhile a worker dies for good.

use std::{
    thread::sleep,
    time::{Duration, Instant, UNIX_EPOCH},
};

use covey_e2e::{eventually, grid::Grid, process::run};
use serde_json::json;

use crate::{join, shell};

const HOSTS: [&str; 6] = ["d1", "d2", "d3", "d4", "d5", "d6"];
pub const DESKS: &str = "router a 2; for n in 1 2 3 4 5 6; do desk a d$n 1$n; done";
/// The hub has given the office up by then, unless the machine is slow.
const GIVEN_UP: u64 = 26;

fn unix_seconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Waits until there are two dispatchers, neither of which is among the `dead`. Returns their places among the hosts.
fn await_dispatchers(grid: &Grid, dead: &[usize]) -> [usize; 2] {
    eventually("two dispatchers", || {
        let peers = grid.get("peers");
        let found = (0..HOSTS.len())
            .filter(|at| peers["items"][at]["status"]["role"] == "Dispatcher" && !dead.contains(at));
        Vec::from_iter(found).try_into().ok()
    })
}

/// The cut lasts until the hub has given the office up, and for `least` at least.
pub fn run_through_faults(grid: &Grid, least: Duration) {
    grid.patch("peergroup default", json!({"dispatchers": {"abovePeers": 3}}));
    let mut nodelets = join(grid, HOSTS);
    grid.await_status("peergroup default", |status| status["connectedPeers"] == 6 && status["segments"] == 1);
    let first = await_dispatchers(grid, &[]);
    // Four peers do a task a second each, before the cut and all through it.
    let tasks = 4 * (least.as_secs().max(GIVEN_UP) + 14);
    let mut sweep =
        grid.covey(&["run", "--grid", "--detach", "--name", "sweep", "--array", &tasks.to_string()]);
    run(sweep.args(["--", "sh", "-c", "sleep 1; echo {} $(date +%s)"])).expect(0);
    grid.await_status("gridjob sweep", |status| status["succeeded"].as_u64() >= Some(6));

    first.iter().for_each(|at| nodelets[*at].kill());
    let second = await_dispatchers(grid, &first);
    let workers = Vec::from_iter((0..HOSTS.len()).filter(|at| !first.contains(at) && !second.contains(at)));
    for worker in &workers {
        let uses = |dispatcher: &usize| {
            nodelets[*worker].said()[1].contains(&format!("192.168.1.1{}:7000", dispatcher + 1))
        };
        eventually("a path through a new dispatcher", || second.iter().any(uses).then_some(()));
    }
    let sessions = |at: usize| nodelets[at].said()[1].matches("connected to the hub").count();
    assert!(
        workers.iter().chain(&second).all(|at| sessions(*at) == 1),
        "no session ends with its dispatcher"
    );

    shell("ip link set to-a down");
    let (start, cut) = (Instant::now(), unix_seconds());
    grid.await_status("peergroup default", |status| status["connectedPeers"] == 0);
    nodelets[workers[0]].kill();
    sleep(least.saturating_sub(start.elapsed()));
    shell("ip link set to-a up");
    let restored = unix_seconds();

    let csv = run(&mut grid.covey(&["results", "sweep", "--wait", "--csv"])).expect(0).out.clone();
    let peer_column = csv.split([',', '\n']).position(|name| name == "peer").unwrap();
    let peers = csv.lines().skip(1).map(|row| row.split(',').nth(peer_column).unwrap());
    let output = run(&mut grid.covey(&["results", "sweep"])).expect(0).out.clone();
    let numbers = output.lines().map(|line| {
        line.split_once(' ').map(|(task, time)| [task, time].map(|it| it.parse::<u64>().unwrap())).unwrap()
    });
    let results = Vec::from_iter(numbers.zip(peers));
    assert_eq!(csv.lines().count() as u64, tasks + 1);
    assert_eq!(Vec::from_iter(results.iter().map(|([task, _], _)| *task)), Vec::from_iter(1..=tasks));

    let in_cut = || results.iter().filter(|([_, time], _)| (cut + 1..restored).contains(time));
    let (during, last) = (in_cut().count(), in_cut().map(|([_, time], _)| time - cut).max().unwrap_or(0));
    let copied = in_cut().filter(|(_, peer)| *peer == HOSTS[workers[0]]).count();
    println!(
        "Both dispatchers killed, and the uplink cut for {} s: each of {tasks} tasks has one result",
        restored - cut
    );
    println!(
        "{during} of them ended during the cut, the last after {last} s, and {copied} on a peer that died before its end"
    );
    assert!(copied > 0 && during > copied);
}
