//! Running a job on a hub inside the command.

use std::{collections::BTreeMap, env, path::Path, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use covey_api::{GridJobSpec, GridJobStatus};
use covey_client::gridjob::{Feed, Source};
use covey_core::{Digest, JobId};
use covey_hub::{Change, DEFAULT_GROUP, FlowSpec, Hub, NoLedger};
use covey_jobs::{Local, Materials};
use covey_proto::v1;
use covey_store::{Blobs, Durability};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

use super::draft::Draft;
use crate::{
    embedded::{Embedded, NAMESPACE},
    sat,
};

/// How often the job is read when the hub reports no change.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Starts a hub and its nodelets, submits the job, and lets `show` follow it.
pub(super) async fn run(
    Draft { job, bundle, in_place }: Draft,
    (peers, threads): (Option<usize>, Option<usize>),
    modules: BTreeMap<String, v1::Data>,
    scratch: &Path,
    stop: &CancellationToken,
    show: impl AsyncFnOnce(Box<dyn Source>) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let modules = modules
        .into_iter()
        .map(|(name, code)| (name, [(covey_platform::PLATFORM.into(), code)].into()))
        .collect();
    let mut materials = Materials { modules, solver: Some(sat::SOLVER), ..Materials::default() };
    let blobs = Blobs::open(&scratch.join("hub"), Durability::Volatile)?;
    let (grid, stopped) = Embedded::start((peers, threads), scratch, Box::new(NoLedger), blobs).await?;
    materials.files = bundle.files;
    materials.local = Some(Local {
        platform: covey_platform::PLATFORM,
        peers: peers.unwrap_or(1),
        threads: grid.threads,
        environment: env::vars_os()
            .map(|(name, value)| [name.as_encoded_bytes(), value.as_encoded_bytes()].join(&b'=').into())
            .collect(),
        folder: if in_place {
            env::current_dir().context("the current folder")?.into_os_string().into_encoded_bytes().into()
        } else {
            Bytes::new()
        },
        unpacked: BTreeMap::new(),
    });
    let id = JobId::new("run");
    let starting = async {
        super::images::prepare(&job.spec, &mut materials).await?;
        for (digest, content) in &bundle.blobs {
            let (mut writer, mut pieces) = (grid.hub.blobs().writer()?, content.open()?);
            while let Some(piece) = pieces.try_next().await? {
                writer
                    .write(&piece)
                    .await
                    .context("cannot copy an input to the scratch folder; TMPDIR chooses another")?;
            }
            ensure!(
                grid.hub.keep_blob(NAMESPACE, writer).await? == *digest,
                "an input changed while it was read"
            );
        }
        drop(bundle.blobs);
        let flow = FlowSpec {
            namespace: NAMESPACE.into(),
            submitter: String::new(),
            group: DEFAULT_GROUP.into(),
            created: 0,
        };
        let warnings = covey_jobs::submit(&grid.hub, &id, flow, &job.spec, materials).await?;
        warnings.iter().for_each(|warning| crate::output::note(&format!("warning: {warning}")));
        grid.release().await;
        Ok(())
    };
    let running = async {
        stop.run_until_cancelled(starting).await.context("interrupted")??;
        let (hub, changes) = (grid.hub.clone(), grid.hub.changes());
        show(Box::new(LocalJob { hub, id: id.clone(), spec: job.spec.clone(), changes })).await
    };
    tokio::select! {
        code = running => code,
        Some(error) = stop.run_until_cancelled(stopped) => Err(error),
    }
}

struct LocalJob {
    hub: Hub,
    id: JobId,
    spec: GridJobSpec,
    changes: broadcast::Receiver<Change>,
}

#[async_trait(?Send)]
impl Source for LocalJob {
    fn spec(&self) -> &GridJobSpec {
        &self.spec
    }

    fn is_here(&self) -> bool {
        true
    }

    async fn status(&mut self) -> Result<GridJobStatus> {
        let report = self.hub.flow(&self.id).context("the hub lost the job")?;
        Ok(covey_controllers::summarise(&report, &self.spec))
    }

    async fn pages(
        &mut self,
        offset: u64,
        task: Option<(usize, u64)>,
    ) -> Result<BoxStream<'static, Result<v1::Page>>> {
        Ok(self.hub.pages(&self.id, offset, task)?.map_err(Into::into).boxed())
    }

    async fn blob(&mut self, digest: Digest) -> Result<BoxStream<'static, Result<Bytes>>> {
        Ok(self.hub.read_flow_blob(&self.id, digest)?.map_err(Into::into).boxed())
    }

    async fn pause(&mut self) {
        tokio::time::timeout(LONGEST_PAUSE, self.changes.recv()).await.ok();
    }

    async fn flush(&self) {
        self.hub.flush().await.ok();
    }

    fn feed(&self) -> Option<Box<dyn Feed>> {
        Some(Box::new(LocalFeed(self.hub.clone(), self.id.clone())))
    }
}

struct LocalFeed(Hub, JobId);

#[async_trait(?Send)]
impl Feed for LocalFeed {
    async fn add(&self, tasks: v1::NewTasks) -> Result<v1::AddedTasks> {
        Ok(self.0.add_tasks(&self.1, tasks).await?)
    }

    async fn upload(&self, _: Digest, content: Bytes) -> Result<()> {
        let mut writer = self.0.blobs().writer()?;
        writer.write(&content).await.context("cannot write to the scratch folder; TMPDIR chooses another")?;
        Ok(self.0.keep_blob(NAMESPACE, writer).await.map(drop)?)
    }
}
