//! `GridJob`: commands, sweeps, task graphs, or a run of an application `Module`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConfigMapKey, JobPhase, JobReason, Step, satjob::default_group};

/// What to run, and on which files.
#[derive(Clone, Debug, Default, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    group = "covey.grid",
    version = "v1",
    kind = "GridJob",
    namespaced,
    status = "GridJobStatus",
    category = "covey",
    doc = "Commands, sweeps and task graphs for the grid to run.",
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Tasks", "type": "integer", "jsonPath": ".status.tasks"}"#,
    printcolumn = r#"{"name": "Running", "type": "integer", "jsonPath": ".status.running"}"#,
    printcolumn = r#"{"name": "Succeeded", "type": "integer", "jsonPath": ".status.succeeded"}"#,
    printcolumn = r#"{"name": "Failed", "type": "integer", "jsonPath": ".status.failed"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1}"#
)]
#[x_kube(validation = Rule::new("has(self.bundle) == has(oldSelf.bundle)").message("bundle cannot be changed"))]
#[x_kube(validation = Rule::new("has(self.reuse) == has(oldSelf.reuse)").message("reuse cannot be changed"))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GridJobSpec {
    /// The steps of the job. Steps run in parallel where their inputs and outputs allow, and the result is the same
    /// as if they ran in order.
    /// They cannot be changed.
    #[schemars(length(min = 1, max = 1000))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("the steps cannot be changed: create another job"))]
    pub steps: Vec<Step>,

    /// The files that steps can list as inputs. They cannot be changed.
    #[serde(default)]
    #[schemars(length(max = 1000))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("the files cannot be changed: create another job"))]
    pub files: Vec<JobFile>,

    /// The digest of a list of more files, which `covey run --grid` uploaded. It cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 71), regex(pattern = "^blake3:[0-9a-f]{64}$"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("bundle cannot be changed"))]
    pub bundle: Option<String>,

    /// An earlier GridJob of this namespace. A task whose command, environment and inputs are unchanged takes over
    /// that job's result, and does not run. It cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("reuse cannot be changed"))]
    pub reuse: Option<String>,

    /// The PeerGroup whose peers run the job. It cannot be changed.
    #[serde(default = "default_group")]
    #[schemars(length(min = 1, max = 253))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("peerGroup cannot be changed"))]
    pub peer_group: String,

    /// Among one user's jobs in a namespace, cores that fall free go to the job of higher priority first.
    #[serde(default)]
    #[schemars(range(min = -1000000000, max = 1000000000))]
    pub priority: i32,

    /// The most peers that work on one step at once. Unset: no cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000000))]
    pub max_peers: Option<i32>,

    /// Evicts the running tasks, and starts none until it is false again.
    #[serde(default)]
    pub suspend: bool,

    /// Raising it starts the failed tasks again, and then what depends on them. `covey retry` does that.
    #[serde(default)]
    #[schemars(range(min = 0, max = 2147483647))]
    #[x_kube(validation = Rule::new("self >= oldSelf").message("retry can only rise"))]
    pub retry: i32,

    /// A limit on running time. Waiting and suspension do not count. Past it the job is Failed, and it
    /// goes on if the limit is raised. Unset: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2147483647))]
    pub active_deadline_seconds: Option<i64>,

    /// Deletes the job and its results this long after it has succeeded or failed. Unset: it is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 2147483647))]
    pub ttl_seconds_after_finished: Option<i64>,
}

impl GridJobSpec {
    pub fn new(steps: Vec<Step>) -> Self {
        Self { steps, peer_group: default_group(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, KubeSchema, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("!has(self.path)").message("only `covey run -f FILE --grid` can upload a path"),
    validation = Rule::new("[has(self.path), has(self.inline), has(self.configMap), has(self.url)].exists_one(x, x)")
        .message("set exactly one of path, inline, configMap and url"),
    validation = Rule::new("has(self.url) == has(self.sha256)").message("url and sha256 go together")
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobFile {
    /// The file's path in the folder of a task.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,
    /// A file or a folder beside the manifest, which `covey run -f` reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The file's text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inline: Option<String>,
    /// An entry of a ConfigMap in the job's namespace. It is read once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<ConfigMapKey>,
    /// An http or https address on a host that the operator allows. Needs sha256.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 8192), regex(pattern = "^https?://"))]
    pub url: Option<String>,
    /// The SHA-256 of the file at url, as sha256sum prints it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[0-9a-fA-F]{64}$"))]
    pub sha256: Option<String>,
    /// Makes the file executable. A file from a path is also executable if the original is.
    #[serde(default)]
    pub executable: bool,
}

/// The job's current state. The control plane writes it.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct GridJobStatus {
    /// Pending, Running, Suspended, Succeeded or Failed.
    pub phase: JobPhase,
    /// Why the job is in its phase, in a word.
    pub reason: JobReason,
    /// Why the job is in its phase, and what to do about it.
    pub message: String,
    /// The peers that work on the job.
    pub peers: i32,
    /// The tasks of all steps.
    pub tasks: i64,
    /// The tasks that run now. Each run of a redundant task counts.
    pub running: i64,
    /// The tasks whose result is a success.
    pub succeeded: i64,
    /// The tasks whose result is a failure, after all their retries.
    pub failed: i64,
    /// The time that counts towards activeDeadlineSeconds.
    pub running_seconds: i64,
    /// The digest to which each image from a registry is pinned, by its name in the spec.
    #[serde(skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    pub images: std::collections::BTreeMap<String, String>,
    /// Lets whoever can read this job fetch its outputs from the hub, as `covey results` does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_key: Option<String>,
    /// When the job first ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When the job succeeded or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// When this status was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_time: Option<Time>,
    /// Scheduled says whether peers work on the job. Suspended, Complete and Failed appear when true.
    pub conditions: Vec<Condition>,
}
