use bytes::Bytes;
use covey_core::topology::Shape;
use covey_proto::{
    PROTOCOLS,
    v1::{self, from_peer, to_peer::Body},
};
use tokio::sync::mpsc::Receiver;

use super::*;
use crate::{DEFAULT_GROUP, JobSpec, Phase, Policy, Roster, Wait, stages::Claim};

const SECOND: Duration = Duration::from_secs(1);

pub(super) fn key(n: u8) -> PeerKey {
    PeerKey(Digest([n; 32]))
}

pub(super) fn id() -> JobId {
    JobId::new("job")
}

fn spec() -> JobSpec {
    let (namespace, application) = ("default".into(), "test".into());
    JobSpec {
        namespace,
        group: DEFAULT_GROUP.into(),
        application,
        params: Bytes::new(),
        input: Digest([0; 32]),
        annex: None,
        created: 0,
        ran_before: Duration::ZERO,
    }
}

pub(super) fn roster() -> Roster {
    Roster::flat([1, 2].map(key), &[Shape::Complete], false)
}

/// A hub with two enrolled peers and a prepared job.
pub(super) fn hub(policy: Policy) -> (State, Case) {
    let mut state = State::new(1, BTreeMap::new(), [("default".into(), spec().input)].into(), None);
    state.set_roster(roster());
    let case = state.submit(&id(), spec(), policy).unwrap();
    state.set_prepared(
        &id(),
        Digest([9; 32]),
        0,
        v1::Done { footprint: Some(v1::Footprint { base: 10, per_lane: 90 }), ..Default::default() },
    );
    (state, case)
}

pub(super) fn connect(state: &mut State, n: u8) -> (u64, Receiver<v1::ToPeer>) {
    reconnect(state, n, Vec::new())
}

fn reconnect(state: &mut State, n: u8, running: Vec<v1::Running>) -> (u64, Receiver<v1::ToPeer>) {
    let hello = v1::Hello {
        protocol: *PROTOCOLS.end(),
        threads: 1,
        address: "127.0.0.1:1".into(),
        running,
        ..Default::default()
    };
    state.open_session(key(n), hello).unwrap()
}

fn inbox(messages: &mut Receiver<v1::ToPeer>) -> Vec<Body> {
    std::iter::from_fn(|| messages.try_recv().ok())
        .filter(|it| it.group.is_empty())
        .filter_map(|it| it.body)
        .collect()
}

fn phase(state: &State) -> Phase {
    state.report(&id()).unwrap().phase
}

#[test]
fn only_running_time_counts_towards_the_deadline() {
    let policy = |seconds| Policy { deadline: Some(SECOND * seconds), ..Policy::default() };
    let (mut state, _case) = hub(policy(2));
    state.tick(SECOND * 60);
    assert_eq!(phase(&state), Phase::Waiting(Wait::NoPeers));
    let (_, mut messages) = connect(&mut state, 1);
    state.tick(SECOND * 2);
    assert_eq!(phase(&state), Phase::Overdue);
    assert!(matches!(inbox(&mut messages)[..], [Body::Assignment(_), Body::Grant(_), Body::Stop(_)]));
    assert!(state.submit(&id(), spec(), policy(9)).is_none());
    assert_eq!(phase(&state), Phase::Running);
}

#[test]
fn a_silent_peers_task_goes_to_another_and_its_late_messages_are_harmless() {
    let (mut state, _case) = hub(Policy::default());
    let (silent, _unread) = connect(&mut state, 1);
    let (live, mut messages) = connect(&mut state, 2);
    let heartbeat = || v1::FromPeer {
        body: Some(from_peer::Body::Heartbeat(v1::Heartbeat::default())),
        ..Default::default()
    };
    for _ in 0..7 {
        state.tick(SECOND);
        assert_eq!(state.handle_message(key(2), live, heartbeat()), Ok(true));
    }
    assert!(matches!(
        inbox(&mut messages)[..],
        [Body::Assignment(_), Body::Peers(0), Body::View(_), Body::Locate(_), Body::Grant(_)]
    ));
    let _again = connect(&mut state, 1);
    assert_eq!(state.handle_message(key(1), silent, heartbeat()), Ok(false));
    state.close_session(key(1), silent);
    assert_eq!(state.connected_peers(), 2);
}

#[test]
fn a_wrong_answer_bars_its_peer_and_a_job_is_given_up_only_if_it_failed_wherever_it_ran() {
    let (mut state, mut case) = hub(Policy::default());
    let sessions = [1, 2].map(|n| connect(&mut state, n));
    state.start_over(&id(), Some(key(1)), "wrong").unwrap();
    assert!(state.input_for(key(1), &id()).is_err() && case.claims.is_empty());
    state.close_session(key(2), sessions[1].0);
    assert!(phase(&state) == Phase::Waiting(Wait::Barred) && case.claims.is_empty());
    let _back = connect(&mut state, 2);
    (0..3).for_each(|_| state.handle_worker_failure(key(2), &id(), "crashed"));
    assert!(matches!(case.claims.try_recv(), Ok(Claim::Hopeless(reason)) if reason == "crashed"));
}

#[test]
fn after_a_fresh_start_nothing_from_before_counts() {
    let (mut state, mut case) = hub(Policy::default());
    let mut sessions = [1, 2].map(|n| connect(&mut state, n));
    let (old, root) =
        (Digest([9; 32]), state.jobs[&id()].work.as_ref().unwrap().tracker.save().tasks.remove(0).id);
    inbox(&mut sessions[1].1);
    let other = JobId::new("other");
    let _other = state.submit(&other, spec(), Policy::default());
    state.set_prepared(&other, old, 0, v1::Done::default());
    state.jobs.get_mut(&other).unwrap().veterans.insert(key(1));
    let all = BTreeMap::from_iter(state.start_over(&id(), Some(key(1)), "wrong").unwrap());
    assert!(all.contains_key(&other));
    let saved = &all[&id()];
    state.remove(&other);
    let is_new =
        |body: &Body| matches!(body, Body::Assignment(it) if it.topic == saved.topic && it.topic.len() == 32);
    assert!(inbox(&mut sessions[1].1).iter().any(is_new) && state.input_for(key(1), &id()).is_err());

    state
        .handle_update(key(2), &id(), covey_core::Update::Closed { id: root, result: Bytes::new() })
        .unwrap();
    state.offer_answer(key(2), &id(), old, Bytes::new());
    assert!(case.claims.try_recv().is_err() && state.draft_check(&id(), old).is_none());
    assert!(state.require_veteran(key(2), &id(), &[]).is_err());
    assert_eq!(std::iter::from_fn(|| state.start_over(&id(), None, "wrong")).count(), 4);
}

#[test]
fn a_key_that_leaves_the_roster_loses_its_session() {
    let (mut state, _case) = hub(Policy::default());
    let _sessions = [1, 2].map(|n| connect(&mut state, n));
    state.set_roster(Roster::flat([key(2)], &[], true));
    assert!(state.peer(key(1)).is_none() && state.peer(key(2)).is_some());
    assert!(state.require_enrolled(key(1)).is_err());
    assert_eq!(phase(&state), Phase::Waiting(Wait::Cordoned));
}

#[test]
fn a_deadline_does_not_pass_while_an_answer_is_checked() {
    let (mut state, _case) = hub(Policy { deadline: Some(SECOND), ..Policy::default() });
    let _session = connect(&mut state, 1);
    state.offer_answer(key(1), &id(), Digest([9; 32]), Bytes::new());
    state.tick(SECOND * 2);
    assert_eq!(phase(&state), Phase::Running);
}

#[test]
fn a_peer_that_reconnects_gets_the_lanes_that_it_runs() {
    let (mut state, _case) = hub(Policy::default());
    let (_, mut messages) =
        reconnect(&mut state, 2, vec![v1::Running { job: id().to_string(), lanes: vec![7] }]);
    assert!(matches!(&inbox(&mut messages)[0], Body::Assignment(assignment) if assignment.lanes == [7]));
}

#[test]
fn the_collector_spares_what_a_job_needs_and_takes_rights_with_their_blobs() {
    let (mut state, _case) = hub(Policy::default());
    let [input, prepared, stray] = [0, 9, 5].map(|n| Digest([n; 32]));
    state.grant_right("team", stray);
    assert_eq!(state.condemn(vec![input, prepared, stray]), [(stray, vec!["team".into()])].into());
    assert!(state.has_right("default", input) && !state.has_right("team", stray));
}

#[test]
fn the_collector_spares_the_recap_of_a_job_that_is_being_checked() {
    let ((mut state, _case), recap) = (hub(Policy::default()), Digest([5; 32]));
    state.keep_recap(&id(), recap);
    assert!(state.condemn(vec![recap]).is_empty());
}

#[test]
fn a_new_leader_knows_who_ran_a_job_and_who_is_barred_from_it() {
    let (mut old, _case) = hub(Policy::default());
    let _sessions = [1, 2].map(|n| connect(&mut old, n));
    (0..3).for_each(|_| old.handle_worker_failure(key(1), &id(), "crashed"));
    let (_, saved) = old.take_unsaved_jobs(false).remove(0);

    let mut new = State::new(2, BTreeMap::new(), BTreeSet::new(), None);
    let case = new.resume(id(), saved, 0, Default::default(), SECOND).unwrap();
    new.set_roster(roster());
    let _barred = connect(&mut new, 1);
    assert!(phase(&new) == Phase::Waiting(Wait::Barred) && case.claims.is_empty());
    assert!(
        new.require_veteran(key(1), &id(), &[]).is_err() && new.require_veteran(key(2), &id(), &[]).is_ok()
    );
}

#[test]
fn a_job_stays_inside_its_group_and_so_does_the_relay() {
    let (mut state, _case) = hub(Policy::default());
    let [(first, mut near), (_, mut far)] = [1, 2].map(|n| connect(&mut state, n));
    let frame = v1::Frame { peer: Bytes::from_owner(key(2).0.0), data: "tls".into(), ..Default::default() };
    let relay = v1::FromPeer { body: Some(from_peer::Body::Relay(frame)), ..Default::default() };
    state.handle_message(key(1), first, relay.clone()).unwrap();
    assert!(matches!(inbox(&mut far).last(), Some(Body::Relay(frame)) if frame.peer[..] == key(1).0.0));

    state.admit(key(2), Some(Admission::default()));
    state.handle_message(key(1), first, relay).unwrap();
    assert!(matches!(inbox(&mut far)[..], [Body::Stop(_)]));
    assert!(matches!(inbox(&mut near).last(), Some(Body::Relay(frame)) if frame.data.is_empty()));
    assert!(state.input_for(key(2), &id()).is_err() && state.bank_for(key(2), &id()).is_err());

    let mut closed = roster();
    closed.groups.values_mut().for_each(|group| group.namespaces = Some(["other".into()].into()));
    for (roster, wait) in
        [(Roster { groups: BTreeMap::new(), ..roster() }, Wait::NoGroup), (closed, Wait::Forbidden)]
    {
        state.set_roster(roster);
        assert!(phase(&state) == Phase::Waiting(wait) && state.input_for(key(1), &id()).is_err());
    }
}

#[test]
fn a_peer_that_reads_nothing_loses_its_tunnels_and_costs_nobody_a_session() {
    let (mut state, _case) = hub(Policy::default());
    let [(first, mut near), _unread] = [1, 2].map(|n| connect(&mut state, n));
    let frame = v1::Frame { peer: Bytes::from_owner(key(2).0.0), data: "tls".into(), ..Default::default() };
    let relay = v1::FromPeer { body: Some(from_peer::Body::Relay(frame)), ..Default::default() };
    (0..20_000).for_each(|_| assert_eq!(state.handle_message(key(1), first, relay.clone()), Ok(true)));
    state.tick(SECOND);
    assert!(matches!(inbox(&mut near).last(), Some(Body::Relay(frame)) if frame.data.is_empty()));
    assert_eq!(state.connected_peers(), 2);
}

#[test]
fn a_job_says_whether_it_waits_for_owners_or_for_memory() {
    let (mut state, _case) = hub(Policy::default());
    let _session = connect(&mut state, 1);
    // The job has a footprint of 100, and needs a third more to grow in.
    let phases = [(true, 133), (false, 132), (false, 133)].map(|(away, memory)| {
        state
            .handle_node_status(key(1), v1::NodeStatus { away, memory: Some(memory), ..Default::default() })
            .unwrap();
        phase(&state)
    });
    assert_eq!(
        phases,
        [
            Phase::Waiting(Wait::Paused),
            Phase::Waiting(Wait::Memory { needs: 133, largest: 132 }),
            Phase::Running
        ]
    );
}

#[test]
fn code_is_kept_and_served_only_to_the_peers_whose_plans_name_it() {
    let ((mut state, _case), code) = (hub(Policy::default()), Digest([4; 32]));
    let _sessions = [1, 2].map(|n| connect(&mut state, n));
    let module = Some(v1::Module { code: Bytes::from_owner(code.0), ..Default::default() });
    state.set_code([(code, 1)].into());
    state.set_plan(
        &[key(1)],
        &v1::Plan { placed: vec![v1::Placed { module, ..Default::default() }], ..Default::default() }.into(),
    );
    assert_eq!(
        [1, 2].map(|n| state.input_for(key(n), &JobId::new(&code.to_string())).is_ok()),
        [true, false]
    );
    assert!(state.condemn(vec![code]).is_empty());
}
