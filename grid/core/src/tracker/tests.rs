use super::*;
use crate::{Input, ids::peer};

const START: Moment = Moment::ZERO;

/// A tracker whose root was granted to peer 1.
fn started() -> (Tracker, TaskId) {
    let mut tracker = Tracker::new(1, "root".into());
    let (_, root) = tracker.poll_grants(START, &[peer(1)]).pop().unwrap();
    (tracker, root.id)
}

fn split(id: &TaskId) -> Update {
    Update::Split { id: id.clone(), lower: Input::Whole("lower".into()), upper: Input::Whole("upper".into()) }
}

fn closed(id: TaskId) -> Update {
    Update::Closed { id, result: Bytes::new() }
}

fn holding(id: &TaskId, counter: u64) -> Vec<Holding> {
    vec![Holding { id: id.clone(), counter }]
}

#[test]
fn a_steal_lost_between_two_live_peers_is_restored_in_its_own_spectrum() {
    let (mut tracker, root) = started();
    tracker.handle_update(START, peer(1), split(&root)).unwrap();
    tracker.handle_inventory(AUDIT, peer(1), holding(&root.half(false), 0));
    let grants = tracker.poll_grants(AUDIT, &[peer(1), peer(2)]);
    let [(to, task)] = &grants[..] else { panic!("{grants:?}") };
    assert_eq!((*to, &task.input[..]), (peer(2), &b"upper"[..]));
    assert_ne!(task.id.spectrum, root.spectrum);
    assert_eq!(tracker.handle_inventory(AUDIT, peer(3), holding(&root.half(true), 1)), [root.half(true)]);
}

#[test]
fn a_stolen_task_outlives_its_victim() {
    let (mut tracker, root) = started();
    tracker.handle_departure(START, peer(1));
    tracker.handle_inventory(HEARTBEAT, peer(2), holding(&root, 1));
    tracker.handle_inventory(HEARTBEAT, peer(1), holding(&root, 0));
    tracker.handle_departure(HEARTBEAT, peer(1));
    assert_eq!(tracker.poll_grants(HEARTBEAT + LOCATE, &[peer(2)]), []);
}

#[test]
fn updates_in_any_order_and_repeated_leave_nothing_to_restore() {
    for seed in 0..200 {
        let (mut tracker, root) = started();
        let upper = root.half(true);
        let mut updates = vec![split(&root), split(&upper), closed(root.half(false))];
        updates.push(closed(upper.half(false)));
        updates.extend(updates.clone());
        fastrand::Rng::with_seed(seed).shuffle(&mut updates);
        updates.into_iter().for_each(|update| tracker.handle_update(START, peer(1), update).unwrap());
        assert_eq!(tracker.results(), None);
        assert_eq!(tracker.records.keys().collect::<Vec<_>>(), [&upper.half(true)]);
        tracker.handle_update(START, peer(1), closed(upper.half(true))).unwrap();
        assert!(tracker.results().is_some());
        assert_eq!(tracker.poll_grants(AUDIT, &[peer(1)]), []);
    }
}

#[test]
fn a_released_task_is_granted_again_at_once_and_earns_no_credit() {
    let (mut tracker, root) = started();
    tracker.handle_update(START, peer(1), Update::Released(root.clone())).unwrap();
    tracker.handle_inventory(START, peer(1), holding(&root, 0));
    assert_eq!(tracker.poll_grants(START, &[peer(2)]).len(), 1);
    assert_eq!(tracker.closed_share(), 0.0);
}

#[test]
fn a_new_leader_restores_even_a_task_that_was_saved_before_it_was_granted() {
    let mut old = Tracker::new(1, "root".into());
    let mut new = Tracker::resume(2, START, old.save()).unwrap();
    let [(_, first), (_, second)] =
        [&mut old, &mut new].map(|it| it.poll_grants(START, &[peer(1)]).remove(0));
    assert_eq!((first.id.spectrum.epoch, second.id.spectrum.epoch, second.input), (1, 2, first.input));
}

#[test]
fn a_task_is_poison_once_it_has_killed_workers_on_several_peers_without_progress() {
    let (mut tracker, mut id) = started();
    let peers = [1, 2, 3, 4].map(peer);
    let mut holder = peers[0];
    for _ in 0..POISON {
        assert!(!tracker.is_poisoned());
        tracker.handle_update(START, holder, Update::Crashed(id)).unwrap();
        let (next, task) = tracker.poll_grants(START, &peers).remove(0);
        (holder, id) = (next, task.id);
    }
    assert!(tracker.is_poisoned());
}

#[test]
fn losing_peers_never_makes_a_task_poison() {
    let (mut tracker, _) = started();
    for round in 1..20 {
        tracker.handle_departure(LOCATE * round, peer(round as u8));
        assert_eq!(tracker.poll_grants(LOCATE * (round + 1), &[peer(round as u8 + 1)]).len(), 1);
    }
    assert!(!tracker.is_poisoned());
}
