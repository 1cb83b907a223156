//! What the page does to jobs. Where a command does the same, it runs that, so the two cannot differ.

use std::process::{Output, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use axum::{
    body::Body,
    extract::{Path, Query, State},
};
use covey_api::{GridJob, SatJob};
use futures::TryStreamExt;
use kube::{
    Api,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, Preconditions},
};
use serde::Deserialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    process::Command,
};

use super::{Dashboard, Failure, Shared};
use crate::{kubernetes::explain, overview::Job, process};

const MAX_LOG_BYTES: u64 = 256 << 10;

#[derive(Deserialize)]
pub(super) struct Chosen {
    uid: String,
}

#[derive(Deserialize)]
pub(super) struct Dropped {
    file: String,
}

impl Dashboard {
    fn job(&self, chosen: &Chosen) -> Result<Job> {
        self.overview.jobs().into_iter().find(|job| job.uid == chosen.uid).context("the job was deleted")
    }

    fn covey(&self, verb: &str, namespace: &str) -> Result<Command> {
        let mut command = Command::new(process::launcher()?.program);
        command.args([verb, "--namespace", namespace]).args(self.access.flags()).env_remove("COVEY_LOG");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        Ok(command)
    }

    fn covey_about(&self, verb: &str, job: &Job) -> Result<Command> {
        self.covey(verb, &job.namespace).map(|mut command| {
            command.arg(format!("{}/{}", job.kind, job.name));
            command
        })
    }
}

/// The table of a job whose tasks failed is an answer too, whatever the exit code.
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
    let mut command = dashboard.covey_about("results", &job)?;
    Ok(unless_empty(command.args((job.kind == "GridJob").then_some("--csv")).output().await?)?)
}

pub(super) async fn logs(State(dashboard): Shared, Query(chosen): Query<Chosen>) -> Result<String, Failure> {
    let ((reader, writer), mut text) = (std::io::pipe()?, Vec::new());
    let _child = dashboard
        .covey_about("logs", &dashboard.job(&chosen)?)?
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    pipe::Receiver::from_owned_fd(reader.into())?.take(MAX_LOG_BYTES).read_to_end(&mut text).await?;
    let rest = if text.len() as u64 == MAX_LOG_BYTES { "\n(`covey logs` prints the rest.)" } else { "" };
    Ok(format!("{}{rest}", String::from_utf8_lossy(&text)))
}

pub(super) async fn submit(
    State(dashboard): Shared,
    Query(Dropped { file }): Query<Dropped>,
    body: Body,
) -> Result<Vec<u8>, Failure> {
    let stem = covey_controllers::resource_name(file.split('.').next().unwrap_or_default(), "solve");
    let (name, scratch) = (format!("{stem}-{}", &covey_link::random_secret()[..5]), tempfile::tempdir()?);
    let mut command = dashboard.covey("solve", dashboard.overview.client.default_namespace())?;
    command.args(["-", "--grid", "--detach", "--name", &name]).env("TMPDIR", scratch.path());
    // If the upload breaks, the child is killed before its input closes, so half a formula is never submitted.
    let (mut child, mut chunks) = (command.stdin(Stdio::piped()).spawn()?, body.into_data_stream());
    while let Some(chunk) = chunks.try_next().await? {
        // A child that has given up says why below.
        child.stdin.as_mut().context("the solver has no input")?.write_all(&chunk).await.ok();
    }
    Ok(unless_empty(child.wait_with_output().await?)?)
}

pub(super) async fn steer(
    State(dashboard): Shared,
    Path(verb): Path<String>,
    Query(chosen): Query<Chosen>,
) -> Result<(), Failure> {
    let job = dashboard.job(&chosen)?;
    let kind = if job.kind == "SatJob" {
        ApiResource::erase::<SatJob>(&())
    } else {
        ApiResource::erase::<GridJob>(&())
    };
    let api = Api::<DynamicObject>::namespaced_with(dashboard.overview.client.clone(), &job.namespace, &kind);
    let done = match &*verb {
        "suspend" | "resume" => {
            let patch =
                serde_json::json!({"metadata": {"uid": job.uid}, "spec": {"suspend": verb == "suspend"}});
            api.patch(&job.name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
        }
        "delete" => {
            let preconditions = Some(Preconditions { uid: Some(job.uid), resource_version: None });
            api.delete(&job.name, &DeleteParams { preconditions, ..DeleteParams::default() }).await.map(drop)
        }
        _ => return Err(anyhow!("there is no such action").into()),
    };
    Ok(done.map_err(explain)?)
}
