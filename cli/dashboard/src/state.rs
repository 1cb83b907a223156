//! What all request handlers share.

use std::{
    path::PathBuf,
    process::{Output, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow};
use axum::{
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use covey_client::{
    Access, describe,
    overview::{Job, Overview},
};
use serde::Deserialize;
use tokio::process::Command;

pub(crate) struct Dashboard {
    pub overview: Overview,
    pub access: Access,
    /// The `covey` executable, which some actions run.
    pub program: PathBuf,
    /// The name of the solver's application.
    pub solver: &'static str,
    pub key: String,
}

pub(crate) type Shared = State<Arc<Dashboard>>;

#[derive(Deserialize)]
pub(crate) struct Chosen {
    pub uid: String,
}

impl Dashboard {
    pub fn job(&self, chosen: &Chosen) -> Result<Job> {
        self.overview.jobs().into_iter().find(|job| job.uid == chosen.uid).context("the job was deleted")
    }

    pub fn covey(&self, verb: &str, namespace: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args([verb, "--namespace", namespace]).args(self.access.flags()).env_remove("COVEY_LOG");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    pub fn covey_about(&self, verb: &str, job: &Job) -> Command {
        let mut command = self.covey(verb, &job.namespace);
        command.arg(format!("{}/{}", job.kind, job.name));
        command
    }
}

/// The error that a command has printed. Tasks' own messages may come before it.
pub(crate) fn complaint(output: &Output) -> anyhow::Error {
    let said = format!("\n{}", String::from_utf8_lossy(&output.stderr));
    anyhow!("{}", said.rsplit("\nerror: ").next().unwrap_or_default().trim())
}

/// Returns the command's output, or its error if it printed nothing. The exit code is ignored, since `covey results`
/// exits with 1 after printing the table of a job whose tasks failed.
pub(crate) fn unless_empty(output: Output) -> Result<Vec<u8>> {
    if output.stdout.is_empty() { Err(complaint(&output)) } else { Ok(output.stdout) }
}

/// An error, whose text the page shows to the user.
pub(crate) struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, describe(&self.0)).into_response()
    }
}
