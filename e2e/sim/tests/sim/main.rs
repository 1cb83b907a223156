//! The simulator's quick share of seeds. `make sim` runs 20,000.

mod large_grids;

use std::{collections::BTreeSet, ops::Range, time::Duration};

use covey_sim::{Churn, Fault, Run, Scenario};

fn run(seed: u64) -> Run {
    covey_sim::run(&Scenario::from_seed(seed), seed)
        .unwrap_or_else(|violation| panic!("seed {seed}: {violation:?}"))
}

#[test]
fn every_job_ends_rightly_through_every_kind_of_fault() {
    let faults = |seeds: Range<u64>| BTreeSet::from_iter(seeds.flat_map(|seed| run(seed).faults));
    let struck = std::thread::scope(|scope| {
        let others = scope.spawn(|| faults(0..40));
        &faults(40..80) | &others.join().unwrap()
    });
    assert_eq!(struck, Fault::ALL.into());
}

#[test]
fn a_seed_replays_its_run_exactly() {
    let runs = Vec::from_iter((100..106).map(run));
    assert_eq!(runs, Vec::from_iter((100..106).map(run)));
    assert_eq!(BTreeSet::from_iter(runs.iter().map(|run| run.trace)).len(), runs.len());
}

/// A small sample of `make bench-pool`. The time is simulated, so the machine's speed does not matter.
#[test]
fn the_pool_keeps_its_peers_busy_while_they_come_and_go() {
    let (peers, work, churn) = (8, Duration::from_secs(400), Churn { factor: 32.0, crashes: 0.5 });
    let run = covey_sim::run(&Scenario::pool(peers, work, Some(churn)), 0).unwrap();
    let efficiency = work.div_duration_f64(run.elapsed) / peers as f64;
    assert!((0.85..1.0).contains(&efficiency), "{efficiency}");
}

#[test]
fn use_follows_the_weights_and_is_counted_once_through_kills_and_failovers() {
    for (seed, peers) in [(0, &[2, 2][..]), (1, &[1, 2, 3])] {
        let run =
            covey_sim::run(&Scenario::department(&[3, 1], peers, Duration::from_secs(150)), seed).unwrap();
        assert!(run.faults.contains(&Fault::CrashHub) && run.faults.contains(&Fault::RestartPeer), "{run:?}");
    }
}
