//! Waiting for a `SatJob` to end, and downloading what it has found.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use covey_api::{JobReason, SatJob};
use covey_proto::v1::DownloadRequest;
use covey_store::BlobStream;
use futures::{StreamExt, TryStreamExt};
use kube::{Api, Client, ResourceExt};

use crate::{
    error::{explain, hub_error},
    portal,
};

/// Polling needs only the right to get the job, where a watch would need more.
const FIRST_POLL: Duration = Duration::from_millis(30);
const LONGEST_POLL: Duration = Duration::from_millis(500);

/// What one poll of a job has found.
pub enum Update<'a> {
    Job(&'a SatJob),
    /// The API server did not answer, and will be asked again.
    Outage(anyhow::Error),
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

/// The error for a job that is gone.
#[derive(Debug, thiserror::Error)]
#[error("satjob/{0} was deleted{1}")]
pub struct Deleted(String, &'static str);

/// Returns the job once it has ended. It waits out outages of the API server.
pub async fn follow(client: &Client, mut job: SatJob, mut report: impl FnMut(Update)) -> Result<SatJob> {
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
                report(Update::Outage(explain(error)));
                continue;
            }
        };
        report(Update::Job(&job));
    }
    Ok(job)
}

/// The job's answer, followed by its proof if it has one.
pub async fn result(client: &Client, job: &SatJob) -> Result<BlobStream> {
    download(client, job, false).await
}

/// Which of the job's cubes are refuted so far, and which are open.
pub async fn snapshot(client: &Client, job: &SatJob) -> Result<Vec<u8>> {
    Ok(download(client, job, true).await?.try_collect::<Vec<_>>().await?.concat())
}

async fn download(client: &Client, job: &SatJob, is_snapshot: bool) -> Result<BlobStream> {
    let result_key =
        job.status.as_ref().and_then(|it| it.result_key.clone()).context("the job has not begun")?;
    let mut hub = portal::connect(client).await?;
    let job = portal::resource::<SatJob>(client, &job.name_any());
    let request = DownloadRequest { job, result_key, snapshot: is_snapshot, ..Default::default() };
    let chunks = hub.download(request).await.map_err(hub_error)?.into_inner();
    Ok(chunks.map_ok(|chunk| chunk.data).map_err(|status| std::io::Error::other(hub_error(status))).boxed())
}
