//! Getting all that a `GridJob` refers to into the hub's blob store.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard},
};

use covey_api::{Formula, GridJob, JobReason, Module};
use covey_core::{Digest, JobId};
use covey_hub::Hub;
use covey_jobs::{ImageName, Materials};
use covey_proto::{FILES_VERSION, v1};
use covey_tasks::paths;
use kube::{Api, Client, ResourceExt};
use prost::Message;

use super::{images::Images, status::Observation};
use crate::{
    lifetime::job_id,
    stager::{AllowedHosts, Finding, Stager, Staging},
};

const MAX_BUNDLE_BYTES: u64 = 128 << 20;

pub(super) struct Gatherer {
    client: Client,
    hub: Hub,
    stager: Stager,
    images: Images,
    /// The entries of each job's spec.files that are stored.
    staged: Mutex<BTreeMap<JobId, BTreeMap<usize, Digest>>>,
}

pub(super) fn not_uploaded() -> Observation {
    let message =
        "Some of its files have not been uploaded to this namespace. `covey run --grid` uploads them.";
    Observation::Waiting(Finding::new(JobReason::WaitingForUpload, message))
}

fn bad_spec(why: impl Into<String>) -> Observation {
    Observation::Failed(Finding::new(JobReason::BadSpec, why))
}

impl Gatherer {
    pub fn new(client: Client, hub: Hub, hosts: AllowedHosts, registries: AllowedHosts) -> Self {
        Self {
            images: Images::new(hub.clone(), registries),
            stager: Stager::new(client.clone(), hub.clone(), hosts, "covey run --grid"),
            client,
            hub,
            staged: Mutex::default(),
        }
    }

    pub fn job_ids(&self) -> Vec<JobId> {
        self.staged().keys().cloned().chain(self.images.job_ids()).collect()
    }

    pub fn forget(&self, id: &JobId) {
        self.staged().remove(id);
        self.images.forget(id);
        let own = format!("{id}/");
        self.stager
            .job_ids()
            .iter()
            .filter(|it| it.to_string().starts_with(&own))
            .for_each(|it| self.stager.forget(it));
    }

    pub async fn gather(&self, job: &GridJob) -> Result<Result<Materials, Observation>, kube::Error> {
        let (id, namespace, mut materials) =
            (job_id(job), job.namespace().unwrap_or_default(), Materials::default());
        let mut files = match self.read_bundle(&namespace, job.spec.bundle.as_deref()).await {
            Ok(files) => files,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        for (index, file) in job.spec.files.iter().enumerate() {
            let known = self.staged().entry(id.clone()).or_default().get(&index).copied();
            let mut source = Formula::default();
            (source.inline, source.config_map) = (file.inline.clone(), file.config_map.clone());
            (source.url, source.sha256) = (file.url.clone(), file.sha256.clone());
            let staging = match known.filter(|digest| self.hub.blobs().touch(*digest)) {
                Some(digest) => Staging::Staged(digest),
                None => self.stager.stage(JobId::new(&format!("{id}/{index}")), &namespace, &source).await?,
            };
            let digest = match staging {
                Staging::Staged(digest) => digest,
                Staging::Waiting(finding) => return Ok(Err(Observation::Waiting(finding))),
                Staging::Failed(finding) => return Ok(Err(Observation::Failed(finding))),
            };
            self.staged().entry(id.clone()).or_default().insert(index, digest);
            files.push(v1::File {
                path: file.name.clone().into(),
                data: Some(self.data(digest)),
                executable: file.executable,
                ..Default::default()
            });
        }
        for file in files {
            match paths::clean(&file.path) {
                Ok(path) => {
                    materials.files.insert(path.clone().into(), v1::File { path: path.into(), ..file })
                }
                Err(why) => return Ok(Err(bad_spec(why))),
            };
        }
        for name in job.spec.steps.iter().flat_map(|step| &step.module) {
            match self.code(Api::<Module>::namespaced(self.client.clone(), &namespace).get_opt(name).await?) {
                Ok(code) => materials.modules.insert(name.clone(), code),
                Err(why) => {
                    return Ok(Err(Observation::Waiting(Finding::new(
                        JobReason::WaitingForModule,
                        format!("The Module {name} {why}."),
                    ))));
                }
            };
        }
        for image in job.spec.steps.iter().filter_map(ImageName::of).filter(|it| !it.is_archive) {
            let pin = job.status.as_ref().and_then(|status| status.images.get(&image.name));
            match self.images.pull(&id, &namespace, &image, pin.map(String::as_str)).await {
                Ok(environment) => materials.images.insert(image, environment),
                Err(obstacle) => return Ok(Err(obstacle)),
            };
        }
        Ok(Ok(materials))
    }

    async fn read_bundle(&self, namespace: &str, bundle: Option<&str>) -> Result<Vec<v1::File>, Observation> {
        let Some(bundle) = bundle else { return Ok(Vec::new()) };
        let digest = bundle
            .parse()
            .ok()
            .filter(|digest| self.hub.has_blob(namespace, *digest))
            .ok_or_else(not_uploaded)?;
        if self.data(digest).bytes > MAX_BUNDLE_BYTES {
            return Err(bad_spec(format!(
                "the list of files passes the limit of {} MiB",
                MAX_BUNDLE_BYTES >> 20
            )));
        }
        let list = v1::Files::decode(self.hub.blobs().load(digest).await.map_err(|_| not_uploaded())?);
        let list = list.ok().filter(|list| list.version == FILES_VERSION);
        list.map(|list| list.files)
            .ok_or_else(|| bad_spec("spec.bundle is no list of files, or a newer Covey made it"))
    }

    fn code(&self, module: Option<Module>) -> Result<BTreeMap<String, v1::Data>, String> {
        let module = module.ok_or("does not exist yet")?;
        let status = module.status.unwrap_or_default();
        let condition =
            status.conditions.first().filter(|it| it.observed_generation == module.metadata.generation);
        if !module.spec.application {
            return Err("needs `application: true`".into());
        } else if condition.is_none() || status.digests.is_empty() {
            return Err(format!("is not stored yet. {}", condition.map_or("", |it| &it.message))
                .trim_end_matches([' ', '.'])
                .into());
        }
        let entry = |(code, digest): (&covey_api::Code, &String)| {
            Some((code.platform.name().into(), self.data(digest.parse().ok()?)))
        };
        Ok(module.spec.code.iter().zip(&status.digests).filter_map(entry).collect())
    }

    fn data(&self, digest: Digest) -> v1::Data {
        v1::Data::in_blob(digest, self.hub.blobs().size(digest).unwrap_or(0))
    }

    fn staged(&self) -> MutexGuard<'_, BTreeMap<JobId, BTreeMap<usize, Digest>>> {
        self.staged.lock().expect("a panic ends the process")
    }
}
