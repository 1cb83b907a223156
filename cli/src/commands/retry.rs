//! `covey retry`.

use anyhow::{Result, bail};
use covey_client::{
    Access,
    jobs::{self, Found, JobName},
};
use kube::ResourceExt;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A GridJob, as NAME or gridjob/NAME
    job: JobName,
    #[command(flatten)]
    access: Access,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.access.client().await?;
    let Found::Grid(job) = args.job.find(&client).await? else { bail!("only a GridJob has tasks to retry") };
    jobs::retry(client, &job).await?;
    let name = job.name_any();
    output::note(&format!(
        "The failed tasks start again, with the job's files as they were submitted. \
         If you have changed a script or an input since, submit a new job with --reuse {name} instead.\n\
         `covey results {name} --wait` waits for them."
    ));
    Ok(())
}
