use super::*;
use crate::{SpectrumId, ids::peer};

const NOW: Moment = Moment::ZERO;
const VICTIM: u8 = 1;
const THIEF: u8 = 2;

fn root() -> Task {
    Task { id: TaskId::whole(SpectrumId { epoch: 1, serial: 0 }), counter: 0, input: "root".into() }
}

fn pool(me: u8, other: u8, capacity: usize) -> Pool {
    let mut pool = Pool::new(peer(me), me.into());
    pool.handle_view(&View::complete([peer(other)]));
    pool.handle_progress(Progress::Capacity(capacity));
    pool
}

fn only_message(pool: &mut Pool) -> Message {
    let mut sent = pool.poll_effects(NOW).into_iter().filter_map(|effect| match effect {
        Effect::Send(_, message) => Some(message),
        _ => None,
    });
    let message = sent.next().expect("a message");
    assert_eq!(sent.next(), None);
    message
}

fn halves() -> Progress {
    Progress::Split { ticket: Ticket(1), kept: "kept".into(), given: "given".into() }
}

/// A victim that runs the root and has been told to split it, and the thief that asked.
fn mid_steal() -> (Pool, Pool) {
    let (mut victim, mut thief) = (pool(VICTIM, THIEF, 1), pool(THIEF, VICTIM, 1));
    victim.handle_grant(root());
    assert_eq!(victim.poll_effects(NOW), [Effect::Start(Ticket(1), "root".into())]);
    victim.handle_message(peer(THIEF), only_message(&mut thief));
    assert_eq!(victim.poll_effects(NOW), [Effect::Split(Ticket(1))]);
    (victim, thief)
}

#[test]
fn a_split_is_reported_whole_before_its_half_leaves() {
    let (mut victim, mut thief) = mid_steal();
    victim.handle_progress(halves());
    let effects = victim.poll_effects(NOW);
    let [Effect::Report(report, _), Effect::Send(_, gift)] = &effects[..] else { panic!("{effects:?}") };
    assert_eq!(
        *report,
        Update::Split {
            id: root().id,
            lower: Input::Whole("kept".into()),
            upper: Input::Whole("given".into())
        }
    );
    assert!(thief.handle_message(peer(VICTIM), gift.clone()));
    assert_eq!(thief.poll_effects(NOW), [Effect::Start(Ticket(1), "given".into())]);
    assert_eq!(thief.inventory(), [Holding { id: root().id.half(true), counter: 1 }]);
    assert_eq!(victim.poll_effects(NOW), []);
}

#[test]
fn a_late_gift_is_taken_and_a_repeated_one_is_not() {
    let (mut victim, mut thief) = mid_steal();
    assert_eq!(thief.poll_effects(thief.poll_deadline().unwrap()), []);
    victim.handle_progress(halves());
    let gift = only_message(&mut victim);
    assert!(thief.handle_message(peer(VICTIM), gift.clone()));
    assert!(!thief.handle_message(peer(VICTIM), gift));
    assert_eq!(thief.inventory().len(), 1);
}

#[test]
fn a_task_that_ends_before_it_splits_leaves_the_thief_asleep_until_woken() {
    let (mut victim, mut thief) = mid_steal();
    victim.handle_progress(Progress::Closed { ticket: Ticket(1), result: Bytes::new() });
    victim.handle_progress(Progress::Capacity(0));
    thief.handle_message(peer(VICTIM), only_message(&mut victim));
    assert_eq!(thief.poll_effects(NOW), []);

    victim.handle_grant(root());
    assert_eq!(only_message(&mut victim), Message::Wake);
    thief.handle_message(peer(VICTIM), Message::Wake);
    victim.handle_message(peer(THIEF), only_message(&mut thief));
    assert!(thief.handle_message(peer(VICTIM), only_message(&mut victim)));
    assert_eq!(victim.poll_effects(NOW), []);
}

#[test]
fn a_free_slot_splits_at_home_before_it_steals() {
    let mut pool = pool(VICTIM, THIEF, 2);
    pool.handle_grant(root());
    assert_eq!(pool.poll_effects(NOW), [Effect::Start(Ticket(1), "root".into()), Effect::Split(Ticket(1))]);
    pool.handle_progress(Progress::Unsplittable(Ticket(1)));
    assert!(matches!(only_message(&mut pool), Message::Steal { .. }));
}

#[test]
fn a_dead_workers_task_runs_again_and_earns_no_credit() {
    let (mut victim, _) = mid_steal();
    victim.handle_view(&View::default());
    victim.handle_worker_exit();
    victim.handle_progress(Progress::Closed { ticket: Ticket(1), result: Bytes::new() });
    victim.handle_progress(Progress::Capacity(1));
    assert_eq!(victim.poll_effects(NOW), [Effect::Start(Ticket(2), "root".into())]);
    assert_eq!(victim.release(), [(Update::Released(root().id), Bytes::new())]);
}

#[test]
fn a_cancel_reaches_the_halves_made_since() {
    let (mut victim, _) = mid_steal();
    victim.handle_progress(halves());
    victim.handle_cancel(&root().id);
    assert!(victim.poll_effects(NOW).contains(&Effect::Cancel(Ticket(1))));
    assert_eq!(victim.inventory(), []);
}

#[test]
fn a_checkpoint_is_asked_for_reported_once_and_resumed_from() {
    let mut pool = pool(VICTIM, THIEF, 1);
    pool.handle_grant(root());
    pool.poll_effects(NOW);
    assert_eq!(pool.poll_effects(pool.poll_deadline().unwrap()), [Effect::Checkpoint(Ticket(1))]);
    (0..2).for_each(|_| {
        pool.handle_progress(Progress::Checkpoint { ticket: Ticket(1), input: "later".into() })
    });
    pool.handle_progress(Progress::Returned(Ticket(1)));
    let update = Update::Checkpoint { id: root().id, counter: 1, input: Input::Whole("later".into()) };
    assert_eq!(
        pool.poll_effects(NOW),
        [Effect::Report(update, "root".into()), Effect::Start(Ticket(2), "later".into())]
    );
}

#[test]
fn eager_splitting_keeps_a_task_ready_for_a_thief() {
    let mut pool = pool(VICTIM, THIEF, 1);
    pool.handle_progress(Progress::Spare(1));
    pool.handle_grant(root());
    assert!(pool.poll_effects(NOW).contains(&Effect::Split(Ticket(1))));
    pool.handle_progress(halves());
    assert!(!pool.poll_effects(NOW).contains(&Effect::Split(Ticket(1))));
    pool.handle_message(peer(THIEF), Message::Steal { request: 1 });
    assert!(matches!(pool.poll_effects(NOW)[..], [Effect::Send(_, Message::Give { .. }), Effect::Split(_)]));
}

#[test]
fn a_peer_that_sees_nobody_sheds_half_a_task_to_the_hub() {
    let mut pool = pool(VICTIM, THIEF, 1);
    pool.handle_view(&View::default());
    assert!(pool.is_hungry());
    pool.handle_grant(root());
    pool.handle_shed();
    assert!(pool.poll_effects(NOW).contains(&Effect::Split(Ticket(1))) && !pool.is_hungry());
    pool.handle_progress(halves());
    let released = Effect::Report(Update::Released(root().id.half(true)), Bytes::new());
    assert_eq!(pool.poll_effects(NOW).last(), Some(&released));
    assert_eq!(pool.poll_effects(NOW), []);
}
