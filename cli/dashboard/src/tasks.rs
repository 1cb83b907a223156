//! A `GridJob`'s steps and its failed tasks, from its result log.

use std::{
    collections::BTreeMap,
    io::{Read, Seek, SeekFrom},
};

use anyhow::{Context, Result};
use axum::{
    Json,
    extract::{Query, State},
};
use covey_api::GridJobStatus;
use covey_client::gridjob::{Observer, Reader, RemoteJob};
use covey_proto::v1;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use tokio::{runtime::Handle, task::spawn_blocking};

use crate::state::{Chosen, Failure, Shared};

const MAX_LISTED: usize = 100;
const TAIL_LINES: usize = 5;
const TAIL_BYTES: u64 = 2000;
/// A log has to be fetched whole for its end.
const MAX_FETCHED_BYTES: u64 = 4 << 20;

struct Unobserved;

impl Observer for Unobserved {
    async fn progress(&mut self, _: &GridJobStatus, _: i64) -> Result<()> {
        Ok(())
    }

    async fn waiting(&mut self, _: &str) -> Result<()> {
        Ok(())
    }
}

pub(super) async fn list(
    State(dashboard): Shared,
    Query(chosen): Query<Chosen>,
) -> Result<Json<Value>, Failure> {
    let job =
        dashboard.overview.runners.all().into_iter().find(|job| job.uid().as_ref() == Some(&chosen.uid));
    let job = job.context("the job was deleted")?;
    let source = RemoteJob::new(
        in_namespace(&dashboard.overview.client, job.namespace().unwrap_or_default()),
        (*job).clone(),
    );
    // A reader stays on one thread.
    Ok(Json(spawn_blocking(|| Handle::current().block_on(read(Reader::new(Box::new(source))))).await??))
}

async fn read(mut reader: Reader) -> Result<Value> {
    let (mut failed, mut has_files) = (BTreeMap::new(), false);
    for record in reader.poll(None, &mut Unobserved, false).await?.into_iter().filter(|it| it.accepted) {
        has_files |= !record.files.is_empty();
        match record.verdict() {
            verdict if verdict.is_success() || verdict == v1::Verdict::Withdrawn => {
                failed.remove(&(record.step, record.task))
            }
            _ => failed.insert((record.step, record.task), record),
        };
    }
    let mut listed = Vec::new();
    for record in failed.values().take(MAX_LISTED) {
        let tail =
            [tail(&mut reader, &record.stdout).await?, tail(&mut reader, &record.stderr).await?].concat();
        let values = reader.parameters(record, &mut Unobserved).await?;
        let values = Vec::from_iter(
            values.iter().map(|(name, value)| format!("{name}={}", String::from_utf8_lossy(value))),
        );
        listed.push(json!({
            "values": values, "attempts": record.attempts,
            "step": reader.steps[record.step as usize].name, "task": record.task + 1, "peer": record.peer_name,
            "verdict": format!("{:?}", record.verdict()), "exitCode": record.exit_code, "remark": record.remark, "tail": tail,
        }));
    }
    let steps = Vec::from_iter(reader.steps.iter().map(|step| &step.name));
    Ok(
        json!({"steps": steps, "failed": listed, "unlisted": failed.len() - listed.len(), "hasFiles": has_files}),
    )
}

/// The last lines of one of a task's streams.
async fn tail(reader: &mut Reader, stream: &Option<v1::Data>) -> Result<Vec<String>> {
    let Some(data) = stream else { return Ok(Vec::new()) };
    if data.bytes > MAX_FETCHED_BYTES {
        return Ok(vec![format!("({} MB, which the task's log shows)", data.bytes / 1_000_000)]);
    }
    let (mut file, mut end) = (tempfile::tempfile()?, Vec::new());
    reader.fetch(data, &mut file, &mut Unobserved).await?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.read_to_end(&mut end)?;
    let mut lines = Vec::from_iter(String::from_utf8_lossy(&end).lines().map(String::from));
    Ok(lines.split_off(lines.len().saturating_sub(TAIL_LINES)))
}

/// A job's source takes its namespace from its client.
fn in_namespace(client: &Client, namespace: String) -> Client {
    let client = client.clone();
    let send = move |request| {
        let client = client.clone();
        async move { client.send(request).await }
    };
    Client::new(tower::service_fn(send), namespace)
}
