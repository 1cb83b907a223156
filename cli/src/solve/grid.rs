//! Solving one formula on the grid: create a `SatJob`, upload its formula, and follow it.

use std::path::Path;

use anyhow::Result;
use covey_api::SatJob;
use covey_client::{
    jobs::name_after_file,
    satjob::{self, Connection, Deleted, Inputs, Submitted},
};
use covey_store::{Blobs, Durability};
use kube::ResourceExt;

use super::{
    request::{OnGrid, Request},
    spool::spool,
};
use crate::{
    answer::{self, Conclusion},
    output,
    progress::ProgressLine,
};

/// Returns `None` with `--detach`. The job is left in `submitted`, for the caller to deal with after an interruption.
pub async fn solve(
    request: &Request<'_>,
    options: &OnGrid<'_>,
    connection: Connection,
    scratch: &Path,
    progress: &mut ProgressLine,
    submitted: &mut Option<Submitted>,
) -> Result<Option<Conclusion>> {
    progress.busy("reading the formula");
    let inputs = copy_inputs(request, scratch).await?;
    loop {
        let job = Submitted::create(&connection, job(request, options), &inputs, options.attached).await?;
        let job = &*submitted.insert(job);
        let ended = tokio::select! {
            ended = upload_and_follow(request, options, &connection, &inputs, job, progress) => ended,
            error = job.keep_leased(), if options.attached => Err(error),
        };
        match ended {
            Ok(None) => return Ok(None),
            Ok(Some(job)) => {
                progress.clear();
                return answer::fetch(&connection.client, &job, request.cube_files, request.proof_file)
                    .await
                    .map(Some);
            }
            // The grid took this command for dead and deleted its job, so the job is submitted again.
            Err(error) if options.attached && error.is::<Deleted>() && job.has_lease_lapsed() => {}
            Err(error) => {
                if let Some(job) = submitted.take_if(|it| !it.is_uploaded()) {
                    progress.note(&job.abandon().await);
                }
                return Err(error);
            }
        }
    }
}

async fn copy_inputs(request: &Request<'_>, scratch: &Path) -> Result<Inputs> {
    let blobs = Blobs::open(scratch, Durability::Volatile)?;
    let cubes = match request.cubes {
        Some(file) => Some(spool(file, &blobs).await?.finish().await?),
        None => None,
    };
    let formula = spool(request.formula, &blobs).await?.finish().await?;
    Ok(Inputs { blobs, formula, cubes })
}

fn job(request: &Request, options: &OnGrid) -> SatJob {
    let mut job = SatJob::new("", request.spec.clone());
    let file = request.formula.file_name().unwrap_or_default().to_string_lossy();
    job.metadata.name = options.name.clone();
    job.metadata.generate_name = options.name.is_none().then(|| name_after_file(&file) + "-");
    job
}

/// Returns the job once it has ended, or `None` with `--detach`.
async fn upload_and_follow(
    request: &Request<'_>,
    options: &OnGrid<'_>,
    connection: &Connection,
    inputs: &Inputs,
    submitted: &Submitted,
    progress: &mut ProgressLine,
) -> Result<Option<SatJob>> {
    progress.busy("uploading the formula");
    submitted.upload(inputs).await?;
    let name = submitted.job().name_any();
    if options.detach {
        progress.clear();
        if request.proof_file.is_wanted() {
            output::note(&format!("`covey results {name} --wait --proof FILE` writes the proof."));
        }
        return output::print_job(&format!("satjob/{name}"), request.style.json).map(|()| None);
    }
    progress.note(&format!("satjob/{name} created"));
    let following = satjob::follow(&connection.client, submitted.job().clone(), |it| progress.update(it));
    tokio::select! {
        ended = following => ended.map(Some),
        never = submitted.keep_uploaded(inputs) => match never {},
    }
}
