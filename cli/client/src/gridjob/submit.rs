//! Creating a `GridJob`, and uploading its files.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use covey_api::{
    GridJob,
    access::{HubInfo, UPLOADER_ANNOTATION},
};
use covey_core::Digest;
use covey_jobs::{Materials, Solver};
use covey_link::Identity;
use covey_proto::v1;
use covey_tasks::paths;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{Api, Client, ResourceExt};

use super::{
    bundle::{Bundle, Content},
    remote::RemoteJob,
};
use crate::{
    access::Access,
    error::hub_error,
    jobs::withdraw,
    portal::{self, Portal},
};

const UPLOADS_AT_ONCE: usize = 8;
const DIGESTS_PER_CALL: usize = 10_000;

/// A job that this client has created.
pub struct Submitted {
    client: Client,
    job: GridJob,
    hub: HubInfo,
    /// The key that the job allows to upload its files.
    identity: Arc<Identity>,
    /// The files, with their list, until their upload begins.
    unsent: Option<(Bundle, (Digest, Content))>,
    is_uploaded: bool,
    /// What is probably a mistake in its spec.
    pub warnings: BTreeSet<String>,
}

impl Submitted {
    /// Checks the job and creates it, under `name` if that is given. It waits until [`Self::upload`] has sent its files.
    pub async fn create(
        access: &Access,
        mut job: GridJob,
        name: Option<String>,
        bundle: Bundle,
        solver: Solver,
    ) -> Result<Self> {
        let warnings = check(&job, &bundle, solver).await?;
        let (client, identity) = (access.client_in(job.namespace()).await?, Arc::new(Identity::generate()?));
        let hub = portal::hub_info(&client).await?;
        let list = (!bundle.files.is_empty()).then(|| bundle.list());
        if let Some((digest, _)) = &list {
            job.spec.bundle = Some(digest.to_string());
            job.annotations_mut().insert(UPLOADER_ANNOTATION.into(), identity.key().0.to_string());
        }
        (job.metadata.name, job.metadata.namespace) = (name.or(job.metadata.name), None);
        if job.metadata.name.is_none() {
            job.metadata.generate_name.get_or_insert("run-".into());
        } else {
            job.metadata.generate_name = None;
        }
        let jobs = Api::<GridJob>::default_namespaced(client.clone());
        let job = crate::jobs::create(&jobs, job).await?;
        Ok(Self {
            client,
            job,
            hub,
            identity,
            is_uploaded: list.is_none(),
            warnings,
            unsent: list.map(|list| (bundle, list)),
        })
    }

    pub fn name(&self) -> String {
        self.job.name_any()
    }

    pub fn is_uploaded(&self) -> bool {
        self.is_uploaded
    }

    pub async fn upload(&mut self) -> Result<()> {
        if let Some((bundle, list)) = self.unsent.take() {
            let hub = portal::dial(&self.hub, &self.identity).await?;
            upload(&self.client, hub, &self.name(), bundle, list).await?;
            self.is_uploaded = true;
        }
        Ok(())
    }

    pub fn source(&self) -> RemoteJob {
        let mut source = RemoteJob::new(self.client.clone(), self.job.clone());
        source.identity = Some(self.identity.clone());
        source
    }

    /// Deletes the job, and returns a sentence that says whether that worked.
    pub async fn cancel(self, why: &str) -> String {
        withdraw(&Api::default_namespaced(self.client), &self.job, why).await
    }

    /// Leaves the job to the grid, or deletes it if its files never arrived. Returns a sentence that says which.
    pub async fn abandon(self) -> String {
        let name = self.name();
        if !self.is_uploaded {
            return withdraw(&Api::default_namespaced(self.client), &self.job, "its files did not arrive")
                .await;
        }
        format!(
            "The grid keeps gridjob/{name}: `covey results {name} --wait` follows it, and `covey cancel {name}` cancels it"
        )
    }
}

/// Refuses a job that the controller would refuse. ConfigMaps, downloads and Modules are assumed to exist.
/// Returns the warnings.
async fn check(job: &GridJob, bundle: &Bundle, solver: Solver) -> Result<BTreeSet<String>> {
    let mut materials =
        Materials { files: bundle.files.clone(), solver: Some(solver), ..Materials::default() };
    for file in &job.spec.files {
        let path = Bytes::from(paths::clean(file.name.as_bytes()).map_err(|why| anyhow!(why))?);
        let data = Some(v1::Data::in_place(file.inline.clone().unwrap_or_default()));
        materials.files.insert(path.clone(), v1::File { path, data, ..Default::default() });
    }
    for step in &job.spec.steps {
        materials.modules.extend(step.module.clone().map(|name| (name, Default::default())));
    }
    for name in job.spec.steps.iter().flat_map(|step| step.lists()) {
        let path = paths::clean(name.as_bytes()).unwrap_or_default();
        if let Some(data) = materials.files.get(&path[..]).and_then(|file| file.data.clone()) {
            let blob = data
                .blob()
                .and_then(|digest| bundle.blobs.get(&digest))
                .filter(|_| data.bytes <= covey_jobs::MAX_LINES_BYTES);
            let content = match blob {
                Some(content) => content.open()?.try_collect::<Vec<_>>().await?.concat().into(),
                None => data.inline,
            };
            materials.lines.insert(path.into(), content);
        }
    }
    if job.spec.bundle.is_some() {
        return Ok(BTreeSet::new());
    }
    Ok(covey_jobs::compile(&job.spec, &materials).map_err(|why| anyhow!(why))?.warnings)
}

/// Sends only what the namespace lacks, and the list last, since its arrival starts the job.
async fn upload(
    client: &Client,
    mut hub: Portal,
    name: &str,
    bundle: Bundle,
    list: (Digest, Content),
) -> Result<()> {
    let (job, blobs) = (portal::resource::<GridJob>(client, name), Vec::from_iter(bundle.blobs));
    let mut missing = BTreeSet::new();
    for some in Vec::from_iter(blobs.iter().chain([&list]).map(|(digest, _)| Bytes::from_owner(digest.0)))
        .chunks(DIGESTS_PER_CALL)
    {
        let asked = hub.find_missing(v1::BlobList { job: job.clone(), digests: some.into() }).await;
        missing.extend(asked.map_err(hub_error)?.into_inner().digests);
    }
    for blobs in [blobs, vec![list]] {
        let unsent = stream::iter(blobs.into_iter().filter(|(digest, _)| missing.contains(&digest.0[..])));
        let send = async |(digest, content): (_, Content)| {
            portal::upload(&mut hub.clone(), job.clone(), digest, content.open()?).await
        };
        unsent.map(Ok).try_for_each_concurrent(UPLOADS_AT_ONCE, send).await?;
    }
    Ok(())
}
