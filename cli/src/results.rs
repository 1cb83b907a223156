//! `covey results`, and following a job on the grid to its end.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use covey_api::{JobPhase, JobReason, SatJob, SatJobStatus, SatResult};
use covey_link::Identity;
use covey_proto::v1::DownloadRequest;
use covey_solver::Answer;
use kube::{Api, Client, ResourceExt};

use crate::{
    gridjob,
    job_name::{Found, JobName},
    kubernetes::{self, Access, explain, hub_error},
    output::{self, Conclusion},
    process,
    progress::ProgressLine,
};

/// Polling needs only the right to get the job, where a watch would need more.
const FIRST_POLL: Duration = Duration::from_millis(30);
const LONGEST_POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// The job, as NAME, satjob/NAME or gridjob/NAME
    job: JobName,
    /// Wait until the job has ended
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, such as 60s or 2h. A SatJob then answers UNKNOWN
    #[arg(long, value_name = "DURATION", value_parser = crate::solve::duration, requires = "wait")]
    timeout: Option<Duration>,
    /// Print a SatJob's answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    outputs: gridjob::Outputs,
    #[command(flatten)]
    access: Access,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut is_solver = true;
    let read = process::block_on(async {
        let interrupted = process::interrupted()?;
        let read = async {
            let client = args.access.client().await?;
            let mut job = match args.job.find(&client).await? {
                Found::Sat(job) => *job,
                Found::Grid(job) => {
                    is_solver = false;
                    ensure!(!args.json, "--json is for a SatJob; use --csv");
                    return gridjob::results(client, *job, args.wait, &args.outputs).await.map(Read::Outputs);
                }
            };
            ensure!(!args.outputs.csv, "--csv is for a GridJob; use --json");
            if args.wait {
                job = follow(&client, job, &mut ProgressLine::new()).await?;
            }
            conclude(&client, &job).await.map(Read::Answer)
        };
        tokio::select! {
            read = read => read.map(Some),
            () = interrupted => Ok(None),
            () = tokio::time::sleep(args.timeout.unwrap_or_default()), if args.timeout.is_some() => Ok(None),
        }
    })?;
    match read {
        Some(Read::Answer(conclusion)) => conclusion.print(args.json),
        Some(Read::Outputs(code)) => Ok(code),
        None if is_solver => Conclusion::default().print(args.json),
        None => bail!("stopped waiting, and the job goes on"),
    }
}

enum Read {
    Answer(Conclusion),
    Outputs(ExitCode),
}

/// Whether the job has ended, and has not been given more time since.
fn has_ended(job: &SatJob) -> bool {
    job.status.as_ref().is_some_and(|status| {
        let current = status
            .conditions
            .iter()
            .all(|condition| condition.observed_generation == job.metadata.generation);
        status.completion_time.is_some() && (current || status.reason != JobReason::DeadlineExceeded)
    })
}

/// Returns the job once it has ended. It outlasts outages of the API server.
pub async fn follow(client: &Client, mut job: SatJob, progress: &mut ProgressLine) -> Result<SatJob> {
    let (jobs, name) = (Api::<SatJob>::default_namespaced(client.clone()), job.name_any());
    let mut pause = FIRST_POLL;
    while !has_ended(&job) {
        tokio::time::sleep(pause).await;
        pause = LONGEST_POLL.min(pause.mul_f32(1.3));
        job = match jobs.get_opt(&name).await {
            Ok(Some(latest)) if latest.uid() == job.uid() => latest,
            Ok(_) if job.spec.ttl_seconds_after_finished.is_some() => {
                bail!("satjob/{name} was deleted with its result, perhaps by its ttlSecondsAfterFinished")
            }
            Ok(_) => bail!("satjob/{name} was deleted"),
            Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403) => bail!("{}", status.message),
            Err(error) => {
                progress.waiting(&explain(error).to_string());
                continue;
            }
        };
        match &job.status {
            Some(status) if status.phase == JobPhase::Running => {
                progress.running(status.peers as usize, status.statistics, &status.progress);
            }
            Some(status) if status.completion_time.is_none() && !passes_by_itself(status) => {
                progress.waiting(&status.message)
            }
            status => progress.busy(status.as_ref().map_or("", |status| &status.message)),
        }
    }
    Ok(job)
}

fn passes_by_itself(status: &SatJobStatus) -> bool {
    matches!(status.reason, JobReason::Preparing | JobReason::WaitingForUpload)
}

pub async fn conclude(client: &Client, job: &SatJob) -> Result<Conclusion> {
    let (name, status) = (job.name_any(), job.status.clone().unwrap_or_default());
    let answer = match status.result {
        Some(SatResult::Sat) => Some(download(client, &name, status.result_key.unwrap_or_default()).await?),
        Some(SatResult::Unsat) => Some(Answer::Unsat),
        Some(SatResult::Unknown) if status.reason != JobReason::DeadlineExceeded => {
            bail!("satjob/{name} failed: {}", status.message)
        }
        Some(SatResult::Unknown) => {
            output::note(&format!("satjob/{name}: {}", status.message));
            None
        }
        None => {
            output::note(&format!(
                "satjob/{name} is {:?}, and --wait waits for it. {}",
                status.phase, status.message
            ));
            None
        }
    };
    Ok(Conclusion { answer, statistics: status.statistics })
}

async fn download(client: &Client, name: &str, result_key: String) -> Result<Answer> {
    let mut portal = kubernetes::portal(&kubernetes::hub_info(client).await?, &Identity::generate()?).await?;
    let request = DownloadRequest {
        job: kubernetes::resource(client, "SatJob", name),
        result_key,
        ..Default::default()
    };
    let (mut chunks, mut bytes) =
        (portal.download(request).await.map_err(hub_error)?.into_inner(), Vec::new());
    while let Some(chunk) = chunks.message().await.map_err(hub_error)? {
        bytes.extend_from_slice(&chunk.data);
    }
    Answer::read(&bytes[..]).context("cannot read the job's result")
}
