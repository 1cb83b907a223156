use bytes::Bytes;
use covey_core::{TaskId, topology::Shape};
use covey_proto::v1::{self, from_peer, to_peer::Body};
use prost::Message;

use super::*;
use crate::{Admission, DEFAULT_GROUP, FlowSpec, JobSpec, Phase, Policy, Roster, StepState, Wait};

const SECOND: Duration = Duration::from_secs(1);
const INPUT: Digest = Digest([0; 32]);
const PREPARED: Digest = Digest([9; 32]);

pub(super) fn key(n: u8) -> PeerKey {
    PeerKey(Digest([n; 32]))
}

pub(super) fn id() -> JobId {
    JobId::new("job")
}

fn spec() -> JobSpec {
    JobSpec {
        namespace: "default".into(),
        submitter: String::new(),
        group: DEFAULT_GROUP.into(),
        application: "test".into(),
        params: Bytes::new(),
        input: INPUT,
        auxiliary: None,
        created: 0,
        ran_before: Duration::ZERO,
    }
}

pub(super) fn roster() -> Roster {
    Roster::flat([1, 2].map(key), &[Shape::Complete], false)
}

/// The state with two enrolled peers, and the effects that no test has looked at yet.
pub(super) struct Rig {
    state: State,
    pub effects: Vec<Effect>,
}

impl Rig {
    fn empty(epoch: u64) -> Self {
        let state = State::new(
            epoch,
            [0; 32],
            BTreeMap::new(),
            [("default".into(), INPUT)].into(),
            Some(Segments::new(1)),
        );
        let mut rig = Self { state, effects: Vec::new() };
        rig.set_roster(roster());
        rig
    }

    pub fn with_job(policy: Policy) -> Self {
        let mut rig = Self::empty(1);
        rig.submit(&id(), policy);
        rig.prepare(&id());
        rig
    }

    pub fn update<T>(&mut self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state);
        self.effects.extend(self.state.poll_effects());
        result
    }

    pub fn set_roster(&mut self, roster: Roster) {
        self.update(|state| state.peers.set_roster(&mut state.cx, roster));
    }

    fn submit(&mut self, id: &JobId, policy: Policy) {
        self.update(|state| state.jobs.submit(&mut state.cx, &state.blobs, id, spec(), policy));
    }

    /// Answers the job's latest order to prepare it.
    fn prepare(&mut self, id: &JobId) {
        let serial = self.effects.iter().rev().find_map(|effect| match effect {
            Effect::Prepare(job, order) if job == id => Some(order.serial),
            _ => None,
        });
        let about =
            v1::Done { footprint: Some(v1::Footprint { base: 10, per_slot: 90 }), ..Default::default() };
        self.update(|state| {
            state.handle_prepared(id, serial.unwrap(), Ok(Prepared { digest: PREPARED, bytes: 1, about }))
        });
    }

    pub fn connect(&mut self, n: u8) -> SessionId {
        self.reconnect(n, Vec::new())
    }

    fn reconnect(&mut self, n: u8, running: Vec<v1::Running>) -> SessionId {
        let hello = v1::Hello { threads: 1, running, ..Default::default() };
        self.disconnect(n);
        self.update(|state| state.connect(key(n), hello.try_into().unwrap()))
    }

    fn disconnect(&mut self, n: u8) {
        self.update(|state| state.peers.disconnect(&mut state.cx, key(n)));
    }

    fn say(&mut self, n: u8, scope: &JobId, body: from_peer::Body) {
        let message = v1::FromPeer { body: Some(body), scope: scope.to_string() };
        self.update(|state| state.handle_message(key(n), message)).unwrap();
    }

    fn crash_worker(&mut self, n: u8) {
        let failure =
            v1::WorkerFailed { job: id().to_string(), reason: "crashed".into(), ..Default::default() };
        self.say(n, &id(), from_peer::Body::WorkerFailed(failure));
    }

    fn answer(&mut self, n: u8, id: &JobId) {
        let generation = self.generation(id);
        self.update(|state| state.jobs.handle_answer(&mut state.cx, id, generation, (key(n), Bytes::new())));
    }

    fn answer_wrongly(&mut self, n: u8, id: &JobId) {
        let generation = self.generation(id);
        self.answer(n, id);
        self.update(|state| {
            state.handle_checked(id, generation, CheckResult::Wrong(Some(key(n)), "wrong".into(), None))
        });
    }

    /// Lets time pass, in which these peers stay alive.
    fn pass(&mut self, time: Duration, alive: &[u8]) {
        for _ in 0..time.as_millis() / 500 {
            alive.iter().for_each(|n| self.say(*n, &id(), from_peer::Body::Heartbeat(Default::default())));
            self.update(|state| state.tick(SECOND / 2));
        }
    }

    /// What the peer has been told about jobs and tunnels since the last call.
    fn inbox(&mut self, n: u8) -> Vec<Body> {
        let is_its_own = |effect: &mut Effect| matches!(effect, Effect::Send(peer, _) | Effect::SendIfRoom { peer, .. } if *peer == key(n));
        let body = |effect| match effect {
            Effect::Send(_, message) | Effect::SendIfRoom { message, .. } if message.group.is_empty() => {
                message.body
            }
            _ => None,
        };
        self.effects
            .extract_if(.., is_its_own)
            .filter_map(body)
            .filter(|body| !matches!(body, Body::Progress(_)))
            .collect()
    }

    fn phase(&self, id: &JobId) -> Phase {
        self.state.jobs.report(id).unwrap().phase
    }

    fn generation(&self, id: &JobId) -> Digest {
        self.state.jobs.get(id).and_then(Life::prepared).unwrap().1.generation
    }

    fn may_fetch(&mut self, n: u8, name: &JobId) -> bool {
        let State { peers, jobs, flows, blobs, .. } = &mut self.state;
        blobs.resolve((peers, jobs, flows), Fetch { peer: key(n), name }).is_ok()
    }

    fn take_unneeded(&mut self, blobs: &[Digest]) -> BTreeMap<Digest, Vec<String>> {
        self.update(|state| {
            state.blobs.take_unneeded((&state.jobs, &state.flows, &state.accounts), blobs.into(), usize::MAX)
        })
    }

    fn saved_outcome(&self) -> Option<Outcome> {
        self.effects.iter().find_map(|it| {
            if let Effect::SaveOutcome(_, outcome) = it { Some(*outcome.clone()) } else { None }
        })
    }
}

/// The next leader, which finds the rig's one job in the ledger.
fn successor_of(mut old: Rig) -> Rig {
    let saved = old.update(|state| state.jobs.take_unsaved(state.cx.now, false)).remove(0);
    let mut new = Rig::empty(2);
    new.update(|state| {
        state.jobs.resume(&mut state.cx, saved, Some(JobBlobs::default()), Owner::User, SECOND)
    });
    new
}

fn passed(content: &'static str) -> CheckResult {
    let (verdict, content) = (String::new(), Some(content.into()));
    CheckResult::Over(End::Passed { verdict, result: Digest([3; 32]), bytes: 0, content, claimant: None })
}

#[test]
fn the_latest_derived_input_reaches_present_and_later_peers_until_it_is_lost_or_distrusted() {
    let derive = |rig: &mut Rig, n: u8| {
        let (generation, blob) = (rig.generation(&id()), (0, Digest([n; 32]), 1));
        rig.update(|state| state.jobs.handle_derived(&mut state.cx, (&id(), generation), key(1), blob))
            .unwrap();
    };
    let last_named = |rig: &mut Rig, n: u8| {
        let lists = rig.inbox(n).into_iter().filter_map(|body| match body {
            Body::Assignment(assignment) => Some(assignment.derived),
            Body::Derived(derived) => Some(derived.blobs),
            _ => None,
        });
        lists.last().map(|blobs| Vec::from_iter(blobs.iter().map(|blob| blob.digest[0])))
    };
    let mut rig = Rig::with_job(Policy::default());
    rig.connect(1);
    [5, 6].into_iter().for_each(|n| derive(&mut rig, n));
    assert_eq!(last_named(&mut rig, 1), Some(vec![6]));
    let blobs = vec![Digest([5; 32]), Digest([6; 32])];
    let unneeded =
        rig.update(|state| state.blobs.take_unneeded((&state.jobs, &state.flows, &state.accounts), blobs, 9));
    assert_eq!(Vec::from_iter(unneeded.into_keys()), [Digest([5; 32])]);

    let mut rig = successor_of(rig);
    [1, 2].into_iter().for_each(|n| _ = rig.connect(n));
    assert_eq!(last_named(&mut rig, 2), Some(vec![6]));
    rig.update(|state| state.jobs.handle_lost_derived(&mut state.cx, Digest([6; 32])));
    assert_eq!(last_named(&mut rig, 2), Some(vec![]));
    derive(&mut rig, 7);
    rig.answer_wrongly(1, &id());
    assert_eq!(last_named(&mut rig, 2), Some(vec![]));
}

#[test]
fn a_peer_takes_over_slot_0_only_once_its_holder_has_stayed_away() {
    let mut rig = Rig::with_job(Policy::default());
    [1, 2].into_iter().for_each(|n| _ = rig.connect(n));
    rig.pass(SECOND, &[1, 2]);
    rig.disconnect(1);
    let mut is_told_after = |seconds| {
        rig.pass(SECOND * seconds, &[2]);
        rig.inbox(2).iter().any(|body| matches!(body, Body::Slots(slots) if slots.slots == [0]))
    };
    assert_eq!([4, 2, 10].map(&mut is_told_after), [false, true, false]);
}

#[test]
fn only_running_time_counts_towards_the_deadline() {
    let policy = |seconds| Policy { deadline: Some(SECOND * seconds), ..Policy::default() };
    let mut rig = Rig::with_job(policy(2));
    rig.pass(SECOND * 60, &[]);
    assert_eq!(rig.phase(&id()), Phase::Waiting(Wait::NoPeers));
    rig.connect(1);
    rig.pass(SECOND * 2, &[1]);
    assert_eq!(rig.phase(&id()), Phase::Overdue);
    assert!(matches!(rig.inbox(1)[..], [Body::Assignment(_), Body::Grant(_), Body::Stop(_)]));
    rig.submit(&id(), policy(9));
    assert_eq!(rig.phase(&id()), Phase::Running);
}

#[test]
fn a_silent_peers_task_goes_to_another_and_its_session_stays_over() {
    let mut rig = Rig::with_job(Policy::default());
    let [silent, _] = [1, 2].map(|n| rig.connect(n));
    rig.pass(SECOND * 7, &[2]);
    assert!(matches!(rig.inbox(2)[..], [Body::Assignment(_), .., Body::Grant(_)]));
    rig.connect(1);
    assert!(!rig.state.peers.is_current(key(1), silent));
}

#[test]
fn a_wrong_answer_bars_its_peer_and_a_job_is_given_up_only_if_it_failed_wherever_it_ran() {
    let mut rig = Rig::with_job(Policy::default());
    _ = [1, 2].map(|n| rig.connect(n));
    rig.answer_wrongly(1, &id());
    assert!(
        !rig.may_fetch(1, &id())
            && rig.effects.iter().any(|it| matches!(it, Effect::Cordon(peer, _) if *peer == key(1)))
    );
    rig.disconnect(2);
    assert_eq!((rig.phase(&id()), rig.saved_outcome()), (Phase::Waiting(Wait::Barred), None));
    rig.connect(2);
    (0..3).for_each(|_| rig.crash_worker(2));
    assert_eq!(rig.saved_outcome().unwrap().ending, crate::Ending::Broken("crashed".into()));
}

#[test]
fn a_job_is_shown_as_finished_only_once_its_outcome_is_durable() {
    let mut rig = Rig::with_job(Policy::default());
    rig.connect(1);
    rig.answer(1, &id());
    rig.update(|state| state.handle_checked(&id(), PREPARED, passed("")));
    let outcome = rig.saved_outcome().unwrap();
    assert!(rig.phase(&id()) == Phase::Running && rig.take_unneeded(&[Digest([3; 32])]).is_empty());
    rig.update(|state| state.jobs.handle_outcome_saved(&mut state.cx, &id(), &outcome));
    assert_eq!(rig.phase(&id()), Phase::Finished(outcome.ending));
}

#[test]
fn after_a_fresh_start_nothing_from_before_counts() {
    let (mut rig, other) = (Rig::with_job(Policy::default()), JobId::new("other"));
    _ = [1, 2].map(|n| rig.connect(n));
    let root =
        rig.inbox(1).into_iter().find_map(|it| if let Body::Grant(task) = it { task.id } else { None });
    rig.answer(2, &id());
    rig.submit(&other, Policy::default());
    rig.prepare(&other);
    rig.answer_wrongly(1, &other);
    assert!(rig.generation(&id()) != PREPARED && !rig.may_fetch(1, &id()));

    let closed = Update::Closed { id: TaskId::try_from(root.unwrap()).unwrap(), result: Bytes::new() };
    rig.update(|state| state.jobs.handle_update(&mut state.cx, key(2), &id(), closed)).unwrap();
    rig.update(|state| state.jobs.handle_answer(&mut state.cx, &id(), PREPARED, (key(2), Bytes::new())));
    assert!(matches!(rig.state.jobs.get(&id()), Some(Life::Working { .. })));
    // The check of the earlier answer ends while that of a later one is under way.
    rig.answer(2, &id());
    rig.update(|state| state.handle_checked(&id(), PREPARED, passed("")));
    assert_eq!(rig.saved_outcome(), None);
    assert_eq!(rig.state.jobs.require_participant(key(2), &id(), PREPARED), Err(Refusal::NoSuchJob));
}

#[test]
fn a_job_that_is_wrong_again_and_again_fails() {
    let mut rig = Rig::with_job(Policy::default());
    for _ in 0..6 {
        assert_eq!(rig.saved_outcome(), None);
        rig.answer_wrongly(1, &id());
    }
    assert!(
        matches!(rig.saved_outcome().unwrap().ending, crate::Ending::Broken(why) if why.contains("too many"))
    );
}

#[test]
fn a_key_that_leaves_the_roster_loses_its_session() {
    let mut rig = Rig::with_job(Policy::default());
    _ = [1, 2].map(|n| rig.connect(n));
    rig.set_roster(Roster::flat([key(2)], &[], true));
    assert!(rig.state.peers.sessions().keys().eq([&key(2)]));
    assert_eq!(rig.state.peers.require_enrolled(key(1)), Err(Refusal::NotEnrolled));
    assert_eq!(rig.phase(&id()), Phase::Waiting(Wait::Cordoned));
}

#[test]
fn a_deadline_does_not_pass_while_an_answer_is_checked() {
    let mut rig = Rig::with_job(Policy { deadline: Some(SECOND), ..Policy::default() });
    rig.connect(1);
    rig.answer(1, &id());
    rig.pass(SECOND * 2, &[1]);
    assert_eq!(rig.phase(&id()), Phase::Running);
}

#[test]
fn a_peer_that_reconnects_gets_the_slots_that_it_runs() {
    let mut rig = successor_of(Rig::with_job(Policy::default()));
    rig.reconnect(2, vec![v1::Running { job: id().to_string(), slots: vec![7] }]);
    assert!(matches!(&rig.inbox(2)[0], Body::Assignment(assignment) if assignment.slots == [7]));
}

#[test]
fn a_worker_of_an_earlier_leader_is_stopped_if_its_job_was_never_saved() {
    let mut rig = Rig::with_job(Policy::default());
    rig.reconnect(2, vec![v1::Running { job: id().to_string(), slots: vec![7] }]);
    assert!(matches!(&rig.inbox(2)[..2], [Body::Stop(_), Body::Assignment(new)] if new.slots == [0]));
}

#[test]
fn after_a_failover_a_job_starts_over_for_a_faulty_peer_that_the_ledger_does_not_name() {
    let (mut rig, other) = (successor_of(Rig::with_job(Policy::default())), JobId::new("other"));
    rig.submit(&other, Policy { priority: 1, ..Policy::default() });
    rig.prepare(&other);
    rig.connect(1);
    assert_eq!(rig.state.jobs.require_participant(key(1), &id(), PREPARED), Err(Refusal::NoSuchJob));
    rig.answer_wrongly(1, &other);
    assert_ne!(rig.generation(&id()), PREPARED);
}

#[test]
fn a_job_keeps_its_work_while_a_lost_input_is_prepared_again() {
    let mut rig = Rig::with_job(Policy::default());
    _ = [1, 2].map(|n| rig.connect(n));
    rig.answer_wrongly(1, &id());
    let generation = rig.generation(&id());
    assert!(rig.update(|state| state.jobs.handle_lost_blob(&mut state.cx, PREPARED)));
    assert!(rig.phase(&id()) == Phase::Preparing && !rig.may_fetch(2, &id()));
    rig.prepare(&id());
    assert_eq!((rig.phase(&id()), rig.generation(&id())), (Phase::Running, generation));
}

#[test]
fn the_collector_spares_what_a_job_needs_and_takes_rights_with_their_blobs() {
    let (mut rig, [stray, snapshot]) = (Rig::with_job(Policy::default()), [5, 6].map(|n| Digest([n; 32])));
    rig.update(|state| state.blobs.grant_right(&mut state.cx, "team", stray));
    rig.answer(1, &id());
    rig.update(|state| state.jobs.handle_snapshot(&id(), PREPARED, snapshot));
    assert_eq!(rig.take_unneeded(&[INPUT, PREPARED, snapshot, stray]), [(stray, vec!["team".into()])].into());
    assert!(rig.state.blobs.has_right("default", INPUT) && !rig.state.blobs.has_right("team", stray));
}

#[test]
fn a_new_leader_knows_who_ran_a_job_and_who_is_barred_from_it() {
    let mut old = Rig::with_job(Policy::default());
    _ = [1, 2].map(|n| old.connect(n));
    (0..3).for_each(|_| old.crash_worker(1));
    let mut new = successor_of(old);
    new.connect(1);
    assert_eq!((new.phase(&id()), new.saved_outcome()), (Phase::Waiting(Wait::Barred), None));
    assert_eq!(
        [1, 2].map(|n| new.state.jobs.require_participant(key(n), &id(), PREPARED).is_ok()),
        [false, true]
    );
}

#[test]
fn a_job_stays_inside_its_group_and_so_does_the_relay() {
    let mut rig = Rig::with_job(Policy::default());
    _ = [1, 2].map(|n| rig.connect(n));
    let frame = v1::Frame { peer: Bytes::from_owner(key(2).0.0), data: "tls".into(), ..Default::default() };
    rig.say(1, &id(), from_peer::Body::Relay(frame.clone()));
    assert!(matches!(rig.inbox(2).last(), Some(Body::Relay(frame)) if frame.peer[..] == key(1).0.0));

    rig.update(|state| state.peers.admit(&mut state.cx, key(2), Some(Admission::default())));
    rig.say(1, &id(), from_peer::Body::Relay(frame));
    assert!(matches!(rig.inbox(2)[..], [Body::Stop(_)]));
    assert!(matches!(rig.inbox(1).last(), Some(Body::Relay(frame)) if frame.data.is_empty()));
    assert!(!rig.may_fetch(2, &id()) && rig.state.jobs.bank_for(key(2), &id()).is_err());

    let mut closed = roster();
    closed.groups.values_mut().for_each(|group| group.namespaces = Some(["other".into()].into()));
    for (roster, wait) in
        [(Roster { groups: BTreeMap::new(), ..roster() }, Wait::NoGroup), (closed, Wait::Forbidden)]
    {
        rig.set_roster(roster);
        assert!(rig.phase(&id()) == Phase::Waiting(wait) && !rig.may_fetch(1, &id()));
    }
}

#[test]
fn a_job_says_whether_it_waits_for_owners_or_for_memory() {
    let mut rig = Rig::with_job(Policy::default());
    rig.connect(1);
    // The job has a footprint of 100, and needs a third more to grow in.
    let phases = [(true, 133), (false, 132), (false, 133)].map(|(away, memory)| {
        let status = v1::NodeStatus { away, memory: Some(memory), ..Default::default() };
        rig.say(1, &id(), from_peer::Body::NodeStatus(status.into()));
        rig.phase(&id())
    });
    let short = Wait::Memory { needs: 133, largest: 132 };
    assert_eq!(phases, [Phase::Waiting(Wait::Paused), Phase::Waiting(short), Phase::Running]);
}

#[test]
fn code_is_kept_and_served_only_to_the_peers_whose_plans_name_it() {
    let (mut rig, code) = (Rig::with_job(Policy::default()), Digest([4; 32]));
    _ = [1, 2].map(|n| rig.connect(n));
    let module = Some(v1::Module { code: Bytes::from_owner(code.0), ..Default::default() });
    let plan = v1::Plan { placed: vec![v1::Placed { module, ..Default::default() }], ..Default::default() };
    rig.state.blobs.set_code([(code, 1)].into());
    rig.update(|state| state.peers.set_plan(&mut state.cx, &[key(1)], &plan.into()));
    assert_eq!([1, 2].map(|n| rig.may_fetch(n, &JobId::new(&code.to_string()))), [true, false]);
    assert!(rig.take_unneeded(&[code]).is_empty());
}

/// A batch of one task, which peer 1 has handed over since peer 2 was idle. Also returns the promoted job.
fn promoted_batch(timeout: Option<Duration>) -> (Rig, JobId) {
    let mut rig = Rig::empty(1);
    let job = promote_in(&mut rig, &id(), timeout);
    (rig, job)
}

fn promote_in(rig: &mut Rig, flow: &JobId, timeout: Option<Duration>) -> JobId {
    let step = JobId::new(&format!("{flow}.0"));
    let recipe = v1::Recipe { timeout_millis: timeout.map(|it| it.as_millis() as u64), ..Default::default() };
    let batch = v1::Step {
        tasks: 1,
        promotes: true,
        result_check: Some(v1::ResultCheck { inputs: Some(v1::Data::default()), ..Default::default() }),
        recipe: recipe.encode_to_vec().into(),
        requirements: Some(v1::Requirements { cores: 1, built_in: true, ..Default::default() }),
        ..Default::default()
    };
    let outline = v1::Outline { steps: vec![batch], blobs: vec![v1::Data::in_blob(INPUT, 1)] };
    let spec = FlowSpec {
        namespace: "default".into(),
        submitter: String::new(),
        group: DEFAULT_GROUP.into(),
        created: 0,
    };
    rig.update(|state| {
        state.flows.submit(&mut state.cx, &state.blobs, flow, (spec, outline), Policy::default())
    });
    save_flow(rig);
    rig.prepare(&step);
    _ = [1, 2].map(|n| rig.connect(n));

    let note = v1::Note { slots: 1, generation: Bytes::from_owner(PREPARED.0), ..Default::default() };
    let running = v1::Note { running: vec![v1::Attempt { id: 7, ..Default::default() }], ..note.clone() };
    rig.say(1, &step, from_peer::Body::Note(running.encode_to_vec().into()));
    rig.pass(SECOND, &[1, 2]);
    assert!(rig.inbox(1).iter().any(|it| matches!(it, Body::Directive(it) if it.handovers == [7])));

    let items = v1::Items { generation: Bytes::from_owner(PREPARED.0), items: vec![v1::Item::default()] };
    let handover = Some(v1::Handover { input: Some(v1::Data::in_blob(INPUT, 1)), items: Some(items) });
    let record = Some(v1::Record { attempt: 7, wall_micros: 1_000_000, ..Default::default() });
    let endings = vec![v1::Ending { record, handover, ..Default::default() }];
    rig.say(1, &step, from_peer::Body::Note(v1::Note { slots: 0, endings, ..note }.encode_to_vec().into()));
    let job = JobId::new(&format!("{step}.0"));
    rig.prepare(&job);
    rig.pass(SECOND / 2, &[1, 2]);
    rig.say(
        1,
        &step,
        from_peer::Body::Note(v1::Note { running: Vec::new(), slots: 0, ..running }.encode_to_vec().into()),
    );
    rig.pass(SECOND / 2, &[1, 2]);
    job
}

fn save_flow(rig: &mut Rig) {
    rig.update(|state| {
        for draft in state.flows.draft_saves(&state.cx, true) {
            state.flows.seal(&draft);
            state.flows.handle_saved(&mut state.cx, &mut state.jobs, draft);
        }
    });
}

fn step_report(rig: &Rig) -> crate::StepReport {
    rig.state.flows.report(&rig.state.jobs, &id()).unwrap().steps.remove(0)
}

#[test]
fn a_promoted_task_gets_all_threads_and_its_lemmas_and_its_result_is_the_tasks() {
    let (mut rig, job) = promoted_batch(None);
    assert_eq!(rig.state.jobs.report(&job).unwrap().progress.peers, 2);
    assert_eq!(rig.state.jobs.bank_for(key(2), &job).unwrap()[0].items.len(), 1);
    assert_eq!((step_report(&rig).running, step_report(&rig).wait), (1, None));
    rig.answer(2, &job);
    rig.update(|state| state.handle_checked(&job, PREPARED, passed("answer")));
    let is_forgotten =
        |rig: &Rig| rig.effects.iter().any(|it| matches!(it, Effect::ForgetJob(id) if *id == job));
    assert!(!is_forgotten(&rig));
    save_flow(&mut rig);
    assert!(
        is_forgotten(&rig)
            && step_report(&rig).state == StepState::Succeeded
            && rig.state.jobs.lives().count() == 0
    );
}

#[test]
fn a_promoted_task_keeps_its_work_while_the_peers_that_it_fits_are_away() {
    for has_worked in [false, true] {
        let (mut rig, job) = promoted_batch(None);
        if has_worked {
            rig.update(|state| state.jobs.job_mut(&job).unwrap().counters.add("conflicts", 1));
        }
        let small = v1::NodeStatus { memory: Some(1), ..Default::default() };
        rig.say(2, &job, from_peer::Body::NodeStatus(small.into()));
        rig.disconnect(1);
        rig.pass(SECOND * 10, &[2]);
        assert_eq!(rig.state.jobs.get(&job).is_some(), has_worked);
    }
}

#[test]
fn a_handed_over_input_is_compared_with_the_tasks_own() {
    let (rig, job) = promoted_batch(None);
    let is_compared = |order: &PrepareOrder| matches!(order.source, Source::HandedOver { task: 0, .. });
    assert!(
        rig.effects
            .iter()
            .any(|it| matches!(it, Effect::Prepare(id, order) if *id == job && is_compared(order)))
    );
}

#[test]
fn a_peer_that_is_caught_in_a_promoted_job_is_excluded_from_the_step() {
    let (mut rig, job) = promoted_batch(None);
    rig.update(|state| state.jobs.job_mut(&JobId::new("job.0")).unwrap().participants.remove(&key(2)));
    rig.answer_wrongly(2, &job);
    assert_eq!(step_report(&rig).exclusions.len(), 1);
}

#[test]
fn a_batch_promotes_for_its_share_of_threads_that_another_job_uses() {
    let mut rig = Rig::with_job(Policy { priority: -1, ..Policy::default() });
    let job = promote_in(&mut rig, &JobId::new("batch"), None);
    assert_eq!(rig.state.jobs.report(&job).unwrap().progress.peers, 2);
}

#[test]
fn a_promoted_task_keeps_its_time_limit() {
    let (mut rig, _) = promoted_batch(Some(SECOND * 3));
    assert_eq!(step_report(&rig).failed, 0);
    rig.pass(SECOND * 3 / 2, &[1, 2]);
    assert_eq!(step_report(&rig).failed, 1);
}

#[test]
fn a_task_whose_promoted_job_breaks_runs_as_a_plain_one() {
    let (mut rig, job) = promoted_batch(None);
    rig.update(|state| state.jobs.end(&mut state.cx, &job, End::Broken("crashed".into())));
    rig.pass(SECOND, &[1, 2]);
    assert_eq!((step_report(&rig).failed, rig.phase(&JobId::new("job.0"))), (0, Phase::Running));
}

#[test]
fn a_worker_whose_peer_slept_for_hours_is_charged_only_for_its_new_time() {
    let mut rig = Rig::with_job(Policy::default());
    for (note, ran_micros) in [(1, 5000), (2, 7000)] {
        let time = Some(v1::WorkerTime { worker: 1, note, ran_micros, ..Default::default() });
        let note = v1::Note { time, ..Default::default() }.encode_to_vec();
        rig.update(|state| state.handle_note(key(1), &id(), note.into(), false));
        rig.update(|state| state.tick(SECOND * 3600 * 12));
    }
    assert_eq!(rig.state.accounts.rows.open.rows().map(|row| row.core_micros).sum::<i64>(), 7000);
}
