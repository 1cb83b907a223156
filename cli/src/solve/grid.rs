//! `covey solve --grid`: create a `SatJob`, upload its formula, and follow it.

use std::path::Path;

use anyhow::Result;
use covey_api::{Formula, SatJob, access::UPLOADER_ANNOTATION};
use covey_controllers::resource_name;
use covey_link::Identity;
use covey_store::{Blobs, Durability};
use kube::{Api, ResourceExt, api::PostParams};

use super::{Args, spool::spool};
use crate::{
    conclusion::Conclusion,
    kubernetes::{self, explain},
    output,
    progress::ProgressLine,
    results,
};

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

    /// Says what becomes of the job. Losing the client never cancels one, but one whose formula
    /// never arrived could only wait for ever.
    pub async fn abandon(self) -> String {
        let name = self.job.name_any();
        if self.uploaded {
            let until =
                self.job.spec.active_deadline_seconds.map(|seconds| format!(" until it has run {seconds} s"));
            let until = until.unwrap_or_default();
            let proof = if self.job.spec.proof { " --proof FILE" } else { "" };
            return format!("satjob/{name} goes on{until}: `covey results {name} --wait{proof}` follows it");
        }
        kubernetes::withdraw(&self.jobs, &self.job, "formula").await
    }
}

/// Returns `None` with `--detach`.
pub async fn solve(
    args: &Args,
    scratch: &Path,
    progress: &mut ProgressLine,
    submitted: &mut Option<Submitted>,
) -> Result<Option<Conclusion>> {
    let client = args.access.client().await?;
    let info = kubernetes::hub_info(&client).await?;
    progress.busy("reading the formula");
    let blobs = Blobs::open(scratch, Durability::Volatile)?;
    // The formula comes last, since the job waits for it only once it has its cubes.
    let mut digests = Vec::new();
    for file in args.cubes.as_deref().into_iter().chain([args.file()]) {
        digests.push(spool(file, &blobs).await?.finish().await?);
    }
    let identity = Identity::generate()?;
    let mut portal = kubernetes::portal(&info, &identity).await?;

    let mut sources = digests.iter().rev().map(|digest| {
        let mut source = Formula::default();
        source.blob = Some(digest.to_string());
        source
    });
    let mut job = SatJob::new("", args.spec(sources.next().unwrap_or_default()));
    job.spec.cubes = sources.next();
    let stem = args.file().file_prefix().unwrap_or_default().to_string_lossy();
    job.metadata.name = args.name.clone();
    job.metadata.generate_name = args.name.is_none().then(|| resource_name(&stem, "solve") + "-");
    job.annotations_mut().insert(UPLOADER_ANNOTATION.into(), identity.key().0.to_string());
    let jobs = Api::<SatJob>::default_namespaced(client.clone());
    let job = jobs.create(&PostParams::default(), &job).await.map_err(explain)?;
    let name = job.name_any();
    let created = submitted.insert(Submitted { jobs, job: job.clone(), uploaded: false });

    progress.busy("uploading the formula");
    for digest in digests {
        let resource = kubernetes::resource(&client, "SatJob", &name);
        if let Err(error) = kubernetes::upload(&mut portal, resource, digest, blobs.read(digest)?).await {
            if let Some(job) = submitted.take() {
                progress.note(&job.abandon().await);
            }
            return Err(error);
        }
    }
    created.uploaded = true;
    blobs.trim(0).ok();

    if args.detach {
        progress.clear();
        if args.proof_file.is_wanted() {
            output::note(&format!("`covey results {name} --wait --proof FILE` writes the proof."));
        }
        output::print_job(&format!("satjob/{name}"), args.style.json)?;
        return Ok(None);
    }
    progress.note(&format!("satjob/{name} created"));
    let job = results::follow(&client, job, progress).await?;
    progress.clear();
    results::conclude(&client, &job, &args.cube_files, &args.proof_file).await.map(Some)
}
