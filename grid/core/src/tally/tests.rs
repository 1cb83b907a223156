use super::*;
use crate::ids::peer;

const PLAIN: Rules = Rules { runs: 1, quorum: 1, retries: 0, races: true };

fn vote(tally: &mut Tally, from: u8, task: u64, output: Option<u8>) -> Judgement {
    let success = output.map(|output| Digest([output; 32]));
    let vote =
        Vote { attempt: AttemptId(from.into()), peer: peer(from), success, duration: Duration::from_secs(1) };
    tally.handle_vote(task, vote)
}

/// The assignments for three peers of one slot. Each attempt is named after its peer.
fn assignments(tally: &mut Tally, second: u64) -> Vec<(u8, u64)> {
    let now = Moment::from_secs(second);
    tally.review(now);
    let poll = |n| {
        tally
            .poll_assignments(now, [(peer(n), 1)].into_iter(), || AttemptId(n.into()))
            .pop()
            .map(|it| (n, it.2))
    };
    (0..3).filter_map(poll).collect()
}

#[test]
fn a_task_has_one_result_however_often_it_ran() {
    let tally = &mut Tally::new(PLAIN, 1 << 40);
    assert_eq!(vote(tally, 0, 7, Some(1)), Judgement::Accepted { succeeded: true, attempts: 1 });
    assert_eq!([vote(tally, 1, 7, None), vote(tally, 1, 1 << 40, None)], [Judgement::Ignored; 2]);
    assert_eq!(tally.handle_report(Moment::ZERO, peer(2), &[(AttemptId(2), 7)]), [AttemptId(2)]);
    assert_eq!(Vec::from_iter(tally.unbegun().iter()), [0..7, 8..1 << 40]);
}

#[test]
fn an_eviction_spends_no_retry() {
    let tally = &mut Tally::new(Rules { retries: 1, ..PLAIN }, 1);
    tally.handle_report(Moment::ZERO, peer(0), &[(AttemptId(0), 0)]);
    tally.handle_report(Moment::ZERO, peer(0), &[]);
    assert_eq!((assignments(tally, 0), vote(tally, 0, 0, None)), (vec![(0, 0)], Judgement::Counted));
    assert_eq!(vote(tally, 0, 0, None), Judgement::Ignored, "a repeated note spends none either");
    assert_eq!(vote(tally, 1, 0, None), Judgement::Accepted { succeeded: false, attempts: 3 });
    tally.retry(false);
    assert_eq!((tally.failed(), tally.unbegun().len()), (0, 1));
}

#[test]
fn a_quorum_needs_peers_that_differ_and_outputs_that_agree() {
    for (last, succeeded) in [(1, true), (3, false)] {
        let tally = &mut Tally::new(Rules { runs: 3, quorum: 2, ..PLAIN }, 1);
        assert_eq!(
            [vote(tally, 0, 0, Some(1)), vote(tally, 0, 0, Some(1))],
            [Judgement::Counted, Judgement::Ignored]
        );
        assert_eq!(
            tally.wanted(),
            SlotDemand { slots: 2, shunned: [peer(0)].into(), ..SlotDemand::default() }
        );
        assert_eq!(
            (assignments(tally, 0), vote(tally, 1, 0, Some(2))),
            (vec![(1, 0), (2, 0)], Judgement::Counted)
        );
        assert_eq!(vote(tally, 2, 0, Some(last)), Judgement::Accepted { succeeded, attempts: 3 });
    }
}

#[test]
fn a_straggler_is_raced_once_and_on_another_peer() {
    let tally = &mut Tally::new(PLAIN, 2);
    tally.handle_report(Moment::ZERO, peer(0), &[(AttemptId(0), 0)]);
    assert_eq!(assignments(tally, 60), []);
    vote(tally, 1, 1, Some(1));
    assert_eq!(
        [assignments(tally, 5), assignments(tally, 60), assignments(tally, 65)],
        [vec![], vec![(1, 0)], vec![]]
    );
    assert_eq!(vote(tally, 1, 0, Some(1)), Judgement::Accepted { succeeded: true, attempts: 2 });
}

#[test]
fn a_copy_that_fails_leaves_the_straggler_running() {
    let tally = &mut Tally::new(PLAIN, 2);
    tally.handle_report(Moment::ZERO, peer(0), &[(AttemptId(0), 0)]);
    vote(tally, 1, 1, Some(1));
    assert_eq!((assignments(tally, 60), vote(tally, 1, 0, None)), (vec![(1, 0)], Judgement::Ignored));
    assert_eq!(assignments(tally, 600), []);
    assert!(matches!(vote(tally, 0, 0, Some(1)), Judgement::Accepted { succeeded: true, .. }));
}

#[test]
fn an_task_assignment_that_its_peer_never_names_goes_out_again() {
    let tally = &mut Tally::new(PLAIN, 0);
    tally.spawn();
    assert_eq!([0, 9, 10].map(|second| assignments(tally, second).len()), [1, 0, 1]);
}

#[test]
fn a_task_fails_as_soon_as_no_quorum_is_possible() {
    let tally = &mut Tally::new(Rules { runs: 3, quorum: 2, ..PLAIN }, 1);
    assert_eq!(vote(tally, 0, 0, None), Judgement::Counted);
    assert_eq!(vote(tally, 1, 0, None), Judgement::Accepted { succeeded: false, attempts: 2 });
}

/// Runs a sweep on peers of one slot, a task in each round. Returns its failed tasks, and the excluded peers.
fn sweep_with_trials(
    tasks: u64,
    peers: u8,
    mut passes: impl FnMut(u8, u64) -> bool,
) -> (u64, Vec<PeerKey>, u64) {
    let rules = Rules { runs: 1, quorum: 1, retries: 0, races: false };
    let (mut tally, mut attribution) = (Tally::new(rules, tasks), Attribution::default());
    let (mut excluded, mut ids, mut runs) = (Vec::new(), 0.., 0);
    for now in (0..20 * tasks + 50).map(|round| Duration::from_millis(100 * round)) {
        for (number, peer) in (0..peers).map(|number| (number, crate::ids::peer(number))) {
            if excluded.contains(&peer) || attribution.is_suspect(peer) {
                continue;
            }
            let attempt = AttemptId(ids.next().unwrap());
            let assignment =
                tally.poll_assignments(now, [(peer, 1)].into_iter(), || attempt).pop().map(|it| it.2);
            let Some(task) = assignment.or_else(|| tally.unbegun().pop_first()) else { continue };
            let duration = Duration::ZERO;
            runs += 1;
            if passes(number, task) {
                attribution.handle_success(&tally, task, peer);
                tally.handle_vote(task, Vote { attempt, peer, success: Some(Digest([0; 32])), duration });
            } else if tally.hold(task, peer, attempt) {
                attribution.handle_failure(&tally, now, Failure { task, peer, sign: 1, duration });
            }
        }
        attribution.review(
            &mut tally,
            now,
            (0..peers).map(crate::ids::peer).filter(|it| !excluded.contains(it)).collect(),
        );
        for decision in attribution.poll_decisions() {
            match decision {
                Decision::Exclude(peer) => excluded.push(peer),
                Decision::Void(task, peer) => tally.release(task, peer),
                Decision::Count(task, peer) => {
                    let attempt = AttemptId(ids.next().unwrap());
                    tally.release(task, peer);
                    tally.handle_vote(task, Vote { attempt, peer, success: None, duration: Duration::ZERO });
                }
            }
        }
    }
    assert!(tally.is_complete(), "{tally:#?} {attribution:#?}");
    (tally.failed(), excluded, runs)
}

#[test]
fn peers_that_fail_where_others_succeed_are_excluded_and_cost_no_task() {
    for (tasks, peers, broken) in [(1, 2, 1), (2, 3, 2), (60, 3, 1), (60, 3, 2), (500, 9, 8)] {
        let (failed, mut excluded, _) = sweep_with_trials(tasks, peers, |peer, _| peer >= broken);
        excluded.sort();
        assert_eq!(
            (failed, excluded),
            (0, (0..broken).map(crate::ids::peer).collect()),
            "{tasks} on {peers}"
        );
    }
    let (failed, excluded, _) = sweep_with_trials(500, 3, |peer, task| peer > 0 || task < 200);
    assert_eq!((failed, excluded), (0, vec![crate::ids::peer(0)]));
}

#[test]
fn tasks_that_fail_anywhere_blame_no_peer_and_are_hardly_repeated() {
    for (tasks, peers) in [(1, 1), (1, 3), (60, 1), (1000, 3)] {
        let (failed, excluded, runs) = sweep_with_trials(tasks, peers, |_, _| false);
        assert!(failed == tasks && excluded.is_empty() && runs <= tasks + 20, "{failed} {excluded:?} {runs}");
    }
    assert_eq!(sweep_with_trials(300, 3, |_, task| task >= 100).0, 100);
    for seed in 0..50 {
        let (mut rng, mut failures) = (fastrand::Rng::with_seed(seed), 0);
        let flaky = |_, _| Some(rng.bool()).inspect(|passes| failures += u64::from(!passes)) == Some(true);
        let (failed, excluded, runs) = sweep_with_trials(400, 3, flaky);
        assert_eq!((failed, excluded, runs), (failures, Vec::new(), 400), "seed {seed}");
    }
}
