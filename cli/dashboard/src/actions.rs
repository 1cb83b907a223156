//! What the page does to jobs. Where a `covey` command does the same, the server runs that command, so the two cannot differ.

use std::process::{Output, Stdio};

use anyhow::{Context, Result, bail};
use axum::{
    body::Body,
    extract::{Path, Query, State},
};
use covey_api::access::resource_name;
use covey_client::{jobs::JobKind, overview::Job};
use futures::TryStreamExt;
use serde::Deserialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    process::Command,
};

use crate::state::{Dashboard, Failure, Shared};

const MAX_LOG_BYTES: u64 = 256 << 10;

#[derive(Deserialize)]
pub(super) struct Chosen {
    uid: String,
}

#[derive(Deserialize)]
pub(super) struct Upload {
    file: String,
}

impl Dashboard {
    fn job(&self, chosen: &Chosen) -> Result<Job> {
        self.overview.jobs().into_iter().find(|job| job.uid == chosen.uid).context("the job was deleted")
    }

    fn covey(&self, verb: &str, namespace: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args([verb, "--namespace", namespace]).args(self.access.flags()).env_remove("COVEY_LOG");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    fn covey_about(&self, verb: &str, job: &Job) -> Command {
        let mut command = self.covey(verb, &job.namespace);
        command.arg(format!("{}/{}", job.kind, job.name));
        command
    }
}

/// Returns the command's output, or its error if it printed nothing. The exit code is ignored, since `covey results`
/// exits with 1 after printing the table of a job whose tasks failed.
fn unless_empty(output: Output) -> Result<Vec<u8>> {
    if output.stdout.is_empty() {
        bail!("{}", String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("error: "));
    }
    Ok(output.stdout)
}

pub(super) async fn answer(
    State(dashboard): Shared,
    Query(chosen): Query<Chosen>,
) -> Result<Vec<u8>, Failure> {
    let job = dashboard.job(&chosen)?;
    let mut command = dashboard.covey_about("results", &job);
    Ok(unless_empty(command.args((job.kind == JobKind::GridJob).then_some("--csv")).output().await?)?)
}

pub(super) async fn logs(State(dashboard): Shared, Query(chosen): Query<Chosen>) -> Result<String, Failure> {
    let ((reader, writer), mut text) = (std::io::pipe()?, Vec::new());
    let _child = dashboard
        .covey_about("logs", &dashboard.job(&chosen)?)
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    pipe::Receiver::from_owned_fd(reader.into())?.take(MAX_LOG_BYTES).read_to_end(&mut text).await?;
    let rest = if text.len() as u64 == MAX_LOG_BYTES { "\n(`covey logs` prints the rest.)" } else { "" };
    Ok(format!("{}{rest}", String::from_utf8_lossy(&text)))
}

pub(super) async fn submit(
    State(dashboard): Shared,
    Query(Upload { file }): Query<Upload>,
    body: Body,
) -> Result<Vec<u8>, Failure> {
    let stem = resource_name(file.split('.').next().unwrap_or_default(), "solve");
    let (name, scratch) = (format!("{stem}-{}", &covey_link::random_secret()[..5]), tempfile::tempdir()?);
    let mut command = dashboard.covey("solve", dashboard.overview.client.default_namespace());
    command.args(["-", "--grid", "--detach", "--name", &name]).env("TMPDIR", scratch.path());
    // If the upload breaks, the child is killed before its input closes, so half a formula is never submitted.
    let (mut child, mut chunks) = (command.stdin(Stdio::piped()).spawn()?, body.into_data_stream());
    while let Some(chunk) = chunks.try_next().await? {
        // A write fails if the child has given up. Its error message is returned below.
        child.stdin.as_mut().context("the solver has no input")?.write_all(&chunk).await.ok();
    }
    Ok(unless_empty(child.wait_with_output().await?)?)
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verb {
    Suspend,
    Resume,
    Delete,
}

pub(super) async fn control(
    State(dashboard): Shared,
    Path(verb): Path<Verb>,
    Query(chosen): Query<Chosen>,
) -> Result<(), Failure> {
    let job = dashboard.overview.handle(dashboard.job(&chosen)?);
    Ok(match verb {
        Verb::Suspend => job.set_suspended(true).await,
        Verb::Resume => job.set_suspended(false).await,
        Verb::Delete => job.delete().await,
    }?)
}
