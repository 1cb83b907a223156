//! Small samples of the simulations that run on the state machines alone.

use std::time::Duration;

use covey_core::{aggregation::Method, topology::Shape};
use covey_hub::DispatchRules;
use covey_sim::{
    Churn, dispatchers,
    matching::{Finder, Peers, Workload},
    overlay::{aggregation, gossip, multicast},
};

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
fn a_short_lemma_reaches_every_peer_through_links_that_are_full() {
    let spread = gossip::spread(Shape::SegmentAware, 100, 4);
    assert!(spread.reached == 1.0 && (0.4e6..1e6).contains(&spread.busiest_link), "{spread:?}");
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
    let (ours, central) = (workload.wait_under_covey(None), workload.wait_under_central());
    assert!(ours <= central * 1.25, "mean waits of {ours} s and {central} s");
}

#[test]
fn peers_that_match_tasks_themselves_do_far_better_than_random_choice() {
    let workload = Workload::new(20, 0);
    let mut peers = Peers::new(&workload, Finder::Pushing);
    let (ours, random) = (workload.wait_under_covey(Some(&mut peers)), workload.wait_under_random_choice());
    assert!(ours <= random / 2.0 && peers.hops > 0, "mean waits of {ours} s and {random} s");
}

#[test]
fn dispatchers_spare_the_hub_and_keep_the_results_of_an_office_that_is_cut_off() {
    let plan = dispatchers::Plan {
        segments: vec![200, 60],
        cut: 1,
        rules: DispatchRules { work_group_size: 64, monitor_group_size: 2, ..DispatchRules::default() },
        churn: Churn { factor: 100.0, crashes: 0.5 },
        forwarder_life: Duration::from_secs(400),
        task: Some(Duration::from_secs(60)),
        length: Duration::from_secs(90),
    };
    let outcome = dispatchers::run(&plan, 1);
    assert!(outcome.lost == 0 && outcome.saved_by_copies > 0 && outcome.monitors >= 4, "{outcome:?}");
    assert!(
        outcome.messages * 10 < outcome.messages_without && outcome.forwarder_departures > 0,
        "{outcome:?}"
    );
}
