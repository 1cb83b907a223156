//! The simulator's quick share of seeds. `make sim` runs 100,000.

use covey_e2e::sim::{Bug, Scenario, Violation, run};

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
