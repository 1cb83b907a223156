//! `covey retry`.

use anyhow::{Result, bail, ensure};
use covey_api::{GridJob, JobPhase};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{
    job_name::{Found, JobName},
    kubernetes::{Access, explain},
    output,
};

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
    let (name, status) = (job.name_any(), job.status.clone().unwrap_or_default());
    ensure!(status.phase != JobPhase::Succeeded, "no task of gridjob/{name} has failed");
    // The UID makes the API server refuse the change to another job of this name.
    let patch = json!({"metadata": {"uid": job.uid()}, "spec": {"retry": job.spec.retry.saturating_add(1)}});
    Api::<GridJob>::default_namespaced(client)
        .patch(&name, &PatchParams::default(), &Patch::Merge(patch))
        .await
        .map_err(explain)?;
    output::note(&format!(
        "The failed tasks start again, with the job's files as they were submitted. \
         If you have changed a script or an input since, submit a new job instead.\n\
         `covey results {name} --wait` waits for them."
    ));
    Ok(())
}
