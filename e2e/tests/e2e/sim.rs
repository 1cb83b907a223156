//! The simulator's quick share of seeds. `make sim` runs 100,000.

use std::time::Duration;

use covey_core::{aggregation::Method, topology::Shape};
use covey_e2e::sim::{
    Bug, Scenario, Violation,
    matching::Workload,
    overlay::{aggregation, gossip, multicast},
    run,
};

#[test]
fn every_job_ends_rightly_through_faults() {
    let runs = (0..1000)
        .map(|seed| run(&Scenario::stormy(seed), seed).unwrap_or_else(|why| panic!("seed {seed}: {why:?}")));
    assert!(runs.map(|run| run.faults).sum::<u64>() > 5000);
}

#[test]
fn a_seed_replays_its_run_exactly() {
    for seed in 0..30 {
        assert_eq!(run(&Scenario::stormy(seed), seed), run(&Scenario::stormy(seed), seed));
    }
}

fn is_caught(bug: Bug, by: fn(Violation) -> bool) -> bool {
    (0..20_000).any(|seed| run(&Scenario { bug: Some(bug), ..Scenario::stormy(seed) }, seed).is_err_and(by))
}

#[test]
fn two_copies_that_split_in_one_spectrum_are_caught() {
    assert!(is_caught(Bug::RestoreInSameSpectrum, |violation| matches!(
        violation,
        Violation::EndedEarly { .. }
    )));
}

#[test]
fn an_id_reused_after_failover_is_caught() {
    assert!(is_caught(Bug::ReuseIdsAfterFailover, |violation| violation != Violation::NeverEnded));
}

#[test]
fn a_steal_lost_between_live_peers_is_caught() {
    assert!(is_caught(Bug::TrustSteals, |violation| violation == Violation::NeverEnded));
}

#[test]
fn a_result_counted_twice_is_caught() {
    assert!(is_caught(Bug::CopyPartialResult, |violation| matches!(violation, Violation::WrongSum { .. })));
}

#[test]
fn multicast_reaches_the_peers_that_stay_at_a_cost_that_follows_the_segments() {
    let outcome = multicast::run(160, 2, Duration::from_secs(10), 1);
    assert!(outcome.delivered >= 0.999 && outcome.hub_copies == 6.0, "{outcome:?}");
}

#[test]
fn what_a_peer_gets_by_gossip_does_not_grow_with_the_grid() {
    let [small, large] = [100, 400].map(|peers| gossip::run(Shape::SegmentAware, peers, 4));
    assert!((large / small - 1.0).abs() <= 0.2, "{small} and {large}");
}

#[test]
fn trees_with_stable_peers_on_top_count_better_than_trees_in_id_order() {
    for method in [Method::Id, Method::Competition] {
        let error = |aware, seed| aggregation::run(method, aware, 150, Duration::from_secs(140), seed).error;
        let [aware, by_id] = [true, false].map(|aware| (1..=3).map(|seed| error(aware, seed)).sum::<f64>());
        assert!(aware < by_id, "{method:?}: {aware} and {by_id}");
    }
}

/// A peer that is emptied for a wide task weighs more on so small a grid than on the benchmark's.
#[test]
fn matchmaking_runs_every_task_and_stays_near_a_central_scheduler() {
    let workload = Workload::new(40, 0);
    let (ours, central) = (workload.wait_under_covey(), workload.wait_under_central());
    assert!(ours <= central * 1.25, "mean waits of {ours} s and {central} s");
}
