//! `covey solve --grid`: create a `SatJob`, upload its formula, and follow it.

use std::{
    cell::Cell,
    convert::Infallible,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use covey_api::{Formula, JobReason, SatJob, access::UPLOADER_ANNOTATION};
use covey_controllers::{LEASE, LEASE_ANNOTATION, resource_name};
use covey_core::Digest;
use covey_link::Identity;
use covey_proto::v1::portal_client::PortalClient;
use covey_store::{Blobs, Durability};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;
use tonic::transport::Channel;

use super::{Args, spool::spool};
use crate::{
    conclusion::Conclusion,
    kubernetes::{self, LEAST_PATIENCE, explain},
    output,
    progress::ProgressLine,
    results,
};

/// How often a job's lease is renewed, and its formula is sent again if the hub has lost that.
const ATTENDING_PERIOD: Duration = Duration::from_secs(4);

/// A cluster and its hub, which have both answered.
pub struct Reached {
    client: Client,
    identity: Identity,
    portal: PortalClient<Channel>,
}

pub async fn reach(args: &Args) -> Result<Reached> {
    let patience = args.timeout.map_or(Duration::MAX, |timeout| timeout.max(LEAST_PATIENCE));
    let (client, identity) = (args.access.client().await?, Identity::generate()?);
    let info = tokio::time::timeout(patience, kubernetes::hub_info(&client)).await.ok();
    let info = info
        .context("cannot reach Kubernetes within the timeout, so no job was made; check the kubeconfig")??;
    let portal = tokio::time::timeout(patience, kubernetes::portal(&info, &identity)).await.ok();
    let portal = portal.context("the hub is out of reach, so no job was made; `covey doctor` says why")??;
    Ok(Reached { client, identity, portal })
}

/// A job that this command has created.
pub struct Submitted {
    jobs: Api<SatJob>,
    job: SatJob,
    uploaded: bool,
}

impl Submitted {
    pub async fn recap(&self) -> Result<Vec<u8>> {
        let job = self.jobs.get(&self.job.name_any()).await.map_err(explain)?;
        results::recap(&self.jobs.clone().into_client(), &job).await
    }

    /// Says what becomes of the job. Losing the client cancels only one that is attached to it, and one
    /// whose formula never arrived, which could only wait for ever.
    pub async fn abandon(self) -> String {
        let name = self.job.name_any();
        if !self.uploaded {
            return kubernetes::withdraw(&self.jobs, &self.job, "its formula did not arrive").await;
        } else if self.job.annotations().contains_key(LEASE_ANNOTATION) {
            return kubernetes::withdraw(&self.jobs, &self.job, "nothing waits for its answer").await;
        }
        let until =
            self.job.spec.active_deadline_seconds.map(|seconds| format!(" until it has run {seconds} s"));
        let proof = if self.job.spec.proof { " --proof FILE" } else { "" };
        format!(
            "satjob/{name} goes on{}: `covey results {name} --wait{proof}` follows it",
            until.unwrap_or_default()
        )
    }
}

/// The copies of the user's files. The formula comes last, since the job waits for it only once it has its cubes.
struct Inputs {
    blobs: Blobs,
    digests: Vec<Digest>,
}

impl Inputs {
    fn job(&self, args: &Args, uploader: &Identity) -> SatJob {
        let mut sources = self.digests.iter().rev().map(|digest| {
            let mut source = Formula::default();
            source.blob = Some(digest.to_string());
            source
        });
        let mut job = SatJob::new("", args.spec(sources.next().unwrap_or_default()));
        job.spec.cubes = sources.next();
        let stem = args.file().file_prefix().unwrap_or_default().to_string_lossy();
        job.metadata.name = args.name.clone();
        job.metadata.generate_name = args.name.is_none().then(|| resource_name(&stem, "solve") + "-");
        job.annotations_mut().insert(UPLOADER_ANNOTATION.into(), uploader.key().0.to_string());
        job.annotations_mut().extend(args.attached.then(|| (LEASE_ANNOTATION.into(), "0".into())));
        job
    }

    async fn upload(&self, grid: &Reached, job: &SatJob) -> Result<()> {
        for digest in &self.digests {
            let resource = kubernetes::resource(&grid.client, "SatJob", &job.name_any());
            kubernetes::upload(&mut grid.portal.clone(), resource, *digest, self.blobs.read(*digest)?)
                .await?;
        }
        Ok(())
    }

    /// A failure is tried again, and the job's status says meanwhile what it lacks.
    async fn keep_uploaded(&self, grid: &Reached, jobs: &Api<SatJob>, job: &SatJob) -> Infallible {
        loop {
            tokio::time::sleep(ATTENDING_PERIOD).await;
            let status = jobs.get(&job.name_any()).await.ok().and_then(|job| job.status);
            if status.is_some_and(|it| it.reason == JobReason::WaitingForUpload) {
                self.upload(grid, job).await.ok();
            }
        }
    }
}

/// Returns only if the user may not renew the lease. `renewed` is by the wall clock, which counts a laptop's sleep.
async fn keep_leased(jobs: &Api<SatJob>, job: &SatJob, renewed: &Cell<SystemTime>) -> anyhow::Error {
    let mut count = 0u64;
    loop {
        tokio::time::sleep(ATTENDING_PERIOD).await;
        count += 1;
        let patch =
            json!({"metadata": {"uid": job.uid(), "annotations": {LEASE_ANNOTATION: count.to_string()}}});
        match jobs.patch(&job.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await {
            Ok(_) => renewed.set(SystemTime::now()),
            Err(kube::Error::Api(status)) if status.code == 403 => return explain(kube::Error::Api(status)),
            Err(_) => {}
        }
    }
}

/// Returns `None` with `--detach`.
pub async fn solve(
    args: &Args,
    grid: Reached,
    scratch: &Path,
    progress: &mut ProgressLine,
    submitted: &mut Option<Submitted>,
) -> Result<Option<Conclusion>> {
    progress.busy("reading the formula");
    let mut inputs = Inputs { blobs: Blobs::open(scratch, Durability::Volatile)?, digests: Vec::new() };
    for file in args.cubes.as_deref().into_iter().chain([args.file()]) {
        inputs.digests.push(spool(file, &inputs.blobs).await?.finish().await?);
    }
    let jobs = Api::<SatJob>::default_namespaced(grid.client.clone());
    loop {
        let renewed = Cell::new(SystemTime::now());
        let job =
            jobs.create(&PostParams::default(), &inputs.job(args, &grid.identity)).await.map_err(explain)?;
        let created = submitted.insert(Submitted { jobs: jobs.clone(), job: job.clone(), uploaded: false });
        let ended = tokio::select! {
            ended = see_through(args, &grid, &inputs, created, progress) => ended,
            error = keep_leased(&jobs, &job, &renewed), if args.attached => Err(error),
        };
        match ended {
            Ok(None) => return Ok(None),
            Ok(Some(job)) => {
                progress.clear();
                return results::conclude(&grid.client, &job, &args.cube_files, &args.proof_file)
                    .await
                    .map(Some);
            }
            // This command was stopped or cut off for so long that the grid took it for dead.
            Err(error)
                if args.attached
                    && error.is::<results::Deleted>()
                    && renewed.get().elapsed().is_ok_and(|it| it >= LEASE) => {}
            Err(error) => {
                if let Some(job) = submitted.take_if(|it| !it.uploaded) {
                    progress.note(&job.abandon().await);
                }
                return Err(error);
            }
        }
    }
}

/// Returns the job once it has ended, or `None` with `--detach`.
async fn see_through(
    args: &Args,
    grid: &Reached,
    inputs: &Inputs,
    Submitted { jobs, job, uploaded }: &mut Submitted,
    progress: &mut ProgressLine,
) -> Result<Option<SatJob>> {
    progress.busy("uploading the formula");
    inputs.upload(grid, job).await?;
    *uploaded = true;
    let name = job.name_any();
    if args.detach {
        progress.clear();
        if args.proof_file.is_wanted() {
            output::note(&format!("`covey results {name} --wait --proof FILE` writes the proof."));
        }
        return output::print_job(&format!("satjob/{name}"), args.style.json).map(|()| None);
    }
    progress.note(&format!("satjob/{name} created"));
    tokio::select! {
        ended = results::follow(&grid.client, job.clone(), progress) => ended.map(Some),
        never = inputs.keep_uploaded(grid, jobs, job) => match never {},
    }
}
