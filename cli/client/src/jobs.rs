//! Jobs of either kind: finding one by its name, and suspending, retrying or deleting it.

use std::{fmt, str::FromStr, time::Duration};

use anyhow::{Result, bail, ensure};
use covey_api::access::{LEASE, LEASE_ANNOTATION, SUBMITTER_ANNOTATION};
use covey_api::{GridJob, JobPhase, SatJob, access::resource_name};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, Preconditions},
};
use serde::Serialize;
use serde_json::Value;
use serde_json::json;

use crate::error::explain;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum JobKind {
    #[default]
    SatJob,
    GridJob,
}

/// As in `satjob/NAME`.
impl fmt::Display for JobKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SatJob => "satjob",
            Self::GridJob => "gridjob",
        })
    }
}

/// A job as the user names it: `NAME`, `satjob/NAME` or `gridjob/NAME`.
#[derive(Clone)]
pub struct JobName {
    name: String,
    kind: Option<JobKind>,
}

pub enum Found {
    Sat(Box<SatJob>),
    Grid(Box<GridJob>),
}

impl Found {
    /// The job, and its name with its kind.
    pub fn handle(&self, client: Client) -> (String, JobHandle) {
        let (kind, job) = match self {
            Self::Sat(job) => (JobKind::SatJob, &job.metadata),
            Self::Grid(job) => (JobKind::GridJob, &job.metadata),
        };
        let [namespace, name, uid] =
            [&job.namespace, &job.name, &job.uid].map(|it| it.clone().unwrap_or_default());
        (format!("{kind}/{name}"), JobHandle::new(client, kind, &namespace, name, uid))
    }
}

/// Checks a name before it becomes part of a URL.
pub fn object_name(name: &str) -> Result<String> {
    ensure!(
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)),
        "nothing can have this name"
    );
    Ok(name.into())
}

/// The start of the name of a job that solves this file. Files of one family often differ only at their end, so a
/// long name loses its middle.
pub fn name_after_file(file: &str) -> String {
    const FORMATS: [&str; 9] = ["xz", "gz", "bz2", "zst", "lzma", "cnf", "icnf", "dimacs", "txt"];
    const KEPT_AT_EACH_END: usize = 22;
    let mut stem = file;
    while let Some((rest, _)) =
        stem.rsplit_once('.').filter(|(_, end)| FORMATS.iter().any(|it| it.eq_ignore_ascii_case(end)))
    {
        stem = rest;
    }
    let mut characters = Vec::from_iter(stem.chars());
    if characters.len() > 2 * KEPT_AT_EACH_END + 1 {
        characters.splice(KEPT_AT_EACH_END..characters.len() - KEPT_AT_EACH_END, ['-']);
    }
    resource_name(&String::from_iter(characters), "solve")
}

impl FromStr for JobName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((kind, name)) = text.split_once('/') else {
            return Ok(Self { name: object_name(text)?, kind: None });
        };
        let kind = match kind.to_ascii_lowercase().trim_end_matches(".covey.grid") {
            "satjob" | "satjobs" => JobKind::SatJob,
            "gridjob" | "gridjobs" => JobKind::GridJob,
            _ => bail!("{kind:?} is no kind of job; write NAME, satjob/NAME or gridjob/NAME"),
        };
        Ok(Self { name: object_name(name)?, kind: Some(kind) })
    }
}

impl JobName {
    /// An error for one kind is ignored if the other has the job, since the user may have the right to read only one.
    pub async fn find(&self, client: &Client) -> Result<Found> {
        let (name, namespace) = (&self.name, client.default_namespace());
        let (solvers, runners) = (
            Api::<SatJob>::default_namespaced(client.clone()),
            Api::<GridJob>::default_namespaced(client.clone()),
        );
        let may_be = |kind| self.kind.is_none_or(|named| named == kind);
        let sat = async { if may_be(JobKind::SatJob) { solvers.get_opt(name).await } else { Ok(None) } };
        let grid = async { if may_be(JobKind::GridJob) { runners.get_opt(name).await } else { Ok(None) } };
        match tokio::join!(sat, grid) {
            (Ok(Some(_)), Ok(Some(_))) => {
                bail!("two jobs have this name: write satjob/{name} or gridjob/{name}")
            }
            (Ok(Some(job)), _) => Ok(Found::Sat(job.into())),
            (_, Ok(Some(job))) => Ok(Found::Grid(job.into())),
            (Err(error), _) | (_, Err(error)) => Err(explain(error)),
            _ => bail!("the job {name:?} was not found in the namespace {namespace}"),
        }
    }
}

/// One particular job. Every change names its UID, so the API server refuses it for a later job of the same name.
pub struct JobHandle {
    api: Api<DynamicObject>,
    name: String,
    uid: String,
}

impl JobHandle {
    pub(crate) fn new(client: Client, kind: JobKind, namespace: &str, name: String, uid: String) -> Self {
        let resource = match kind {
            JobKind::SatJob => ApiResource::erase::<SatJob>(&()),
            JobKind::GridJob => ApiResource::erase::<GridJob>(&()),
        };
        Self { api: Api::namespaced_with(client, namespace, &resource), name, uid }
    }

    pub async fn set_suspended(&self, suspend: bool) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"uid": self.uid}, "spec": {"suspend": suspend}}));
        self.api.patch(&self.name, &PatchParams::default(), &patch).await.map(drop).map_err(explain)
    }

    pub async fn delete(&self) -> Result<()> {
        let preconditions = Some(Preconditions { uid: Some(self.uid.clone()), resource_version: None });
        let params = DeleteParams { preconditions, ..DeleteParams::default() };
        self.api.delete(&self.name, &params).await.map(drop).map_err(explain)
    }
}

/// Starts the job's failed tasks again.
pub async fn retry(client: Client, job: &GridJob) -> Result<()> {
    let (name, status) = (job.name_any(), job.status.clone().unwrap_or_default());
    ensure!(status.phase != JobPhase::Succeeded, "no task of gridjob/{name} has failed");
    // The UID makes the API server refuse the change to another job of this name.
    let patch = json!({"metadata": {"uid": job.uid()}, "spec": {"retry": job.spec.retry.saturating_add(1)}});
    let jobs = Api::<GridJob>::default_namespaced(client);
    jobs.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop).map_err(explain)
}

/// Deletes a job that this client made, and returns a sentence that tells the user whether that worked.
pub(crate) async fn withdraw<K>(jobs: &Api<K>, job: &K, why: &str) -> String
where
    K: kube::Resource<DynamicType = ()> + Clone + fmt::Debug + serde::de::DeserializeOwned,
{
    let (kind, name) = (K::kind(&()).to_lowercase(), job.name_any());
    let preconditions = Some(Preconditions { uid: job.uid(), resource_version: None });
    let params = DeleteParams { preconditions, ..DeleteParams::default() };
    match tokio::time::timeout(Duration::from_secs(3), jobs.delete(&name, &params)).await {
        Ok(Ok(_)) => format!("{kind}/{name} was deleted, since {why}"),
        _ => format!("{kind}/{name} is left though {why}: delete it with `kubectl delete {kind} {name}`"),
    }
}

/// Keeps renewing a job's lease, and calls `renewed` each time. Returns only if the user has no right to.
pub(crate) async fn keep_leased<K>(jobs: &Api<K>, job: &K, renewed: impl Fn()) -> anyhow::Error
where
    K: kube::Resource + Clone + fmt::Debug + serde::de::DeserializeOwned,
{
    let mut count = 0u64;
    loop {
        tokio::time::sleep(LEASE / 5).await;
        count += 1;
        let patch =
            json!({"metadata": {"uid": job.uid(), "annotations": {LEASE_ANNOTATION: count.to_string()}}});
        match jobs.patch(&job.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await {
            Ok(_) => renewed(),
            Err(kube::Error::Api(status)) if status.code == 403 => return explain(kube::Error::Api(status)),
            Err(_) => {}
        }
    }
}

/// The name of a field that `sent` has, and `kept` lacks.
fn dropped_field<'a>(sent: &'a Value, kept: &Value) -> Option<&'a str> {
    match sent {
        Value::Object(fields) => {
            fields.iter().filter(|(_, value)| !value.is_null()).find_map(|(name, value)| {
                let is_dropped = kept.get(name).is_none_or(|it| *it == false && *value == true);
                if is_dropped { Some(name.as_str()) } else { dropped_field(value, &kept[name]) }
            })
        }
        Value::Array(items) => items.iter().zip(0..).find_map(|(item, at)| dropped_field(item, &kept[at])),
        _ => None,
    }
}

/// Creates a job under the user's name. Definitions from an earlier release drop the fields that they lack without
/// a word, so it is deleted again if it has lost one.
pub(crate) async fn create<J>(jobs: &Api<J>, mut job: J) -> Result<J>
where
    J: kube::Resource + Clone + Serialize + serde::de::DeserializeOwned + fmt::Debug,
{
    // Not every cluster can write the name itself, but each checks it.
    let reviews = Api::<SelfSubjectReview>::all(jobs.clone().into_client());
    let review = reviews.create(&Default::default(), &Default::default()).await.ok();
    job.annotations_mut().remove(SUBMITTER_ANNOTATION);
    let user = review.and_then(|review| review.status?.user_info?.username);
    job.annotations_mut().extend(user.map(|user| (SUBMITTER_ANNOTATION.into(), user)));
    let created = jobs.create(&Default::default(), &job).await.map_err(explain)?;
    let [sent, kept] = [serde_json::to_value(&job)?, serde_json::to_value(&created)?];
    if let Some(field) = dropped_field(&sent["spec"], &kept["spec"]) {
        jobs.delete(&created.name_any(), &Default::default()).await.ok();
        bail!("the cluster's resource definitions are too old for {field}: ask its operator to upgrade them");
    }
    Ok(created)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_of_one_family_give_different_names() {
        assert_eq!(name_after_file("eq.atree.braun.7.CNF.xz"), "eq-atree-braun-7");
        assert!(name_after_file(&format!("{}.k17.cnf", "long".repeat(30))).ends_with("long-k17"));
        assert_eq!(["-", ".cnf"].map(name_after_file), ["solve"; 2]);
    }
}
