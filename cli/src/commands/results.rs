//! `covey results`.

use std::{cell::Cell, process::ExitCode, time::Duration};

use anyhow::{Result, bail, ensure};
use covey_client::{
    Access, MIN_CONNECT_TIMEOUT, explain,
    gridjob::{RemoteJob, Source},
    jobs::{Found, JobName},
    satjob,
};
use kube::{Api, ResourceExt};
use tokio_util::sync::CancellationToken;

use crate::{
    answer::{self, Conclusion, CubeFiles, ProofFile, Style},
    batch::{self, Reports},
    gridjob, process,
    progress::ProgressLine,
    user_file::Guard,
};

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
    #[arg(long, value_name = "DURATION", value_parser = crate::flags::duration, requires = "wait")]
    timeout: Option<Duration>,
    /// Print the objects that are in a GridJob's default space, or in the space NAME, in place of the tasks' output
    #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true, default_missing_value = "", conflicts_with = "csv")]
    space: Option<String>,
    /// With --space: end every field with a zero byte
    #[arg(long, short = '0', requires = "space")]
    null: bool,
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
    let has_partial_results = Cell::new(false);
    let read = process::block_on(async {
        let interrupted = process::interrupted()?;
        let read = async {
            let client = args.access.client().await?;
            let mut job = match args.job.find(&client).await.inspect(|_| found.cancel())? {
                Found::Sat(job) => *job,
                Found::Grid(job) => {
                    let source = Box::new(RemoteJob::new(client, *job));
                    is_solver = false;
                    has_partial_results.set(source.solving().is_some());
                    return of_gridjob(source, &args, &stop).await.map(Read::Outputs);
                }
            };
            ensure!(args.space.is_none(), "--space is for a GridJob");
            ensure!(!args.outputs.csv, "--csv is for a GridJob; use --json");
            ensure!(
                !args.reports.are_wanted() && args.proof_file.folder().is_none(),
                "--report, --models and --proofs are for a batch"
            );
            ensure!(
                job.spec.proof || !args.proof_file.is_wanted(),
                "the job keeps no proof, since spec.proof is not set: submit it again with that, or with --proof"
            );
            args.proof_file.check(&mut guard)?;
            has_partial_results.set(args.cube_files.are_wanted() || job.spec.sample.is_some());
            let mut progress = ProgressLine::new();
            if args.wait {
                let following = satjob::follow(&client, job.clone(), |it| progress.update(it));
                job = match stop.run_until_cancelled(following).await {
                    Some(ended) => ended?,
                    None => {
                        Api::default_namespaced(client.clone()).get(&job.name_any()).await.map_err(explain)?
                    }
                };
            }
            progress.remark_on(&job);
            drop(progress);
            answer::fetch(&client, &job, &args.cube_files, &args.proof_file)
                .await
                .map(|it| Read::Answer(it.into()))
        };
        let cut_short = async {
            tokio::select! {
                () = interrupted => {}
                () = tokio::time::sleep(args.timeout.unwrap_or_default()), if args.timeout.is_some() => {}
            }
            let found = tokio::time::timeout(MIN_CONNECT_TIMEOUT, found.cancelled()).await;
            ensure!(found.is_ok(), "cannot reach Kubernetes in time; check the kubeconfig");
            if args.wait && has_partial_results.get() {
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
    source: Box<dyn Source>,
    Args { style, reports, outputs, wait, cube_files, proof_file, space, null, .. }: &Args,
    stop: &CancellationToken,
) -> Result<ExitCode> {
    ensure!(
        !cube_files.are_wanted() && !proof_file.is_wanted(),
        "--cube-report, --open-cubes and --proof are for a SatJob"
    );
    if let Some(space) = space {
        return gridjob::unless_cut_off(gridjob::print_objects(source, *wait, space, *null).await);
    } else if source.solving().is_some() {
        return batch::show(source, *wait, style, (reports, proof_file.folder()), outputs.csv, stop).await;
    }
    ensure!(
        !style.json && style.expect.is_none() && !reports.are_wanted() && proof_file.folder().is_none(),
        "--json, --expect, --report, --models and --proofs are for formulas; use --csv"
    );
    gridjob::show(source, *wait, gridjob::Order::AtTheEnd, outputs, !outputs.csv, stop).await
}

enum Read {
    Answer(Box<Conclusion>),
    Outputs(ExitCode),
}
