use covey_core::Moment;
use covey_proto::v1::{reply::Body, task_call};

use super::*;

const PEER: PeerKey = PeerKey(Digest([1; 32]));

fn log(steps: impl IntoIterator<Item = v1::Step>) -> ResultLog {
    ResultLog::new(v1::Outline { steps: steps.into_iter().collect(), blobs: Vec::new() })
}

fn with_space() -> ResultLog {
    log([v1::Step { tasks: 2, stateful: true, uses_spaces: true, ..Default::default() }])
}

/// What a new leader has, if all of the result log was durable.
fn recovered(log: &ResultLog) -> ResultLog {
    let (mut next, mut entries) = (ResultLog::default(), Bytes::from(log.unsaved.clone()));
    while let Some(entry) = v1::Entry::take(&mut entries).unwrap() {
        next.replay(&entry).unwrap();
    }
    ResultLog { unsaved: log.unsaved.clone(), ..next }
}

fn end(log: &mut ResultLog, step: usize, token: v1::FencingToken, verdict: v1::Verdict) {
    let record = v1::Record {
        task: token.task,
        attempt: token.attempt,
        verdict: verdict.into(),
        ..Default::default()
    };
    log.handle_ending(
        step,
        (PEER, "peer"),
        v1::Ending { record: Some(record), token: Some(token), ..Default::default() },
    );
    log.roll_back(step);
}

/// An attempt, which keeps its fencing token as a worker does.
struct Attempt(v1::FencingToken);

impl Attempt {
    fn begin(log: &mut ResultLog, task: u64, attempt: u64) -> Self {
        let mut attempt = Self(v1::FencingToken { attempt, task, ..Default::default() });
        attempt.call(log, task_call::Body::Begin(true));
        attempt
    }

    fn call(&mut self, log: &mut ResultLog, body: task_call::Body) -> Body {
        let call = v1::TaskCall { job: String::new(), token: Some(self.0), body: Some(body) };
        let reply = log.handle_call(Moment::ZERO, 0, PEER, &call, false).unwrap();
        self.0.calls += 1;
        match &reply {
            Body::Saving(saving) => (self.0.base, self.0.dirty) = (saving.id, false),
            other => self.0.dirty |= matches!(other, Body::Found(_)),
        }
        reply
    }

    fn put(&mut self, log: &mut ResultLog, now: bool) -> Body {
        let puts = vec![v1::Object { space: String::new(), fields: vec!["object".into()] }];
        self.call(log, task_call::Body::Operation(v1::Operation { puts, now, ..Default::default() }))
    }

    fn take(&mut self, log: &mut ResultLog) -> Body {
        let query = v1::Query {
            template: vec![Default::default()],
            min: 1,
            max: 9,
            takes: true,
            ..Default::default()
        };
        self.call(log, task_call::Body::Operation(v1::Operation { query: Some(query), ..Default::default() }))
    }

    fn checkpoint(&mut self, log: &mut ResultLog) -> Body {
        self.call(log, task_call::Body::Checkpoint(Default::default()))
    }
}

fn objects(log: &ResultLog) -> usize {
    log.spaces
        .find("", &covey_core::space::Template::new(vec![None], "").unwrap(), AttemptId(0), true)
        .count()
}

#[test]
fn takes_and_puts_commit_with_a_checkpoint_or_a_success_and_not_with_a_failure() {
    let log = &mut with_space();
    let [mut first, mut second] = [0, 1].map(|task| Attempt::begin(log, task, task + 1));
    first.put(log, false);
    assert_eq!(second.take(log), Body::TimedOut(true));
    assert!(matches!(first.take(log), Body::Refused(why) if why.contains("checkpoint first")));
    first.checkpoint(log);
    assert!(matches!(second.take(log), Body::Found(found) if found.count == 1));
    assert_eq!((objects(log), objects(&recovered(log))), (0, 1));
    end(log, 0, second.0, v1::Verdict::Failed);
    assert_eq!(objects(log), 1);
    first.take(log);
    end(log, 0, first.0, v1::Verdict::Succeeded);
    assert_eq!((objects(log), objects(&recovered(log))), (0, 0));
}

#[test]
fn only_the_current_attempt_commits() {
    let log = &mut with_space();
    let mut old = Attempt::begin(log, 0, 1);
    old.put(log, true);
    old.checkpoint(log);
    assert_eq!(Attempt::begin(log, 0, 2).take(log), Body::Fenced(true));

    // A new leader takes an attempt back only if it has used no space since its checkpoint.
    assert!(matches!(Attempt(old.0).take(&mut recovered(log)), Body::Found(_)));
    old.take(log);
    let log = &mut recovered(log);
    assert_eq!(Attempt(old.0).checkpoint(log), Body::Fenced(true));
    end(log, 0, old.0, v1::Verdict::Succeeded);
    assert_eq!((log.tallies[0].succeeded(), objects(log)), (0, 1));
    assert_eq!(Attempt::begin(log, 0, 3).0.base, old.0.base);
}

#[test]
fn a_failure_stops_only_what_depends_on_it_until_a_retry() {
    let step = |after: &[u32]| v1::Step { tasks: 1, after: after.into(), ..Default::default() };
    let log = &mut log([step(&[]), step(&[]), step(&[0]), step(&[1]), step(&[2, 3])]);
    end(log, 0, Default::default(), v1::Verdict::TimedOut);
    end(log, 1, Default::default(), v1::Verdict::Succeeded);
    assert_eq!(
        recovered(log).states(),
        [StepState::Failed, StepState::Succeeded, StepState::Skipped, StepState::Open, StepState::Skipped]
    );
    log.retry(1);
    assert_eq!(
        recovered(log).states(),
        [StepState::Open, StepState::Succeeded, StepState::Waiting, StepState::Open, StepState::Waiting]
    );
}

#[test]
fn knowing_a_digest_gives_a_task_no_blob() {
    let log = &mut log([v1::Step { tasks: 1, ..Default::default() }]);
    let record = v1::Record { stdout: Some(v1::Data::in_blob(Digest([7; 32]), 9)), ..Default::default() };
    for stored in [0, 1] {
        log.handle_ending(
            0,
            (PEER, "peer"),
            v1::Ending { record: Some(record.clone()), ..Default::default() },
        );
        assert_eq!(log.tallies[0].succeeded(), stored);
        log.add_blob(Digest([7; 32]), 9);
    }
}

#[test]
fn nothing_reads_a_spawned_step_whose_master_has_failed() {
    let master = v1::Step { tasks: 1, uses_spaces: true, ..Default::default() };
    let workers = v1::Step { spawned: true, uses_spaces: true, ..Default::default() };
    let log = &mut log([master, workers, v1::Step { tasks: 1, after: vec![1], ..Default::default() }]);
    end(log, 0, Default::default(), v1::Verdict::Failed);
    assert_eq!(log.states(), [StepState::Failed, StepState::Skipped, StepState::Skipped]);
    log.retry(1);
    assert_eq!(log.states(), [StepState::Open, StepState::Open, StepState::Waiting]);
}

#[test]
fn outputs_that_won_no_quorum_are_no_results() {
    let log = &mut log([v1::Step { tasks: 1, runs: 2, quorum: 2, ..Default::default() }]);
    for peer in [1, 2] {
        let files = vec![v1::File { data: Some(v1::Data::in_place(vec![peer])), ..Default::default() }];
        let record = Some(v1::Record { files, ..Default::default() });
        log.handle_ending(0, (PeerKey(Digest([peer; 32])), ""), v1::Ending { record, ..Default::default() });
    }
    let mut entries = Bytes::from(log.unsaved.clone());
    let last = std::iter::from_fn(|| v1::Entry::take(&mut entries).unwrap()).last().unwrap().record.unwrap();
    assert_eq!((last.accepted, last.verdict(), last.files.len()), (true, v1::Verdict::Disagreed, 1));
    assert_eq!(recovered(log).states(), [StepState::Failed]);
}

/// Two steps of three tasks, where each task of the second reads the same task of the first.
fn pipeline() -> ResultLog {
    let task_sources = vec![v1::TaskSources { step: 0, tasks: vec![0, 1, 2], sources: vec![0, 1, 2] }];
    let first = v1::Step { tasks: 3, ..Default::default() };
    log([first.clone(), v1::Step { after: vec![0], task_sources, ..first }])
}

fn end_task(log: &mut ResultLog, (step, task): TaskKey, verdict: v1::Verdict, path_bytes: usize) {
    let files = vec![v1::File { path: vec![b'a'; path_bytes].into(), ..Default::default() }];
    let record = v1::Record { task, verdict: verdict.into(), files, ..Default::default() };
    log.handle_ending(step, (PEER, "peer"), v1::Ending { record: Some(record), ..Default::default() });
}

fn save(log: &mut ResultLog) {
    log.release_tasks(log.dependencies.ready.len(), log.dependencies.has_overflowed);
}

#[test]
fn a_task_begins_once_its_own_source_is_durable_and_is_skipped_only_if_that_fails() {
    use v1::Verdict::{Failed, Succeeded};
    let log = &mut pipeline();
    assert_eq!(log.states(), [StepState::Open, StepState::Waiting]);
    end_task(log, (0, 1), Succeeded, 7);
    assert_eq!((log.states()[1], log.tallies[1].wanted().slots), (StepState::Open, 0));
    save(log);
    assert_eq!((log.tallies[1].wanted().slots, log.tallies[1].unbegun().len()), (1, 0));
    assert_eq!(recovered(log).assignment((1, 1)).sources[0].files[0].path.len(), 7);

    [((0, 0), Failed), ((0, 2), Succeeded), ((1, 1), Succeeded)]
        .into_iter()
        .for_each(|(task, it)| end_task(log, task, it, 1));
    assert_eq!(
        (log.states(), log.assignment((1, 1)).sources),
        (vec![StepState::Failed, StepState::Open], vec![])
    );
    end_task(log, (1, 2), Succeeded, 1);
    assert_eq!(recovered(log).states(), [StepState::Failed, StepState::Skipped]);
    log.retry(1);
    [(0, 0), (1, 0)].into_iter().for_each(|task| end_task(log, task, Succeeded, 1));
    assert_eq!(recovered(log).states(), [StepState::Succeeded; 2]);
}

#[test]
fn after_a_result_that_is_too_large_to_keep_a_step_waits_for_the_whole_step() {
    let log = &mut pipeline();
    [((0, 0), 1), ((1, 0), 1), ((0, 1), 70_000)]
        .into_iter()
        .for_each(|(task, bytes)| end_task(log, task, v1::Verdict::Succeeded, bytes));
    assert_eq!(recovered(log).states(), [StepState::Open, StepState::Waiting]);
    end_task(log, (0, 2), v1::Verdict::Succeeded, 1);
    assert_eq!((log.states()[1], log.tallies[1].unbegun().len()), (StepState::Open, 0));
    save(log);
    assert_eq!(log.tallies[1].unbegun().len(), 2);
}
