//! Adding tasks to a job whose step is `streamed`.

use std::{cell::RefCell, sync::Arc};

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use covey_api::GridJob;
use covey_core::Digest;
use covey_link::Identity;
use covey_proto::v1;
use kube::{Api, Client, ResourceExt};

use super::{bundle::Content, remote::from_hub, source::Outage};
use crate::portal::{self, Portal};

/// Its errors are marked as an [`Outage`] if trying again may help.
#[async_trait(?Send)]
pub trait Feed {
    async fn add(&self, tasks: v1::NewTasks) -> Result<v1::AddedTasks>;

    async fn upload(&self, digest: Digest, content: Bytes) -> Result<()>;

    /// Keeps the job from being deleted. Returns only if it cannot.
    async fn keep_leased(&self) -> anyhow::Error {
        std::future::pending().await
    }
}

pub(super) struct RemoteFeed {
    pub client: Client,
    pub job: GridJob,
    /// The key that the job's creator has named.
    pub identity: Arc<Identity>,
    pub portal: RefCell<Option<Portal>>,
}

impl RemoteFeed {
    /// After an error the hub is dialled anew, which finds a new leader.
    async fn call<T>(&self, call: impl AsyncFnOnce(Portal, Option<v1::Resource>) -> Result<T>) -> Result<T> {
        let known = self.portal.borrow().clone();
        let portal = match known {
            Some(portal) => portal,
            None => {
                let dialled =
                    async { portal::dial(&portal::hub_info(&self.client).await?, &self.identity).await };
                let portal = dialled.await.context(Outage)?;
                self.portal.borrow_mut().insert(portal).clone()
            }
        };
        call(portal, portal::resource::<GridJob>(&self.client, &self.job.name_any()))
            .await
            .inspect_err(|_| _ = self.portal.take())
    }
}

#[async_trait(?Send)]
impl Feed for RemoteFeed {
    async fn add(&self, tasks: v1::NewTasks) -> Result<v1::AddedTasks> {
        self.call(async |mut portal, job| {
            Ok(portal.add_tasks(v1::NewTasks { job, ..tasks }).await.map_err(from_hub)?.into_inner())
        })
        .await
    }

    async fn upload(&self, digest: Digest, content: Bytes) -> Result<()> {
        let content = Content::Memory(content).open()?;
        self.call(async |mut portal, job| {
            portal::upload(&mut portal, job, digest, content).await.context(Outage)
        })
        .await
    }

    async fn keep_leased(&self) -> anyhow::Error {
        crate::jobs::keep_leased(&Api::default_namespaced(self.client.clone()), &self.job, || {}).await
    }
}
