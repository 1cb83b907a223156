//! Weights and accounts, simulated and on real nodelets.

use std::{collections::BTreeMap, thread::sleep, time::Duration};

use covey_bench::Table;
use covey_e2e::{
    accounts::usage,
    desk::{ALWAYS, Desk},
    grid::Grid,
    process::run,
};
use covey_sim::Scenario;
use serde_json::json;

const SEEDS: u64 = 20;
/// The time before, between and after the two faults.
const PHASE: Duration = Duration::from_secs(40);

pub(super) fn measure(table: &mut Table) {
    let passes = |seed: &u64| {
        let rng = &mut fastrand::Rng::with_seed(*seed);
        let peers = Vec::from_iter((0..rng.usize(2..6)).map(|_| rng.usize(1..5)));
        let ran = covey_sim::run(&Scenario::department(&[3, 1], &peers, Duration::from_secs(600)), *seed);
        ran.inspect_err(|violation| eprintln!("seed {seed}, {peers:?}: {violation:?}")).is_ok()
    };
    let passed = (0..SEEDS).filter(passes).count() as u64;
    table.row(
        "Simulated: grids with shares within 5%, and accounts within 2%",
        format!("{passed} of {SEEDS}"),
        "all",
        passed == SEEDS,
    );
    real(table);
}

/// Seven threads do not divide by the weights. The tasks sleep, so that two cores can stand for them.
fn real(table: &mut Table) {
    let grid = Grid::up(&["--peers", "0"]);
    let mut desks = [("p", "4"), ("q", "3")]
        .map(|(name, threads)| Desk::join(&grid, name, ALWAYS, &["--dedicated", "--threads", threads], &[]));
    let _replica = grid.add_replica(&mut grid.replica_command());
    grid.patch("peergroup default", json!({"shares": {"a": {"weight": 3}}}));
    let covey = |namespace, line: &str| {
        run(grid.covey(&Vec::from_iter(line.split(' '))).args(["-n", namespace])).expect(0).out.clone()
    };
    let namespaces = ["a", "b"];
    namespaces.iter().for_each(|name| _ = grid.ask(&format!("create namespace {name}")));
    let step = json!({"command": ["sleep", "1"], "array": 1_000_000});
    for namespace in namespaces {
        let job = json!({"apiVersion": "covey.grid/v1", "kind": "GridJob", "metadata": {"name": "job"}, "spec": {"steps": [step]}});
        covey_e2e::process::feed(&mut grid.kubectl(&format!("-n {namespace} create -f -")), job.to_string())
            .expect(0);
    }
    sleep(PHASE);
    desks[0].nodelet.kill();
    desks[0].nodelet = grid.restart_nodelet("p");
    sleep(PHASE);
    grid.kill("control-plane");
    sleep(PHASE);
    run(&mut grid.covey(&["drain", "--all", "--grace", "1m"])).expect(0);
    let own = BTreeMap::from(namespaces.map(|namespace| {
        let results = run(&mut grid.covey(&["results", "job", "--csv", "-n", namespace])).out;
        let mut rows = results.lines().map(|line| Vec::from_iter(line.split(',')));
        let column = rows.next().unwrap().iter().position(|name| *name == "wall_seconds").unwrap();
        covey(namespace, "cancel job");
        (namespace, rows.map(|cells| cells[column].parse::<f64>().unwrap()).sum::<f64>())
    }));
    let counted = usage(&mut grid.covey(&["usage"]));
    let ratio = counted["a"][0] / counted["b"][0];
    table.row(
        "Real: the ratio of core-hours under weights of 3 to 1",
        format!("{ratio:.3}"),
        "2.85 to 3.15",
        (2.85..=3.15).contains(&ratio),
    );
    for (namespace, own) in own {
        let [all, _, lost] = counted[namespace];
        table.note(
            &format!("Seconds of {namespace}: counted, lost, and by its tasks' own times"),
            format!("{all:.1}, {lost:.1}, {own:.1}"),
        );
        let error = 100.0 * ((all - lost) / own - 1.0);
        table.row("The accounts differ by", format!("{error:.2}%"), "2%", error.abs() <= 2.0);
    }
}
