//! `covey logs`.

use std::process::ExitCode;

use anyhow::Result;
use covey_client::{
    Access,
    gridjob::RemoteJob,
    jobs::{Found, JobName},
    satjob,
};

use crate::{
    gridjob::{self, logs},
    output, process,
    progress::ProgressLine,
};

#[derive(clap::Args)]
pub struct Args {
    /// The job, as NAME, satjob/NAME or gridjob/NAME
    job: JobName,
    /// Go on until the job or the task has ended
    #[arg(long, short)]
    follow: bool,
    /// Show this task alone, counted from 1, with its earlier attempts and what it is writing now
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    task: Option<u64>,
    /// Show this step alone
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    #[command(flatten)]
    access: Access,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let shown = process::block_on(async {
        let client = args.access.client().await?;
        match args.job.find(&client).await? {
            Found::Grid(job) => {
                let selection = logs::Selection { step: args.step.as_deref(), task: args.task };
                logs::show(Box::new(RemoteJob::new(client, *job)), &selection, args.follow).await
            }
            Found::Sat(mut job) => {
                if args.follow {
                    let mut progress = ProgressLine::new();
                    *job = satjob::follow(&client, *job, |it| progress.update(it)).await?;
                }
                let status = job.status.unwrap_or_default();
                output::print(|output| writeln!(output, "{:?}: {}", status.phase, status.message))
            }
        }
    });
    gridjob::unless_cut_off(shown.map(|()| ExitCode::SUCCESS))
}
