//! Submitting jobs and steering them. Where a `covey` command does the same, the server runs it, so the two cannot differ.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, anyhow};
use axum::{
    Json,
    body::Body,
    extract::{Path, Query, State},
};
use covey_api::{JobReason, SatJobStatus, access::resource_name};
use covey_client::jobs::{JobKind, name_after_file};
use futures::TryStreamExt;
use serde::Deserialize;
use tokio::{
    io::AsyncWriteExt,
    time::{sleep, timeout},
};

use crate::state::{Chosen, Dashboard, Failure, Shared, complaint, unless_empty};

/// How long a submission waits for the hub to read its formula.
const READING: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
pub(super) struct Upload {
    file: String,
    proof: bool,
}

fn with_suffix(name: &str) -> String {
    format!("{name}-{}", &covey_link::random_secret()[..5])
}

/// Returns a sentence about the new job. A formula that the hub refuses leaves no job behind.
pub(super) async fn solve(
    State(dashboard): Shared,
    Query(Upload { file, proof }): Query<Upload>,
    body: Body,
) -> Result<String, Failure> {
    let (name, scratch) = (with_suffix(&name_after_file(&file)), tempfile::tempdir()?);
    let mut command = dashboard.covey("solve", dashboard.overview.client.default_namespace());
    command.args(["-", "--grid", "--detach", "--name", &name]).env("TMPDIR", scratch.path());
    if proof {
        command.arg("--proof").arg(scratch.path().join("proof"));
    }
    // If the upload breaks, the child is killed before its input closes, so half a formula is never submitted.
    let (mut child, mut chunks) = (command.stdin(Stdio::piped()).spawn()?, body.into_data_stream());
    while let Some(chunk) = chunks.try_next().await? {
        // A write fails if the child has given up. Its error message is returned below.
        child.stdin.as_mut().context("the solver has no input")?.write_all(&chunk).await.ok();
    }
    unless_empty(child.wait_with_output().await?)?;
    match timeout(READING, await_reading(&dashboard, &name)).await {
        Ok(read) => Ok(read.map(|()| format!("{file} is satjob/{name}."))?),
        Err(_) => Ok(format!("{file} is satjob/{name}, whose formula the hub has not checked yet.")),
    }
}

async fn await_reading(dashboard: &Dashboard, name: &str) -> Result<()> {
    loop {
        match dashboard
            .overview
            .jobs()
            .into_iter()
            .find(|job| job.kind == JobKind::SatJob && job.name == name)
        {
            Some(job) if job.reason == JobReason::BadFormula => {
                let refusal = anyhow!("{}", job.message.trim_end_matches(SatJobStatus::DELETE_TO_RETRY));
                dashboard.overview.handle(job).delete().await.ok();
                return Err(refusal);
            }
            Some(job)
                if !job.message.is_empty()
                    && !matches!(job.reason, JobReason::Preparing | JobReason::WaitingForUpload) =>
            {
                return Ok(());
            }
            _ => sleep(Duration::from_millis(100)).await,
        }
    }
}

/// The fields of the page's form. All but the first may be empty.
#[derive(Deserialize)]
pub(super) struct Sweep {
    script: String,
    count: String,
    lines: String,
    output: String,
}

pub(super) async fn run(State(dashboard): Shared, Json(sweep): Json<Sweep>) -> Result<String, Failure> {
    let mut command = dashboard.covey("run", dashboard.overview.client.default_namespace());
    let lines = tempfile::NamedTempFile::new()?;
    match (sweep.count.trim(), sweep.lines.trim()) {
        ("", "") => {}
        (count, "") => _ = command.arg(format!("--array={count}")),
        ("", _) => {
            tokio::fs::write(&lines, &sweep.lines).await?;
            command.arg("--each-line").arg(lines.path());
        }
        _ => return Err(anyhow!("Give a number of tasks or their lines, but not both.").into()),
    }
    command.args(
        Some(sweep.output.trim()).filter(|path| !path.is_empty()).map(|path| format!("--output={path}")),
    );
    // The script goes as a file, in which Covey replaces no {}. A task's value is its argument, which no shell reads.
    let script = tempfile::NamedTempFile::with_prefix("script-")?;
    tokio::fs::write(&script, &sweep.script).await?;
    let is_sweep = !(sweep.count.trim().is_empty() && sweep.lines.trim().is_empty());
    let name = resource_name(sweep.script.split(['\n', ';']).next().unwrap_or_default(), "run");
    command.args(["--name", &with_suffix(&name), "--grid", "--detach", "--input"]).arg(script.path());
    command.args(["--", "sh"]).arg(script.path()).args(is_sweep.then_some("{}"));
    Ok(format!("The command is {}.", String::from_utf8_lossy(&unless_empty(command.output().await?)?).trim()))
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verb {
    Suspend,
    Resume,
    Retry,
    Delete,
}

pub(super) async fn control(
    State(dashboard): Shared,
    Path(verb): Path<Verb>,
    Query(chosen): Query<Chosen>,
) -> Result<(), Failure> {
    let job = dashboard.job(&chosen)?;
    Ok(match verb {
        Verb::Suspend => dashboard.overview.handle(job).set_suspended(true).await,
        Verb::Resume => dashboard.overview.handle(job).set_suspended(false).await,
        Verb::Delete => dashboard.overview.handle(job).delete().await,
        Verb::Retry => {
            let output = dashboard.covey_about("retry", &job).output().await?;
            if output.status.success() { Ok(()) } else { Err(complaint(&output)) }
        }
    }?)
}
