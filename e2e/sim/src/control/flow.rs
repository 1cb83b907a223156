//! The controller of a job of steps.

use std::{collections::BTreeMap, io};

use bytes::Bytes;
use covey_core::Digest;
use covey_hub::{DEFAULT_GROUP, FlowSpec};
use covey_proto::v1;
use futures::TryStreamExt;
use prost::Message;

use super::{Leader, Submission};
use crate::{
    check::{self, results::ResultLog},
    workers::SEARCH_APPLICATION,
    workload::{self, FLOW_FILE_BYTES, NO_ANSWER, Step, StepKind, TaskName, pack},
};

#[derive(Default)]
pub(super) struct FlowController {
    /// The epoch of the latest hub that had the flow.
    known_under: Option<u64>,
    /// The result log that users have been shown, and the epoch of the latest hub that it was read from.
    told: Option<(ResultLog, u64)>,
}

impl FlowController {
    /// Moves the job one step on. Returns whether it is finished.
    pub async fn reconcile(&mut self, job: &Submission<'_>, steps: &[Step], leader: &Leader) -> bool {
        let (world, hub) = (job.world, &leader.hub);
        let report = hub.flow(&job.id);
        let is_over = match (&report, steps) {
            (Some(report), [step @ Step { kind: StepKind::Streamed, .. }]) if !report.over => {
                stream_tasks(job, step, leader).await
            }
            _ => report.as_ref().is_some_and(|report| report.over),
        };
        let is_dropped = report.is_none() && self.known_under == Some(leader.epoch);
        self.known_under = report.as_ref().map(|_| leader.epoch);
        if is_dropped || (self.told.is_some() && !is_over) {
            world.require(check::durability::result_changed(&world.history(), job.index));
            self.told = None;
        }
        if report.is_none() {
            submit(job, steps, leader).await;
            return false;
        }
        hub.steer_flow(&job.id, job.policy(), 0);
        if !is_over {
            return false;
        }
        if self.told.as_ref().is_none_or(|(_, epoch)| *epoch != leader.epoch) {
            let Ok(log) = read_log(job, leader).await else { return false };
            if self.told.as_ref().is_some_and(|(told, _)| told.accepted() != log.accepted()) {
                world.require(check::durability::result_changed(&world.history(), job.index));
            }
            if !job.is_current(leader) {
                return false;
            }
            world.require(check::results::flow(world, job.index, leader.epoch, &log));
            self.told = Some((log, leader.epoch));
        }
        let blobs = self.told.iter().flat_map(|(log, _)| log.accepted()).flat_map(v1::Record::blobs);
        world.require(check::blobs::are_kept(world, job.index, blobs));
        true
    }
}

async fn submit(job: &Submission<'_>, steps: &[Step], leader: &Leader) {
    let file = workload::input(job.index, FLOW_FILE_BYTES);
    let Some(digest) = job.supply(&leader.hub, &file).await.filter(|_| job.is_current(leader)) else {
        return;
    };
    let outline = v1::Outline {
        steps: (0..steps.len()).map(|index| outline(job.index, steps, index)).collect(),
        blobs: vec![v1::Data::in_blob(digest, file.len() as u64)],
    };
    let spec = FlowSpec {
        namespace: job.namespace(),
        submitter: String::new(),
        group: DEFAULT_GROUP.into(),
        created: job.index as i64,
    };
    leader.hub.submit_flow(&job.id, spec, outline, job.policy());
}

/// Adds a few more tasks, and returns whether the durable log has the results of all.
async fn stream_tasks(job: &Submission<'_>, step: &Step, leader: &Leader) -> bool {
    let Ok(v1::AddedTasks { total, .. }) = leader.hub.add_tasks(&job.id, Default::default()).await else {
        return false;
    };
    // It repeats one that the hub has, as a client does that has missed an answer.
    let numbers = total.saturating_sub(1)..step.tasks.min(total + 8);
    let inputs = Vec::from_iter(
        numbers.clone().map(|task| TaskName { job: job.index, step: 0, task }.right_output(step)),
    );
    let spawn = |input: &Bytes| v1::Spawn {
        stdin: vec![v1::Data::in_blob(Digest::of(input), input.len() as u64)],
        ..Default::default()
    };
    let new = v1::NewTasks {
        first: numbers.start,
        tasks: inputs.iter().map(spawn).collect(),
        ..Default::default()
    };
    let missing = leader.hub.add_tasks(&job.id, new).await.map(|added| added.missing).unwrap_or_default();
    for input in inputs.iter().filter(|input| missing.iter().any(|blob| blob[..] == Digest::of(input).0)) {
        job.supply(&leader.hub, input).await;
    }
    let has_all = |log: ResultLog| log.accepted().len() as u64 == step.tasks;
    total == step.tasks && read_log(job, leader).await.is_ok_and(has_all)
}

fn outline(job: usize, steps: &[Step], index: usize) -> v1::Step {
    let step = &steps[index];
    let task_sources = step.after.first().filter(|_| step.is_by_task).map(|earlier| v1::TaskSources {
        step: *earlier as u32,
        tasks: (0..step.tasks as u32).collect(),
        sources: (0..step.tasks).map(|task| (task % steps[*earlier].tasks) as u32).collect(),
    });
    let is_streamed = matches!(step.kind, StepKind::Streamed);
    let is_batch = matches!(step.kind, StepKind::Batch);
    let uses_spaces = matches!(step.kind, StepKind::Produce { .. } | StepKind::Consume);
    let runs = if matches!(step.kind, StepKind::Quorum) { 2 } else { 1 };
    let input = |task| {
        let data = v1::Data::in_place(TaskName { job, step: index, task }.to_bytes());
        v1::File { data: Some(data), ..Default::default() }
    };
    let result_check = || v1::ResultCheck {
        application: SEARCH_APPLICATION.into(),
        params: pack(&[job as u64]),
        inputs: Some(v1::Data::in_place(
            v1::Files { files: (0..step.tasks).map(input).collect(), ..Default::default() }.encode_to_vec(),
        )),
        unchecked: NO_ANSWER,
        kept_start: Default::default(),
    };
    let (application, params) = (SEARCH_APPLICATION.into(), pack(&[job as u64, index as u64]));
    let recipe = v1::Recipe { application, params, ..Default::default() };
    v1::Step {
        name: format!("step-{index}"),
        tasks: if is_streamed { 0 } else { step.tasks },
        is_streamed,
        after: step.after.iter().map(|earlier| *earlier as u32).collect(),
        task_sources: task_sources.into_iter().collect(),
        recipe: recipe.encode_to_vec().into(),
        promotes: is_batch,
        requirements: Some(v1::Requirements { cores: 1, built_in: is_batch, ..Default::default() }),
        runs,
        quorum: runs,
        retries: step.retries,
        races: matches!(step.kind, StepKind::Sweep { .. }),
        stateful: uses_spaces,
        uses_spaces,
        spawned: is_streamed || matches!(step.kind, StepKind::Spawned),
        searches: matches!(step.kind, StepKind::Search(_)),
        result_check: is_batch.then(result_check),
        ..Default::default()
    }
}

/// Reads the durable log and the outputs that it names, as `covey results` does.
async fn read_log(job: &Submission<'_>, Leader { hub, .. }: &Leader) -> io::Result<ResultLog> {
    let pages: Vec<_> = hub.pages(&job.id, 0, None)?.map_ok(|page| page.entries).try_collect().await?;
    let (mut rest, mut entries) = (Bytes::from(pages.concat()), Vec::new());
    while let Some(entry) = v1::Entry::take(&mut rest).map_err(io::Error::other)? {
        entries.push(entry);
    }
    let mut log = ResultLog { entries, blobs: BTreeMap::new() };
    for blob in Vec::<Digest>::from_iter(log.accepted().into_iter().flat_map(v1::Record::blobs)) {
        let read = async { hub.read_flow_blob(&job.id, blob)?.try_collect::<Vec<_>>().await };
        log.blobs.extend(read.await.map(|pieces| (blob, pieces.concat().into())));
    }
    Ok(log)
}
