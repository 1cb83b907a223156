//! A `GridJob` on the grid, as a [`Source`]. Its status comes from Kubernetes, and all else from the hub.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use bytes::Bytes;
use covey_api::{GridJob, GridJobSpec, GridJobStatus, JobPhase};
use covey_core::Digest;
use covey_link::Identity;
use covey_proto::v1;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use kube::{Api, Client, ResourceExt};
use tonic::Code;

use super::{
    feed::{Feed, RemoteFeed},
    source::{Outage, Source},
};
use crate::{
    error::{explain, hub_error},
    portal::{self, Portal},
};

/// Polling needs only the right to get the job, where a watch would need more.
const FIRST_POLL: Duration = Duration::from_millis(20);
const LONGEST_POLL: Duration = Duration::from_millis(250);

pub(super) fn from_hub(status: tonic::Status) -> anyhow::Error {
    let is_final = matches!(status.code(), Code::PermissionDenied | Code::InvalidArgument | Code::NotFound);
    if is_final { hub_error(status) } else { hub_error(status).context(Outage) }
}

pub struct RemoteJob {
    client: Client,
    job: GridJob,
    portal: Option<Portal>,
    pause: Duration,
    /// The key of its creator, if that is this client.
    pub(super) identity: Option<Arc<Identity>>,
}

impl RemoteJob {
    pub fn new(client: Client, job: GridJob) -> Self {
        Self { client, job, portal: None, pause: FIRST_POLL, identity: None }
    }

    /// The portal, with the job's name and result key, which each request needs. `None` until the hub has the job.
    async fn portal(&mut self) -> Result<Option<(Portal, Option<v1::Resource>, String)>> {
        let Some(key) = self.job.status.as_ref().and_then(|status| status.result_key.clone()) else {
            return Ok(None);
        };
        let portal = match &mut self.portal {
            Some(portal) => portal,
            none => none.insert(portal::connect(&self.client).await.context(Outage)?),
        };
        Ok(Some((portal.clone(), portal::resource::<GridJob>(&self.client, &self.job.name_any()), key)))
    }
}

#[async_trait(?Send)]
impl Source for RemoteJob {
    fn spec(&self) -> &GridJobSpec {
        &self.job.spec
    }

    fn is_here(&self) -> bool {
        false
    }

    /// A status that is about an earlier spec counts as pending.
    async fn status(&mut self) -> Result<GridJobStatus> {
        let Self { client, job, .. } = self;
        let name = job.name_any();
        *job = match Api::<GridJob>::default_namespaced(client.clone()).get_opt(&name).await {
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

    async fn pages(
        &mut self,
        offset: u64,
        task: Option<(usize, u64)>,
    ) -> Result<BoxStream<'static, Result<v1::Page>>> {
        let Some((mut portal, job, result_key)) = self.portal().await? else {
            return Ok(futures::stream::empty().boxed());
        };
        let request = v1::ResultLogRequest {
            job,
            result_key,
            offset,
            step: task.map_or(0, |it| it.0 as u32),
            task: task.map(|it| it.1),
        };
        Ok(portal.read_result_log(request).await.map_err(from_hub)?.into_inner().map_err(from_hub).boxed())
    }

    async fn blob(&mut self, digest: Digest) -> Result<BoxStream<'static, Result<Bytes>>> {
        let (mut portal, job, result_key) = self.portal().await?.context(Outage)?;
        let chunks = portal
            .download(v1::DownloadRequest {
                job,
                result_key,
                digest: Bytes::from_owner(digest.0),
                snapshot: false,
            })
            .await;
        Ok(chunks.map_err(from_hub)?.into_inner().map_ok(|chunk| chunk.data).map_err(from_hub).boxed())
    }

    async fn pause(&mut self) {
        let pause = self.pause;
        self.pause = LONGEST_POLL.min(pause.mul_f32(1.2));
        tokio::time::sleep(pause).await;
    }

    fn disconnect(&mut self) {
        self.portal = None;
    }

    fn feed(&self) -> Option<Box<dyn Feed>> {
        let (client, job, identity) = (self.client.clone(), self.job.clone(), self.identity.clone()?);
        Some(Box::new(RemoteFeed { client, job, identity, portal: None.into() }))
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.job.annotations().get(name).map(String::as_str)
    }
}
