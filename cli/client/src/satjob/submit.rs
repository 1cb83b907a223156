//! Creating a `SatJob`, uploading its formula, and looking after it while a client waits for it.

use std::{
    cell::Cell,
    convert::Infallible,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use covey_api::{
    Formula, JobReason, SatJob,
    access::{LEASE, LEASE_ANNOTATION, UPLOADER_ANNOTATION},
};
use covey_core::Digest;
use covey_link::Identity;
use covey_store::Blobs;
use kube::{Api, Client, ResourceExt};

use super::follow;
use crate::{
    access::{Access, MIN_CONNECT_TIMEOUT},
    error::explain,
    jobs::withdraw,
    portal::{self, Portal},
};

/// How often a job's formula is sent again if the hub has lost it.
const UPKEEP_PERIOD: Duration = Duration::from_secs(4);

/// A cluster and its hub, which have both answered.
#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    /// A job must name this key to let the connection upload.
    identity: Arc<Identity>,
    pub(super) portal: Portal,
}

impl Connection {
    pub async fn open(access: &Access, timeout: Option<Duration>) -> Result<Self> {
        let timeout = timeout.map_or(Duration::MAX, |timeout| timeout.max(MIN_CONNECT_TIMEOUT));
        let (client, identity) = (access.client().await?, Identity::generate()?);
        let info = tokio::time::timeout(timeout, portal::hub_info(&client)).await.ok();
        let info = info.context(
            "cannot reach Kubernetes within the timeout, so no job was made; check the kubeconfig",
        )??;
        let portal = tokio::time::timeout(timeout, portal::dial(&info, &identity)).await.ok();
        let portal =
            portal.context("the hub is out of reach, so no job was made; `covey doctor` says why")??;
        Ok(Self { client, identity: identity.into(), portal })
    }

    /// Finds the hub again, which may have another leader by now.
    pub(super) async fn redial(&self) -> Result<Portal> {
        portal::dial(&portal::hub_info(&self.client).await?, &self.identity).await
    }
}

/// Copies of the user's files, from which the job can be uploaded more than once.
pub struct Inputs {
    pub blobs: Blobs,
    pub formula: Digest,
    pub cubes: Option<Digest>,
}

/// A job that this client has created.
pub struct Submitted {
    connection: Connection,
    jobs: Api<SatJob>,
    job: SatJob,
    uploaded: Cell<bool>,
    /// When the lease was last renewed. It is by the wall clock, which counts a laptop's sleep.
    renewed: Cell<SystemTime>,
}

impl Submitted {
    /// Creates `job` with `inputs` as its formula and cubes. It waits until [`Self::upload`] has sent them.
    /// The grid deletes an `attached` job unless [`Self::keep_leased`] runs.
    pub async fn create(
        connection: &Connection,
        mut job: SatJob,
        inputs: &Inputs,
        attached: bool,
    ) -> Result<Self> {
        let source = |digest: Digest| {
            let mut source = Formula::default();
            source.blob = Some(digest.to_string());
            source
        };
        (job.spec.formula, job.spec.cubes) = (source(inputs.formula), inputs.cubes.map(source));
        job.annotations_mut().insert(UPLOADER_ANNOTATION.into(), connection.identity.key().0.to_string());
        job.annotations_mut().extend(attached.then(|| (LEASE_ANNOTATION.into(), "0".into())));
        let (jobs, renewed) = (Api::default_namespaced(connection.client.clone()), SystemTime::now().into());
        let job = crate::jobs::create(&jobs, job).await?;
        Ok(Self { connection: connection.clone(), jobs, job, uploaded: false.into(), renewed })
    }

    /// The job as it was created.
    pub fn job(&self) -> &SatJob {
        &self.job
    }

    pub fn is_uploaded(&self) -> bool {
        self.uploaded.get()
    }

    pub async fn upload(&self, inputs: &Inputs) -> Result<()> {
        let mut hub = self.connection.portal.clone();
        // The formula goes last, since the job asks for it only once it has its cubes.
        for digest in inputs.cubes.into_iter().chain([inputs.formula]) {
            let resource = portal::resource::<SatJob>(&self.connection.client, &self.job.name_any());
            portal::upload(&mut hub, resource, digest, inputs.blobs.read(digest)?).await?;
        }
        self.uploaded.set(true);
        Ok(())
    }

    /// Uploads the inputs again whenever the hub has lost them. A failure is only retried, since the job's
    /// status says meanwhile what it lacks.
    pub async fn keep_uploaded(&self, inputs: &Inputs) -> Infallible {
        loop {
            tokio::time::sleep(UPKEEP_PERIOD).await;
            let status = self.jobs.get(&self.job.name_any()).await.ok().and_then(|job| job.status);
            if status.is_some_and(|it| it.reason == JobReason::WaitingForUpload) {
                self.upload(inputs).await.ok();
            }
        }
    }

    /// Keeps renewing the job's lease. Returns only if the user has no right to.
    pub async fn keep_leased(&self) -> anyhow::Error {
        crate::jobs::keep_leased(&self.jobs, &self.job, || self.renewed.set(SystemTime::now())).await
    }

    /// Whether this client was stopped or cut off for so long that the grid may have deleted the job.
    pub fn has_lease_lapsed(&self) -> bool {
        self.renewed.get().elapsed().is_ok_and(|it| it >= LEASE)
    }

    pub async fn snapshot(&self) -> Result<Vec<u8>> {
        let job = self.jobs.get(&self.job.name_any()).await.map_err(explain)?;
        follow::snapshot(&self.connection.client, &job).await
    }

    /// Leaves the job to the grid, and returns a sentence that says what becomes of it. An attached job is
    /// deleted, and so is one whose formula never arrived, which would wait for ever.
    pub async fn abandon(&self) -> String {
        let name = self.job.name_any();
        if !self.is_uploaded() {
            return withdraw(&self.jobs, &self.job, "its formula did not arrive").await;
        } else if self.job.annotations().contains_key(LEASE_ANNOTATION) {
            return withdraw(&self.jobs, &self.job, "nothing waits for its answer").await;
        }
        let until =
            self.job.spec.active_deadline_seconds.map(|seconds| format!(" until it has run {seconds} s"));
        let proof = if self.job.spec.proof { " --proof FILE" } else { "" };
        format!(
            "satjob/{name} goes on{}: `covey results {name} --wait{proof}` follows it, and `covey cancel {name}` cancels it",
            until.unwrap_or_default()
        )
    }
}
