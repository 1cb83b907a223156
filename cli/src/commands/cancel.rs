//! `covey cancel`.

use anyhow::Result;
use covey_client::{Access, jobs::JobName};

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The jobs, each as NAME, satjob/NAME or gridjob/NAME
    #[arg(required = true)]
    jobs: Vec<JobName>,
    #[command(flatten)]
    access: Access,
}

/// A mistyped name cancels nothing.
pub async fn run(args: Args) -> Result<()> {
    let (client, mut found) = (args.access.client().await?, Vec::new());
    for job in &args.jobs {
        found.push(job.find(&client).await?.handle(client.clone()));
    }
    for (name, job) in found {
        job.delete().await?;
        output::note(&format!("{name} deleted"));
    }
    Ok(())
}
