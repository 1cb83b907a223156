//! Where a job's status, book and blobs come from.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use covey_api::{GridJob, GridJobSpec, GridJobStatus, JobPhase, Solving};
use covey_core::{Digest, JobId};
use covey_hub::{Change, Hub};
use covey_link::Identity;
use covey_proto::v1::{self, portal_client::PortalClient};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use kube::{Api, Client, ResourceExt};
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;
use tonic::{Code, transport::Channel};

use crate::kubernetes::{self, explain, hub_error};

/// Polling needs only the right to get the job, where a watch would need more.
const FIRST_POLL: Duration = Duration::from_millis(20);
const LONGEST_POLL: Duration = Duration::from_millis(250);

/// An error that trying again may mend, such as a change of leader.
#[derive(Debug)]
pub struct Outage;

impl std::fmt::Display for Outage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the grid does not answer")
    }
}

pub enum Source {
    Here { hub: Hub, id: JobId, spec: Box<GridJobSpec>, changes: broadcast::Receiver<Change> },
    Grid { client: Client, job: Box<GridJob>, portal: Option<Box<PortalClient<Channel>>>, pause: Duration },
}

fn from_hub(status: tonic::Status) -> anyhow::Error {
    let is_final = matches!(status.code(), Code::PermissionDenied | Code::InvalidArgument | Code::NotFound);
    if is_final { hub_error(status) } else { hub_error(status).context(Outage) }
}

impl Source {
    pub fn here(hub: Hub, id: JobId, spec: GridJobSpec) -> Self {
        Self::Here { changes: hub.changes(), hub, id, spec: spec.into() }
    }

    pub fn on_grid(client: Client, job: GridJob) -> Self {
        Self::Grid { client, job: job.into(), portal: None, pause: FIRST_POLL }
    }

    pub fn is_here(&self) -> bool {
        matches!(self, Self::Here { .. })
    }

    /// Set for a batch of formulas.
    pub fn solving(&self) -> Option<Solving> {
        let spec = match self {
            Self::Here { spec, .. } => spec,
            Self::Grid { job, .. } => &job.spec,
        };
        spec.steps.first()?.solve
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        let Self::Grid { job, .. } = self else { return None };
        job.annotations().get(name).map(String::as_str)
    }

    pub async fn pause(&mut self) {
        match self {
            Self::Here { changes, .. } => _ = tokio::time::timeout(LONGEST_POLL, changes.recv()).await,
            Self::Grid { pause, .. } => {
                tokio::time::sleep(std::mem::replace(pause, LONGEST_POLL.min(pause.mul_f32(1.2)))).await
            }
        }
    }

    /// Whether the wait is to end. The book of a hub inside the command then has all results so far.
    pub async fn is_stopped(&self, stop: &CancellationToken) -> bool {
        let is_stopped = stop.is_cancelled();
        if let (true, Self::Here { hub, .. }) = (is_stopped, self) {
            hub.flush().await.ok();
        }
        is_stopped
    }

    pub fn hang_up(&mut self) {
        if let Self::Grid { portal, .. } = self {
            *portal = None;
        }
    }

    /// A status that is about an earlier spec counts as pending.
    pub async fn status(&mut self) -> Result<GridJobStatus> {
        let (client, job) = match self {
            Self::Here { hub, id, spec, .. } => {
                return Ok(covey_controllers::summarise(
                    &hub.flow(id).context("the hub lost the job")?,
                    spec,
                ));
            }
            Self::Grid { client, job, .. } => (client, job),
        };
        let name = job.name_any();
        **job = match Api::<GridJob>::default_namespaced(client.clone()).get_opt(&name).await {
            Ok(latest) => latest
                .filter(|latest| latest.uid() == job.uid())
                .with_context(|| format!("gridjob/{name} was deleted"))?,
            Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403) => {
                return Err(anyhow!("{}", status.message));
            }
            Err(error) => return Err(explain(error).context(Outage)),
        };
        let mut status = job.status.clone().unwrap_or_default();
        if status.conditions.iter().any(|it| it.observed_generation != job.metadata.generation) {
            (status.phase, status.reason, status.message) =
                (JobPhase::Pending, Default::default(), String::new());
        }
        Ok(status)
    }

    /// Empty for a job that the hub has not got yet.
    pub async fn pages(
        &mut self,
        offset: u64,
        task: Option<(usize, u64)>,
    ) -> Result<BoxStream<'static, Result<v1::Page>>> {
        if let Self::Here { hub, id, .. } = self {
            return Ok(hub.pages(id, offset, task)?.map_err(Into::into).boxed());
        }
        let Some((mut portal, job, result_key)) = self.portal().await? else {
            return Ok(futures::stream::empty().boxed());
        };
        let request = v1::BookRequest {
            job,
            result_key,
            offset,
            step: task.map_or(0, |it| it.0 as u32),
            task: task.map(|it| it.1),
        };
        Ok(portal.read_book(request).await.map_err(from_hub)?.into_inner().map_err(from_hub).boxed())
    }

    pub async fn blob(&mut self, digest: Digest) -> Result<BoxStream<'static, Result<Bytes>>> {
        if let Self::Here { hub, id, .. } = self {
            return Ok(hub.read_flow_blob(id, digest)?.map_err(Into::into).boxed());
        }
        let (mut portal, job, result_key) = self.portal().await?.context(Outage)?;
        let chunks = portal
            .download(v1::DownloadRequest {
                job,
                result_key,
                digest: Bytes::from_owner(digest.0),
                recap: false,
            })
            .await;
        Ok(chunks.map_err(from_hub)?.into_inner().map_ok(|chunk| chunk.data).map_err(from_hub).boxed())
    }

    async fn portal(&mut self) -> Result<Option<(PortalClient<Channel>, Option<v1::Resource>, String)>> {
        let Self::Grid { client, job, portal, .. } = self else { return Ok(None) };
        let Some(key) = job.status.as_ref().and_then(|status| status.result_key.clone()) else {
            return Ok(None);
        };
        if portal.is_none() {
            let dial = async {
                kubernetes::portal(&kubernetes::hub_info(client).await?, &Identity::generate()?).await
            };
            *portal = Some(dial.await.context(Outage)?.into());
        }
        Ok(portal
            .clone()
            .map(|portal| (*portal, kubernetes::resource(client, "GridJob", &job.name_any()), key)))
    }
}
