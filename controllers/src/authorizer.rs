//! Tells the hub who may join, upload and download. Each answer rests on a Kubernetes object that the caller
//! could only have written or read with RBAC's permission.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use covey_api::{
    GridJob, Module, Peer, PeerGroup, PeerSpec, SatJob, Usage,
    access::{UPLOAD_ANNOTATION, UPLOADER_ANNOTATION, resource_name},
};
use covey_core::{Digest, JobId, PeerKey};
use covey_hub::{Authorizer, Denied, Enrolment, JobName};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};

use crate::{
    lifetime::job_id,
    reason::Reason,
    tokens::{Tokens, unavailable},
    writer::{Explanation, Writer},
};

/// How long a right to upload is cached. Without the cache, each of a job's files would cost a call to the API server.
const UPLOAD_RIGHT: Duration = Duration::from_secs(5);

/// When each right to upload was granted and for which job, by the caller's key and the namespace and name of the `GridJob`.
type Uploaders = BTreeMap<(PeerKey, String, String), (Instant, JobId)>;

pub(crate) struct ClusterAuthorizer {
    client: Client,
    operator: String,
    api_server: Option<String>,
    tokens: Tokens,
    uploaders: Mutex<Uploaders>,
}

/// Names from callers are checked, since they become part of a URL.
fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= 253
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
}

/// Digests are compared, so that the time taken tells nothing about the key.
fn is_same_key(ours: &str, theirs: &str) -> bool {
    !ours.is_empty() && Digest::of(ours.as_bytes()) == Digest::of(theirs.as_bytes())
}

impl ClusterAuthorizer {
    /// Join tokens are kept in `namespace`.
    pub fn new(client: Client, namespace: &str, api_server: Option<String>) -> Self {
        Self {
            tokens: Tokens::new(client.clone(), namespace),
            client,
            operator: namespace.into(),
            api_server,
            uploaders: Mutex::default(),
        }
    }

    fn uploaders(&self) -> MutexGuard<'_, Uploaders> {
        let mut uploaders = self.uploaders.lock().expect("a panic ends the process");
        uploaders.retain(|_, (granted, _)| granted.elapsed() < UPLOAD_RIGHT);
        uploaders
    }

    /// Reads the resource, and lets `open` decide on the right. A missing resource and a missing right get the same
    /// refusal, so that a caller learns nothing about resources of others.
    async fn find<K, T>(&self, job: &JobName, open: impl Fn(&K) -> Option<T>) -> Result<T, Denied>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + Debug
            + serde::de::DeserializeOwned,
    {
        let refused = || Denied::Refused("there is no such job, or it gives you no such right".into());
        if job.kind != K::kind(&()) || !is_name(&job.namespace) || !is_name(&job.name) {
            return Err(refused());
        }
        let found = Api::<K>::namespaced(self.client.clone(), &job.namespace).get_opt(&job.name).await;
        found.map_err(unavailable)?.as_ref().and_then(open).ok_or_else(refused)
    }
}

#[async_trait]
impl Authorizer for ClusterAuthorizer {
    async fn enrol(&self, key: PeerKey, request: &Enrolment) -> Result<String, Denied> {
        self.tokens.check(request).await?;
        let (peers, mut spec) = (Api::<Peer>::all(self.client.clone()), PeerSpec::default());
        spec.key = key.0.to_string();
        // A machine that joins again keeps its Peer. If it had two, deleting one would not shut it out.
        let same_key = ListParams::default().fields(&format!("spec.key={}", spec.key));
        if let Some(peer) = peers.list(&same_key).await.map_err(unavailable)?.items.pop() {
            return Ok(peer.name_any());
        }
        let labels = Some(self.tokens.spend(request).await?);
        let wanted = resource_name(&request.name, "peer");
        let suffixed = format!("{wanted}-{}", &key.0.hex()[..8]);
        for name in [wanted, suffixed] {
            let mut peer = Peer::new(&name, spec.clone());
            peer.metadata.labels.clone_from(&labels);
            match peers.create(&PostParams::default(), &peer).await {
                // The request may have been sent twice, as it is after a timeout, and then the Peer is this machine's.
                Err(kube::Error::Api(status)) if status.is_already_exists() => {
                    if peers
                        .get_opt(&name)
                        .await
                        .map_err(unavailable)?
                        .is_some_and(|it| it.spec.key == spec.key)
                    {
                        return Ok(name);
                    }
                }
                created => return created.map(|_| name).map_err(unavailable),
            }
        }
        Err(Denied::Refused("other machines have this name; choose another with --name".into()))
    }

    async fn withdraw(&self, key: PeerKey) -> Result<(), Denied> {
        let same_key = ListParams::default().fields(&format!("spec.key={}", key.0));
        Api::<Peer>::all(self.client.clone())
            .delete_collection(&DeleteParams::default(), &same_key)
            .await
            .map(drop)
            .map_err(unavailable)
    }

    async fn cordon(&self, key: PeerKey, why: &str) -> Result<(), Denied> {
        let (peers, same_key) = (Api::<Peer>::all(self.client.clone()), format!("spec.key={}", key.0));
        for peer in peers.list(&ListParams::default().fields(&same_key)).await.map_err(unavailable)? {
            let cordon = Patch::Merge(serde_json::json!({"spec": {"cordoned": true, "finishesTasks": null}}));
            peers.patch(&peer.name_any(), &PatchParams::default(), &cordon).await.map_err(unavailable)?;
            let message = &format!(
                "Cordoned, since {why}. Test the machine's memory, and then set spec.cordoned to false."
            );
            let why = Explanation { reason: Reason::WrongResult, message };
            Writer::new(self.client.clone()).announce(&peer, why, true).await;
        }
        Ok(())
    }

    fn api_server(&self) -> Option<&str> {
        self.api_server.as_deref()
    }

    async fn allow_upload(&self, caller: PeerKey, job: &JobName) -> Result<Option<Vec<Digest>>, Denied> {
        if job.kind == GridJob::kind(&()) {
            // A GridJob's spec does not list the digests of its files, so the uploader may send any blob.
            return self.allow_tasks(caller, job).await.map(|_| None);
        }
        if job.kind == Module::kind(&()) {
            let upload = |module: &Module| {
                let named = module.annotations().get(UPLOADER_ANNOTATION) == Some(&caller.0.to_string());
                module.annotations().get(UPLOAD_ANNOTATION).filter(|_| named)?.parse().ok()
            };
            return self.find(job, upload).await.map(|digest| Some(vec![digest]));
        }
        self.find(job, |job: &SatJob| {
            let named = job.annotations().get(UPLOADER_ANNOTATION) == Some(&caller.0.to_string());
            let sources = [&job.spec.formula].into_iter().chain(&job.spec.cubes);
            let blobs = Vec::from_iter(sources.filter_map(|source| source.blob.as_ref()?.parse().ok()));
            (named && !blobs.is_empty()).then_some(blobs)
        })
        .await
        .map(Some)
    }

    async fn allow_tasks(&self, caller: PeerKey, job: &JobName) -> Result<JobId, Denied> {
        let right = (caller, job.namespace.clone(), job.name.clone());
        if let Some((_, id)) = self.uploaders().get(&right) {
            return Ok(id.clone());
        }
        let created = |job: &GridJob| {
            (job.annotations().get(UPLOADER_ANNOTATION) == Some(&caller.0.to_string())).then(|| job_id(job))
        };
        let id = self.find(job, created).await?;
        self.uploaders().insert(right, (Instant::now(), id.clone()));
        Ok(id)
    }

    async fn allow_increments(&self, caller: PeerKey, job: &JobName) -> Result<JobId, Denied> {
        self.find(job, |job: &SatJob| {
            let named = job.annotations().get(UPLOADER_ANNOTATION) == Some(&caller.0.to_string());
            (named && job.spec.incremental).then(|| job_id(job))
        })
        .await
    }

    async fn allow_usage(&self, usage: &JobName, key: &str) -> Result<Option<String>, Denied> {
        self.find(usage, |it: &Usage| is_same_key(&it.status.as_ref()?.key, key).then_some(())).await?;
        let is_of_all = usage.namespace == self.operator && usage.name == Usage::OF_ALL;
        Ok((!is_of_all).then(|| usage.namespace.clone()))
    }

    async fn allow_survey(&self, group: &str, survey_key: &str) -> Result<(), Denied> {
        let refused = || Denied::Refused("there is no such group, or it gives you no such right".into());
        let group = Some(group).filter(|group| is_name(group)).ok_or_else(refused)?;
        let found = Api::<PeerGroup>::all(self.client.clone()).get_opt(group).await.map_err(unavailable)?;
        let status =
            found.and_then(|group| group.status).filter(|it| is_same_key(&it.survey_key, survey_key));
        status.map(drop).ok_or_else(refused)
    }

    async fn allow_download(&self, job: &JobName, result_key: &str) -> Result<JobId, Denied> {
        let opens = |key: &String| is_same_key(key, result_key);
        if job.kind == GridJob::kind(&()) {
            return self
                .find(job, |job: &GridJob| {
                    opens(job.status.as_ref()?.result_key.as_ref()?).then(|| job_id(job))
                })
                .await;
        }
        self.find(job, |job: &SatJob| opens(job.status.as_ref()?.result_key.as_ref()?).then(|| job_id(job)))
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_becomes_a_valid_name() {
        assert_eq!(resource_name("Ann's PC.local", "peer"), "ann-s-pc-local");
        assert_eq!(resource_name("机器", "peer"), "peer");
        assert_eq!(resource_name(&format!("{} b", "a".repeat(49)), "peer"), "a".repeat(49));
    }
}
