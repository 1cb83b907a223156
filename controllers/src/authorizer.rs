//! The hub's questions about rights, answered from objects that only RBAC let someone write or read.

use std::fmt::Debug;

use async_trait::async_trait;
use covey_api::{
    GridJob, Module, Peer, PeerSpec, SatJob,
    access::{TokenRecord, UPLOAD_ANNOTATION, UPLOADER_ANNOTATION},
};
use covey_core::{Digest, JobId, PeerKey};
use covey_hub::{Authorizer, Denied, Enrolment, JobName};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Secret, jiff::Timestamp};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};

use crate::lifetime::job_id;

/// Leaves room for a suffix within the 63 characters of a label's value.
const MAX_NAME_CHARS: usize = 50;

pub struct ClusterAuthorizer {
    pub client: Client,
    /// Where join tokens are kept.
    pub namespace: String,
}

fn unavailable(error: kube::Error) -> Denied {
    Denied::Unavailable(format!("the hub cannot reach Kubernetes: {error}"))
}

/// Turns any text into a valid name, such as "Ann's PC" into "ann-s-pc".
pub fn resource_name(text: &str, fallback: &str) -> String {
    let words: Vec<_> =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name: String = words.join("-").to_ascii_lowercase().chars().take(MAX_NAME_CHARS).collect();
    if name.is_empty() { fallback.into() } else { name.trim_end_matches('-').into() }
}

impl ClusterAuthorizer {
    async fn check_token(&self, request: &Enrolment) -> Result<(), Denied> {
        let refused = |why: &str| Denied::Refused(format!("{why}; get a new one with `covey token create`"));
        let unknown = || refused("the join token is unknown or was revoked");
        let name = TokenRecord::secret_name(&request.token_id).ok_or_else(unknown)?;
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &self.namespace);
        let record =
            secrets.get_opt(&name).await.map_err(unavailable)?.as_ref().and_then(TokenRecord::from_secret);
        match record.filter(|record| record.secret_digest == Digest::of(request.token_secret.as_bytes())) {
            Some(record) if record.expires > Timestamp::now() => Ok(()),
            Some(record) => Err(refused(&format!("the join token expired at {:.0}", record.expires))),
            None => Err(unknown()),
        }
    }

    /// Says the same whether the job is missing or closed to the caller.
    async fn find<K, T>(&self, job: &JobName, open: impl Fn(&K) -> Option<T>) -> Result<T, Denied>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + Debug
            + serde::de::DeserializeOwned,
    {
        let refused = || Denied::Refused("there is no such job, or it gives you no such right".into());
        // The names become part of a URL.
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.len() <= 253
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
        };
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
        self.check_token(request).await?;
        let (peers, mut spec) = (Api::<Peer>::all(self.client.clone()), PeerSpec::default());
        spec.key = key.0.to_string();
        // A machine that joins again keeps its Peer, or deleting one of two would not shut it out.
        let same_key = ListParams::default().fields(&format!("spec.key={}", spec.key));
        if let Some(peer) = peers.list(&same_key).await.map_err(unavailable)?.items.pop() {
            return Ok(peer.name_any());
        }
        let wanted = resource_name(&request.name, "peer");
        let suffixed = format!("{wanted}-{}", &key.0.hex()[..8]);
        for name in [wanted, suffixed] {
            match peers.create(&PostParams::default(), &Peer::new(&name, spec.clone())).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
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

    async fn allow_upload(&self, caller: PeerKey, job: &JobName) -> Result<Option<Digest>, Denied> {
        if job.kind == GridJob::kind(&()) {
            // Only its bundle names its files.
            let upload = |job: &GridJob| {
                (job.annotations().get(UPLOADER_ANNOTATION) == Some(&caller.0.to_string())).then_some(None)
            };
            return self.find(job, upload).await;
        }
        if job.kind == Module::kind(&()) {
            let upload = |module: &Module| {
                let named = module.annotations().get(UPLOADER_ANNOTATION) == Some(&caller.0.to_string());
                module.annotations().get(UPLOAD_ANNOTATION).filter(|_| named)?.parse().ok()
            };
            return self.find(job, upload).await.map(Some);
        }
        self.find(job, |job: &SatJob| {
            let named = job.annotations().get(UPLOADER_ANNOTATION) == Some(&caller.0.to_string());
            job.spec.formula.blob.as_ref().filter(|_| named)?.parse().ok()
        })
        .await
        .map(Some)
    }

    async fn allow_download(&self, job: &JobName, result_key: &str) -> Result<JobId, Denied> {
        // Digests are compared, so that the time taken tells nothing about the key.
        let opens = |key: &String| Digest::of(key.as_bytes()) == Digest::of(result_key.as_bytes());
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
