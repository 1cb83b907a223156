//! One attempt of a numbered task: what the user's command would do, and the calls that it would make.

use std::time::Duration;

use bytes::Bytes;
use covey_core::Digest;
use covey_proto::v1::{self, Verdict, reply, task_call};
use tokio_util::sync::CancellationToken;

use super::{
    requests::{Requests, Stop},
    search::mark,
    wire::Reports,
};
use crate::{
    check,
    history::{AttemptFailure, EndedAttempt, PeerId},
    peer::SMALL_CACHE_BYTES,
    runtime::{chance, now, up_to},
    scenario::Defect,
    workload::{self, FLOW_FILE_BYTES, NO_ANSWER, Step, StepKind, TaskName, pack, padded, unpack, unpadded},
    world::World,
};

const SPACE: &str = "objects";

/// What all attempts of one worker share.
pub(super) struct Context<'a> {
    pub world: &'a World,
    pub job: usize,
    step_index: usize,
    step: &'a Step,
    peer: PeerId,
    defect: Option<Defect>,
    /// The results of the steps that this one comes after.
    sources: Vec<v1::Record>,
    pub requests: Requests,
}

pub(super) enum Outcome {
    Ended(Box<v1::Ending>),
    /// It was stopped through no fault of its own.
    Evicted,
    /// It never began.
    Declined,
    Unfit(String),
}

impl<'a> Context<'a> {
    pub fn new(
        world: &'a World,
        (job, step_index): (usize, usize),
        peer: PeerId,
        sources: Vec<v1::Record>,
        reports: Reports,
    ) -> Self {
        let (step, defect) = (&world.scenario.jobs[job].steps()[step_index], world.history().defect(peer));
        Self { world, job, step_index, step, peer, defect, sources, requests: Requests::new(reports) }
    }

    pub async fn run(&self, assignment: v1::TaskAssignment, handover: CancellationToken) -> Outcome {
        let (start, name) = (now(), TaskName { job: self.job, step: self.step_index, task: assignment.task });
        let token = v1::FencingToken { attempt: assignment.attempt, task: name.task, ..Default::default() };
        let mut attempt = Attempt { context: self, name, token };
        let mut record = v1::Record { task: name.task, attempt: token.attempt, ..Default::default() };
        let Some(produced) = handover.run_until_cancelled(attempt.produce(&assignment)).await else {
            record.wall_micros = (now() - start).as_micros() as u64;
            return self.hand_over(name, record).await.unwrap_or(Outcome::Evicted);
        };
        let output = match produced {
            Ok((output, data)) => {
                record.exit_code = Some(0);
                record.files.push(v1::File { path: "out".into(), data: Some(data), ..Default::default() });
                Ok(output)
            }
            Err(Stop::Failed(failure)) => {
                record.set_verdict(Verdict::Failed);
                record.exit_code = (failure == AttemptFailure::BadTask).then_some(1);
                record.remark = format!("{failure:?}");
                Err(failure)
            }
            Err(Stop::Fenced) if attempt.token.calls == 1 => return Outcome::Declined,
            Err(Stop::Fenced) => return Outcome::Evicted,
            Err(Stop::Unfit(why)) => return Outcome::Unfit(why),
        };
        record.wall_micros = (now() - start).as_micros() as u64;
        let lacks_input = output == Err(AttemptFailure::LostInput);
        self.world
            .history()
            .attempts
            .insert(token.attempt, EndedAttempt { task: name, peer: self.peer, ended: now(), output });
        let token = attempt.is_stateful().then_some(attempt.token);
        Outcome::Ended(v1::Ending { record: Some(record), token, lacks_input, ..Default::default() }.into())
    }

    /// `None` if the task is not the hard one, which stands for an input that cannot be stored.
    async fn hand_over(&self, name: TaskName, record: v1::Record) -> Option<Outcome> {
        let bytes = name.as_search(self.step)?.input_bytes;
        let input = Some(self.requests.store_as_blob(workload::input(self.job, bytes)).await.ok()?);
        let generation = Digest::of(&workload::prepared_input(self.job, bytes));
        let item = v1::Item { key: record.attempt, rank: 1, body: pack(&[mark(&generation.0), 0]) };
        let items = Some(v1::Items { generation: Bytes::from_owner(generation.0), items: vec![item] });
        let handover = Some(v1::Handover { input, items });
        Some(Outcome::Ended(v1::Ending { record: Some(record), handover, ..Default::default() }.into()))
    }
}

struct Attempt<'a> {
    context: &'a Context<'a>,
    name: TaskName,
    /// What the attempt believes of itself.
    token: v1::FencingToken,
}

impl Attempt<'_> {
    fn is_stateful(&self) -> bool {
        matches!(self.context.step.kind, StepKind::Produce { .. } | StepKind::Consume)
    }

    /// Returns the output, and how the record names it.
    async fn produce(&mut self, assignment: &v1::TaskAssignment) -> Result<(Bytes, v1::Data), Stop> {
        let Context { step, defect, requests, .. } = self.context;
        let state = if self.is_stateful() { self.begin().await? } else { Vec::new() };
        // A batch runs only Covey's own program, which no peer lacks.
        if *defect == Some(Defect::FailsTasks) && !matches!(step.kind, StepKind::Batch) {
            tokio::time::sleep(Duration::from_millis(10)).await;
            return Err(Stop::Failed(AttemptFailure::BadPeer));
        }
        let lies = *defect == Some(Defect::Lies);
        let output = match step.kind {
            StepKind::Produce { rounds, spawns } => self.put_objects(state, rounds, spawns).await?,
            StepKind::Consume => self.take_objects(state).await?,
            StepKind::Spawned => padded(&unpack(&assignment.args.concat()), step.output_bytes),
            StepKind::Streamed => {
                self.compute().await;
                requests.load(&assignment.stdin[0]).await?
            }
            _ => {
                self.read_inputs(&assignment.sources).await?;
                self.compute().await;
                match step.kind {
                    StepKind::Sweep { bad_task } if bad_task == Some(self.name.task) => {
                        return Err(Stop::Failed(AttemptFailure::BadTask));
                    }
                    StepKind::Batch if lies && chance(0.4) => NO_ANSWER,
                    StepKind::Batch | StepKind::Quorum if lies && chance(0.5) => {
                        padded(&[self.token.attempt], 0)
                    }
                    _ => self.name.right_output(step),
                }
            }
        };
        match requests.store(output.clone()).await {
            Err(Stop::Failed(_))
                if *defect == Some(Defect::SmallCache) && output.len() as u64 > SMALL_CACHE_BYTES =>
            {
                Err(Stop::Failed(AttemptFailure::NoRoomForOutput))
            }
            stored => Ok((output, stored?)),
        }
    }

    async fn compute(&self) {
        let Context { world, step, .. } = self.context;
        let easy = || step.task_time / 2 + up_to(step.task_time / 2);
        let time = self.name.as_search(step).map_or_else(easy, |search| search.work);
        world.history().record_work(self.name.job, now(), time);
        tokio::time::sleep(time).await;
    }

    /// Reads the file that the job brought, and one output of each earlier step.
    async fn read_inputs(&self, own_sources: &[v1::Record]) -> Result<(), Stop> {
        let Context { world, step, sources, requests, .. } = self.context;
        let steps = world.scenario.jobs[self.name.job].steps();
        let file = workload::input(self.name.job, FLOW_FILE_BYTES);
        let mut is_right = true;
        if self.name.task.is_multiple_of(4) {
            is_right &=
                requests.load(&v1::Data::in_blob(Digest::of(&file), file.len() as u64)).await? == file;
        }
        for &earlier in &step.after {
            let results = Vec::from_iter(
                sources.iter().chain(own_sources).filter(|record| record.step as usize == earlier),
            );
            let expected = if step.is_by_task && earlier == step.after[0] { 1 } else { steps[earlier].tasks };
            let name = TaskName { step: earlier, task: self.name.task % steps[earlier].tasks, ..self.name };
            let data = results
                .iter()
                .find(|record| record.task == name.task)
                .and_then(|it| it.files.first()?.data.clone());
            is_right &= results.len() as u64 == expected
                && requests.load(&data.unwrap_or_default()).await? == name.right_output(&steps[earlier]);
        }
        world.require(check::blobs::worker_input(self.name.job, is_right));
        Ok(())
    }

    /// Its state is the objects that it has put so far.
    async fn put_objects(&mut self, mut state: Vec<u64>, rounds: u64, spawns: bool) -> Result<Bytes, Stop> {
        for round in state.len() as u64..rounds {
            self.compute().await;
            let object = self.name.task * rounds + round;
            let (fields, mut operation) = (vec![pack(&[object])], v1::Operation::default());
            match spawns {
                true => operation.spawns.push(v1::Spawn {
                    step: format!("step-{}", self.name.step + 1),
                    args: fields,
                    ..Default::default()
                }),
                false => operation.puts.push(v1::Object { space: SPACE.into(), fields }),
            }
            self.operate(operation).await?;
            state.push(object);
            self.checkpoint_sometimes(&state).await?;
        }
        Ok(padded(&state, self.context.step.output_bytes))
    }

    /// Its state is the objects that it has taken so far.
    async fn take_objects(&mut self, mut state: Vec<u64>) -> Result<Bytes, Stop> {
        let query = v1::Query {
            space: SPACE.into(),
            // It holds for every number that a producer puts.
            condition: "#1 != '' and not #1 startswith x".into(),
            template: vec![v1::Field::default()],
            min: 1,
            max: 1,
            takes: true,
            timeout_millis: Some(0),
            ..Default::default()
        };
        while let Some(found) =
            self.operate(v1::Operation { query: Some(query.clone()), ..Default::default() }).await?
        {
            state.extend(found.objects.iter().flat_map(|object| unpack(&object.fields.concat())));
            self.compute().await;
            self.checkpoint_sometimes(&state).await?;
        }
        Ok(padded(&state, self.context.step.output_bytes))
    }

    /// Returns the state in the task's last checkpoint.
    async fn begin(&mut self) -> Result<Vec<u64>, Stop> {
        let world = self.context.world;
        let acknowledged = world.history().checkpoints.get(&self.name).copied().unwrap_or(0);
        let reply::Body::Saving(saving) = self.call(task_call::Body::Begin(true)).await? else {
            return Err(Stop::Fenced);
        };
        let data = saving.files.into_iter().next().and_then(|file| file.data).unwrap_or_default();
        let state = unpadded(&self.context.requests.load(&data).await?);
        let kept =
            check::durability::checkpoint(&world.history(), self.name, acknowledged, state.len() as u64);
        world.require(kept);
        Ok(state)
    }

    async fn checkpoint_sometimes(&mut self, state: &[u64]) -> Result<(), Stop> {
        let Context { world, step, requests, .. } = self.context;
        if chance(0.6) {
            let data = Some(requests.store(padded(state, step.output_bytes)).await?);
            let files = vec![v1::File { path: "state".into(), data, ..Default::default() }];
            self.call(task_call::Body::Checkpoint(v1::Files { files, ..Default::default() })).await?;
            let mut history = world.history();
            let acknowledged = history.checkpoints.entry(self.name).or_default();
            *acknowledged = (*acknowledged).max(state.len() as u64);
        }
        Ok(())
    }

    /// `None` if a query has found nothing.
    async fn operate(&mut self, operation: v1::Operation) -> Result<Option<v1::Found>, Stop> {
        let reply::Body::Found(found) = self.call(task_call::Body::Operation(operation)).await? else {
            return Ok(None);
        };
        self.token.dirty = true;
        Ok(Some(found))
    }

    async fn call(&mut self, body: task_call::Body) -> Result<reply::Body, Stop> {
        let call = v1::TaskCall { job: String::new(), token: Some(self.token), body: Some(body) };
        let reply = self.context.requests.call(call).await?;
        self.token.calls += 1;
        match &reply {
            reply::Body::Saving(saving) => (self.token.base, self.token.dirty) = (saving.id, false),
            reply::Body::Fenced(_) => return Err(Stop::Fenced),
            reply::Body::Refused(why) => return Err(Stop::Failed(AttemptFailure::Refused(why.clone()))),
            reply::Body::Found(_) | reply::Body::TimedOut(_) | reply::Body::Aggregate(_) => {}
        }
        Ok(reply)
    }
}
