use super::*;
use crate::ids::peer;

const PLAIN: Rules = Rules { runs: 1, quorum: 1, retries: 0, races: true, teams: false };

fn vote(tally: &mut Tally, from: u8, task: u64, output: Option<u8>) -> Judgement {
    let success = output.map(|output| Digest([output; 32]));
    let vote = Vote {
        attempt: AttemptId(from.into()),
        peer: peer(from),
        success,
        duration: Duration::from_secs(1),
        timed_out: false,
    };
    tally.handle_vote(task, vote)
}

/// The errands for three peers of one lane. Each attempt is named after its peer.
fn errands(tally: &mut Tally, second: u64) -> Vec<(u8, u64)> {
    let now = Moment::from_secs(second);
    tally.review(now);
    let poll = |n| {
        tally.poll_errands(now, [(peer(n), 1)].into_iter(), || AttemptId(n.into())).pop().map(|it| (n, it.2))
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
    assert_eq!((errands(tally, 0), vote(tally, 0, 0, None)), (vec![(0, 0)], Judgement::Counted));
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
        assert_eq!(tally.appetite(), Appetite { lanes: 2, shunned: [peer(0)].into(), ..Appetite::default() });
        assert_eq!(
            (errands(tally, 0), vote(tally, 1, 0, Some(2))),
            (vec![(1, 0), (2, 0)], Judgement::Counted)
        );
        assert_eq!(vote(tally, 2, 0, Some(last)), Judgement::Accepted { succeeded, attempts: 3 });
    }
}

#[test]
fn a_straggler_is_raced_once_and_on_another_peer() {
    let tally = &mut Tally::new(PLAIN, 2);
    tally.handle_report(Moment::ZERO, peer(0), &[(AttemptId(0), 0)]);
    assert_eq!(errands(tally, 60), []);
    vote(tally, 1, 1, Some(1));
    assert_eq!([errands(tally, 5), errands(tally, 60), errands(tally, 65)], [vec![], vec![(1, 0)], vec![]]);
    assert_eq!(vote(tally, 1, 0, Some(1)), Judgement::Accepted { succeeded: true, attempts: 2 });
}

#[test]
fn a_copy_that_fails_leaves_the_straggler_running() {
    let tally = &mut Tally::new(PLAIN, 2);
    tally.handle_report(Moment::ZERO, peer(0), &[(AttemptId(0), 0)]);
    vote(tally, 1, 1, Some(1));
    assert_eq!((errands(tally, 60), vote(tally, 1, 0, None)), (vec![(1, 0)], Judgement::Ignored));
    assert_eq!(errands(tally, 600), []);
    assert!(matches!(vote(tally, 0, 0, Some(1)), Judgement::Accepted { succeeded: true, .. }));
}

#[test]
fn an_errand_that_its_peer_never_names_goes_out_again() {
    let tally = &mut Tally::new(PLAIN, 0);
    tally.spawn();
    assert_eq!([0, 9, 10].map(|second| errands(tally, second).len()), [1, 0, 1]);
}

#[test]
fn a_task_fails_as_soon_as_no_quorum_is_possible() {
    let tally = &mut Tally::new(Rules { runs: 3, quorum: 2, ..PLAIN }, 1);
    assert_eq!(vote(tally, 0, 0, None), Judgement::Counted);
    assert_eq!(vote(tally, 1, 0, None), Judgement::Accepted { succeeded: false, attempts: 2 });
}
