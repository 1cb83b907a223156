//! `covey results`, and following a job on the grid to its end.

use std::{cell::Cell, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use covey_api::{JobPhase, JobReason, SatJob, SatJobStatus, SatResult};
use covey_link::Identity;
use covey_proto::v1::DownloadRequest;
use covey_solver::Answer;
use covey_store::BlobStream;
use futures::{StreamExt, TryStreamExt};
use kube::{Api, Client, ResourceExt};
use tokio_util::sync::CancellationToken;

use crate::{
    batch::{self, Reports},
    conclusion::{Conclusion, Style},
    gridjob::{self, Source},
    job_name::{Found, JobName},
    kubernetes::{self, Access, LEAST_PATIENCE, explain, hub_error},
    output, process,
    progress::ProgressLine,
    solve::{CubeFiles, ProofFile},
    user_file::Guard,
};

/// Polling needs only the right to get the job, where a watch would need more.
const FIRST_POLL: Duration = Duration::from_millis(30);
const LONGEST_POLL: Duration = Duration::from_millis(500);
/// After a wait is cut short, a grid that does not answer holds the command up no longer than this.
const LAST_FETCH: Duration = Duration::from_secs(60);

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
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    outputs: gridjob::Outputs,
    #[command(flatten, next_help_heading = "Cubes")]
    cube_files: CubeFiles,
    #[command(flatten, next_help_heading = "Proofs")]
    proof_file: ProofFile,
    #[command(flatten, next_help_heading = "Batches")]
    reports: Reports,
    #[command(flatten)]
    access: Access,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut guard = Guard::new([]);
    args.cube_files.check(&mut guard)?;
    let (mut is_solver, found, stop) = (true, CancellationToken::new(), CancellationToken::new());
    // Whether what there is so far is worth fetching once the wait is cut short.
    let lingers = Cell::new(false);
    let read = process::block_on(async {
        let interrupted = process::interrupted()?;
        let read = async {
            let client = args.access.client().await?;
            let mut job = match args.job.find(&client).await.inspect(|_| found.cancel())? {
                Found::Sat(job) => *job,
                Found::Grid(job) => {
                    let source = Source::on_grid(client, *job);
                    is_solver = false;
                    lingers.set(source.solving().is_some());
                    return of_gridjob(source, &args, &stop).await.map(Read::Outputs);
                }
            };
            ensure!(!args.outputs.csv, "--csv is for a GridJob; use --json");
            ensure!(!args.reports.are_wanted(), "--report and --models are for a batch");
            ensure!(
                job.spec.proof || !args.proof_file.is_wanted(),
                "the job has no proof, since spec.proof is not set: submit it again with that, or with --proof"
            );
            args.proof_file.check(&mut guard)?;
            lingers.set(args.cube_files.are_wanted() || job.spec.sample.is_some());
            let mut progress = ProgressLine::new();
            if args.wait {
                job = match stop.run_until_cancelled(follow(&client, job.clone(), &mut progress)).await {
                    Some(ended) => ended?,
                    None => {
                        Api::default_namespaced(client.clone()).get(&job.name_any()).await.map_err(explain)?
                    }
                };
            }
            progress.remark(mended(&job));
            drop(progress);
            conclude(&client, &job, &args.cube_files, &args.proof_file).await.map(Read::Answer)
        };
        let cut_short = async {
            tokio::select! {
                () = interrupted => {}
                () = tokio::time::sleep(args.timeout.unwrap_or_default()), if args.timeout.is_some() => {}
            }
            let found = tokio::time::timeout(LEAST_PATIENCE, found.cancelled()).await;
            ensure!(found.is_ok(), "cannot reach Kubernetes in time; check the kubeconfig");
            if args.wait && lingers.get() {
                stop.cancel();
                tokio::time::timeout(LAST_FETCH, process::interrupted()?).await.ok();
            }
            Ok(None)
        };
        tokio::select! {
            read = read => read.map(Some),
            cut_short = cut_short => cut_short,
        }
    })?;
    match read {
        Some(Read::Answer(conclusion)) => conclusion.print(&args.style),
        Some(Read::Outputs(code)) => Ok(code),
        None if is_solver => Conclusion::default().print(&args.style),
        None => bail!("stopped waiting, and the job goes on"),
    }
}

async fn of_gridjob(
    source: Source,
    Args { style, reports, outputs, wait, cube_files, proof_file, .. }: &Args,
    stop: &CancellationToken,
) -> Result<ExitCode> {
    ensure!(
        !cube_files.are_wanted() && !proof_file.is_wanted(),
        "--cube-report, --open-cubes and --proof are for a SatJob"
    );
    if source.solving().is_some() {
        return batch::show(source, *wait, (style, reports), outputs.csv, stop).await;
    }
    ensure!(
        !style.json && style.expect.is_none() && !reports.are_wanted(),
        "--json, --expect, --report and --models are for formulas; use --csv"
    );
    gridjob::show(source, *wait, gridjob::Order::AtTheEnd, outputs, !outputs.csv, stop).await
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

fn mended(job: &SatJob) -> &str {
    job.status.as_ref().and_then(|status| status.mended.as_deref()).unwrap_or_default()
}

/// The error for a job that is gone.
#[derive(Debug, thiserror::Error)]
#[error("satjob/{0} was deleted{1}")]
pub struct Deleted(String, &'static str);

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
                bail!(Deleted(name, " with its result, perhaps by its ttlSecondsAfterFinished"))
            }
            Ok(_) => bail!(Deleted(name, "")),
            Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403) => bail!("{}", status.message),
            Err(error) => {
                progress.waiting(&explain(error).to_string());
                continue;
            }
        };
        progress.remark(mended(&job));
        match &job.status {
            Some(status) if status.reason == JobReason::Checking => progress.busy("checking the answer"),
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
    // A job that has begun waits for an upload only if the hub has lost its formula.
    status.reason == JobReason::Preparing
        || (status.reason == JobReason::WaitingForUpload && status.start_time.is_none())
}

pub async fn conclude(
    client: &Client,
    job: &SatJob,
    cube_files: &CubeFiles,
    proof_file: &ProofFile,
) -> Result<Conclusion> {
    let (name, status) = (job.name_any(), job.status.clone().unwrap_or_default());
    let answer = match status.result {
        Some(SatResult::Unsat) if job.spec.assumptions.is_empty() && !job.spec.proof => Some(Answer::Unsat),
        Some(SatResult::Sat | SatResult::Unsat) => {
            Some(proof_file.read_result(download(client, job, false).await?).await?)
        }
        Some(SatResult::Unknown) if status.reason == JobReason::Sampled => None,
        Some(SatResult::Unknown) if status.reason == JobReason::ModelOutsideCubes => {
            Some(Answer::OutsideCubes)
        }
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
    let mut estimate = None;
    if cube_files.are_wanted()
        || (job.spec.sample.is_some() && answer.is_none() && status.start_time.is_some())
    {
        let recap = recap(client, job).await;
        estimate = match answer {
            Some(_) => cube_files.save_if_told(recap).await.map(|_| None)?,
            None => cube_files.save(recap?).await?,
        };
    }
    Ok(Conclusion { answer, statistics: status.statistics, estimate })
}

pub async fn recap(client: &Client, job: &SatJob) -> Result<Vec<u8>> {
    Ok(download(client, job, true).await?.try_collect::<Vec<_>>().await?.concat())
}

/// The job's result, or its recap.
async fn download(client: &Client, job: &SatJob, recap: bool) -> Result<BlobStream> {
    let result_key =
        job.status.as_ref().and_then(|it| it.result_key.clone()).context("the job has not begun")?;
    let mut portal = kubernetes::portal(&kubernetes::hub_info(client).await?, &Identity::generate()?).await?;
    let job = kubernetes::resource(client, "SatJob", &job.name_any());
    let request = DownloadRequest { job, result_key, recap, ..Default::default() };
    let chunks = portal.download(request).await.map_err(hub_error)?.into_inner();
    Ok(chunks.map_ok(|chunk| chunk.data).map_err(|status| std::io::Error::other(hub_error(status))).boxed())
}
