//! What the page reads of a job: its answer, its proof, its logs and its files. Each comes from the `covey` command.

use std::{fs::File, io::Seek, path::Path, process::Stdio};

use anyhow::{Result, anyhow};
use axum::{
    body::Body,
    extract::{Query, State},
};
use covey_client::jobs::JobKind;
use futures::StreamExt;
use serde::Deserialize;
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

use crate::state::{Chosen, Failure, Shared, complaint, unless_empty};

pub(super) async fn answer(
    State(dashboard): Shared,
    Query(chosen): Query<Chosen>,
) -> Result<Vec<u8>, Failure> {
    let job = dashboard.job(&chosen)?;
    let mut command = dashboard.covey_about("results", &job);
    Ok(unless_empty(command.args((job.kind == JobKind::GridJob).then_some("--csv")).output().await?)?)
}

fn stream(file: File) -> Body {
    Body::from_stream(ReaderStream::new(tokio::fs::File::from_std(file)))
}

pub(super) async fn proof(State(dashboard): Shared, Query(chosen): Query<Chosen>) -> Result<Body, Failure> {
    let (mut command, scratch) =
        (dashboard.covey_about("results", &dashboard.job(&chosen)?), tempfile::tempdir()?);
    let path = scratch.path().join("proof");
    let output = command.arg("--proof").arg(&path).output().await?;
    Ok(stream(File::open(path).map_err(|_| complaint(&output))?))
}

/// The job's output files, as a tar archive.
pub(super) async fn files(State(dashboard): Shared, Query(chosen): Query<Chosen>) -> Result<Body, Failure> {
    let (job, scratch) = (dashboard.job(&chosen)?, tempfile::tempdir()?);
    let (mut command, folder) = (dashboard.covey_about("results", &job), scratch.path().join("files"));
    // The command lists a folder's files in the cache, where this folder would leave a list behind.
    command.arg("--dir").arg(&folder).env("XDG_CACHE_HOME", scratch.path()).stdout(Stdio::null());
    let output = command.spawn()?.wait_with_output().await?;
    // The exit code cannot tell a download that broke off from a job whose tasks failed.
    if String::from_utf8_lossy(&output.stderr).lines().last().is_some_and(|line| line.starts_with("error: "))
    {
        return Err(complaint(&output).into());
    } else if !folder.exists() {
        return Err(anyhow!("No task has left an output file.").into());
    }
    Ok(stream(spawn_blocking(move || pack(&job.name, &scratch.path().join("files"))).await??))
}

fn pack(name: &str, folder: &Path) -> Result<File> {
    let mut archive = tar::Builder::new(tempfile::tempfile()?);
    archive.follow_symlinks(false);
    archive.append_dir_all(name, folder)?;
    let mut file = archive.into_inner()?;
    file.rewind()?;
    Ok(file)
}

#[derive(Deserialize)]
pub(super) struct Task {
    step: Option<String>,
    task: Option<u64>,
}

/// Goes on until the task or the job has ended, or the page stops reading.
pub(super) async fn logs(
    State(dashboard): Shared,
    Query(chosen): Query<Chosen>,
    Query(task): Query<Task>,
) -> Result<Body, Failure> {
    let (mut command, (reader, writer)) =
        (dashboard.covey_about("logs", &dashboard.job(&chosen)?), std::io::pipe()?);
    command
        .arg("--follow")
        .args(task.step.map(|name| format!("--step={name}")))
        .args(task.task.map(|number| format!("--task={number}")));
    let child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
    let chunks = ReaderStream::new(covey_platform::stream::read_pipe(reader)?);
    // The child is killed when the stream, which owns it, is dropped.
    Ok(Body::from_stream(chunks.inspect(move |_| _ = &child)))
}
