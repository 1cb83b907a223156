//! Each task of a finished flow has one accepted result, which an attempt of it really put out.

use std::collections::BTreeMap;

use bytes::Bytes;
use covey_core::Digest;
use covey_proto::v1::{self, Verdict};
use prost::Message;

use super::{Violation, blame, coverage, durability, ensure, objects};
use crate::{
    history::{EndedAttempt, History, Host, PassedCheck},
    workers::Task,
    workload::{NO_ANSWER, Search, Step, StepKind, TaskName, unpack},
    world::World,
};

/// A flow's durable log, as a user reads it.
pub(crate) struct ResultLog {
    pub entries: Vec<v1::Entry>,
    /// Those of the accepted records' blobs that could be read.
    pub blobs: BTreeMap<Digest, Bytes>,
}

impl ResultLog {
    /// The accepted records that were not withdrawn since.
    pub fn accepted(&self) -> Vec<&v1::Record> {
        let mut standing = Vec::<&v1::Record>::new();
        for record in self.entries.iter().flat_map(|entry| &entry.record).filter(|record| record.accepted) {
            match record.verdict() {
                Verdict::Withdrawn => standing.retain(|it| (it.step, it.task) != (record.step, record.task)),
                _ => standing.push(record),
            }
        }
        standing
    }

    /// `None` if the record has no output, or its blob could not be read.
    fn output(&self, record: &v1::Record) -> Option<Bytes> {
        let data = record.files.first()?.data.as_ref()?;
        data.blob().map_or(Some(data.inline.clone()), |blob| self.blobs.get(&blob).cloned())
    }
}

/// Judges a flow that the hub of this epoch reports as over.
pub(crate) fn flow(world: &World, job: usize, epoch: u64, log: &ResultLog) -> Result<(), Violation> {
    let judge = Judge { world, history: &world.history(), job, epoch, log };
    for exclusion in log.entries.iter().flat_map(|entry| &entry.exclusion) {
        let peer = judge.history.peer_with(&exclusion.peer).expect("only enrolled peers run tasks");
        blame::exclusion(judge.history, job, peer, exclusion.is_faulty)?;
    }
    let steps = world.scenario.jobs[job].steps();
    // The outputs of each step that has succeeded.
    let mut outputs = Vec::<Option<Vec<Bytes>>>::new();
    for (index, step) in steps.iter().enumerate() {
        let has_run = step.after.iter().all(|earlier| outputs[*earlier].is_some());
        outputs.push(if has_run { judge.step(index, step)? } else { None });
    }
    match (steps, &outputs[..]) {
        ([Step { kind: StepKind::Produce { rounds, .. }, tasks, .. }, _], [_, Some(taken)]) => {
            objects::taken_once(job, tasks * rounds, taken)
        }
        _ => Ok(()),
    }
}

struct Judge<'a> {
    world: &'a World,
    history: &'a History,
    job: usize,
    epoch: u64,
    log: &'a ResultLog,
}

impl Judge<'_> {
    /// Returns the step's outputs if all its tasks have succeeded.
    fn step(&self, index: usize, step: &Step) -> Result<Option<Vec<Bytes>>, Violation> {
        let mut breakdowns = self.log.entries.iter().flat_map(|entry| &entry.breakdown);
        if let Some(breakdown) = breakdowns.find(|it| it.step as usize == index) {
            return blame::job_given_up(self.history, self.job, breakdown.reason.clone()).map(|()| None);
        }
        let records = Vec::from_iter(self.log.accepted().into_iter().filter(|it| it.step as usize == index));
        let tasks = match step.kind {
            StepKind::Spawned => self.log.entries.iter().map(|entry| entry.spawns.len() as u64).sum(),
            _ => step.tasks,
        };
        for task in (0..tasks).chain(records.iter().map(|record| record.task)) {
            let accepted = records.iter().filter(|record| record.task == task).count();
            let task = TaskName { job: self.job, step: index, task };
            ensure(accepted == 1 && task.task < tasks, Violation::NotOneResult { task, accepted })?;
        }
        let mut outputs = Vec::new();
        for record in &records {
            let name = TaskName { job: self.job, step: index, task: record.task };
            outputs.push(match &step.kind {
                StepKind::Search(search) => self.search(name, search, record).map(|()| Some(Bytes::new()))?,
                _ if name.as_search(step).is_some()
                    && !self.history.attempts.contains_key(&record.attempt) =>
                {
                    Some(self.promoted(name, step, record)?)
                }
                _ => self.record(name, step, record)?,
            });
        }
        if matches!(step.kind, StepKind::Batch) {
            self.unchecked_results(&records)?;
        }
        Ok(outputs.into_iter().collect())
    }

    /// Returns the task's output if it has succeeded.
    fn record(&self, name: TaskName, step: &Step, record: &v1::Record) -> Result<Option<Bytes>, Violation> {
        let attempt = self.history.attempts.get(&record.attempt).filter(|attempt| attempt.task == name);
        let attempt = attempt.filter(|attempt| self.history.peer_with(&record.peer) == Some(attempt.peer));
        let output = match &attempt.ok_or(Violation::InventedResult(name))?.output {
            Ok(output) => output,
            Err(_) if record.verdict().is_success() => return Err(Violation::InventedResult(name)),
            Err(failure) => {
                return blame::failure(&self.world.scenario, self.history, name, failure).map(|()| None);
            }
        };
        if !record.verdict().is_success() {
            // Peers that lacked the inputs can use up the votes of a quorum.
            let has_cause = matches!(step.kind, StepKind::Quorum) && self.history.damages > 0;
            return ensure(has_cause, Violation::WrongResult(name)).map(|()| None);
        }
        match self.log.output(record) {
            Some(stored) => ensure(stored == output, Violation::InventedResult(name))?,
            None => durability::result_changed(self.history, self.job)?,
        }
        let is_right = match step.kind {
            StepKind::Batch => {
                *output == NO_ANSWER || *output == name.right_output(step) || self.checks_may_have_failed()
            }
            StepKind::Sweep { .. } | StepKind::Quorum | StepKind::Streamed => {
                *output == name.right_output(step)
            }
            _ => true,
        };
        ensure(is_right, Violation::WrongResult(name)).map(|()| Some(output.clone()))
    }

    /// Returns the output of a task that a splittable job has done. One of the hub's checks must have made it.
    fn promoted(&self, name: TaskName, step: &Step, record: &v1::Record) -> Result<Bytes, Violation> {
        ensure(
            self.checks().next().is_some() && record.verdict().is_success(),
            Violation::InventedResult(name),
        )?;
        let Some(output) = self.log.output(record) else {
            return durability::result_changed(self.history, self.job).map(|()| Bytes::new());
        };
        // A peer may have skipped the answer, which no check can see.
        let is_excused = output == NO_ANSWER && self.checks().any(|check| !check.liars.is_empty());
        ensure(output == name.right_output(step) || is_excused, Violation::WrongResult(name)).map(|()| output)
    }

    fn checks(&self) -> impl Iterator<Item = &PassedCheck> {
        self.history.checks.iter().filter(|check| check.job == self.job)
    }

    /// The hub lets a batch's result pass if its check cannot run, since whoever fetches the result checks it again.
    fn checks_may_have_failed(&self) -> bool {
        self.history.worker_faults(Host::Hub) > 0
    }

    /// A peer that is caught while a batch runs loses the results that nobody could check.
    fn unchecked_results(&self, records: &[&v1::Record]) -> Result<(), Violation> {
        let attempts: Vec<&EndedAttempt> =
            records.iter().filter_map(|record| self.history.attempts.get(&record.attempt)).collect();
        let is_promoted = attempts.len() < records.len();
        let checked = self.checks().map(|check| check.ended).min().filter(|_| is_promoted);
        let last_end = attempts.iter().map(|attempt| attempt.ended).chain(checked).max().unwrap_or_default();
        for catch in
            self.history.catches.iter().filter(|catch| catch.epoch == self.epoch && catch.at < last_end)
        {
            let is_trusted = attempts.iter().any(|it| it.peer == catch.peer && it.output == Ok(NO_ANSWER))
                || is_promoted && self.checks().all(|check| check.liars.contains(&catch.peer));
            ensure(!is_trusted, Violation::TrustedCaughtPeer { job: self.job, peer: catch.peer })?;
        }
        Ok(())
    }

    /// A module's search puts out its answer, or else the results of its closed tasks.
    fn search(&self, name: TaskName, search: &Search, record: &v1::Record) -> Result<(), Violation> {
        let results = self.log.output(record).and_then(|output| v1::Results::decode(output).ok());
        let results = results.ok_or(Violation::InventedResult(name))?.results;
        match results.iter().map(|result| Task::from_bytes(result)).collect::<Option<Vec<_>>>() {
            Some(tasks) => coverage::results(self.history, self.job, search, &tasks),
            None => ensure(
                unpack(&results.concat()).get(1).copied() == search.answer_at,
                Violation::WrongResult(name),
            ),
        }
    }
}
